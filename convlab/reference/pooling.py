"""Max and average pooling and their gradients, axis by axis."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from math import isfinite, isnan, prod

import numpy as np

from convlab.problem.case import Case
from convlab.problem.geometry import Axis
from convlab.reference import columns, windows
from convlab.reference.block import Block, Blocks, finite
from convlab.reference.windows import AxisPart, Box, boxes, index
from convlab.reference.workspace import Array, Index, Workspace

_LONG_ROW = 12


@lru_cache(maxsize=256)
def divisors(axis: Axis, count_pad: bool) -> Array:
    """Returns how many taps of each window an average counts. The overhang of `ceil` never counts."""
    outs = np.arange(axis.out)
    if axis.adaptive:
        return -(-(outs + 1) * axis.size // axis.out) - outs * axis.size // axis.out
    counted = range(-axis.before, axis.size + axis.after) if count_pad else axis.kept
    low, high = counted.start, counted.stop
    starts = outs * axis.stride - axis.before
    below = [np.clip(-((starts - bound) // axis.dilation), 0, axis.kernel) for bound in (low, high)]
    return np.maximum(below[1] - below[0], 1)


@lru_cache(maxsize=1024)
def _counts(axis: Axis, count_pad: bool, outs: range) -> Array:
    """Returns the divisors of some windows, or the one that they all have."""
    counts = divisors(axis, count_pad)[index(outs)].astype(np.float64)
    return float(counts[0]) if counts.size and counts.min() == counts.max() else counts


def _divisor(ws: Workspace, case: Case, outs: Sequence[range]) -> Array:
    total: Array = 1.0
    for inner, (axis, part) in enumerate(zip(case.axes[::-1], outs[::-1], strict=True)):
        counts = _counts(axis, case.count_pad, part)
        total = total * (counts if type(counts) is float else counts.reshape(-1, *(1,) * inner))
    return total if type(total) is float else ws.constant(total)


def _boxes(ws: Workspace, case: Case, shape: tuple[int, ...]) -> Iterator[Box]:
    """Yields boxes of `shape` for which both the input's and the output's part fit the cache."""
    largest = max(prod(case.size), prod(case.output_size))
    most = ws.chunk * prod(shape[2:]) // largest
    # Rows are cut no thinner than a few windows, or most of the work would be done many times.
    rows = -(-4 * case.axes[0].span * shape[2] // case.size[0])
    return boxes(shape, max(most, prod(shape[3:]) * min(rows, shape[2])))


def maxima(ws: Workspace, case: Case, x: Array) -> Blocks:
    for box in _boxes(ws, case, case.output_shape):
        where, parts = index(*box), list(map(windows.reading, case.axes, box[2:]))
        block = ws.planes(x, (*where[:2], *index(*[part.ins for part in parts])))
        yield Block(where, windows.gather(ws, block, parts, largest=True))


def averages(ws: Workspace, case: Case, x: Array) -> Blocks:
    axes = case.axes
    # Short windows that slide one by one are summed fastest over a padded copy.
    slides = case.kernel and all(a.stride == 1 and a.span <= min(a.out, 8) for a in axes)
    for box in _boxes(ws, case, case.output_shape):
        where, outs = index(*box), box[2:]
        if slides and axes[-1].out >= _LONG_ROW:
            block = columns.padded(ws, x, where[:2], axes, outs)
            sums = partial(columns.window_sums, ws, axes=axes, outs=outs)
        else:
            parts = list(map(windows.reading, axes, outs))
            block = ws.planes(x, (*where[:2], *index(*[part.ins for part in parts])))
            sums = partial(windows.gather, ws, parts=parts)
        means = partial(_means, sums, _divisor(ws, case, outs))
        yield Block(where, means(ws.widened(block)), partial(_on_magnitudes, ws, means, block))


def _means(sums: Callable[[Array], Array], divisor: Array, block: Array) -> Array:
    return sums(block) / divisor


def _on_magnitudes(ws: Workspace, linear: Callable[[Array], Array], values: Array) -> Array:
    """Returns the sum of the terms' sizes, for an operator whose coefficients are not negative."""
    return linear(finite(ws, abs(values)))


