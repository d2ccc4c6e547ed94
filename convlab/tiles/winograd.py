"""The exact matrices of Winograd's F(m, r): y = Aᵀ [(G g) ⊙ (Bᵀ x)]."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import count, islice
from math import prod

from convlab.problem.case import Case
from convlab.problem.spatial import checked_points
from convlab.text.values import listed, whole

Matrix = tuple[tuple[Fraction, ...], ...]
Points = tuple[Fraction, ...]

# Where Arm Compute Library departs from the default order of points, and how it scales Aᵀ's columns.
_ARM_POINTS = {(2, 7): (0, -1, 1, -2, 2, -3, 3)}
_ARM_SCALES = {(2, 3): (1, 1, 1, -1), (4, 5): (1, 1, 1, 1, 1, 8, 8, 1)}


@dataclass(frozen=True)
class Transform:
    points: Points
    AT: Matrix
    G: Matrix
    BT: Matrix


def usual_points() -> Iterator[Fraction]:
    """0, ±1, ±2, ±1/2, ±3, ±1/3, ..."""
    yield from map(Fraction, (0, 1, -1))
    for n in count(2):
        yield from (Fraction(n), Fraction(-n), Fraction(1, n), Fraction(-1, n))


@lru_cache(maxsize=256)
def transform(m: int, r: int, points: Points | None = None) -> Transform:
    """F(m, r) on the first m + r - 2 of `points` and ∞."""
    alpha = m + r - 1
    scales: tuple[int, ...] = (1,) * alpha
    if points is None:
        points = tuple(map(Fraction, _ARM_POINTS.get((m, r), islice(usual_points(), alpha - 1))))
        scales = _ARM_SCALES.get((m, r), scales)
    points = points[: alpha - 1]
    a, g, b = [], [], []
    for place, (point, scale) in enumerate(zip(points, scales, strict=False)):
        others = points[:place] + points[place + 1 :]
        # Lagrange's denominator goes into G, which is applied once, ahead of time.
        denominator = prod((point - other for other in others), start=Fraction(1))
        sign = -1 if place == 0 and denominator < 0 else 1
        a.append([scale * point**power for power in range(m)])
        g.append([sign * point**power / (scale * denominator) for power in range(r)])
        b.append([sign * c for c in _polynomial(others)] + [Fraction(0)])
    a.append([Fraction(0)] * (m - 1) + [Fraction(scales[-1])])
    g.append([Fraction(0)] * (r - 1) + [Fraction(1)])
    b.append([c / scales[-1] for c in _polynomial(points)])
    return Transform(
        points, tuple(zip(*a, strict=True)), tuple(map(tuple, g)), tuple(map(tuple, b))
    )


def _polynomial(roots: Points) -> list[Fraction]:
    """The coefficients of Π (x - root), the constant first."""
    zero, terms = Fraction(0), [Fraction(1)]
    for root in roots:
        terms = [up - root * same for up, same in zip([zero, *terms], [*terms, zero], strict=True)]
    return terms


@lru_cache(maxsize=256)
def floats(m: int, r: int, points: Points | None, name: str) -> list[list[float]]:
    matrix: Matrix = getattr(transform(m, r, points), name)
    return [[float(entry) for entry in row] for row in matrix]


def matrices(case: Case, name: str) -> list[list[list[float]]]:
    """Each axis's `AT`, `G` or `BT` in floating point."""
    pairs = zip(case.winograd_tile, case.kernel, strict=True)
    return [floats(m, r, case.points, name) for m, r in pairs]


def typed_points(text: str, m: int, r: int) -> Points | None:
    """Checks m, r and the points as people type them: `0, ±1, 1/2, -2`. None stands for the default."""
    whole("the tile m", m)
    whole("the kernel r", r)
    words = [word for word in listed(text) if word.lower() not in ("∞", "inf")]
    signed = [
        s + word[1:] if word[0] == "±" else word
        for word in words
        for s in ("", "-")[: 1 + (word[0] == "±")]
    ]
    return checked_points(tuple(signed) or None, m, r)


def saving(m: int, r: int, size: int | None = None, rank: int = 2) -> float:
    """Direct multiplications over Winograd's. With an output `size`, partial tiles cost in full."""
    size = size or m
    return (size * r / (-(-size // m) * (m + r - 1))) ** rank
