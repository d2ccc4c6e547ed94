"""Windows over a padded block: as the columns of a matrix and back again, or each summed.

NumPy is several times slower on short rows than on long ones. So the work goes axis by axis, and
as little of it as can be runs along the short rows of the last axis.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from convlab.problem.geometry import Axis
from convlab.reference.windows import AxisPart, Box, index, reading
from convlab.reference.workspace import Array, Index, Workspace


@lru_cache(maxsize=1024)
def _cover(axis: Axis, outs: range) -> tuple[range, slice, slice]:
    """Returns the positions that some windows cover, the elements among them, and their places."""
    cover = range(axis.window(outs.start).start, axis.window(outs.stop - 1).stop)
    ins = reading(axis, outs).ins
    ins = ins[: max(axis.kept.stop - ins.start, 0)]
    start = max(ins.start - cover.start, 0)
    return cover, slice(ins.start, ins.stop), slice(start, start + len(ins))


def padded(
    ws: Workspace, x: Array, lead: Index, axes: Sequence[Axis], outs: Box, pad_mode: str = "zeros"
) -> Array:
    """Returns all that some windows cover of `x[lead]`, their padding included."""
    covers, ins, inside = zip(*map(_cover, axes, outs), strict=True)
    if pad_mode != "zeros":
        sources = [
            axis.source(np.arange(cover.start, cover.stop), pad_mode)
            for axis, cover in zip(axes, covers, strict=True)
        ]
        block = ws.peek(x, (*lead, *index(*(range(s.min(), s.max() + 1) for s in sources))))
        for dim, source in enumerate(sources, 2):
            block = ws.xp.take(block, ws.constant(source - source.min()), axis=dim)
        return ws.dense(block)
    elements = ws.peek(x, (*lead, *ins))
    shape = (*elements.shape[:2], *map(len, covers))
    if shape == elements.shape:
        return ws.dense(elements)
    block = ws.zeros(shape)
    block[(..., *inside)] = elements
    return block


def unfolded(ws: Workspace, block: Array, groups: int, axes: Sequence[Axis], outs: Box) -> Array:
    """Unfolds a padded (channel, batch, *spatial) into (group, channel * tap, batch * window)."""
    channels, batch, *covers = block.shape
    kernel, counts = [axis.kernel for axis in axes], list(map(len, outs))
    taps = [(dim, axis.dilation) for dim, axis in enumerate(axes, 2)]
    places = [(dim, axis.stride) for dim, axis in enumerate(axes, 2)]
    if 3 * prod(covers[:-1]) < 2 * prod(kernel[:-1] + counts[:-1]):
        # Windows share most rows, so each row is unfolded once, and then copied whole.
        shape = (kernel[-1] * channels, batch, *covers[:-1], counts[-1])
        steps = [(0, 1), taps[-1], *[(dim, 1) for dim in range(1, block.ndim - 1)], places[-1]]
        rows = ws.strided(block, (channels, kernel[-1], *shape[1:]), steps)
        block, taps[-1], places[-1] = ws.dense(rows).reshape(shape), (0, 1), (-1, 1)
    steps = [(0, len(block) // channels), *taps, (1, 1), *places]
    view = ws.strided(block, (channels, *kernel, batch, *counts), steps)
    return ws.dense(view).reshape(groups, -1, batch * prod(counts))


def folded(ws: Workspace, products: Array, parts: Sequence[AxisPart]) -> Array:
    """Sums (channel, *tap, batch, *window) into each element over the taps that meet it."""
    for inner, part in enumerate(parts, 1 - len(parts)):
        rest, count = (slice(None),) * -inner, len(part.ins)
        if part.taps == [(0, slice(0, count), slice(0, count, 1))] and len(part.outs) == count:
            products = products[:, 0]
            continue
        shape = [products.shape[0], *products.shape[2:]]
        shape[inner - 1] = count
        total = ws.zeros(shape)
        for tap, windows, elements in part.taps:
            target = total[(..., elements, *rest)]
            target += products[(slice(None), tap, ..., windows, *rest)]
        products = total
    return products


def summed(arrays: Sequence[Array]) -> Array:
    """Adds arrays up. The sum of one array is that array itself, and not a copy."""
    total = arrays[0] + arrays[1] if len(arrays) > 1 else arrays[0]
    for array in arrays[2:]:
        total += array
    return total


def window_sums(ws: Workspace, block: Array, axes: Sequence[Axis], outs: Box) -> Array:
    """Sums each window of a padded block.

    A tap is one shift of the flattened block. What is summed across a row's end is never picked.
    """
    shape, counts = list(block.shape), [*block.shape[:2], *map(len, outs)]
    pitches = [prod(shape[dim:]) for dim in range(1, len(shape) + 1)]
    for dim, axis in enumerate(axes, 2):
        starts, pitch = range(0, axis.span, axis.dilation), pitches[dim]
        if axis.stride > 1 and pitch > 1 and block.ndim > 1:
            # Until it is flattened, whole rows can be left out, which spares the axes that follow.
            rows, reach = block.reshape(-1, shape[dim], pitch), counts[dim] * axis.stride
            taps = [rows[:, start : start + reach : axis.stride] for start in starts]
            shape[dim] = counts[dim]
            pitches[:dim] = [prod(shape[each:]) for each in range(1, dim + 1)]
        else:
            flat = block.reshape(-1)
            length = len(flat) - starts[-1] * pitch
            taps = [flat[start * pitch : start * pitch + length] for start in starts]
            pitches[dim] *= axis.stride
        block = summed(taps)
    return ws.strided(ws.dense(block).reshape(-1), counts, [(0, pitch) for pitch in pitches])