def average_gradient(ws: Workspace, case: Case, dy: Array) -> Blocks:
    for batch, channels, *ins in _boxes(ws, case, case.input_shape):
        parts = list(map(windows.read_by, case.axes, ins))
        outs = [part.outs for part in parts]
        given = ws.planes(dy, index(batch, channels, *outs), len(ins[-1]))
        shares = ws.widened(given) / _divisor(ws, case, outs)
        sums = partial(windows.scatter, ws, parts=parts)
        norm = partial(_on_magnitudes, ws, sums, shares)
        yield Block(index(batch, channels, *ins), sums(shares), norm)


class _Routes:
    """Which elements of a block hold each window's maximum, one axis at a time."""

    def __init__(self, ws: Workspace, x: Array, parts: list[AxisPart]) -> None:
        self.ws, self.parts = ws, parts
        self.every: dict[int, list[Array]] = {}
        self.first: dict[int, list[Array]] = {}
        self.tied = False
        xp, has_nan = ws.xp, isnan(x.max()) if prod(x.shape) else False
        # The innermost axis goes first, so that "first" means what it does for a flat index.
        for dim in reversed(range(2, x.ndim)):
            part = parts[dim - 2]
            pooled = windows.gather_axis(ws, x, dim, part, largest=True)
            hits = [
                (taps == top) | xp.isnan(taps) if has_nan else taps == top
                for taps, top in windows.link_views(x, pooled, dim, part)
            ]
            self.every[dim] = self.first[dim] = hits
            lines = prod(x.shape[:dim] + x.shape[dim + 1 :])
            if sum(map(xp.count_nonzero, hits)) > lines * part.filled:
                self.first[dim], self.tied = self._firsts(hits, pooled, dim), True
            x = pooled

    def _firsts(self, hits: list[Array], pooled: Array, dim: int) -> list[Array]:
        xp, part = self.ws.xp, self.parts[dim - 2]
        if part.by_window:
            counts = (xp.cumulative_sum(xp.astype(hit, xp.int32), axis=dim) for hit in hits)
            return [hit & (count == 1) for hit, count in zip(hits, counts, strict=True)]
        free, firsts = xp.ones_like(pooled, dtype=xp.bool), []
        for hit, (outs, _) in zip(hits, part.links, strict=True):
            unclaimed = free[windows.along(dim, outs)]
            firsts.append(hit & unclaimed)
            unclaimed ^= firsts[-1]
        return firsts

    def send(self, values: Array, masks: dict[int, list[Array]]) -> Array:
        """Adds each window's value to the elements that the masks pick."""
        xp = self.ws.xp
        plain = isfinite(values.sum())

        def share(picks: list[Array], link: int, given: Array) -> Array:
            return given * picks[link] if plain else xp.where(picks[link], given, 0.0)

        for dim, part in enumerate(self.parts, 2):
            values = windows.scatter_axis(self.ws, values, dim, part, partial(share, masks[dim]))
        return values

    def tie_counts(self, like: Array) -> Array:
        """Counts, for each window, the elements that hold its maximum."""
        counts = self.ws.xp.ones_like(like)
        for dim, hits in self.every.items():
            part = self.parts[dim - 2]
            shape = (*counts.shape[:dim], len(part.outs), *counts.shape[dim + 1 :])
            total = self.ws.full(shape, 0, like=counts)
            views = windows.link_views(counts, total, dim, part)
            for (taps, target), hit in zip(views, hits, strict=True):
                target += (taps * hit).sum(dim, keepdims=True) if part.by_window else taps * hit
            counts = total
        return counts


def max_gradient(ws: Workspace, case: Case, x: Array, dy: Array) -> Blocks:
    """Yields blocks in which the first maximum gets the gradient. `nearest` admits any other share."""
    for batch, channels, *ins in _boxes(ws, case, case.input_shape):
        parts = [
            windows.reading(axis, windows.read_by(axis, part).outs, part)
            for axis, part in zip(case.axes, ins, strict=True)
        ]
        block = ws.planes(x, index(batch, channels, *(part.ins for part in parts)))
        routes = _Routes(ws, block, parts)
        given = ws.read(dy, index(batch, channels, *(part.outs for part in parts)), like=block)
        starts = zip(ins, (part.ins.start for part in parts), strict=True)
        wanted = [slice(part.start - start, part.stop - start) for part, start in starts]
        crop: Index = (slice(None), slice(None), *wanted)
        yield _routed(routes, block, given, crop, index(batch, channels, *ins))


