"""A result as slices: its last two axes are a plane, and the axes before them number the slices."""

from dataclasses import dataclass
from math import isqrt, prod

import numpy as np

from convlab.judge.budget import ulp
from convlab.judge.evidence import Run
from convlab.judge.grading import Graded, Grader
from convlab.judge.verdict import Judgement
from convlab.reference.workspace import Array, Index
from convlab.text.errors import ConvlabError

MOST_CELLS = 1 << 17


class ReducedPlane:
    """A plane of scores, shrunk if large by keeping each block's worst element and its companions."""

    def __init__(self, shape: tuple[int, ...], companions: int = 0) -> None:
        steps = [1, 1]
        while (
            prod(sizes := [-(-n // step) for n, step in zip(shape, steps, strict=True)])
            > MOST_CELLS
        ):
            steps[sizes[1] > sizes[0]] *= 2
        self.shape, self.step = shape, steps
        self.layers = np.full((1 + companions, *sizes), -1.0)

    def add(self, where: Index, *layers: Array) -> None:
        given = np.stack(layers)
        (row, top), (column, left) = (
            divmod(p.start, s) for p, s in zip(where, self.step, strict=True)
        )
        if self.step != [1, 1]:
            tall, wide = self.step
            spare = -(top + given.shape[1]) % tall, -(left + given.shape[2]) % wide
            given = np.pad(given, [(0, 0), (top, spare[0]), (left, spare[1])], constant_values=-1)
            blocks = given.reshape(len(given), given.shape[1] // tall, tall, -1, wide).swapaxes(
                2, 3
            )
            blocks = blocks.reshape(*blocks.shape[:3], -1)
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
    """Whether these are the inputs of a further check, which show the fault better than the row's own."""


def measured(grader: Grader, graded: Graded, measure: str) -> Array:
    ws, xp, error = grader.ws, grader.ws.xp, graded.error
    if measure == "relative":
        error = error / abs(graded.want)
    elif measure == "ulps":
        error = error / ulp(ws, graded.want, grader.settings.format)
    elif measure == "budget":
        error = graded.used
    error = xp.where(xp.isinf(graded.error), np.inf, xp.where(graded.error > 0, error, 0.0))
    return error if graded.bad_indices is None else xp.where(graded.bad_indices, np.inf, error)


def survey(run: Run, judgement: Judgement, measure: str, at: tuple[int, ...] | None) -> Planes:
    """Reduces a run to the planes of a heatmap. It is graded twice if the worst slice is wanted."""
    grader = run.grader
    ws, xp = grader.ws, grader.ws.xp
    shape = grader.case.result_shape(grader.settings.direction)
    lead = shape[:-2]
    if at is not None and (
        len(at) != len(lead) or any(not 0 <= i < n for i, n in zip(at, lead, strict=True))
    ):
        raise ConvlabError(f"there is no slice {list(at)} among {list(lead)}")
    plane, projection = ReducedPlane(shape[-2:], companions=2), ReducedPlane(shape[-2:])
    by_slice, used_by_slice = np.zeros(lead), np.zeros(lead)

    def overall(graded: Graded) -> None:
        where, scores = graded.block.index, measured(grader, graded, measure)
        projection.add(where[-2:], ws.to_host(xp.max(scores, axis=tuple(range(len(lead))))))
        used = scores if measure == "budget" else measured(grader, graded, "budget")
        for total, part in ((by_slice, scores), (used_by_slice, used)):
            worst = ws.to_host(xp.max(part, axis=(-2, -1)))
            total[where[:-2]] = np.maximum(total[where[:-2]], worst)
        if at is not None:
            one_slice(at, graded)

    def one_slice(wanted: tuple[int, ...], graded: Graded) -> None:
        where = graded.block.index
        if all(part.start <= i < part.stop for i, part in zip(wanted, where, strict=False)):
            local = tuple(i - part.start for i, part in zip(wanted, where, strict=False))
            layers = (measured(grader, graded, measure), graded.want, graded.got)
            plane.add(where[-2:], *(ws.to_host(layer[local]) for layer in layers))

    run.grade(watch=overall)
    if at is None:
        worst = at = tuple(map(int, np.unravel_index(used_by_slice.argmax(), lead)))
        run.grade(watch=lambda graded: one_slice(worst, graded))
    columns = _columns(lead)
    slices = ReducedPlane((by_slice.size // columns, columns))
    slices.add((slice(0, None), slice(0, None)), by_slice.reshape(-1, columns))
    return Planes(at, plane, projection, slices, judgement)


def _columns(lead: tuple[int, ...]) -> int:
    """How many slices go in a row: a divisor of their number that gives a compact map."""
    count = prod(lead)
    if count <= 64:
        return prod(lead[1:]) if len(lead) > 1 else count
    return next(n for n in range(isqrt(count), count + 1) if count % n == 0)
