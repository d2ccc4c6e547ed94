"""Quantized convolution and pooling in plain integer steps, written to be read.

The `im2col` backend runs them in order. A planted fault changes one of them.
"""

from itertools import product
from math import prod

import torch
from torch import Tensor

from convlab.backends._steps import (
    as_output,
    input_matrix,
    pad,
    pad_with_overhang,
    slice_spatial,
    weight_matrix,
)
from convlab.formats.lowering import windows
from convlab.kernels.call import Call, KernelFunction, KernelOutput


def centred(call: Call) -> Call:
    """Subtracts the zero points. Padding with 0 then stands for the real value 0."""
    zero_points = {"x": call.scales.x_zero_point, "weight": call.scales.weight_zero_point}
    return call.with_tensors(
        **{n: t.int() - zero_points.get(n, 0) for n, t in call.tensors.items()}
    )


def as_convolution(call: Call) -> Call:
    """Rewrites a centred transposed convolution as a plain one, over an input with zeros put between."""
    case = call.case
    if case.operator.windows != "transposed":
        return call
    size = [(n - 1) * step + 1 for n, step in zip(case.size, case.stride, strict=True)]
    x = call.x.new_zeros(case.batch, case.channels, *size)
    slice_spatial(x, (slice(None, None, step) for step in case.stride)).copy_(call.x)
    x = pad(x, [(a.span - 1 - a.before, a.span - 1 - a.after) for a in case.axes])
    weight = call.weight.unflatten(0, (case.groups, -1)).transpose(1, 2).flatten(0, 1)
    flipped = weight.flip(tuple(range(2, weight.ndim)))
    plain = {"op": "conv", "size": x.shape[2:], "stride": 1, "padding": 0, "output_padding": None}
    return call.with_tensors(x=x, weight=flipped).with_fields(**plain)


def along_channels(values: object, call: Call) -> Tensor:
    return torch.as_tensor(values).reshape(-1, *(1,) * call.case.rank)


def bias(call: Call) -> Tensor:
    return along_channels(call.tensors.get("bias", 0), call)


def products(call: Call) -> Tensor:
    """Returns Σ x · weight in int32, for tensors that are centred."""
    call = as_convolution(call)
    return as_output(input_matrix(call) @ weight_matrix(call), call)


def sums(call: Call) -> Tensor:
    """Returns the accumulators: Σ (x - zx)(weight - zw) + bias."""
    return products(centred(call)) + bias(call)


def rounded(total: Tensor, call: Call) -> Tensor:
    """Returns round(total · M) by the row's scheme. Under `any`, that is the nearest integer."""
    numbers, scheme = call.scales.for_kernel(call.case.activation), call.settings.requantize
    multiplier = along_channels(call.scales.real_multiplier, call)
    total, q, e = total.long(), *(along_channels(numbers[n], call) for n in ("multiplier", "shift"))
    if scheme == "any" or call.settings.has_raw_sums:
        return (total * multiplier).round().long()
    if scheme == "float":
        return (total.float() * multiplier.float()).round().long()
    if scheme == "single":
        return (total * q + (1 << 30 - e)) >> 31 - e
    left, right = e.clamp(min=0), (-e).clamp(min=0)
    high = ((total << left) * q + (1 << 30)) >> 31
    return high.sign() * ((high.abs() + (1 << right >> 1)) >> right)


def stored(steps: Tensor, call: Call) -> Tensor:
    """Adds the output's zero point, and clamps to the type's range or the activation's."""
    clamped = (steps + call.scales.out_zero_point).clamp(*call.scales.limits(call.case.activation))
    return clamped.to(result_type(call))


def result_type(call: Call) -> torch.dtype:
    return getattr(torch, call.settings.result_format.storage)


def convolution(call: Call) -> Tensor:
    call.notes.append("im2col and int32 matmul")
    return stored(rounded(sums(call), call), call)


def _window_taps(x: Tensor, call: Call, padding: int, overhang: int) -> Tensor:
    """Returns each window's elements along a last axis. `overhang` fills up a window that is short."""
    case = call.case
    if not case.out_size:
        return windows(pad_with_overhang(x, case, padding, overhang), case).flatten(-case.rank)
    taps = x.new_full(
        (*x.shape[:2], *case.output_size, prod(a.kernel for a in case.axes)), overhang
    )
    for number, at in enumerate(product(*map(range, case.output_size))):
        spans = (axis.window(place) for axis, place in zip(case.axes, at, strict=True))
        window = slice_spatial(x, (slice(span.start, span.stop) for span in spans)).flatten(2)
        taps.flatten(2, -2)[:, :, number, : window.shape[-1]] = window
    return taps


def means(call: Call) -> Tensor:
    """Returns each window's mean in steps of the output, which is not rounded yet."""
    x = centred(call).x
    counted = _window_taps(torch.ones_like(x[:1, :1]), call, int(call.case.count_pad), 0)
    mean = _window_taps(x, call, 0, 0).sum(-1).double() / counted.sum(-1).clamp(min=1)
    return mean * (call.scales.x_scale / call.scales.out_scale)


def average(call: Call) -> Tensor:
    call.notes.append("sum of each window")
    return stored(means(call).round(), call)


def maximum(call: Call) -> KernelOutput:
    call.notes.append("maximum of each window")
    x, below_all = centred(call).x, -256
    largest, tap = _window_taps(x, call, below_all, below_all).max(-1)
    if not call.case.indices:
        return stored(largest, call)
    positions = torch.arange(prod(call.case.size)).view(1, 1, *call.case.size).expand_as(x)
    return stored(largest, call), _window_taps(positions, call, 0, 0).gather(-1, tap[..., None])[
        ..., 0
    ]


OPERATORS: dict[str, KernelFunction] = {
    **dict.fromkeys(("conv", "conv_transpose"), convolution),
    **dict.fromkeys(("avg_pool", "adaptive_avg_pool"), average),
    **dict.fromkeys(("max_pool", "adaptive_max_pool"), maximum),
}
