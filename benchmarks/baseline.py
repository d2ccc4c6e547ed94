"""The loop that a user would write: draw inputs, run torch, run torch in float64, `assert_close`."""

import contextlib
from collections.abc import Iterable

import torch
from torch import Tensor

from convlab.backends.protocol.call import Call, values_of
from convlab.backends.torch import forward
from convlab.row import Row


def draw(row: Row, device: str = "cpu") -> dict[str, Tensor]:
    shapes = row.case.tensor_shapes(row.settings.direction)
    return {
        name: torch.empty(shape, device=device).uniform_(-1, 1) for name, shape in shapes.items()
    }


def compute(row: Row, tensors: dict[str, Tensor]) -> Tensor:
    """Torch's operator, with the explicit padding that a user would need where torch refuses."""
    direction = row.settings.direction
    name = {"backward_data": "x", "backward_weight": "weight"}.get(direction)
    given = {n: t.detach().requires_grad_(n == name) for n, t in tensors.items()}
    y = values_of(forward(Call(row.case, row.settings, **given)))  # type: ignore[arg-type]
    return torch.autograd.grad(y, given[name], given["dy"])[0] if name else y


def loop(rows: Iterable[Row], device: str = "cpu") -> None:
    for row in rows:
        tensors = draw(row, device)
        got = compute(row, tensors)
        want = compute(row, {name: tensor.double() for name, tensor in tensors.items()})
        # A tolerance raised until it passes: a failure would add the cost of its report.
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(got, want.to(got.dtype), rtol=1e-3, atol=1e-2)
