"""Reduces a result to heatmaps. Its last two axes are a plane, and the others number the slices.

An error is stored as float32, and is negative if its element is over budget. Read as an unsigned
integer, it therefore ranks the elements: those over budget first, and then by the size of the error.
The worst element of a slice, of a block and of a pixel are all chosen by this one rank.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from convlab.judge.budget import ulp
from convlab.judge.evidence import Run
from convlab.judge.grading import BlockErrors
from convlab.problem.geometry import Shape
from convlab.problem.settings import Format
from convlab.reference.workspace import HOST, Array, Index

Measure = Literal["budget", "absolute", "relative", "ulps"]
PART_SIDE = 1024
MOST_CELLS = PART_SIDE**2
_BLOCK_ELEMENTS = 1 << 17
_LARGEST = float(np.finfo(np.float32).max)


def drawn_shape(shape: Shape) -> Shape:
    """Returns a result's shape. One with a single axis is drawn as one slice with one row."""
    return (1, 1, *shape) if len(shape) == 1 else shape


def ranks(errors: Array) -> Array:
    return errors.view(np.uint32)


def signed(errors: Array, is_over: Array) -> Array:
    """Returns errors in their stored form."""
    # A finite error stays finite, though float32 may be too narrow for it.
    stored = np.minimum(errors, _LARGEST).astype(np.float32)
    np.copyto(stored, np.inf, where=np.isinf(errors))
    return np.negative(stored, out=stored, where=is_over)


