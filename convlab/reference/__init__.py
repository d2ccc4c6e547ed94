"""What the answer is, in float64, a block at a time. It shares no arithmetic with any backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import isfinite, prod

import numpy as np

from convlab.problem.case import Case
from convlab.reference import convolution, pooling, winograd
from convlab.reference.block import Block, Tensors, finite
from convlab.reference.workspace import HOST, Array, Workspace

ACTIVATION_RANGES = {"relu": (0.0, np.inf), "relu6": (0.0, 6.0)}


def blocks(case: Case, direction: str, tensors: Tensors, ws: Workspace = HOST) -> Iterator[Block]:
    """The result in blocks that cover it once. Use them under `quiet()`."""
    if direction == "forward":
        for block in before_activation(case, tensors, ws):
            yield block if case.activation == "none" else _activated(ws, case, block)
        return
    x, weight, dy = tensors.get("x"), tensors.get("weight"), gated_gradient(ws, case, tensors)
    if direction == "backward_weight":
        over, under = (x, dy) if case.op == "conv" else (dy, x)
        yield from convolution.weight_gradient(ws, case, over, under)
    elif case.is_conv:
        transpose = convolution.spread if case.op == "conv" else convolution.correlate
        yield from transpose(ws, case, dy, weight)
    elif case.is_max:
        yield from pooling.max_gradient(ws, case, x, dy)
    elif case.is_average:
        yield from pooling.average_gradient(ws, case, dy)
    else:
        yield from winograd.output_gradient(ws, case, dy)


def before_activation(case: Case, tensors: Tensors, ws: Workspace) -> Iterator[Block]:
    """The forward result with its bias."""
    if case.is_conv:
        apply = convolution.correlate if case.op == "conv" else convolution.spread
        sums = apply(ws, case, tensors["x"], tensors["weight"])
    elif case.op == "winograd_output":
        sums = winograd.output_transform(ws, case, tensors["x"])
    else:
        sums = pooling.pool(ws, case, tensors["x"])
    return (_biased(ws, case, block, tensors["bias"]) for block in sums) if case.bias else sums


def _size(ws: Workspace, block: Block, *values: Array) -> Array:
    """Finite even where a value is not: the answer may be, after a clamp or with zeros skipped."""
    size = abs(values[0])
    for value in values[1:]:
        size += abs(value)
    if block.norm is None or isfinite(size.sum()):
        return size
    return ws.xp.where(ws.xp.isfinite(size), size, len(values) * (block.norm() + 1))


def _biased(ws: Workspace, case: Case, block: Block, bias: Array) -> Block:
    added = ws.read(bias, block.index[1:2]).reshape(-1, *(1,) * case.rank)
    value, inner = block.value + added, block.nearest
    nearest = inner and (lambda got: inner(got) + added)
    # The sum may have been rounded before the bias was added.
    rounded = partial(_size, ws, block, value, block.value)
    return Block(block.index, value, block.norm, rounded, nearest)


def _activated(ws: Workspace, case: Case, block: Block) -> Block:
    low, high = ACTIVATION_RANGES[case.activation]
    inner, rounded = block.nearest, block.rounded or partial(_size, ws, block, block.value)
    nearest = inner and (lambda got: inner(got).clip(low, high))
    value = block.value.clip(low, high)
    return Block(
        block.index,
        value,
        block.norm,
        rounded,
        nearest,
        lambda: finite(ws, abs(block.value - value)),
    )


def gated_gradient(ws: Workspace, case: Case, tensors: Tensors) -> Array:
    """Returns the gradient as it leaves the activation."""
    dy = tensors["dy"]
    if case.activation == "none":
        return dy
    low, high = ACTIVATION_RANGES[case.activation]
    gated = ws.peek(dy) + 0
    for block in before_activation(case, tensors, ws):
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


@contextmanager
def quiet() -> Iterator[None]:
    """NaN and infinity are data here, not accidents."""
    with np.errstate(all="ignore"):
        # NumPy copies rows shorter than its buffer before it works on them. This is undone on exit.
        np.setbufsize(512)
        yield


def assembled(case: Case, direction: str, tensors: Tensors, ws: Workspace = HOST) -> Array:
    """The whole result, as a float64 NumPy array."""
    result = np.empty(case.result_shape(direction))
    with quiet():
        for block in blocks(case, direction, tensors, ws):
            result[block.index] = ws.to_host(block.value)
    return result
