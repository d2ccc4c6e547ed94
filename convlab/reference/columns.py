"""Windows as the columns of a matrix, and back again. Arrays are (channel, batch, *spatial).

NumPy is several times slower on short rows than on long ones. So the work goes axis by axis, and
only the least of it is left to the last axis, whose rows are short.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from convlab.geometry import Axis
from convlab.reference.windows import Box, Stretch, index, reading
from convlab.reference.workspace import Array, Index, Workspace


@lru_cache(maxsize=1024)
def _cover(axis: Axis, outs: range) -> tuple[range, slice, slice]:
    """The positions that some windows cover; the elements among them; where those lie in the cover."""
    cover = range(axis.window(outs.start).start, axis.window(outs.stop - 1).stop)
    ins = reading(axis, outs).ins
    start = max(ins.start - cover.start, 0)
    return cover, slice(ins.start, ins.stop), slice(start, start + len(ins))


def padded(
    ws: Workspace, x: Array, lead: Index, axes: Sequence[Axis], outs: Box, pad_mode: str
) -> Array:
    """In float64, all that some windows cover of `x[lead]`, their padding included."""
    covers, ins, inside = zip(*map(_cover, axes, outs), strict=True)
    if pad_mode != "zeros":
        sources = [
            axis.source(np.arange(cover.start, cover.stop), pad_mode)
            for axis, cover in zip(axes, covers, strict=True)
        ]
        block = ws.peek(x, (*lead, *index(*(range(s.min(), s.max() + 1) for s in sources))))
        for dim, source in enumerate(sources, 2):
            block = ws.xp.take(block, ws.constant(source - source.min()), axis=dim)
        return ws.dense(block.swapaxes(0, 1))
    elements = ws.peek(x, (*lead, *ins)).swapaxes(0, 1)
    shape = (*elements.shape[:2], *map(len, covers))
    if shape == elements.shape:
        return ws.dense(elements)
    block = ws.xp.zeros(shape, dtype=ws.xp.float64, device=ws.device)
    block[(..., *inside)] = elements
    return block


def unfolded(ws: Workspace, block: Array, groups: int, axes: Sequence[Axis], outs: Box) -> Array:
    """The windows of a padded block as matrices: (group, channel * tap, batch * window)."""
    *outer, last = axes
    channels, batch, *covers = block.shape
    kept = [(dim, 1) for dim in range(1, block.ndim - 1)]
    rows = ws.strided(
        block,
        (channels, last.kernel, batch, *covers[:-1], len(outs[-1])),
        [(0, 1), (-1, last.dilation), *kept, (-1, last.stride)],
    )
    taps = [(dim, axis.dilation) for dim, axis in enumerate(outer, 3)]
    places = [(dim, axis.stride) for dim, axis in enumerate(outer, 3)]
    view = ws.strided(
        ws.dense(rows),
        (channels, *[axis.kernel for axis in axes], batch, *map(len, outs)),
        [(0, 1), *taps, (1, 1), (2, 1), *places, (-1, 1)],
    )
    return ws.dense(view).reshape(groups, -1, batch * prod(map(len, outs)))


def folded(ws: Workspace, products: Array, parts: Sequence[Stretch]) -> Array:
    """From (channel, *tap, batch, *window), each element's sum over the taps that meet it."""
    for inner, part in enumerate(parts, 1 - len(parts)):
        rest, count = (slice(None),) * -inner, len(part.ins)
        if part.taps == [(0, slice(0, count), slice(0, count, 1))] and len(part.outs) == count:
            products = products[:, 0]
            continue
        shape = [products.shape[0], *products.shape[2:]]
        shape[inner - 1] = count
        total = ws.xp.zeros(shape, dtype=ws.xp.float64, device=ws.device)
        for tap, windows, elements in part.taps:
            target = total[(..., elements, *rest)]
            target += products[(slice(None), tap, ..., windows, *rest)]
        products = total
    return products


def window_sums(ws: Workspace, block: Array, axes: Sequence[Axis], outs: Box) -> Array:
    """Each window's sum over a padded block."""
    *outer, last = axes
    for dim, axis in enumerate(outer, 2):
        shape, steps = list(block.shape), [(each, 1) for each in range(block.ndim)]
        shape[dim], steps[dim] = len(outs[dim - 2]), (dim, axis.stride)
        taps = ws.strided(block, (axis.kernel, *shape), [(dim, axis.dilation), *steps])
        block = ws.dense(_summed(taps))
    # A tap is one shift of the flattened block. What is summed across a row's end is never picked.
    flat, width = block.reshape(-1), block.shape[-1]
    taps = ws.strided(flat, (last.kernel, len(flat) + 1 - last.span), [(0, last.dilation), (0, 1)])
    shape = [len(flat) // width, len(outs[-1])]
    sums = ws.strided(ws.dense(_summed(taps)), shape, [(0, width), (0, last.stride)])
    return sums.reshape(*block.shape[:-1], -1)


def _summed(taps: Array) -> Array:
    """Over the first axis. NumPy's own sum would put that axis innermost, where its steps are shortest."""
    if len(taps) == 1:
        return taps[0]
    total = taps[0] + taps[1]
    for tap in taps[2:]:
        total += tap
    return total
