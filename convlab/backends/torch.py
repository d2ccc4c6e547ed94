"""Torch's own operators. Where torch refuses a valid case, this pads, composes or widens, and says so."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convlab.backends._steps import activate, covered, finish, pad, padded_input, windows
from convlab.backends.winograd import untile_transformed
from convlab.kernels.call import Call, Kernel, KernelOutput
from convlab.kernels.layout import in_layout
from convlab.problem.case import Case
from convlab.problem.geometry import Axis

_BACKWARD = torch.ops.aten.convolution_backward.default


def forward(call: Call) -> KernelOutput:
    return _OPERATORS[call.case.op](call)


def _function(name: str, case: Case) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(functional, f"{name}{case.rank}d")
    return function


def _arguments(
    call: Call, x: Tensor, bias: Any, padding: Sequence[int], extra: Sequence[int]
) -> tuple[Any, ...]:
    """Those of `torch.convolution`. Notes the path that torch takes for them."""
    case = call.case
    geometry = (case.stride, padding, case.dilation, case.op != "conv", extra, case.groups)
    path = torch._C._select_conv_backend(x, call.weight, bias, *geometry)  # type: ignore[attr-defined]
    call.notes.insert(0, path.name)
    return x, call.weight, bias, *geometry


def backward(call: Call) -> Callable[[], Tensor] | None:
    """For a plain convolution, the one call that autograd would make after a forward pass."""
    case, padding = call.case, call.case.is_conv and call.case.even_padding
    if not padding or case.activation != "none":
        return None
    x, weight, bias, *geometry = _arguments(call, call.x, call.bias, padding, case.output_padding)
    wanted = (x.requires_grad, weight.requires_grad, False)
    given = (call.dy, x.detach(), weight.detach(), None if bias is None else bias.shape)
    return lambda: _BACKWARD(*given, *geometry, wanted)[wanted.index(True)]


def _conv(call: Call) -> Tensor:
    x, padding, none = call.x, call.case.even_padding, [0] * call.case.rank
    if padding is None:
        call.notes.append("padded explicitly")
        x = padded_input(call)
    y = torch.convolution(*_arguments(call, x, call.bias, padding or none, none))
    return activate(y, call.case)


def _conv_transpose(call: Call) -> Tensor:
    case, none = call.case, [0] * call.case.rank
    if padding := case.even_padding:
        return torch.convolution(*_arguments(call, call.x, call.bias, padding, case.output_padding))
    call.notes.append("cropped explicitly")
    full = torch.convolution(*_arguments(call, call.x, None, none, none))
    return finish(pad(full, [(-axis.before, -axis.after) for axis in case.axes]), call)


def _max_pool(call: Call) -> KernelOutput:
    case, pool, padding = call.case, _function("max_pool", call.case), call.case.even_padding
    call.notes.append(f"max_pool{case.rank}d")
    answer: KernelOutput
    if case.torch_pooling:
        answer = pool(
            call.x, case.kernel, case.stride, padding, case.dilation, case.ceil, case.indices
        )
        return answer
    call.notes.append("padded explicitly")
    x = covered(call.x, case, -inf, -inf)
    answer = pool(x, case.kernel, case.stride, 0, case.dilation, False, case.indices)
    if not isinstance(answer, tuple):
        return answer
    values, indices = answer
    flat = torch.zeros_like(indices)
    positions = torch.unravel_index(indices, x.shape[2:])
    for axis, position in zip(case.axes, positions, strict=True):
        flat = flat * axis.size + _unpadded(position, axis)
    return values, flat


def _unpadded(position: Tensor, axis: Axis) -> Tensor:
    """Where -inf ties with the padding before it, the first real tap is meant."""
    position = position - axis.before
    short = (axis.kept.start - position).clamp(min=0)
    return position + (short + axis.dilation - 1) // axis.dilation * axis.dilation


def _avg_pool(call: Call) -> Tensor:
    case, pool, padding = call.case, _function("avg_pool", call.case), call.case.even_padding
    x, dilated = call.x, max(case.dilation) > 1
    direct = case.torch_pooling
    call.notes.append("mean of unfolded windows" if dilated else f"avg_pool{case.rank}d")
    if x.element_size() == 2 and (not direct or (case.rank == 3 and x.device.type == "cpu")):
        call.notes.append("widened to float32")
        x = x.float()
    y: Tensor
    if direct:
        y = pool(x, case.kernel, case.stride, padding, case.ceil, case.count_pad)
        return y.to(call.x.dtype)

    def means(padded: Tensor) -> Any:
        if dilated:
            return windows(padded, case).mean(tuple(range(-case.rank, 0)))
        return pool(padded, case.kernel, case.stride)

    call.notes.append("padded explicitly")
    counted = means(covered(x.new_ones(1, 1, *case.size), case, float(case.count_pad), 0))
    y = means(covered(x, case, 0, 0)) / counted.masked_fill(counted == 0, 1)
    return y.to(call.x.dtype)


def _adaptive_pool(call: Call) -> Tensor:
    call.notes.append(f"{call.case.op}{call.case.rank}d")
    y: Tensor = _function(call.case.op, call.case)(call.x, call.case.out_size)
    return y


def _winograd_output(call: Call) -> Tensor:
    call.notes.append("matmul per axis")
    m = call.x
    if m.element_size() == 2:
        call.notes.append("widened to float32")
        m = m.float()
    y = finish(untile_transformed(m, call.case), call).to(call.x.dtype)
    return in_layout(y, call.settings.layout)


_OPERATORS: dict[str, Callable[[Call], KernelOutput]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": _adaptive_pool,
    "adaptive_max_pool": _adaptive_pool,
    "winograd_output": _winograd_output,
}

KERNEL = Kernel(forward, backward=backward)
