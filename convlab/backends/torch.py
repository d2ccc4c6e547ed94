"""Torch's operators, called by the same code that the PyTorch export prints."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convlab.formats.pytorch import LOWERINGS, Lowering, lower
from convlab.kernels.call import Call, Kernel, KernelOutput, by_operator, values_of
from convlab.kernels.layout import in_layout
from convlab.problem.case import Case
from convlab.problem.tensors import OPERANDS
from convlab.text.values import per_axis

_BACKWARD = torch.ops.aten.convolution_backward.default


class _Functional:
    """Stands in for `torch.nn.functional`, and notes the path that torch takes for a convolution."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Any:
        return self._convolve if name.startswith("conv") else getattr(functional, name)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Any = None, **given: Any) -> Tensor:
        rank, names = self._call.case.rank, ("padding", "output_padding")
        padding, extra = (per_axis("", given.get(name, 0), rank) for name in names)
        return torch.convolution(x, weight, bias, *_geometry(self._call, x, bias, padding, extra))


def _geometry(
    call: Call, x: Tensor, bias: Any, padding: Sequence[int], extra: Sequence[int]
) -> Any:
    """Returns the last arguments of `torch.convolution`, and notes the path that they select."""
    case, is_transposed = call.case, call.case.operator.windows == "transposed"
    geometry = (case.stride, padding, case.dilation, is_transposed, extra, case.groups)
    path = torch._C._select_conv_backend(x, call.weight, bias, *geometry)  # type: ignore[attr-defined]
    call.notes.insert(0, path.name)
    return geometry


@lru_cache(maxsize=1024)
def _compiled(body: str) -> Callable[..., KernelOutput]:
    """Compiles a lowering, which holds only a case's checked numbers and words."""
    scope: dict[str, Any] = {"torch": torch}
    exec(f"def kernel(F, {', '.join(f'{name}=None' for name in OPERANDS)}):\n {body}", scope)
    return scope["kernel"]


@lru_cache(maxsize=256)
def _lowered(case: Case) -> tuple[Lowering, Callable[..., KernelOutput]]:
    lowering = lower(case)
    return lowering, _compiled("\n ".join(lowering.lines))


def _run(call: Call, widen: bool = False) -> KernelOutput:
    """Runs a case's lowering, in float32 if half precision would lose bits or does not exist."""
    (lowering, kernel), x = _lowered(call.case), call.x
    if x.element_size() > 2 or not (widen or lowering.rounds_repeatedly):
        call.notes.extend(lowering.notes)
        return kernel(_Functional(call), **call.tensors)
    call.notes.extend([lowering.notes[0], "widened to float32", *lowering.notes[1:]])
    return values_of(kernel(functional, **{**call.tensors, "x": x.float()})).to(x.dtype)


def _avg_pool(call: Call) -> KernelOutput:
    return _run(call, widen=call.case.rank == 3 and call.x.is_cpu)


def _winograd_output(call: Call) -> Tensor:
    spec = call.case.result(replace(call.settings, direction="forward"))
    return in_layout(values_of(_run(call)), spec, call.settings.layout)


def backward(call: Call) -> Callable[[], Tensor] | None:
    """Returns the one call that autograd would make for a plain convolution, with no forward pass."""
    case, padding = call.case, call.case.operator.has_weight and call.case.even_padding
    if not padding or case.activation != "none":
        return None
    x, weight, bias = call.x, call.weight, call.tensors.get("bias")
    geometry = _geometry(call, x, bias, padding, case.output_padding)
    wanted = (x.requires_grad, weight.requires_grad, False)
    given = (call.tensors["dy"], x.detach(), weight.detach(), None if bias is None else bias.shape)
    return lambda: _BACKWARD(*given, *geometry, wanted)[wanted.index(True)]


_SPECIAL = {"avg_pool": _avg_pool, "winograd_output": _winograd_output}
forward = by_operator("torch", dict.fromkeys(LOWERINGS, _run) | _SPECIAL)
KERNEL = Kernel(forward, backward=backward)
