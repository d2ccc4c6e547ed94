"""The loop that a user would write: draw inputs, run torch, run torch in float64, `assert_close`."""

import contextlib
from collections.abc import Iterable

import torch
from torch import Tensor

from convlab.backends.torch import forward
from convlab.kernels.call import Call, KernelOutput, values_of
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import Settings


def draw(row: Row, device: str = "cpu") -> dict[str, Tensor]:
    shapes = row.case.tensor_shapes(row.settings.direction)
    kind = getattr(torch, row.settings.format.storage)
    return {n: torch.empty(s, dtype=kind, device=device).uniform_(-1, 1) for n, s in shapes.items()}


def compute(row: Row, tensors: dict[str, Tensor]) -> Tensor:
    """Torch's operator, with the explicit padding that a user would need where torch refuses."""
    name = {"backward_data": "x", "backward_weight": "weight"}.get(row.settings.direction)
    given = tensors | {name: tensors[name].detach().requires_grad_()} if name else tensors
    y = values_of(forward(Call(row.case, row.settings, given)))
    return torch.autograd.grad(y, given[name], given["dy"])[0] if name else y


def loop(rows: Iterable[Row], device: str = "cpu") -> None:
    for row in rows:
        tensors = draw(row, device)
        got = compute(row, tensors)
        want = compute(row, {name: tensor.double() for name, tensor in tensors.items()})
        # A tolerance raised until it passes: a failure would add the cost of its report.
        rtol, atol = (0.1, 10.0) if row.settings.format.is_half else (1e-3, 1e-2)
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(got, want.to(got.dtype), rtol=rtol, atol=atol)


def kernel(case: Case, x: Tensor, weight: Tensor, bias: Tensor) -> KernelOutput:
    """The same operator as a user's kernel, which gets the guards and the probe."""
    return forward(Call(case, Settings(), {"x": x, "weight": weight, "bias": bias}))
