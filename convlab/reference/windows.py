"""The window primitive: which slices of an axis feed which, and what is built on that.

Everything here works on a box of a tensor laid out as (batch, channel, *spatial).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import inf, prod

from convlab.problem.geometry import Axis
from convlab.reference.workspace import Array, Index, Workspace

Box = tuple[range, ...]
_ALL = (slice(None),) * 5


def boxes(shape: Sequence[int], most: int) -> Iterator[Box]:
    """Yields even boxes of at most `most` cells that cover a shape, whole along the inner axes."""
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
    """Returns the channels of some groups."""
    return range(groups.start * size, groups.stop * size)


def along(dim: int, part: slice) -> Index:
    return (*_ALL[:dim], part)


@dataclass(frozen=True)
class AxisPart:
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
        """Pairs of (windows, elements): one tap of many windows or, if `by_window`, all taps of one."""
        if not self.by_window:
            return [(windows, elements) for _, windows, elements in self.taps]
        low = max(self.ins.start, self.axis.kept.start)
        high = min(self.ins.stop, self.axis.kept.stop)
        found = []
        for place, out in enumerate(self.outs):
            taps = self.axis.window(out)
            first, stop = (len(range(taps.start, end, taps.step)) for end in (low, high))
            if taps := taps[first:stop]:
                elements = slice(taps[0] - self.ins.start, taps[-1] + 1 - self.ins.start, taps.step)
                found.append((slice(place, place + 1), elements))
        return found

    @cached_property
    def filled(self) -> int:
        """How many of the windows hold an element."""
        return len({out for windows, _ in self.links for out in range(windows.start, windows.stop)})


@lru_cache(maxsize=1024)
def reading(axis: Axis, outs: range, also: range | None = None) -> AxisPart:
    """Returns some windows, with the elements that they read and `also` some more."""
    start = min(max(axis.window(outs.start).start, 0), axis.size) if outs else axis.size
    stop = min(axis.window(outs.stop - 1).stop, axis.size) if outs else 0
    if also:
        start, stop = min(start, also.start), max(stop, also.stop)
    return AxisPart(axis, outs, range(start, max(start, stop)))


@lru_cache(maxsize=1024)
def read_by(axis: Axis, ins: range) -> AxisPart:
    """Returns some elements, with the windows that read them."""
    if axis.adaptive:
        start, stop = ins.start * axis.out // axis.size, -(-ins.stop * axis.out // axis.size)
    else:
        start = -((axis.span - 1 - axis.before - ins.start) // axis.stride)
        stop = (ins.stop - 1 + axis.before) // axis.stride + 1
    start = min(max(start, 0), axis.out)
    return AxisPart(axis, range(start, max(start, min(stop, axis.out))), ins)


def gather_axis(ws: Workspace, x: Array, dim: int, part: AxisPart, largest: bool) -> Array:
    """Returns each window's sum, or its largest element, along one axis."""
    xp, count = ws.xp, len(part.outs)
    combine = xp.maximum if largest else xp.add
    whole: list[Array] = []
    rest = []
    for windows, elements in part.links:
        taps = x[along(dim, elements)]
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
        result = ws.full(shape, -inf if largest else 0, like=x)
    for windows, taps in rest:
        target = result[along(dim, windows)]
        combine(target, taps, out=target)
    return result


def gather(ws: Workspace, x: Array, parts: Sequence[AxisPart], largest: bool = False) -> Array:
    """Returns each window's sum, or its largest element. Padding adds nothing and never wins."""
    for dim, part in enumerate(parts, 2):
        x = gather_axis(ws, x, dim, part, largest)
    return x


def scatter_axis(
    ws: Workspace,
    values: Array,
    dim: int,
    part: AxisPart,
    share: Callable[[int, Array], Array] | None = None,
) -> Array:
    """Applies the transpose of a sum along one axis. `share` may mask each link's values."""
    shape = (*values.shape[:dim], len(part.ins), *values.shape[dim + 1 :])
    result = ws.full(shape, 0, like=values)
    for link, (windows, elements) in enumerate(part.links):
        given = values[along(dim, windows)]
        target = result[along(dim, elements)]
        target += given if share is None else share(link, given)
    return result


def scatter(ws: Workspace, values: Array, parts: Sequence[AxisPart]) -> Array:
    """Gives each element the sum of the values of the windows that read it."""
    for dim in reversed(range(len(parts))):
        values = scatter_axis(ws, values, dim + 2, parts[dim])
    return values


def link_views(x: Array, pooled: Array, dim: int, part: AxisPart) -> Iterator[tuple[Array, Array]]:
    """Yields, for each link, its elements and their windows' values."""
    for windows, elements in part.links:
        yield x[along(dim, elements)], pooled[along(dim, windows)]


@lru_cache(maxsize=1024)
def unpadded(axis: Axis) -> AxisPart:
    """Returns an axis's windows as they lie over a padded block."""
    size = (axis.out - 1) * axis.stride + axis.span
    plain = Axis(size, axis.out, axis.kernel, axis.stride, axis.dilation)
    return AxisPart(plain, range(axis.out), range(size))
