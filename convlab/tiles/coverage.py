"""How windows cover an axis, and how an output falls into tiles."""

from collections.abc import Iterable
from math import prod
from typing import Any

from convlab.problem.case import Case
from convlab.problem.geometry import Axis, Shape
from convlab.text.values import per_axis, typed, whole

MOST_TAPS = 2_000_000


def drawable(axis: Axis) -> bool:
    """Whether listing every tap of every window is quick."""
    return max(axis.out * axis.kernel, axis.size + abs(axis.before) + abs(axis.after)) <= MOST_TAPS


def copies(axis: Axis, pad_mode: str) -> dict[int, int]:
    """The element that each padded position holds, unless padding is zeros."""
    if pad_mode == "zeros":
        return {}
    outside = (*range(-axis.before, 0), *range(axis.size, axis.size + axis.after))
    return {position: axis.source(position, pad_mode) for position in outside}


def described(axes: Iterable[Axis], pad_mode: str) -> list[dict[str, Any]]:
    """Axes as the views' scripts take them."""
    return [
        a._asdict()
        | {"first": a.kept.start, "last": a.kept.stop - 1, "copies": copies(a, pad_mode)}
        for a in axes
    ]


def kinds(axis: Axis, pad_mode: str = "zeros") -> list[str]:
    """For each position along a padded axis: `padding`, `input`, or `unread` by any window."""
    held = copies(axis, pad_mode)
    read = {
        held.get(position, position) for out in range(axis.out) for position in axis.window(out)
    }
    inside = ["input" if p in read and p in axis.kept else "unread" for p in range(axis.size)]
    return ["padding"] * max(axis.before, 0) + inside + ["padding"] * max(axis.after, 0)


def tile_of(case: Case, given: str) -> Shape:
    """The tile that was typed, or else the case's own, or else 4 a side."""
    if not given.strip() or case.operator.windows == "tiled":
        return case.tile or (4,) * case.rank
    return tuple(whole("tile", side) for side in per_axis("tile", typed(given), case.rank))


def count_tiles(size: Shape, tile: Shape) -> tuple[int, int, float]:
    """How many tiles there are, how many are partial, and the share of their cells that is used."""
    tiles = prod(-(-n // m) for n, m in zip(size, tile, strict=True))
    whole_tiles = prod(n // m for n, m in zip(size, tile, strict=True))
    return tiles, tiles - whole_tiles, prod(size) / (tiles * prod(tile))


def tile_costs(case: Case, side: int) -> tuple[float, float, int]:
    """For square output tiles: input read over input needed, a tile's halo share, and its elements."""
    sides = [min(side, axis.out) for axis in case.axes]
    patch = prod((n - 1) * a.stride + a.span for n, a in zip(sides, case.axes, strict=True))
    read = prod(
        (a.out - (count := -(-a.out // n))) * a.stride + count * a.span
        for n, a in zip(sides, case.axes, strict=True)
    )
    once = prod((axis.out - 1) * axis.stride + axis.span for axis in case.axes)
    own = prod(n * axis.stride for n, axis in zip(sides, case.axes, strict=True))
    return (
        read / once,
        max(1 - own / patch, 0),
        patch * case.channels + prod(sides) * case.out_channels,
    )
