"""Mistakes that leave out some taps or channels of a sum, or count them more than once."""

from functools import partial
from itertools import product
from math import prod

import numpy as np

from convlab.diagnose.mistakes import Mistakes, editing
from convlab.diagnose.positions import PositionTest, along_axis, in_tail
from convlab.diagnose.sample import Sample
from convlab.problem.geometry import axis_names

_BLOCKS = (2, 4, 8, 16, 32)
_MOST_PARTS = 64


def miscount_mistakes(sample: Sample) -> Mistakes:
    """Yields the mistakes that fit how often the kernel counted each tap or summed channel."""
    case, direction = sample.case, sample.direction
    if (
        not sample.operator.has_weight
        or case.activation != "none"
        or direction == "backward_weight"
    ):
        return
    gathers = not case.operator.dependence(case, direction).scatters
    for block, last in product((4, 8, 16, 32, 64), (False, True)) if gathers else ():
        order = "tap · channel" if last else "channel · tap"
        words = f"It leaves out the tail of its {order} sum, past the last full block of {block}"
        yield words, editing("weight", partial(_without_tail, block, last))
    for dim, name in enumerate(axis_names(case.rank), 2):
        yield from _miscounted_along(sample, dim, "tap", f" along the {name}")
    noun = "input channel" if direction == "forward" else "output channel"
    yield from _miscounted_along(sample, 1 if gathers else 0, noun)
    if found := _fit_counts(sample, tuple(range(2, 2 + case.rank))):
        places, times = found
        taps = ", ".join(str(list(map(int, np.unravel_index(p, case.kernel)))) for p in places[:6])
        taps += f" and {len(places) - 6} more" if len(places) > 6 else ""
        if len(places) > 2 and places[0] + len(places) == prod(case.kernel):
            taps = f"{places[0]} and all later ones, counted row by row"
        factors = np.ones(prod(case.kernel))
        factors[places] = times
        words = _sentence(times, f"the kernel's tap {taps}")
        yield words, editing("weight", lambda w: w * factors.reshape(case.kernel))


def _without_tail(block: int, channels_last: bool, weight: np.ndarray) -> np.ndarray:
    ordered = np.moveaxis(weight, 1, -1) if channels_last else weight
    count = ordered[0].size
    kept = ordered * (np.arange(count) < count // block * block).reshape(ordered.shape[1:])
    return np.moveaxis(kept, -1, 1) if channels_last else kept


def _fit_counts(sample: Sample, dims: tuple[int, ...]) -> tuple[np.ndarray, int] | None:
    """Returns the parts of the weight along `dims` that are not counted once, and their count."""
    weight = sample.tensors["weight"]
    shape = [size if dim in dims else 1 for dim, size in enumerate(weight.shape)]
    count, errors = prod(shape), (sample.got - sample.want)[sample.bad]
    if not 1 < count <= _MOST_PARTS or len(errors) <= count or not np.isfinite(errors).all():
        return None
    plain, masks = sample.case.linear_part, np.eye(count).reshape(count, *shape)
    parts = [sample.reference(plain, weight=weight * mask)[sample.bad] for mask in masks]
    extra = np.asarray(np.linalg.lstsq(np.transpose(parts), errors)[0]).round()
    places = np.flatnonzero(extra)
    is_one_part = len(set(extra[places])) == 1 and len(places) < count
    return (places, int(extra[places[0]]) + 1) if is_one_part else None


def _sentence(times: int, what: str) -> str:
    special = {0: f"It leaves out {what}", -1: f"It subtracts {what}"}
    return special.get(times, f"It counts {what} {times} times")


def _miscounted_along(sample: Sample, dim: int, noun: str, along: str = "") -> Mistakes:
    """Yields each way to describe the miscounted parts. Variations of the case tell them apart."""
    if not (found := _fit_counts(sample, (dim,))):
        return
    places, times = found
    tests: dict[str, PositionTest] = {
        f"the last {noun}": lambda i, n: i == n - 1,
        f"the first {noun}": lambda i, _: i == 0,
        f"every {noun} but the last": lambda i, n: i < n - 1,
        f"every {noun} but the first": lambda i, _: i > 0,
        **{f"the {noun} tail past the last full block of {b}": in_tail(b) for b in _BLOCKS},
        f"every {noun} from {places[0]} on": lambda i, _: i >= places[0],
        f"{noun} {', '.join(map(str, places))}": lambda i, _: np.isin(i, places),
    }

    def edit(test: PositionTest, weight: np.ndarray) -> np.ndarray:
        factors = np.where(test(np.arange(weight.shape[dim]), weight.shape[dim]), times, 1)
        return weight * along_axis(factors, dim, weight.ndim)

    for words, test in tests.items():
        yield _sentence(times, words + along), editing("weight", partial(edit, test))
