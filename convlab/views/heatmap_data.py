"""Reduces a result to heatmaps. Its last two axes are a plane, and the others number the slices."""

from dataclasses import dataclass
from math import isqrt, prod

import numpy as np

from convlab.judge.budget import ulp
from convlab.judge.evidence import Run
from convlab.judge.grading import BlockErrors
from convlab.judge.verdict import Judgement
from convlab.reference.workspace import Array, Index
from convlab.text.errors import ConvlabError

MOST_CELLS = 1 << 17


class ReducedPlane:
    """A plane of errors, with extra layers. A large one keeps each block's worst element."""

    def __init__(self, shape: tuple[int, ...], extra_layers: int = 0) -> None:
        steps, sizes = [1, 1], list(shape)
        while prod(sizes) > MOST_CELLS:
            steps[sizes[1] > sizes[0]] *= 2
            sizes = [-(-n // step) for n, step in zip(shape, steps, strict=True)]
        self.shape, self.step = shape, steps
        self.layers = np.full((1 + extra_layers, *sizes), -1.0)

    def add(self, where: Index, *layers: Array) -> None:
        given = np.stack(layers)
        tall, wide = self.step
        (row, top), (column, left) = divmod(where[0].start, tall), divmod(where[1].start, wide)
        if self.step != [1, 1]:
            bottom, right = -(top + given.shape[1]) % tall, -(left + given.shape[2]) % wide
            given = np.pad(given, [(0, 0), (top, bottom), (left, right)], constant_values=-1)
            blocks = given.reshape(len(given), given.shape[1] // tall, tall, -1, wide)
            blocks = blocks.swapaxes(2, 3).reshape(*blocks.shape[:2], -1, tall * wide)
            given = np.take_along_axis(blocks, blocks[:1].argmax(-1, keepdims=True), -1)[..., 0]
        target = self.layers[:, row : row + given.shape[1], column : column + given.shape[2]]
        np.copyto(target, given, where=given[0] > target[0])


@dataclass(frozen=True)
class Planes:
    at: tuple[int, ...]
    plane: ReducedPlane
    """The error in that slice, with the reference and the result."""
    projection: ReducedPlane
    """At each position, the worst error of any slice."""
    slices: ReducedPlane
    """The worst error of each slice."""
    judgement: Judgement
    on_further_inputs: bool = False
    """Whether the inputs are those of a further check, because they show the fault better."""


def _error_in(run: Run, graded: BlockErrors, measure: str) -> Array:
    ws, xp, error = run.ws, run.ws.xp, graded.error
    if measure == "relative":
        error = error / abs(graded.want)
    elif measure == "ulps":
        error = error / ulp(ws, graded.want, run.settings.format)
    elif measure == "budget":
        error = graded.used
    error = xp.where(xp.isinf(graded.error), np.inf, xp.where(graded.error > 0, error, 0.0))
    return error if graded.bad_indices is None else xp.where(graded.bad_indices, np.inf, error)


def error_planes(
    run: Run, judgement: Judgement, measure: str, at: tuple[int, ...] | None
) -> Planes:
    """Reduces a run to heatmaps. Without `at`, it grades twice to show the worst slice."""
    ws, xp = run.ws, run.ws.xp
    shape = run.case.result_shape(run.settings.direction)
    leading = shape[:-2]
    if at is not None and (
        len(at) != len(leading) or any(not 0 <= i < n for i, n in zip(at, leading, strict=True))
    ):
        raise ConvlabError(f"there is no slice {list(at)} among {list(leading)}")
    plane, projection = ReducedPlane(shape[-2:], extra_layers=2), ReducedPlane(shape[-2:])
    by_slice, used_by_slice = np.zeros(leading), np.zeros(leading)

    def add_block(graded: BlockErrors) -> None:
        where, scores = graded.block.index, _error_in(run, graded, measure)
        projection.add(where[-2:], ws.to_host(xp.max(scores, axis=tuple(range(len(leading))))))
        used = scores if measure == "budget" else _error_in(run, graded, "budget")
        for total, part in ((by_slice, scores), (used_by_slice, used)):
            worst = ws.to_host(xp.max(part, axis=(-2, -1)))
            total[where[:-2]] = np.maximum(total[where[:-2]], worst)
        if at is not None:
            add_to_slice(at, graded)

    def add_to_slice(wanted: tuple[int, ...], graded: BlockErrors) -> None:
        where = graded.block.index
        if all(part.start <= i < part.stop for i, part in zip(wanted, where, strict=False)):
            local = tuple(i - part.start for i, part in zip(wanted, where, strict=False))
            layers = (_error_in(run, graded, measure), graded.want, graded.got)
            plane.add(where[-2:], *(ws.to_host(layer[local]) for layer in layers))

    run.grade(on_block=add_block)
    if at is None:
        worst = at = tuple(map(int, np.unravel_index(used_by_slice.argmax(), leading)))
        run.grade(on_block=lambda graded: add_to_slice(worst, graded))
    columns = _columns(leading)
    slices = ReducedPlane((by_slice.size // columns, columns))
    slices.add((slice(0, None), slice(0, None)), by_slice.reshape(-1, columns))
    return Planes(at, plane, projection, slices, judgement)


def _columns(leading: tuple[int, ...]) -> int:
    """Returns how many slices go in a row: a divisor of their number that gives a compact map."""
    count = prod(leading)
    if count <= 64:
        return prod(leading[1:]) if len(leading) > 1 else count
    return next(n for n in range(isqrt(count), count + 1) if count % n == 0)
