"""Computes a case with torch's operators. Where torch refuses a valid case, it pads or composes.

The `torch` backend runs these functions on tensors. The PyTorch export runs them on stand-ins that
record each step as code, so this module does not import torch itself.
"""

from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any

from convlab.formats.code import short
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.tiles.winograd import matrices

Tensors = Mapping[str, Any]


class Target:
    """What a lowering computes with. Each method does nothing unless a subclass needs it."""

    torch: Any
    F: Any
    """Stands for `torch.nn.functional`."""

    def named(self, name: str, value: Any) -> Any:
        """Returns a value, which exported code assigns to a variable."""
        return value

    def widened(self, x: Any, only_on_cpu: bool = False) -> Any:
        """Returns a half-precision input in float32, for steps that would each round it."""
        return x

    def note(self, text: str) -> None:
        """Adds to the row's `algorithm`."""

    def note_convolution(self, x: Any, bias: Any, padding: Shape, output_padding: Shape) -> None:
        """Notes the path that torch selects for a convolution."""


def pad(target: Target, name: str, x: Any, pairs: Iterable[tuple[int, int]], **how: Any) -> Any:
    """Pads the last axes by (before, after) pairs. A negative number crops, before any `mode` copies."""
    sides = [side for pair in reversed(list(pairs)) for side in pair]
    steps = [(tuple([max(s, 0) for s in sides]), how), (tuple([min(s, 0) for s in sides]), {})]
    for amounts, options in reversed(steps) if "mode" in how else steps:
        x = target.named(name, target.F.pad(x, amounts, **options)) if any(amounts) else x
    return x


def pad_input(target: Target, case: Case, x: Any) -> Any:
    mode = {} if case.pad_mode == "zeros" else {"mode": case.pad_mode}
    return pad(target, "x", x, case.padding, **mode)


def pad_with_overhang(
    target: Target, name: str, x: Any, case: Case, value: Any = 0, overhang: Any = 0
) -> Any:
    """Pads a tensor to exactly what the windows cover."""
    x = pad(target, name, x, case.padding, value=value)
    return pad(target, name, x, [(0, axis.overhang) for axis in case.axes], value=overhang)


def windows(x: Any, case: Case) -> Any:
    """Returns a view of a padded input as (batch, channel, *output, *kernel)."""
    for dim, axis in enumerate(case.axes, 2):
        x = x.unfold(dim, axis.span, axis.stride)[..., :: axis.dilation]
    return x


def activate(target: Target, case: Case, y: Any) -> Any:
    if case.activation == "leaky_relu":
        return target.F.leaky_relu(y, case.leaky_slope)
    if case.activation == "gelu_tanh":
        return target.F.gelu(y, approximate="tanh")
    return y if case.activation == "none" else getattr(target.F, case.activation)(y)


def apply_epilogues(
    target: Target, case: Case, y: Any, tensors: Tensors, has_bias: bool = False
) -> Any:
    """Returns activation(y · scale + bias + residual). With `has_bias`, y includes the bias already."""
    along_channels = (-1, *(1,) * case.rank)
    if case.channel_scale:
        y = target.named("y", y * tensors["scale"].view(*along_channels))
    if case.bias and not has_bias:
        y = target.named("y", y + tensors["bias"].view(*along_channels))
    if case.residual:
        y = target.named("y", y + tensors["residual"])
    return activate(target, case, y)


def _operator(target: Target, case: Case) -> Any:
    return getattr(target.F, f"{case.op}{case.rank}d")


def _convolve(
    target: Target, case: Case, x: Any, tensors: Tensors, adds_bias: bool, **more: Shape
) -> Any:
    none, weight, bias = (0,) * case.rank, tensors["weight"], tensors["bias"] if adds_bias else None
    padding = case.even_padding or none
    target.note_convolution(x, bias, padding, more.get("output_padding", none))
    window = {"stride": case.stride, "padding": padding, "dilation": case.dilation}
    return target.named(
        "y", _operator(target, case)(x, weight, bias, **window, groups=case.groups, **more)
    )


def _fused_convolution(target: Target, case: Case, x: Any, tensors: Tensors, **more: Shape) -> Any:
    """Lets torch's convolution add the bias, unless a scale must come first."""
    adds_bias = case.bias and not case.channel_scale
    y = _convolve(target, case, x, tensors, adds_bias, **more)
    return apply_epilogues(target, case, y, tensors, adds_bias)


def _conv(target: Target, case: Case, tensors: Tensors) -> Any:
    x = tensors["x"]
    if not case.even_padding:
        target.note("padded explicitly")
        x = pad_input(target, case, x)
    return _fused_convolution(target, case, x, tensors)


def _conv_transpose(target: Target, case: Case, tensors: Tensors) -> Any:
    x = tensors["x"]
    if case.even_padding:
        return _fused_convolution(target, case, x, tensors, output_padding=case.output_padding)
    target.note("cropped explicitly")
    crop = [(-axis.before, -axis.after) for axis in case.axes]
    uncropped = _convolve(target, case, x, tensors, adds_bias=False)
    return apply_epilogues(target, case, pad(target, "y", uncropped, crop), tensors)


