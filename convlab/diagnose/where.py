"""Where the bad elements lie: the smallest named region that holds them all, in every sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from math import log, prod

import numpy as np

from convlab.diagnose.sample import LINES, Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Where
from convlab.findings.text import names_text
from convlab.problem.geometry import axis_names
from convlab.problem.tensors import RESULT_NAMES

_BLOCKS = (4, 8, 16, 32, 64, 2, 3, 5, 6, 7, 10, 12, 14, 128)
_SIDES = {"depth": ("front", "back"), "height": ("top", "bottom"), "width": ("left", "right")}
# A region counts only if scattered errors would all fall inside it less than once in e⁹ times,
# and if they fill a fair part of it.
_SURPRISE = 9
_LEAST_FILLED = 0.3
_MOST_COVERED = 0.8


@dataclass(frozen=True)
class Region:
    words: str
    mask: Callable[[Sample], np.ndarray]
    """Over the axes of its family."""
    sparse: bool = False
    """Whether errors may be few and far between in it, as where padding seldom wins a maximum."""


def where(samples: Sequence[Sample]) -> Finding | None:
    """The first sample is the user's own row; the others are variations that fail too."""
    first = samples[0]
    off = {"off": first.count, "total": first.bad.size}
    if max(sample.count for sample in samples) == 1 and max(s.bad.size for s in samples) > 8:
        at = {"tensor": RESULT_NAMES[first.direction], "at": np.argwhere(first.bad)[0]}
        return Finding(Where.SINGLE_ELEMENT, at)
    linear = first.case.activation == "none" and not first.case.operator.selects
    has_terms = all(s.tensors[role].any() for s in samples for role in s.tensors)
    if (
        linear
        and has_terms
        and all(s.idle[s.bad].all() for s in samples)
        and sum(s.count for s in samples) > 8
    ):
        return Finding(Where.WITHOUT_TERMS, off)
    if by_value := _by_value(samples):
        return by_value
    spatial = tuple(range(2, first.bad.ndim))
    families = [(spatial, _planes(samples)), ((1,), _channels(samples, 1)), ((0,), _batch(samples))]
    if first.direction == "backward_weight":
        families[2] = ((0,), _channels(samples, 0))
    elif first.direction != "forward" and first.case.operator.windows == "tiled":
        families[:2] = [((3,), _channels(samples, 3))]
    found = [(dims, best) for dims, regions in families if (best := _best(samples, dims, regions))]
    # The rows of an implicit GEMM run over batch elements and positions together.
    gemm = (0, *spatial)
    if first.direction != "backward_weight" and (tail := _best(samples, gemm, _gemm_tails())):
        joined = [(gemm, tail), *(pair for pair in found if pair[0] not in (spatial, (0,)))]
        sizes = [sum(_joint(s, regions).sum() for s in samples) for regions in (joined, found)]
        # With one batch element, the tail of its plane is the plainer account.
        if sizes[0] < 0.97 * sizes[1]:
            found = joined
    if not found:
        return _widespread(first, off)
    regions = [region.words for _, region in found]
    return Finding(
        Where.REGION, off | {"regions": regions, "inside": int(_joint(first, found).sum())}
    )


Regions = Sequence[tuple[tuple[int, ...], Region]]


def _joint(sample: Sample, regions: Regions) -> np.ndarray:
    """Marks the elements that lie in all of some regions, each over its own axes."""
    inside = np.ones(sample.bad.shape, bool)
    for dims, region in regions:
        inside &= np.expand_dims(
            region.mask(sample), [d for d in range(inside.ndim) if d not in dims]
        )
    return inside


def _widespread(sample: Sample, numbers: dict[str, int]) -> Finding | None:
    share = sample.count / sample.bad.size
    if share > 0.5:
        return Finding(Where.EVERYWHERE if share > 0.9 else Where.MOST, numbers)
    nonzero = sample.want != 0
    if 2 * (sample.bad & nonzero).sum() > nonzero.sum() > 8:
        return Finding(Where.MOST_NONZERO, numbers)
    return None


def _by_value(samples: Sequence[Sample]) -> Finding | None:
    """Says whether the wrong elements are those with the largest true values, or the smallest."""
    sizes = np.concatenate([abs(s.want[s.live]) for s in samples])
    bad = np.concatenate([s.bad[s.live] for s in samples])
    numbers = {"off": samples[0].count, "total": samples[0].bad.size}
    for kind, sign in ((Where.LARGE_VALUES, 1), (Where.SMALL_VALUES, -1)):
        limit = (sign * sizes[bad]).min()
        inside = (sign * sizes >= limit).sum()
        is_tight = bad.sum() >= 0.4 * inside and inside <= _MOST_COVERED * len(bad)
        if (
            is_tight
            and np.isfinite(limit)
            and limit
            and bad.sum() * log(len(bad) / inside) > 2 * _SURPRISE
        ):
            # The limit is rounded towards the elements that are right, so that it stays true.
            digits = 10.0 ** (np.floor(np.log10(abs(limit))) - 2)
            return Finding(kind, numbers | {"limit": abs(np.floor(limit / digits) * digits)})
    return None


