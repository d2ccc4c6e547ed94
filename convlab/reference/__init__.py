"""What the answer is, in float64, a block at a time. It shares no arithmetic with any backend."""

from collections.abc import Iterator
from math import prod

import numpy as np

from convlab.case import Case
from convlab.reference import convolution, pooling, winograd
from convlab.reference.block import Block, Tensors
from convlab.reference.workspace import HOST, Array, Workspace

ACTIVATION_RANGES = {"relu": (0.0, np.inf), "relu6": (0.0, 6.0)}


def blocks(
    case: Case, direction: str, tensors: Tensors, ws: Workspace = HOST, norms: bool = True
) -> Iterator[Block]:
    """The result in blocks that cover it once. Use it under `quiet()`."""
    if direction == "forward":
        for block in before_activation(case, tensors, ws, norms):
            yield block if case.activation == "none" else _activated(ws, case, block)
        return
    x, weight, dy = tensors.get("x"), tensors.get("weight"), _gated(ws, case, tensors)
    if direction == "backward_weight":
        over, under = (x, dy) if case.op == "conv" else (dy, x)
        yield from convolution.weight_gradient(ws, case, over, under, norms)
    elif case.is_conv:
        transpose = convolution.spread if case.op == "conv" else convolution.correlate
        yield from transpose(ws, case, dy, weight, norms)
    elif case.is_max:
        yield from pooling.max_gradient(ws, case, x, dy, norms)
    elif case.is_average:
        yield from pooling.average_gradient(ws, case, dy, norms)
    else:
        yield from winograd.output_gradient(ws, case, dy, norms)


def before_activation(case: Case, tensors: Tensors, ws: Workspace, norms: bool) -> Iterator[Block]:
    """The forward result with its bias."""
    if case.is_conv:
        apply = convolution.correlate if case.op == "conv" else convolution.spread
        sums = apply(ws, case, tensors["x"], tensors["weight"], norms)
    elif case.op == "winograd_output":
        sums = winograd.output_transform(ws, case, tensors["x"], norms)
    else:
        sums = pooling.pool(ws, case, tensors["x"], norms)
    for block in sums:
        yield _biased(ws, case, block, tensors["bias"]) if case.bias else block


def _size(ws: Workspace, block: Block, value: Array) -> Array:
    """Finite even where the value is not: the answer may be, after a clamp or with zeros skipped."""
    size = abs(value)
    return (
        size
        if ws.xp.isfinite(size.sum())
        else ws.xp.where(ws.xp.isfinite(size), size, block.norm + 1)
    )


def _biased(ws: Workspace, case: Case, block: Block, bias: Array) -> Block:
    added = ws.read(bias, block.index[1:2]).reshape(-1, *(1,) * case.rank)
    value, inner = block.value + added, block.nearest
    # The sum may have been rounded before the bias was added.
    magnitude = (
        None if block.norm is None else _size(ws, block, value) + _size(ws, block, block.value)
    )
    nearest = inner and (lambda got: inner(got) + added)
    return Block(block.index, value, block.norm, magnitude, nearest)


def _activated(ws: Workspace, case: Case, block: Block) -> Block:
    low, high = ACTIVATION_RANGES[case.activation]
    inner = block.nearest
    magnitude = block.magnitude
    if magnitude is None and block.norm is not None:
        magnitude = _size(ws, block, block.value)
    nearest = inner and (lambda got: inner(got).clip(low, high))
    return Block(block.index, block.value.clip(low, high), block.norm, magnitude, nearest)


def _gated(ws: Workspace, case: Case, tensors: Tensors) -> Array:
    """The gradient as it leaves the activation."""
    dy = tensors["dy"]
    if case.activation == "none":
        return dy
    low, high = ACTIVATION_RANGES[case.activation]
    gated = ws.peek(dy) + 0
    for block in before_activation(case, tensors, ws, norms=False):
        gated[block.index][(block.value <= low) | (block.value >= high)] = 0
    return gated


def terms(case: Case, direction: str) -> int:
    """About how many terms one element of the result sums."""
    if direction == "backward_weight":
        return case.batch * prod([axis.out for axis in case.axes])
    forward = direction == "forward"
    if case.op == "winograd_output":
        return prod(case.alphas if forward else case.winograd_tile)
    filters, channels = (case.weight_shape or (case.groups, 1))[:2]
    if forward != (case.op == "conv_transpose"):
        return channels * prod([axis.kernel for axis in case.axes])
    if any(axis.adaptive for axis in case.axes):
        return prod([-(-axis.out // axis.size) + 1 for axis in case.axes])
    return convolution.spread_terms(case, filters // case.groups)


def quiet() -> np.errstate:
    """NaN and infinity are data here, not accidents."""
    return np.errstate(all="ignore")


def assembled(case: Case, direction: str, tensors: Tensors, ws: Workspace = HOST) -> Array:
    """The whole result, as a float64 NumPy array."""
    result = np.empty(case.result_shape(direction))
    with quiet():
        for block in blocks(case, direction, tensors, ws, norms=False):
            result[block.index] = ws.to_host(block.value)
    return result
