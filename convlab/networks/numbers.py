"""The sizes by which an audit describes a layer."""

from math import inf, log2, sqrt
from typing import NamedTuple

import numpy as np

from convlab.networks.network import Outputs, ValueRange
from convlab.problem.settings import Format

# Attention masks hold the lowest number of whatever type they are in. That is no error.
_MASK = 1e30
_CHUNK = 1 << 18


class Difference(NamedTuple):
    relative: float
    """‖got - exact‖ / ‖exact‖. It is infinite if a finite value has become NaN or infinity."""
    largest: float


def _comparable(exact: np.ndarray) -> np.ndarray:
    return np.abs(exact) < np.float64(_MASK)


def difference(got: np.ndarray, exact: np.ndarray) -> Difference:
    if got.shape != exact.shape:
        return Difference(inf, inf)
    got, exact, error, size, largest = got.ravel(), exact.ravel(), 0.0, 0.0, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, len(exact), _CHUNK):
            want = exact[start : start + _CHUNK].astype(np.float64)
            off = got[start : start + _CHUNK] - want
            if not (used := _comparable(want)).all():
                want, off = want[used], off[used]
            if not np.isfinite(energy := np.square(off).sum()):
                return Difference(inf, inf)
            error, size = error + energy, size + np.square(want).sum()
            largest = max(largest, float(abs(off).max(initial=0)))
    # Where all is truly zero, the error's own size stands in.
    return Difference(sqrt(error / (size or len(exact) or 1)), largest)


def output_difference(got: Outputs, exact: Outputs) -> Difference:
    """Returns the largest among a model's outputs, so that a small output counts as much as a large one."""
    if len(got) != len(exact):
        return Difference(inf, inf)
    relative, largest = zip(*map(difference, got, exact), strict=True)
    return Difference(max(relative), max(largest))


def overflows(got: np.ndarray, exact: np.ndarray) -> bool:
    return (
        got.shape == exact.shape
        and not np.isfinite(got).all()
        and bool((~np.isfinite(got) & _comparable(exact)).any())
    )


def float_range(kind: Format) -> ValueRange:
    return ValueRange(-kind.largest, kind.largest, kind.tiniest * 2.0 ** (kind.bits - 1))


class RangeUse(NamedTuple):
    peak: float
    headroom: float
    """How often the largest value could be doubled within the range. It is negative beyond it."""
    underflow: float
    clamped: float


def range_use(exact: np.ndarray, held: ValueRange) -> RangeUse:
    values = exact if (used := _comparable(exact)).all() else exact[used]
    top, bottom = float(values.max(initial=0)), float(values.min(initial=0))
    # A range that starts at 0 stands for a ReLU, and what that removes is not lost.
    shares = [
        peak / end for peak, end in ((top, held.high), (bottom, held.low)) if abs(end) > held.least
    ]
    most, count = max(shares, default=0), max(exact.size, 1)
    small = np.count_nonzero((abs(values) < np.float64(held.least)) & (values != 0))
    is_below = (values < held.low) & (abs(held.low) > held.least)
    outside = np.count_nonzero((values > held.high) | is_below) if held.clamps else 0
    return RangeUse(
        max(top, -bottom), -log2(most) if most > 0 else inf, small / count, outside / count
    )
