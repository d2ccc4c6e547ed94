"""Works out how windows cover an axis, and how an output divides into tiles."""

from collections.abc import Iterable
from math import prod
from typing import Any

from convlab.problem.case import Case
from convlab.problem.geometry import Axis, Shape
from convlab.text.values import to_rank, typed, whole

_MOST_TAPS = 2_000_000


def is_drawable(axis: Axis) -> bool:
    """Returns whether the axis has few enough taps and elements to list them all."""
    padded = axis.size + abs(axis.before) + abs(axis.after)
    return max(axis.out * axis.kernel, padded) <= _MOST_TAPS


def _copies(axis: Axis, pad_mode: str) -> dict[int, int]:
    """Maps each padded position to the element that it copies. Zero padding copies none."""
    if pad_mode == "zeros":
        return {}
    outside = (*range(-axis.before, 0), *range(axis.size, axis.size + axis.after))
    return {position: axis.source(position, pad_mode) for position in outside}


def axes_for_script(axes: Iterable[Axis], pad_mode: str) -> list[dict[str, Any]]:
    """Returns the axes as data for the views' scripts."""
    return [
        dict(a._asdict(), first=a.kept.start, last=a.kept.stop - 1, copies=_copies(a, pad_mode))
        for a in axes
    ]


def position_kinds(axis: Axis, pad_mode: str = "zeros") -> list[str]:
    """Labels each position of a padded axis as `padding`, `input`, or `unread` by any window."""
    copied = _copies(axis, pad_mode)
    read = {copied.get(p, p) for out in range(axis.out) for p in axis.window(out)}
    inside = ["input" if p in read and p in axis.kept else "unread" for p in range(axis.size)]
    return ["padding"] * max(axis.before, 0) + inside + ["padding"] * max(axis.after, 0)


def tile_of(case: Case, given: str) -> Shape:
    """Returns the tile that `given` spells, at the case's rank, or else the case's, or else 4 a side."""
    if not given.strip() or case.operator.windows == "tiled":
        return case.tile or (4,) * case.rank
    return tuple(whole("tile", side) for side in to_rank(typed(given), case.rank))


def count_tiles(size: Shape, tile: Shape) -> tuple[int, int, float]:
    """Returns the number of tiles, the number of partial ones, and the share of cells used."""
    tiles = prod(-(-n // m) for n, m in zip(size, tile, strict=True))
    whole_tiles = prod(n // m for n, m in zip(size, tile, strict=True))
    return tiles, tiles - whole_tiles, prod(size) / (tiles * prod(tile))
