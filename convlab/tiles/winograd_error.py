"""Measures the rounding error of a Winograd transform on random 2-D tiles, with plain summation."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from itertools import combinations, islice

import numpy as np

from convlab.tiles.winograd import Matrix, Points, default_points, transform, typed_points

TRIALS = 5000
SMALL_RATIONALS = (
    Fraction(0),
    *sorted({Fraction(s * n, d) for s in (1, -1) for n in range(1, 5) for d in range(1, 5)}),
)
# Barabasz et al., "Error Analysis and Improving the Accuracy of Winograd Convolution for Deep
# Neural Networks": mean float32 error in 2-D for a 3×3 kernel, by output tile. Tile 1 is direct.
PUBLISHED: dict[int, tuple[str, float]] = {
    1: ("", 4.63e-8),
    2: ("0,1,-1", 7.65e-8),
    4: ("0,1,-1,1/2,-2", 3.29e-7),
    6: ("0,1,-1,1/2,-1/2,2,-2", 8.79e-7),
}

Round = Callable[[np.ndarray], np.ndarray]


def _bfloat16(values: np.ndarray) -> np.ndarray:
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000).view(np.float32)


def _rounding(dtype: str) -> Round:
    return _bfloat16 if dtype == "bfloat16" else lambda values: np.asarray(values, dtype)


@lru_cache(maxsize=8)
def _samples(m: int, r: int, dtype: str, trials: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns tiles, filters and their exact outputs, each with the trial as its last axis."""
    rng, rounded = np.random.default_rng(0), _rounding(dtype)
    d, g = (rounded(rng.uniform(-1, 1, (n, n, trials))) for n in (m + r - 1, r))
    wide = np.longdouble if dtype == "float64" else np.float64
    return d, g, _direct(d.astype(wide), g.astype(wide), np.asarray)


def _direct(d: np.ndarray, g: np.ndarray, rounded: Round) -> np.ndarray:
    m = len(d) - len(g) + 1
    total = np.zeros_like(d[:m, :m])
    for i, j in np.ndindex(g.shape[:2]):
        total = rounded(total + rounded(d[i : i + m, j : j + m] * g[i, j]))
    return total


def _transform_tile(matrix: Matrix, tile: np.ndarray, rounded: Round) -> np.ndarray:
    """Returns M · tile · Mᵀ, rounding each product and each sum."""
    entries = rounded(np.array(matrix, float))
    for _ in range(2):
        total = np.zeros((len(entries), *tile.shape[1:]), tile.dtype)
        for column, values in zip(entries.T, tile, strict=True):
            total = rounded(total + rounded(column[:, None, None] * values))
        tile = total.swapaxes(0, 1)
    return tile


@lru_cache(maxsize=2048)
def error_by_position(
    m: int, r: int, points: Points | None = None, dtype: str = "float32", trials: int = TRIALS
) -> np.ndarray:
    """Returns each output's mean absolute error, for one channel of inputs uniform in -1 to 1."""
    d, g, exact = _samples(m, r, dtype, trials)
    rounded = _rounding(dtype)
    matrices = transform(m, r, points)
    with np.errstate(all="ignore"):
        product = rounded(
            _transform_tile(matrices.G, g, rounded) * _transform_tile(matrices.BT, d, rounded)
        )
        return abs(_transform_tile(matrices.AT, product, rounded) - exact).mean(-1).astype(float)


def mean_error(
    m: int, r: int, points: Points | None = None, dtype: str = "float32", trials: int = TRIALS
) -> float:
    """Returns the mean error of a tile, which is infinite if the transform overflows."""
    mean = float(error_by_position(m, r, points, dtype, trials).mean())
    return mean if mean == mean else np.inf


@lru_cache(maxsize=64)
def direct_error(r: int, dtype: str = "float32") -> float:
    d, g, exact = _samples(2, r, dtype, TRIALS)
    return float(abs(_direct(d, g, _rounding(dtype)) - exact).mean())


@lru_cache(maxsize=64)
def best_points(m: int, r: int, dtype: str = "float32") -> Points:
    """Returns the best that a search finds, which is no worse than the default or published points."""
    starts = [_swapped_while_better(m, r, dtype), transform(m, r).points]
    starts += (
        [typed_points(PUBLISHED[m][0], m, r) or ()] if r == 3 and m > 1 and m in PUBLISHED else []
    )
    best = min(starts, key=lambda points: mean_error(m, r, points, dtype))
    return min(
        best, _reordered_while_better(m, r, dtype, best), key=lambda p: mean_error(m, r, p, dtype)
    )


def _reordered_while_better(m: int, r: int, dtype: str, points: Points) -> Points:
    """Exchanges two points while the error falls. The order of the points is that of each sum."""

    def score(points: Points) -> float:
        return mean_error(m, r, points, dtype, 9600 // m**2 + 200)

    def exchanged(a: int, b: int) -> Points:
        return tuple(points[{a: b, b: a}.get(place, place)] for place in range(len(points)))

    while True:
        others = (exchanged(*pair) for pair in combinations(range(len(points)), 2))
        found = min(others, key=score, default=points)
        if not score(found) < 0.99 * score(points):
            return points
        points = found


def _swapped_while_better(m: int, r: int, dtype: str) -> Points:
    """Searches fractions of 1 to 4, swapping a point or a ± pair while the error falls."""

    def score(points: Points) -> float:
        return mean_error(m, r, points, dtype, 2400 // m**2 + 100)

    def ordered(points: set[Fraction]) -> Points:
        return tuple(sorted(points, key=lambda p: (abs(p.numerator) + p.denominator, -abs(p), -p)))

    best = tuple(islice(default_points(), m + r - 2))
    while True:
        chosen, others = set(best), set(SMALL_RATIONALS) - set(best)
        swaps = [chosen - {old} | {new} for old in chosen for new in others]
        pairs = [(old, new) for old in chosen for new in others if old > 0 < new]
        swaps += [chosen - {old, -old} | {new, -new} for old, new in pairs]
        candidates = (ordered(swap) for swap in swaps if len(swap) == len(best))
        found = min(candidates, key=lambda points: (score(points), points), default=best)
        if score(found) >= 0.99 * score(best):
            return best
        best = found