def _gemm_tails() -> Iterator[Region]:
    def tail(block: int, sample: Sample) -> np.ndarray:
        shape = (len(sample.bad), *sample.bad.shape[2:])
        return _in_tail(block, np.arange(prod(shape)), prod(shape)).reshape(shape)

    for block in (*_BLOCKS, 256):
        words = "in the tail of all positions flattened over the batch (N·P·Q)"
        yield Region(f"{words}, past the last full block of {block}", partial(tail, block))


def _best(
    samples: Sequence[Sample], dims: tuple[int, ...], regions: Iterator[Region]
) -> Region | None:
    def flattened(mask: np.ndarray) -> np.ndarray:
        return np.asarray(mask.any(tuple(dim for dim in range(mask.ndim) if dim not in dims)))

    seen = [flattened(sample.bad) for sample in samples]
    lives = [flattened(sample.live) for sample in samples]
    best, least = None, np.inf
    for region in regions:
        size, surprise = 0, 0.0
        for sample, bad, live in zip(samples, seen, lives, strict=True):
            mask = region.mask(sample) & live
            if (bad & ~mask).any():
                break
            size += int(mask.sum())
            surprise -= sample.count * log(mask.sum() / live.sum())
        else:
            filled = region.sparse or sum(bad.sum() for bad in seen) >= _LEAST_FILLED * size
            narrow = region.sparse or size <= _MOST_COVERED * sum(live.sum() for live in lives)
            # Of two that are nearly as tight, the earlier is the plainer account.
            # A region that is all of the example needs many errors in the variations.
            narrow &= not region.mask(samples[0]).all() or surprise > 4 * _SURPRISE
            if filled and narrow and surprise > _SURPRISE and size < 0.97 * least:
                best, least = region, size
    return best


def _line(
    dim: int, test: Callable[[np.ndarray, int], np.ndarray]
) -> Callable[[Sample], np.ndarray]:
    """A region along one axis, from a test of (positions, size)."""
    return lambda sample: test(np.arange(sample.bad.shape[dim]), sample.bad.shape[dim])


def _along(samples: Sequence[Sample], dim: int, noun: str) -> Iterator[Region]:
    """What can be said of any axis."""
    used = [
        np.flatnonzero(s.bad.any(tuple(d for d in range(s.bad.ndim) if d != dim))) for s in samples
    ]
    places = np.unique(np.concatenate(used))
    yield Region(f"in the last {noun}", _line(dim, lambda i, n: i == n - 1))
    yield Region(f"in the first {noun}", _line(dim, lambda i, _: i == 0))
    yield Region(f"past the first {noun}", _line(dim, lambda i, _: i > 0))
    yield Region(f"before the last {noun}", _line(dim, lambda i, n: i < n - 1))
    if len(places) == 1:
        yield Region(f"in {noun} {places[0]}", _line(dim, lambda i, _: i == places[0]))
    for period in sorted(_BLOCKS):
        phases = np.unique(places % period)
        if 2 * len(phases) <= period and len(phases) <= 4 and len(places) > len(phases):
            words = (
                f"in {noun}s at {names_text(phases.tolist())} modulo {period}, a period of {period}"
            )
            yield Region(words, _line(dim, partial(_in_phase, period, phases)))
    if places[0] > 1:
        yield Region(f"from {noun} {places[0]} on", _line(dim, lambda i, _: i >= places[0]))
    yield Region(f"up to {noun} {places[-1]}", _line(dim, lambda i, _: i <= places[-1]))


def _in_phase(period: int, phases: np.ndarray, places: np.ndarray, _: int) -> np.ndarray:
    return np.isin(places % period, phases)


def _in_tail(block: int, places: np.ndarray, size: int) -> np.ndarray:
    return places >= size // block * block


def _batch(samples: Sequence[Sample]) -> Iterator[Region]:
    return _along(samples, 0, "batch element")


