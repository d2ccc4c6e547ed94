"""Winograd's output transform, Aᵀ M A, and its transpose. M is (batch, value, tile, channel)."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, partial, reduce
from math import prod
from operator import methodcaller

import numpy as np

from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.reference.block import Block, Blocks, finite
from convlab.reference.windows import Box, boxes, index
from convlab.reference.workspace import Array, Index, Workspace
from convlab.tiles.winograd import floats


def coefficients(case: Case) -> Array:
    """Returns the transform over all axes at once, as (output of a tile, value)."""
    return _kronecker(case.winograd_tile, case.kernel, case.points)


@lru_cache(maxsize=16)
def _kronecker(tile: Shape, kernel: Shape, points: tuple[Fraction, ...] | None) -> Array:
    each = [np.array(floats(m, r, points, "AT")) for m, r in zip(tile, kernel, strict=True)]
    return reduce(np.kron, each)


def _tile_boxes(ws: Workspace, case: Case) -> Iterator[tuple[Index, Index, Box]]:
    """Yields runs of tiles: where they lie in M and in the output, and their box."""
    counts, tile, output = case.tile_counts, case.winograd_tile, case.output_size
    values, channels = range(prod(case.alphas)), range(case.channels)
    for batch, *tiles in boxes((case.batch, *counts), ws.chunk // (len(values) * case.channels)):
        first = sum([part.start * prod(counts[dim:]) for dim, part in enumerate(tiles, 1)])
        run = range(first, first + prod(map(len, tiles)))
        outs = [
            range(part.start * m, min(part.stop * m, size))
            for part, m, size in zip(tiles, tile, output, strict=True)
        ]
        yield index(batch, values, run, channels), index(batch, channels, *outs), (batch, *tiles)


def _untiled(ws: Workspace, case: Case, box: Box, where: Index, values: Array) -> Array:
    """Arranges (batch, output of a tile, tile * channel) as part of the output, channels fastest."""
    rank, (batch, *counts) = case.rank, map(len, box)
    values = values.reshape(batch, *case.winograd_tile, *counts, case.channels)
    order = [dim for axis in range(rank) for dim in (1 + rank + axis, 1 + axis)]
    sizes = [count * m for count, m in zip(counts, case.winograd_tile, strict=True)]
    values = ws.xp.permute_dims(values, (0, *order, 2 * rank + 1)).reshape(batch, *sizes, -1)
    values = ws.xp.permute_dims(values, (0, rank + 1, *range(1, rank + 1)))
    return values[(..., *(slice(part.stop - part.start) for part in where[2:]))]


def _tiled(ws: Workspace, case: Case, values: Array, box: Box) -> Array:
    """Applies the transpose of `_untiled`."""
    rank, (batch, *counts) = case.rank, map(len, box)
    pairs = list(zip(counts, case.winograd_tile, strict=True))
    shape = (batch, case.channels, *(count * m for count, m in pairs))
    whole = ws.zeros(shape)
    whole[tuple(map(slice, values.shape))] = values
    whole = whole.reshape(batch, case.channels, *(size for pair in pairs for size in pair))
    order = (0, *range(3, 2 * rank + 2, 2), *range(2, 2 * rank + 2, 2), 1)
    return ws.xp.permute_dims(whole, order).reshape(batch, prod(case.winograd_tile), -1)


def _applied(
    ws: Workspace, matrix: Array, values: Array, where: Index, arranged: Callable[[Array], Array]
) -> Block:
    xp, clean = ws.xp, finite(ws, values)
    found = Block(where, arranged(matrix @ values), lambda: arranged(abs(matrix) @ abs(clean)))
    if clean is not values:
        # The product in which NaN and infinity meet no zero entry.
        sparse = matrix @ clean
        for special in (xp.isnan(values), values == np.inf, values == -np.inf):
            marks = ws.widened(special)
            worth = float(values[special][0]) if special.any() else 0.0
            for sign, entries in ((1, matrix > 0), (-1, matrix < 0)):
                sparse = xp.where(ws.widened(entries) @ marks > 0, sparse + sign * worth, sparse)
        found.nearest = partial(_either, ws, found.value, arranged(sparse))
    return found


def _either(ws: Workspace, dense: Array, sparse: Array, got: Array) -> Array:
    """Picks the result that a kernel is nearer to: a matmul's, where 0 * NaN is NaN, or one that skips zeros."""
    return ws.xp.where(ws.xp.isnan(got) & ws.xp.isnan(dense), dense, sparse)


def output_transform(ws: Workspace, case: Case, m: Array) -> Blocks:
    matrix = ws.constant(coefficients(case))
    for in_m, where, box in _tile_boxes(ws, case):
        values = ws.read(m, in_m).reshape(len(box[0]), matrix.shape[1], -1)
        yield _applied(ws, matrix, values, where, partial(_untiled, ws, case, box, where))


def output_gradient(ws: Workspace, case: Case, dy: Array) -> Blocks:
    matrix = ws.constant(coefficients(case).T)
    for in_m, where, box in _tile_boxes(ws, case):
        shaped = methodcaller("reshape", [part.stop - part.start for part in in_m])
        yield _applied(ws, matrix, _tiled(ws, case, ws.peek(dy, where), box), in_m, shaped)
