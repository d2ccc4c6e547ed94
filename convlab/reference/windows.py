"""The window primitive: which slices of an axis feed which, and what is built on that.

Everything here works on a box of a tensor laid out as (batch, channel, *spatial).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import prod

import numpy as np

from convlab.geometry import Axis
from convlab.reference.workspace import Array, Index, Workspace

Box = tuple[range, ...]
_ALL = (slice(None),) * 5


def boxes(shape: Sequence[int], most: int) -> Iterator[Box]:
    """Even boxes of at most `most` cells that cover a shape, whole along the inner axes."""
    if prod(shape) <= most:
        return iter([tuple(map(range, shape))])
    steps = []
    for size in reversed(shape):
        parts = -(-size // max(most, 1))
        steps.append(-(-size // parts))
        most //= size
    cuts = [
        [range(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, reversed(steps), strict=True)
    ]
    return product(*cuts)


def index(*ranges: range) -> Index:
    return tuple([slice(part.start, part.stop) for part in ranges])


def scaled(groups: range, size: int) -> range:
    """The channels of some groups."""
    return range(groups.start * size, groups.stop * size)


def _along(dim: int, part: slice) -> Index:
    return (*_ALL[:dim], part)


@dataclass(frozen=True)
class Stretch:
    """Some windows of an axis, and a run of its elements."""

    axis: Axis
    outs: range
    ins: range

    @cached_property
    def taps(self) -> list[tuple[int, slice, slice]]:
        """Each tap that meets an element: its number, the windows, and their elements."""
        axis, outs, ins = self.axis, self.outs, self.ins
        low, high = max(ins.start, axis.kept.start), min(ins.stop, axis.kept.stop)
        found = []
        for tap in range(axis.kernel):
            shift = tap * axis.dilation - axis.before
            first = max(outs.start, -((shift - low) // axis.stride))
            last = min(outs.stop - 1, (high - 1 - shift) // axis.stride)
            if first <= last:
                start = first * axis.stride + shift - ins.start
                stop = start + (last - first) * axis.stride + 1
                windows = slice(first - outs.start, last + 1 - outs.start)
                found.append((tap, windows, slice(start, stop, axis.stride)))
        return found

    @cached_property
    def by_window(self) -> bool:
        """Whether it takes fewer steps to go window by window than tap by tap."""
        return self.axis.adaptive or self.axis.kernel > 8 * len(self.outs)

    @cached_property
    def links(self) -> list[tuple[slice, slice]]:
        """(windows, elements): one tap of many windows or, if `by_window`, all taps of one."""
        if not self.by_window:
            return [(windows, elements) for _, windows, elements in self.taps]
        low, high = (
            max(self.ins.start, self.axis.kept.start),
            min(self.ins.stop, self.axis.kept.stop),
        )
        found = []
        for place, out in enumerate(self.outs):
            taps = self.axis.window(out)
            taps = taps[
                len(range(taps.start, low, taps.step)) : len(range(taps.start, high, taps.step))
            ]
            if taps:
                elements = slice(taps[0] - self.ins.start, taps[-1] + 1 - self.ins.start, taps.step)
                found.append((slice(place, place + 1), elements))
        return found


@lru_cache(maxsize=1024)
def reading(axis: Axis, outs: range, also: range | None = None) -> Stretch:
    """Some windows, with the elements that they read and `also` some more."""
    start = min(max(axis.window(outs.start).start, 0), axis.size) if outs else axis.size
    stop = min(axis.window(outs.stop - 1).stop, axis.size) if outs else 0
    if also:
        start, stop = min(start, also.start), max(stop, also.stop)
    return Stretch(axis, outs, range(start, max(start, stop)))


@lru_cache(maxsize=1024)
def read_by(axis: Axis, ins: range) -> Stretch:
    """Some elements, with the windows that read them."""
    if axis.adaptive:
        start, stop = ins.start * axis.out // axis.size, -(-ins.stop * axis.out // axis.size)
    else:
        start = -((axis.span - 1 - axis.before - ins.start) // axis.stride)
        stop = (ins.stop - 1 + axis.before) // axis.stride + 1
    start = min(max(start, 0), axis.out)
    return Stretch(axis, range(start, max(start, min(stop, axis.out))), ins)


def gather_axis(ws: Workspace, x: Array, dim: int, part: Stretch, largest: bool) -> Array:
    """Each window's sum, or its largest element, along one axis."""
    xp, count = ws.xp, len(part.outs)
    combine = xp.maximum if largest else xp.add
    whole: list[Array] = []
    rest = []
    for windows, elements in part.links:
        taps = x[_along(dim, elements)]
        if part.by_window:
            taps = (xp.max if largest else xp.sum)(taps, axis=dim, keepdims=True)
        if taps.shape[dim] == count and len(whole) < 2:
            whole.append(taps)
        else:
            rest.append((windows, taps))
    if len(whole) == 2:
        result = combine(*whole)
    elif whole:
        result = whole[0] + 0
    else:
        shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
        result = ws.full(shape, -np.inf if largest else 0, like=x)
    for windows, taps in rest:
        target = result[_along(dim, windows)]
        combine(target, taps, out=target)
    return result


