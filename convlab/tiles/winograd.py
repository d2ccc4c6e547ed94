"""Computes the exact matrices of Winograd's F(m, r): y = Aᵀ [(G g) ⊙ (Bᵀ x)]."""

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

# For these sizes, Arm Compute Library reorders the points or scales Aᵀ's columns.
_ARM_POINTS = {(2, 7): (0, -1, 1, -2, 2, -3, 3)}
_ARM_SCALES = {(2, 3): (1, 1, 1, -1), (4, 5): (1, 1, 1, 1, 1, 8, 8, 1)}


@dataclass(frozen=True)
class Transform:
    points: Points
    AT: Matrix
    G: Matrix
    BT: Matrix


def default_points() -> Iterator[Fraction]:
    """Yields 0, ±1, ±2, ±1/2, ±3, ±1/3 and so on."""
    yield from map(Fraction, (0, 1, -1))
    for n in count(2):
        yield from (Fraction(n), Fraction(-n), Fraction(1, n), Fraction(-1, n))


@lru_cache(maxsize=256)
def transform(m: int, r: int, points: Points | None = None) -> Transform:
    """Returns F(m, r) on the first m + r - 2 of `points`, and ∞."""
    alpha = m + r - 1
    scales: tuple[int, ...] = (1,) * alpha
    if points is None:
        points = tuple(map(Fraction, _ARM_POINTS.get((m, r), islice(default_points(), alpha - 1))))
        scales = _ARM_SCALES.get((m, r), scales)
    points = points[: alpha - 1]
    a, g, b = [], [], []
    for index, (point, scale) in enumerate(zip(points, scales, strict=False)):
        others = points[:index] + points[index + 1 :]
        # Lagrange's denominator goes into G, which is applied once, ahead of time.
        denominator = prod((point - other for other in others), start=Fraction(1))
        sign = -1 if index == 0 and denominator < 0 else 1
        a.append([scale * point**power for power in range(m)])
        g.append([sign * point**power / (scale * denominator) for power in range(r)])
        b.append([sign * c for c in _polynomial(others)] + [Fraction(0)])
    a.append([Fraction(0)] * (m - 1) + [Fraction(scales[-1])])
    g.append([Fraction(0)] * (r - 1) + [Fraction(1)])
    b.append([c / scales[-1] for c in _polynomial(points)])
    at = tuple(zip(*a, strict=True))
    return Transform(points, at, tuple(map(tuple, g)), tuple(map(tuple, b)))


def _polynomial(roots: Points) -> list[Fraction]:
    """Returns the coefficients of Π (x - root), the constant first."""
    zero, terms = Fraction(0), [Fraction(1)]
    for root in roots:
        terms = [up - root * same for up, same in zip([zero, *terms], [*terms, zero], strict=True)]
    return terms


@lru_cache(maxsize=256)
def floats(m: int, r: int, points: Points | None, name: str) -> list[list[float]]:
    matrix: Matrix = getattr(transform(m, r, points), name)
    return [[float(entry) for entry in row] for row in matrix]


def matrices(case: Case, name: str) -> list[list[list[float]]]:
    """Returns each axis's `AT`, `G` or `BT` in floating point."""
    pairs = zip(case.winograd_tile, case.kernel, strict=True)
    return [floats(m, r, case.points, name) for m, r in pairs]


def typed_points(text: str, m: int, r: int) -> Points | None:
    """Checks m and r, and parses points such as `0, ±1, 1/2`. None stands for the default."""
    whole("the tile m", m)
    whole("the kernel r", r)
    signed = []
    for word in listed(text):
        if word.lower() not in ("∞", "inf"):
            signed += [word[1:], f"-{word[1:]}"] if word[0] == "±" else [word]
    return checked_points(tuple(signed) or None, m, r)


def saving(m: int, r: int, size: int | None = None, rank: int = 2) -> float:
    """Returns direct multiplications over Winograd's. Partial tiles of `size` cost in full."""
    size = size or m
    return (size * r / (-(-size // m) * (m + r - 1))) ** rank