def _routed(routes: _Routes, x: Array, dy: Array, crop: Index, where: Index) -> Block:
    """Sends `dy` along the routes, and returns the part `crop` of it as the block at `where`."""
    ws, wide = routes.ws, routes.ws.widened(dy)

    def to_every(values: Array) -> Array:
        return routes.send(values, routes.every)[crop]

    @cache
    def bounds() -> tuple[Array, Array, Array]:
        tied = routes.tie_counts(x) > 1
        less, more = (to_every(ws.xp.where(tied & ~k, wide, 0.0)) for k in (wide > 0, wide < 0))
        return to_every(ws.xp.where(tied, 0.0, wide)), less, more

    value, norm = routes.send(wide, routes.first)[crop], partial(_on_magnitudes, ws, to_every, dy)
    nearest = (lambda got: _within(ws, *bounds(), got)) if routes.tied else None
    return Block(where, value, norm, nearest=nearest)


def _within(ws: Workspace, sure: Array, less: Array, more: Array, got: Array) -> Array:
    """Returns the result nearest to `got` when tied windows may give an element none or all of theirs."""
    xp = ws.xp
    nearest = xp.minimum(xp.maximum(got, sure + less), sure + more)
    unknown = ~(xp.isfinite(less) & xp.isfinite(more))
    return xp.where(unknown, got, nearest)


def wrong_indices(ws: Workspace, case: Case, x: Array, block: Block, indices: Array) -> Array:
    """Marks those of a kernel's flat indices that do not point at a maximum of their window."""
    xp = ws.xp
    batch, channels, *outs = (range(part.start, part.stop) for part in block.index)
    parts = list(map(windows.reading, case.axes, outs))
    planes = ws.peek(x, index(batch, channels, *(part.ins for part in parts)))
    flat = ws.peek(indices, block.index)
    bad = (flat < 0) | (flat >= prod(case.size))
    if not prod(planes.shape):
        return xp.zeros_like(bad)
    kind = xp.int32 if max(prod(case.size), prod(planes.shape)) < 2**31 else xp.int64
    flat = xp.astype(flat, kind)
    count = len(batch) * len(channels)
    local = xp.arange(count, dtype=kind, device=ws.device) * prod(planes.shape[2:])
    local = local.reshape(len(batch), len(channels), *(1,) * case.rank)
    filled: Array = True
    for dim in reversed(range(case.rank)):
        axis, part = case.axes[dim], parts[dim]
        position = flat
        if dim:
            flat = position // axis.size
            position = position - flat * axis.size
        first, last = (
            xp.astype(ws.constant(bound), kind).reshape(-1, *(1,) * (case.rank - 1 - dim))
            for bound in _real_taps(axis, part.outs)
        )
        bad |= (position < first) | (position > last)
        if axis.dilation > 1:
            bad |= (position - first) % axis.dilation != 0
        filled = filled & (first <= last)
        local = local + (position - part.ins.start) * prod(planes.shape[dim + 3 :])
    if bad.any():
        local = xp.where(bad, 0, local)
    picked = planes.reshape(-1)[local if xp is not np else local.astype(np.intp)]
    differs = picked != block.value
    if differs.any():
        bad |= differs & ~(xp.isnan(picked) & xp.isnan(block.value))
    return bad & filled


@lru_cache(maxsize=256)
def _real_taps(axis: Axis, outs: range) -> tuple[Array, Array]:
    """Returns, for each window, bounds on its taps that are not padding. The first is a tap itself."""
    if axis.adaptive:
        first, last = np.transpose([(taps[0], taps[-1]) for taps in map(axis.window, outs)])
        return first, last
    starts = np.arange(outs.start, outs.stop) * axis.stride - axis.before
    skipped = np.maximum(-((starts - axis.kept.start) // axis.dilation), 0)
    return starts + skipped * axis.dilation, np.minimum(starts + axis.span, axis.kept.stop) - 1
