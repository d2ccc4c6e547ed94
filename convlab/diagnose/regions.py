"""The named regions of a result in which errors may lie. Simpler descriptions come first."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np

from convlab.diagnose.positions import PositionTest, along_axis, in_tail, project
from convlab.diagnose.sample import Sample
from convlab.problem.geometry import axis_names
from convlab.text.errors import names_text

_BLOCKS = (4, 8, 16, 32, 64, 2, 3, 5, 6, 7, 10, 12, 14, 128)
_SIDES = {"depth": ("front", "back"), "height": ("top", "bottom"), "width": ("left", "right")}
_LINES = {"depth": "slice", "height": "row", "width": "column"}

Mask = Callable[[Sample], np.ndarray]


class Region(NamedTuple):
    words: str
    mask: Mask
    """Marks the region, over only the axes that it restricts."""
    sparse: bool = False
    """Whether errors may be rare in it, as where padding is seldom the maximum."""


def _on_axis(dim: int, test: PositionTest) -> Mask:
    return lambda sample: test(np.arange(sample.bad.shape[dim]), sample.bad.shape[dim])


def _flattened(test: PositionTest, sample: Sample, with_batch: bool = False) -> np.ndarray:
    """Applies a test to the spatial positions, numbered in C order."""
    batch, _, *plane = sample.bad.shape
    shape = [batch, *plane] if with_batch else plane
    return test(np.arange(prod(shape)), prod(shape)).reshape(shape)


def gemm_tails() -> Iterator[Region]:
    for block in (*_BLOCKS, 256):
        words = "in the tail of all positions flattened over the batch (N·P·Q)"
        mask = partial(_flattened, in_tail(block), with_batch=True)
        yield Region(f"{words}, past the last full block of {block}", mask)


def along(samples: Sequence[Sample], dim: int, noun: str) -> Iterator[Region]:
    """Yields the regions that any axis has. `noun` names one position along it."""
    places = np.unique(np.concatenate([np.flatnonzero(project(s.bad, [dim])) for s in samples]))
    tests: dict[str, PositionTest] = {
        f"in the last {noun}": lambda i, n: i == n - 1,
        f"in the first {noun}": lambda i, _: i == 0,
        f"past the first {noun}": lambda i, _: i > 0,
        f"before the last {noun}": lambda i, n: i < n - 1,
    }
    if len(places) == 1:
        tests[f"in {noun} {places[0]}"] = lambda i, _: i == places[0]
    for period in sorted(_BLOCKS):
        phases = np.unique(places % period).tolist()
        if 2 * len(phases) <= period and len(phases) <= 4 and len(places) > len(phases):
            words = f"in {noun}s at {names_text(phases)} modulo {period}, a period of {period}"
            tests[words] = _in_phase(period, phases)
    if places[0] > 1:
        tests[f"from {noun} {places[0]} on"] = lambda i, _: i >= places[0]
    tests[f"up to {noun} {places[-1]}"] = lambda i, _: i <= places[-1]
    yield from (Region(words, _on_axis(dim, test)) for words, test in tests.items())


def _in_phase(period: int, phases: list[int]) -> PositionTest:
    return lambda i, _: np.isin(i % period, phases)


def channels(samples: Sequence[Sample], dim: int) -> Iterator[Region]:
    """Yields the regions along an axis of channels, which include tails and groups."""
    first = samples[0]
    is_weight = first.direction == "backward_weight"
    noun = first.case.result(first.settings).axes[dim] if is_weight else "channel"

    def groups(test: PositionTest, sample: Sample) -> np.ndarray:
        size, count = sample.bad.shape[dim], sample.case.groups
        return test(np.arange(size) * count // size, count)

    def group_tails(block: int, sample: Sample) -> np.ndarray:
        each = max(sample.bad.shape[dim] // sample.case.groups, 1)
        return in_tail(block)(np.arange(sample.bad.shape[dim]) % each, each)

    yield from along(samples, dim, noun)
    for block in _BLOCKS:
        words = f"in the {noun} tail, past the last full block of {block}"
        yield Region(words, _on_axis(dim, in_tail(block)))
        yield Region(f"{words} of each group", partial(group_tails, block))
    yield Region("in the last group", partial(groups, lambda g, n: g == n - 1))
    yield Region("in the first group", partial(groups, lambda g, _: g == 0))
    yield Region("past the first group", partial(groups, lambda g, _: g > 0))
    for group in range(1, min(first.case.groups, 64)):
        is_group = partial(lambda one, g, _: g == one, group)
        yield Region(f"in group {group}", partial(groups, is_group))


def _union(masks: list[tuple[int, Mask]], sample: Sample) -> np.ndarray:
    """Joins masks, each along one spatial axis, into one over all spatial axes."""
    union = np.zeros(sample.bad.shape[2:], bool)
    for axis, mask in masks:
        union |= along_axis(mask(sample), axis, union.ndim)
    return union


def _reaches_padding(dim: int, after: bool, sample: Sample) -> np.ndarray:
    """Marks the outputs whose windows reach past one end of the input."""
    axis = sample.case.axes[dim]
    starts = np.arange(axis.out) * axis.stride - axis.before
    return starts + axis.span > axis.kept.stop if after else starts < axis.kept.start


def _edge(depth: int, after: bool) -> PositionTest:
    return lambda i, size: i >= size - depth if after else i < depth


def _borders(first: Sample) -> Iterator[Region]:
    names = axis_names(first.case.rank)
    every_side = list(product(range(len(names)), (False, True)))
    borders = {}
    for count in range(1, len(every_side)):
        for sides in combinations(every_side, count):
            words = names_text([_SIDES[names[axis]][after] for axis, after in sides])
            borders[sides] = f"at the {words} border"
    borders[tuple(every_side)] = "at the border, on every side"
    if first.direction == "forward" and first.case.operator.windows == "sliding":
        for sides, border in borders.items():
            padded = partial(_union, [(a, partial(_reaches_padding, a, end)) for a, end in sides])
            yield Region(f"{border}, where windows reach past the input", padded, sparse=True)
        # The last mask is that of every side.
        yield Region("in the interior, where windows hold no padding", lambda s: ~padded(s))
    for depth, (sides, border) in product((1, 2, 3), borders.items()):
        extent = f"{depth} deep"
        if depth == len(sides) == 1:
            ((axis, after),) = sides
            extent = f"in the {'last' if after else 'first'} {_LINES[names[axis]]}"
        edges = [(axis, _on_axis(axis + 2, _edge(depth, after))) for axis, after in sides]
        yield Region(f"{border}, {extent}", partial(_union, edges))


def spatial(samples: Sequence[Sample]) -> Iterator[Region]:
    """Yields the regions over the spatial axes: borders, partial tiles, tails and lines."""
    case, names = samples[0].case, axis_names(samples[0].case.rank)
    last_to_first = range(case.rank)[::-1]
    yield from _borders(samples[0])
    for block in dict.fromkeys((*(case.tile or ()), *_BLOCKS)):
        for count in range(1, case.rank + 1):
            for axes in combinations(last_to_first, count):
                named = names_text([names[axis] for axis in reversed(axes)])
                words = f"in the last partial tile along the {named}, with tiles of {block}"
                tails = [(axis, _on_axis(axis + 2, in_tail(block))) for axis in axes]
                yield Region(words, partial(_union, tails))
        words = f"in the tail of each flattened plane, past the last full block of {block}"
        yield Region(words, partial(_flattened, in_tail(block)))
    for count in (32, 64, 128, 256, 512, 1024, 2048, 4096) if case.rank > 1 else ():
        mask = partial(_flattened, partial(lambda start, i, _: i >= start, count))
        yield Region(f"past the first {count} elements of each flattened plane", mask)
    for axis in last_to_first:
        for region in along(samples, axis + 2, _LINES[names[axis]]):
            yield Region(region.words, partial(_union, [(axis, region.mask)]))