class Plane:
    """A rectangle of errors, with further layers. A large one keeps each block's worst element."""

    def __init__(self, shape: Shape, origin: Shape = (0, 0), extra_layers: int = 0) -> None:
        steps, sizes = [1, 1], list(shape)
        while prod(sizes) > MOST_CELLS:
            steps[sizes[1] > sizes[0]] *= 2
            sizes = [-(-n // step) for n, step in zip(shape, steps, strict=True)]
        self.shape, self.origin, self.step = shape, origin, steps
        self.is_reduced = steps != [1, 1]
        self.layers = np.zeros((1 + extra_layers + self.is_reduced, *sizes), np.float32)
        """The errors, the further layers and, if reduced, each element's offset in its block."""
        self._ranks = np.full(sizes, -1) if self.is_reduced else None

    def add(self, corner: Shape, *layers: Array) -> None:
        """Takes in the elements from `corner` on, where they are worse than those held."""
        if self._ranks is None:
            where = tuple(slice(at, at + n) for at, n in zip(corner, layers[0].shape, strict=True))
            is_worse = ranks(layers[0]) >= ranks(self.layers[0][where])
            for target, layer in zip(self.layers, layers, strict=True):
                np.copyto(target[where], layer, where=is_worse)
            return
        (tall, wide), (rows, columns) = self.step, layers[0].shape
        (row, top), (column, left) = divmod(corner[0], tall), divmod(corner[1], wide)
        margins = (top, -(top + rows) % tall), (left, -(left + columns) % wide)
        padded = np.pad(ranks(layers[0]).astype(np.int64), margins, constant_values=-1)
        blocks = padded.reshape(len(padded) // tall, tall, -1, wide).swapaxes(1, 2)
        offsets = blocks.reshape(*blocks.shape[:2], -1).argmax(-1)
        down, across = np.indices(offsets.shape)
        at = down * tall + offsets // wide - top, across * wide + offsets % wide - left
        kept = np.stack([*(layer[at] for layer in layers), offsets.astype(np.float32)])
        where = slice(row, row + len(offsets)), slice(column, column + offsets.shape[1])
        is_worse = ranks(kept[0]) > self._ranks[where]
        np.copyto(self._ranks[where], ranks(kept[0]), where=is_worse)
        np.copyto(self.layers[:, *where], kept, where=is_worse)

    def element(self, row: int, column: int) -> Shape:
        """Returns the index in the result's plane of the element that a cell holds."""
        offset = int(self.layers[-1, row, column]) if self.is_reduced else 0
        within = divmod(offset, self.step[1])
        places = zip(self.origin, (row, column), self.step, within, strict=True)
        return tuple(start + int(cell) * step + more for start, cell, step, more in places)

    def worst(self) -> Shape:
        cell = np.unravel_index(ranks(self.layers[0]).argmax(), self.layers.shape[1:])
        return self.element(*map(int, cell))


class Overview(NamedTuple):
    projection: Plane
    """At each position, the worst error of any slice."""
    slices: Plane
    """The worst error of each slice. The last of the leading axes runs along its rows."""
    worst_slice: Shape


class Selection(NamedTuple):
    measure: Measure = "budget"
    at: Shape | None = None
    """The slice, or None for the one with the worst element."""
    part: Shape | None = None
    """An element of a large plane, around which a part is taken at full resolution."""


@dataclass(frozen=True)
class Planes:
    overview: Overview
    at: Shape
    plane: Plane
    """The errors in that slice, with the reference, the result and, if it is quantized, its marks."""

    @property
    def nbytes(self) -> int:
        return sum(plane.layers.nbytes for plane in (self.plane, *self.overview[:2]))


class _Block(NamedTuple):
    where: Index
    want: Array
    got: Array
    error: Array
    used: Array
    marks: Array = None

    @property
    def layers(self) -> list[Array]:
        return [layer for layer in self[1:] if layer is not None]

    def cropped(self, wanted: Index) -> "_Block | None":
        """Returns the elements that also lie in `wanted`, if there are any."""
        starts = [max(a.start, b.start) for a, b in zip(self.where, wanted, strict=True)]
        ends = zip(self.where, self.want.shape, wanted, strict=True)
        stops = [min(own.start + size, other.stop) for own, size, other in ends]
        if any(start >= stop for start, stop in zip(starts, stops, strict=True)):
            return None
        spans = zip(starts, stops, self.where, strict=True)
        local = tuple(slice(start - own.start, stop - own.start) for start, stop, own in spans)
        return _Block(tuple(map(slice, starts, stops)), *(layer[local] for layer in self.layers))

    def measured(self, measure: Measure, kind: Format) -> Array:
        if kind.integers:
            return self.error
        if measure in ("budget", "absolute"):
            return self.used if measure == "budget" else self.error
        unit = abs(self.want) if measure == "relative" else ulp(HOST, self.want, kind)
        with np.errstate(all="ignore"):
            ratio = (self.error / unit).astype(np.float32, copy=False)
        # An error of zero stays zero, and an infinite one infinite.
        np.copyto(ratio, self.error, where=np.isnan(ratio))
        return ratio


_Scan = Callable[[Index, Callable[[_Block], None]], None]
"""Calls a function on each block of some range of a result."""


def _scan_run(run: Run, wanted: Index, visit: Callable[[_Block], None]) -> None:
    def convert(graded: BlockErrors) -> None:
        arrays = graded.want, graded.got, graded.error, graded.used
        want, got, error, used = map(run.ws.to_host, arrays)
        if graded.bad_indices is not None:
            bad = run.ws.to_host(graded.bad_indices)
            error, used = np.where(bad, np.inf, error), np.where(bad, np.inf, used)
        shape = drawn_shape(want.shape)
        where = (slice(0, 1),) * (len(shape) - want.ndim) + graded.block.index
        layers = (
            one.reshape(shape) for one in (want, got, error, used, graded.marks) if one is not None
        )
        if block := _Block(where, *layers).cropped(wanted):
            is_over = block.used > 1
            values = (layer.astype(np.float32) for layer in (block.want, block.got))
            errors = (signed(layer, is_over) for layer in (block.error, block.used))
            visit(_Block(block.where, *values, *errors)._replace(marks=block.marks))

    run.grade(on_block=convert)


def _window(shape: Shape, part: Shape | None) -> Index:
    """Returns the rows and columns that are shown."""
    if part is None or prod(shape[-2:]) <= MOST_CELLS:
        return tuple(slice(0, size) for size in shape[-2:])
    rows = min(shape[-2], max(PART_SIDE, MOST_CELLS // shape[-1]))
    sides = rows, min(shape[-1], MOST_CELLS // rows)
    spans = zip(part, sides, shape[-2:], strict=True)
    starts = [max(min(middle - side // 2, size - side), 0) for middle, side, size in spans]
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))


def _empty_plane(window: Index, extra_layers: int = 0) -> Plane:
    shape = tuple(part.stop - part.start for part in window)
    return Plane(shape, tuple(part.start for part in window), extra_layers)


def _corner(where: Index, plane: Plane) -> Shape:
    return tuple(part.start - start for part, start in zip(where[-2:], plane.origin, strict=True))


class _OverviewBuilder:
    def __init__(self, leading: Shape, window: Index) -> None:
        self._projection, self._by_slice = _empty_plane(window), np.zeros(leading, np.uint32)

    def add(self, where: Index, errors: Array) -> None:
        ranked, leading = ranks(errors), where[:-2]
        worst = ranked.max(tuple(range(len(leading)))).view(np.float32)
        self._projection.add(_corner(where, self._projection), worst)
        self._by_slice[leading] = np.maximum(self._by_slice[leading], ranked.max((-2, -1)))

    def finish(self) -> Overview:
        leading = self._by_slice.shape
        slices = Plane((prod(leading[:-1]), leading[-1]))
        slices.add((0, 0), self._by_slice.view(np.float32).reshape(slices.shape))
        worst = tuple(map(int, np.unravel_index(self._by_slice.argmax(), leading)))
        return Overview(self._projection, slices, worst)


def _everything(shape: Shape) -> Index:
    return tuple(slice(0, size) for size in shape)


def overview_of(errors: Array) -> Overview:
    """Summarizes a whole result's errors, which are in their stored form."""
    errors = errors.reshape(drawn_shape(errors.shape))
    builder = _OverviewBuilder(errors.shape[:-2], _window(errors.shape, None))
    builder.add(_everything(errors.shape), errors)
    return builder.finish()


def _overview(scan: _Scan, shape: Shape, kind: Format, selection: Selection) -> Overview:
    window = _window(shape, selection.part)
    builder = _OverviewBuilder(shape[:-2], window)
    wanted = (*_everything(shape[:-2]), *window)
    scan(wanted, lambda block: builder.add(block.where, block.measured(selection.measure, kind)))
    return builder.finish()


def _planes(
    scan: _Scan, shape: Shape, kind: Format, selection: Selection, overview: Overview
) -> Planes:
    at, window = selection.at or overview.worst_slice, _window(shape, selection.part)
    plane = _empty_plane(window, extra_layers=3 if kind.integers else 2)

    def add(block: _Block) -> None:
        layers = block.measured(selection.measure, kind), block.want, block.got, *block.layers[4:]
        plane.add(_corner(block.where, plane), *(layer[(0,) * len(at)] for layer in layers))

    scan((*(slice(index, index + 1) for index in at), *window), add)
    return Planes(overview, at, plane)


def streamed_planes(run: Run, selection: Selection) -> Planes:
    """Grades a run twice, and holds no more than the planes."""
    source = (
        partial(_scan_run, run),
        drawn_shape(run.case.result_shape(run.direction)),
        run.settings.result_format,
    )
    return _planes(*source, selection, _overview(*source, selection))


class WholeResult:
    """Every element of a run, so that another slice or measure needs no new run."""

    def __init__(self, run: Run) -> None:
        self._shape, self._format = (
            drawn_shape(run.case.result_shape(run.direction)),
            run.settings.result_format,
        )
        self._layers = np.empty((5 if self._format.integers else 4, *self._shape), np.float32)
        self._overviews: dict[Selection, Overview] = {}
        _scan_run(run, _everything(self._shape), self._keep)

    def _keep(self, block: _Block) -> None:
        for target, layer in zip(self._layers, block.layers, strict=True):
            target[block.where] = layer

    @property
    def nbytes(self) -> int:
        return self._layers.nbytes

    def _scan(self, wanted: Index, visit: Callable[[_Block], None]) -> None:
        """Visits bands of rows through all slices, which fit in the processor's cache."""
        *leading, rows, columns = wanted
        per_row = prod(part.stop - part.start for part in (*leading, columns))
        band = max(_BLOCK_ELEMENTS // per_row, 1)
        for start in range(rows.start, rows.stop, band):
            where = (*leading, slice(start, min(start + band, rows.stop)), columns)
            visit(_Block(where, *self._layers[:, *where]))

    def planes(self, selection: Selection) -> Planes:
        source, key = (self._scan, self._shape, self._format), selection._replace(at=None)
        overview = self._overviews.get(key) or _overview(*source, selection)
        if selection.part is None:
            self._overviews[key] = overview
        return _planes(*source, selection, overview)


def is_slice_of(at: Iterable[int], shape: Shape) -> bool:
    at, leading = tuple(at), shape[:-2]
    return len(at) == len(leading) and all(i < n for i, n in zip(at, leading, strict=True))