def torch_can_pad(case: Case) -> bool:
    return bool(case.even_padding) and all(2 * axis.before <= axis.kernel for axis in case.axes)


def _pool(target: Target, case: Case, x: Any, is_padded: bool, **more: Any) -> Any:
    """Calls torch's pooling on an input that may have been padded already."""
    padding = {} if is_padded else {"padding": case.even_padding, "ceil_mode": case.ceil}
    return _operator(target, case)(x, short(case.kernel), stride=case.stride, **padding, **more)


def _max_pool(target: Target, case: Case, tensors: Tensors) -> Any:
    x, is_padded = tensors["x"], not torch_can_pad(case)
    target.note(f"max_pool{case.rank}d")
    if is_padded:
        target.note("padded explicitly")
        x = pad_with_overhang(target, "x", x, case, -target.torch.inf, -target.torch.inf)
    result = _pool(target, case, x, is_padded, dilation=case.dilation, return_indices=case.indices)
    if not case.indices:
        return target.named("y", result)
    y, indices = target.named("y, indices", result)
    if not is_padded:
        return y, indices
    places = target.named("places", target.torch.unravel_index(indices, x.shape[2:]))
    for dim, axis in enumerate(case.axes):
        place, first = target.named("place", places[dim] - axis.before), axis.kept.start
        # Where -inf ties with the padding before it, the first real tap is meant.
        place = place.maximum((place - first) % axis.dilation + first)
        indices = target.named("indices", indices * axis.size + place if dim else place)
    return y, indices


def _avg_pool(target: Target, case: Case, tensors: Tensors) -> Any:
    x, is_dilated = tensors["x"], max(case.dilation) > 1
    is_small = case.rank == 3 and any(axis.size < axis.kernel for axis in case.axes)
    target.note("mean of unfolded windows" if is_dilated else f"avg_pool{case.rank}d")
    if torch_can_pad(case) and not is_dilated and not is_small:
        x = target.widened(x, only_on_cpu=True) if case.rank == 3 else x
        return target.named("y", _pool(target, case, x, False, count_include_pad=case.count_pad))

    def means(padded: Any) -> Any:
        if is_dilated:
            return windows(padded, case).mean(tuple(range(-case.rank, 0)))
        return _pool(target, case, padded, True)

    x = target.widened(x)
    target.note("padded explicitly")
    counted = target.named("counted", x.new_ones(1, 1, *case.size))
    counted = pad_with_overhang(target, "counted", counted, case, int(case.count_pad))
    share = target.named("share", means(counted))
    y = means(pad_with_overhang(target, "x", x, case))
    return target.named("y", y / share.masked_fill(share.eq(0), 1))


def _lp_pool(target: Target, case: Case, tensors: Tensors) -> Any:
    order, is_dilated = case.operator.degree(case), max(case.dilation) > 1
    target.note("norm of unfolded windows" if is_dilated else f"lp_pool{case.rank}d")
    # Torch's operator has no padding, no dilation and no absolute value, and it scales up a window
    # that `ceil` has cut short.
    x = pad_with_overhang(target, "x", target.widened(tensors["x"]), case)
    if is_dilated:
        taps = tuple(range(-case.rank, 0))
        return target.named("y", target.torch.linalg.vector_norm(windows(x, case), order, taps))
    return target.named(
        "y", _operator(target, case)(x.abs(), order, short(case.kernel), stride=case.stride)
    )


def _adaptive_pool(target: Target, case: Case, tensors: Tensors) -> Any:
    target.note(f"{case.op}{case.rank}d")
    more = {"return_indices": True} if case.indices else {}
    result = _operator(target, case)(tensors["x"], short(case.out_size), **more)
    return target.named("y, indices" if case.indices else "y", result)


def output_transform(target: Target, case: Case, m: Any) -> Any:
    """Applies Winograd's Aᵀ along each axis of M, which is (batch, value, tile, channel)."""
    rank, tile, counts, y = case.rank, case.winograd_tile, case.tile_counts, m
    for dim, (matrix, alpha) in enumerate(zip(matrices(case, "AT"), case.alphas, strict=True)):
        y = target.named(
            "y", m.new_tensor(matrix) @ y.reshape(case.batch * prod(tile[:dim]), alpha, -1)
        )
    # The tiles are laid side by side, and what hangs over the edge is dropped.
    order = (dim for axis in range(rank) for dim in (1 + rank + axis, 1 + axis))
    y = target.named("y", y.reshape(case.batch, *tile, *counts, -1).permute(0, -1, *order))
    y = y.reshape(case.batch, -1, *(count * side for count, side in zip(counts, tile, strict=True)))
    return target.named("y", y[(..., *map(slice, case.output_size))])


def _winograd_output(target: Target, case: Case, tensors: Tensors) -> Any:
    target.note("matmul per axis")
    y = output_transform(target, case, target.widened(tensors["x"]))
    return apply_epilogues(target, case, y, tensors)


LOWERINGS: dict[str, Callable[[Target, Case, Tensors], Any]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": _adaptive_pool,
    "adaptive_max_pool": _adaptive_pool,
    "lp_pool": _lp_pool,
    "winograd_output": _winograd_output,
}
"""Each returns the output, with the indices if the case has them."""