def gather(ws: Workspace, x: Array, parts: Sequence[Stretch], largest: bool = False) -> Array:
    """Each window's sum, or its largest element. Padding adds nothing and never wins."""
    for dim, part in enumerate(parts, 2):
        x = gather_axis(ws, x, dim, part, largest)
    return x


def scatter_axis(
    ws: Workspace,
    values: Array,
    dim: int,
    part: Stretch,
    share: Callable[[int, Array], Array] | None = None,
) -> Array:
    """The transpose of a sum along one axis. `share` may hold back part of a link's values."""
    shape = (*values.shape[:dim], len(part.ins), *values.shape[dim + 1 :])
    result = ws.full(shape, 0, like=values)
    for link, (windows, elements) in enumerate(part.links):
        given = values[_along(dim, windows)]
        target = result[_along(dim, elements)]
        target += given if share is None else share(link, given)
    return result


def scatter(ws: Workspace, values: Array, parts: Sequence[Stretch]) -> Array:
    """Each element gets the sum of the values of the windows that read it."""
    for dim in reversed(range(len(parts))):
        values = scatter_axis(ws, values, dim + 2, parts[dim])
    return values


def link_views(x: Array, pooled: Array, dim: int, part: Stretch) -> Iterator[tuple[Array, Array]]:
    """For each link, its elements and their windows' values."""
    for windows, elements in part.links:
        yield x[_along(dim, elements)], pooled[_along(dim, windows)]


def padded(
    ws: Workspace, x: Array, lead: Box, axes: Sequence[Axis], outs: Box, pad_mode: str
) -> Array:
    """In float64, all that some windows cover, their padding included."""
    covers = [
        range(axis.window(part.start).start, axis.window(part.stop - 1).stop)
        for axis, part in zip(axes, outs, strict=True)
    ]
    if pad_mode != "zeros":
        sources = [
            axis.source(np.arange(cover.start, cover.stop), pad_mode)
            for axis, cover in zip(axes, covers, strict=True)
        ]
        block = ws.read(x, index(*lead, *(range(s.min(), s.max() + 1) for s in sources)))
        for dim, source in enumerate(sources, 2):
            block = ws.xp.take(block, ws.constant(source - source.min()), axis=dim)
        return block
    ins = [reading(axis, part).ins for axis, part in zip(axes, outs, strict=True)]
    if ins == covers:
        return ws.read(x, index(*lead, *ins))
    shape = tuple(map(len, (*lead, *covers)))
    block = ws.xp.zeros(shape, dtype=ws.xp.float64, device=ws.device)
    if all(ins):
        inside = [
            slice(i.start - c.start, i.stop - c.start) for i, c in zip(ins, covers, strict=True)
        ]
        block[(..., *inside)] = ws.peek(x, index(*lead, *ins))
    return block


def columns(ws: Workspace, block: Array, groups: int, axes: Sequence[Axis], outs: Box) -> Array:
    """The windows of a padded block as matrices: (group, channel * tap, batch * window)."""
    batch, channels = block.shape[0], block.shape[1] // groups
    kernel, counts = [axis.kernel for axis in axes], [len(part) for part in outs]
    steps = [
        (1, channels),
        (1, 1),
        *((dim, axis.dilation) for dim, axis in enumerate(axes, 2)),
        (0, 1),
        *((dim, axis.stride) for dim, axis in enumerate(axes, 2)),
    ]
    view = ws.strided(block, (groups, channels, *kernel, batch, *counts), steps)
    return ws.xp.reshape(view, (groups, channels * prod(kernel), batch * prod(counts)))


def window_sums(ws: Workspace, block: Array, axes: Sequence[Axis], outs: Box) -> Array:
    """As `gather`, over a padded and dense block.

    A tap is then one shift of the flattened block, which makes one long addition of many short ones.
    What is summed across the end of a row is never picked.
    """
    flat = block.reshape(-1)
    pitches = [prod(block.shape[dim:]) for dim in range(1, block.ndim + 1)]
    for axis, pitch in zip(axes, pitches[2:], strict=True):
        shift = pitch * axis.dilation
        length = flat.shape[0] - (axis.kernel - 1) * shift
        if axis.kernel > 1:
            total = flat[:length] + flat[shift : shift + length]
            for tap in range(2, axis.kernel):
                total += flat[tap * shift : tap * shift + length]
            flat = total
    strides = (1, 1, *(axis.stride for axis in axes))
    steps = [(0, pitch * stride) for pitch, stride in zip(pitches, strides, strict=True)]
    return ws.strided(flat, (*block.shape[:2], *map(len, outs)), steps)


@lru_cache(maxsize=1024)
def unpadded(axis: Axis, count: int) -> Stretch:
    """`count` windows of an axis, as they lie over a padded block."""
    size = (count - 1) * axis.stride + axis.span
    return Stretch(
        Axis(size, count, axis.kernel, axis.stride, axis.dilation), range(count), range(size)
    )