def _channels(samples: Sequence[Sample], dim: int) -> Iterator[Region]:
    noun = "channel"
    if samples[0].direction == "backward_weight":
        noun = samples[0].case.result(samples[0].settings).axes[dim]

    def groups(test: Callable[[np.ndarray, int], np.ndarray], sample: Sample) -> np.ndarray:
        size, count = sample.bad.shape[dim], sample.case.groups
        return test(np.arange(size) * count // size, count)

    def group_tails(block: int, sample: Sample) -> np.ndarray:
        each = max(sample.bad.shape[dim] // sample.case.groups, 1)
        return _in_tail(block, np.arange(sample.bad.shape[dim]) % each, each)

    yield from _along(samples, dim, noun)
    for block in _BLOCKS:
        words = f"in the {noun} tail, past the last full block of {block}"
        yield Region(words, _line(dim, partial(_in_tail, block)))
        yield Region(f"{words} of each group", partial(group_tails, block))
    yield Region("in the last group", partial(groups, lambda g, n: g == n - 1))
    yield Region("in the first group", partial(groups, lambda g, _: g == 0))
    yield Region("past the first group", partial(groups, lambda g, _: g > 0))
    for group in range(1, min(samples[0].case.groups, 64)):
        yield Region(
            f"in group {group}", partial(groups, partial(lambda one, g, _: g == one, group))
        )


def _union(*lines: tuple[int, Callable[[Sample], np.ndarray]]) -> Callable[[Sample], np.ndarray]:
    """Over the spatial axes, wherever any of some (axis, region along it) holds."""

    def mask(sample: Sample) -> np.ndarray:
        shape = sample.bad.shape[2:]
        each = (line(sample).reshape(-1, *(1,) * (len(shape) - 1 - axis)) for axis, line in lines)
        return reduce(np.logical_or, each, np.zeros(shape, bool))

    return mask


def _padded_side(axis: int, after: bool, sample: Sample) -> np.ndarray:
    """The outputs whose windows reach past one end of the input."""
    own = sample.case.axes[axis]
    starts = np.arange(own.out) * own.stride - own.before
    return starts + own.span > own.kept.stop if after else starts < own.kept.start


def _edge(depth: int, after: bool, places: np.ndarray, size: int) -> np.ndarray:
    return places >= size - depth if after else places < depth


def _flat_tail(block: int, sample: Sample) -> np.ndarray:
    shape = sample.bad.shape[2:]
    return _in_tail(block, np.arange(prod(shape)), prod(shape)).reshape(shape)


def _flat_from(count: int, sample: Sample) -> np.ndarray:
    shape = sample.bad.shape[2:]
    return np.arange(prod(shape)).reshape(shape) >= count


def _planes(samples: Sequence[Sample]) -> Iterator[Region]:
    case, direction = samples[0].case, samples[0].direction
    names = axis_names(case.rank)
    sides = [(axis, after) for axis in range(case.rank) for after in (False, True)]
    subsets = [chosen for count in range(len(sides)) for chosen in combinations(sides, count + 1)]

    def border(chosen: Sequence[tuple[int, bool]]) -> str:
        if len(chosen) == len(sides):
            return "at the border, on every side"
        return f"at the {names_text([_SIDES[names[axis]][after] for axis, after in chosen])} border"

    if direction == "forward" and case.operator.windows == "sliding":
        for chosen in subsets:
            mask = _union(*((axis, partial(_padded_side, axis, after)) for axis, after in chosen))
            yield Region(f"{border(chosen)}, where windows reach past the input", mask, sparse=True)
        rim = mask
        yield Region("in the interior, where windows hold no padding", lambda s: ~rim(s))
    for depth in (1, 2, 3):
        for chosen in subsets:
            lines = (
                (axis, _line(axis + 2, partial(_edge, depth, after))) for axis, after in chosen
            )
            extent = f"{depth} deep"
            if depth == 1 and len(chosen) == 1:
                extent = (
                    f"in the {'last' if chosen[0][1] else 'first'} {LINES[names[chosen[0][0]]]}"
                )
            yield Region(f"{border(chosen)}, {extent}", _union(*lines))
    for block in dict.fromkeys((*(case.tile or ()), *_BLOCKS)):
        tails = [(axis, _line(axis + 2, partial(_in_tail, block))) for axis in range(case.rank)]
        for count in range(1, case.rank + 1):
            for some in combinations(reversed(tails), count):
                along = names_text([names[axis] for axis, _ in reversed(some)])
                yield Region(
                    f"in the last partial tile along the {along}, with tiles of {block}",
                    _union(*some),
                )
        words = f"in the tail of each flattened plane, past the last full block of {block}"
        yield Region(words, partial(_flat_tail, block))
    for count in (32, 64, 128, 256, 512, 1024, 2048, 4096) if case.rank > 1 else ():
        yield Region(
            f"past the first {count} elements of each flattened plane", partial(_flat_from, count)
        )
    for axis in reversed(range(case.rank)):
        for region in _along(samples, axis + 2, LINES[names[axis]]):
            yield Region(region.words, _union((axis, region.mask)))
