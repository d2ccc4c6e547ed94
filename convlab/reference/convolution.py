"""Convolution and its two transposes, each as windows and one matmul a block.

`x` is the tensor that the windows lie over, `y` has an element for each window, and the weight is
(channels of y, channels of x in a group, *kernel). For `conv_transpose` x and y change places.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from math import isfinite, prod

from convlab.problem.case import Case
from convlab.problem.geometry import Axis
from convlab.reference import columns, windows
from convlab.reference.block import Block, Blocks, finite
from convlab.reference.windows import AxisPart, Box, boxes, index, scaled
from convlab.reference.workspace import Array, Workspace

# A transform algorithm spreads its rounding evenly, also over windows that hold little or only
# padding. So each norm is joined by that of a typical window with this many more terms.
_EXTRA_TERMS = 8
# Fewer columns than this leave a matmul waiting on its weights.
_LEAST_COLUMNS = 512
_FEW_FILTERS = 16


def _mean_square(ws: Workspace, x: Array, groups: int) -> Array:
    """Returns the mean square of each group's elements, as (group, batch)."""
    sums = ws.zeros(x.shape[:2])
    for box in boxes(x.shape, ws.chunk):
        where = index(*box)
        flat = ws.dense(ws.peek(x, where)).reshape(len(box[0]), len(box[1]), -1)
        energy = ws.xp.vecdot(flat, flat)
        sums[where[:2]] += energy if isfinite(energy.sum()) else finite(ws, flat * flat).sum(-1)
    return sums.reshape(x.shape[0], groups, -1).sum(-1).T * (groups / prod(x.shape[1:]))


def _energy(ws: Workspace, block: Array, groups: int) -> Array:
    """Sums the squares over each group's channels, as (group, batch, *spatial)."""
    if len(block) == groups:
        return finite(ws, block * block)
    grouped = block.reshape(groups, len(block) // groups, -1)
    energy = ws.xp.einsum("gcp,gcp->gp", grouped, grouped)
    if not isfinite(energy.sum()):
        energy = finite(ws, grouped * grouped).sum(1)
    return energy.reshape(groups, *block.shape[1:])


def _floors(ws: Workspace, x: Array, groups: int, terms: int) -> Callable[[], Array]:
    """Returns a cached function that gives a typical window's energy as (group, batch)."""
    return cache(lambda: _mean_square(ws, x, groups) * (terms + _EXTRA_TERMS))


def _norm(ws: Workspace, energy: Array, floor: Array, weights: Array) -> Array:
    """Returns ‖window‖ · ‖weights‖ from energies as (group, batch, *spatial) and (group, channel)."""
    groups, batch, *spatial = energy.shape
    roots = energy + floor.reshape(groups, batch, *(1,) * len(spatial))
    ws.xp.sqrt(roots, out=roots)
    norm = ws.xp.sqrt(finite(ws, weights))[..., None] * roots.reshape(groups, 1, -1)
    return norm.reshape(-1, batch, *spatial).swapaxes(0, 1)


def _weighted(
    ws: Workspace, weights: Array, given: Array, transposed: bool = False
) -> tuple[Array, Array]:
    """Returns `weights @ given` group by group, and the energy of each row of weights.

    Large weights are widened a few rows at a time, and used while they are in the cache.
    """
    xp, weights = ws.xp, weights.swapaxes(1, 2) if transposed else weights
    groups, rows, terms = weights.shape
    products = ws.empty((groups, rows, given.shape[2]))
    energy = ws.empty((groups, rows))
    for box in boxes((groups, rows), 2 * ws.chunk // terms):
        part = index(*box)
        wide = ws.widened(weights[part])
        (xp.matmul if terms > 1 else xp.multiply)(wide, given[part[0]], out=products[part])
        energy[part] = xp.einsum("grt,grt->gr", wide, wide) if transposed else xp.vecdot(wide, wide)
    return products, energy


def _window_boxes(ws: Workspace, case: Case, each: int, rows: int) -> Iterator[Box]:
    """Yields boxes of (group, batch, *windows) that fit the cache with `each` elements to a window.

    If memory allows, they are `rows` thick, since the rows around a box are read again by the next.
    """
    outs = [axis.out for axis in case.axes]
    least = max(_LEAST_COLUMNS, prod(outs[1:]) * rows if rows > 1 else 0)
    most = max(3 * ws.chunk // each, min(least, 32 * ws.chunk // each))
    return boxes((case.groups, case.batch, *outs), most)


def _by_columns(
    ws: Workspace, case: Case, w: Array, block: Array, outs: Box
) -> tuple[Array, Array]:
    """Returns a padded block's sums as (group, filter, batch * window), and each filter's energy."""
    taps = columns.unfolded(ws, block, len(w), case.axes, outs)
    return _weighted(ws, w.reshape(*w.shape[:2], -1), taps)


def _by_rows(ws: Workspace, case: Case, w: Array, block: Array, outs: Box) -> tuple[Array, Array]:
    """Does what `_by_columns` does, with each tap of the first axis as a filter of its own.

    With few filters, that is less to write than the columns of those taps.
    """
    (first, *rest), (groups, filters), rows = case.axes, w.shape[:2], block.shape[2]
    axes = [Axis(rows, rows, 1), *rest]
    taps = columns.unfolded(ws, block, groups, axes, (range(rows), *outs[1:]))
    w = w.swapaxes(2, 3).reshape(groups, filters * first.kernel, -1)
    products, energy = _weighted(ws, w, taps)
    products = products.reshape(groups * filters, first.kernel, block.shape[1], rows, -1)
    starts = enumerate(range(0, first.span, first.dilation))
    y = columns.summed([products[:, tap, :, row : row + len(outs[0])] for tap, row in starts])
    return y, energy.reshape(groups, filters, -1).sum(2)


def correlate(ws: Workspace, case: Case, x: Array, weight: Array) -> Blocks:
    """Yields the forward convolution in blocks."""
    filters, channels, first = weight.shape[0] // case.groups, weight.shape[1], case.axes[0]
    w = ws.peek(weight).reshape(case.groups, filters, channels, first.kernel, -1)
    terms = prod(weight.shape[1:])
    floors = _floors(ws, x, case.groups, terms)

    def norm(block: Array, box: Box, weights: Array) -> Array:
        energy = columns.window_sums(ws, _energy(ws, block, len(box[0])), case.axes, box[2:])
        return _norm(ws, energy, floors()[index(*box[:2])], weights)

    sums, each, rows = _by_columns, terms + 4 * filters, first.dilation
    slides = case.rank > 1 and first.stride == 1 and 1 < first.span <= first.out
    if slides and filters <= min(_FEW_FILTERS, terms // first.kernel // 3):
        sums = _by_rows
        each = terms // first.kernel + (4 + first.kernel) * filters
        rows = 4 * first.span
    for box in _window_boxes(ws, case, each, rows):
        groups, batch, outs = box[0], box[1], box[2:]
        lead = index(scaled(groups, channels), batch)
        block = columns.padded(ws, x.swapaxes(0, 1), lead, case.axes, outs, case.pad_mode)
        y, energy = sums(ws, case, w[index(groups)], block, outs)
        y = y.reshape(-1, len(batch), *map(len, outs)).swapaxes(0, 1)
        where = index(batch, scaled(groups, filters), *outs)
        yield Block(where, y, partial(norm, block, box, energy))


def _element_boxes(ws: Workspace, case: Case, weight_shape: tuple[int, ...]) -> Iterator[Box]:
    """Yields boxes of (group, batch, *elements of x) whose products fit the cache."""
    size, steps = [axis.size for axis in case.axes], prod(case.stride)
    each = max(prod(weight_shape[1:]) // steps, weight_shape[1]) + weight_shape[0] // case.groups
    most = max(3 * ws.chunk // each, min(_LEAST_COLUMNS * steps, 32 * ws.chunk // each))
    # Rows are cut no thinner than a few windows, or most products would be made many times.
    rows = min(4 * case.axes[0].span, size[0]) if case.pad_mode == "zeros" else size[0]
    return boxes((case.groups, case.batch, *size), max(most, rows * prod(size[1:])))


def transpose(ws: Workspace, case: Case, y: Array, weight: Array) -> Blocks:
    """Yields the transposed convolution in blocks, which is the gradient of x from that of y."""
    filters, channels = weight.shape[0] // case.groups, weight.shape[1]
    w = ws.peek(weight).reshape(case.groups, filters, -1)
    floors = _floors(
        ws, y, case.groups, filters * prod([axis.windows_per_element for axis in case.axes])
    )

    def norm(block: Array, lead: Box, parts: Sequence[AxisPart], weights: Array) -> Array:
        groups = len(lead[0])
        energy = _energy(ws, block, groups) if prod(block.shape) else block[:groups]
        energy = _unpadded(ws, case, windows.scatter(ws, energy, parts))
        weights = weights.reshape(groups, channels, -1).sum(2)
        return _norm(ws, energy, floors()[index(*lead)], weights)

    for groups, batch, *ins in _element_boxes(ws, case, weight.shape):
        if case.pad_mode == "zeros":
            parts = list(map(windows.read_by, case.axes, ins))
        else:
            parts = list(map(windows.unpadded, case.axes))
        outs = [part.outs for part in parts]
        block = ws.dense(ws.peek(y, index(batch, scaled(groups, filters), *outs)).swapaxes(0, 1))
        given = block.reshape(len(groups), filters, len(batch) * prod(map(len, outs)))
        products, energy = _weighted(ws, w[index(groups)], given, transposed=True)
        products = products.reshape(len(groups) * channels, *case.kernel, *block.shape[1:])
        x = _unpadded(ws, case, columns.folded(ws, products, parts)).swapaxes(0, 1)
        where = index(batch, scaled(groups, channels), *ins)
        yield Block(where, x, partial(norm, block, (groups, batch), parts, energy))


def _unpadded(ws: Workspace, case: Case, x: Array) -> Array:
    """Adds the gradient of each padded position to that of the element that it copies."""
    if case.pad_mode == "zeros":
        return x
    for dim, axis in enumerate(case.axes, 2):
        x = x.swapaxes(0, dim)
        result = ws.full((axis.size, *x.shape[1:]), 0, like=x)
        covered = range(-axis.before, x.shape[0] - axis.before)
        inside = range(axis.kept.start, max(min(axis.kept.stop, covered.stop), axis.kept.start))
        result[index(inside)] = x[inside.start + axis.before : inside.stop + axis.before]
        before = range(covered.start, min(inside.start, covered.stop))
        for position in (*before, *range(inside.stop, covered.stop)):
            result[axis.source(position, case.pad_mode)] += x[position + axis.before]
        x = result.swapaxes(0, dim)
    return x


def weight_gradient(ws: Workspace, case: Case, x: Array, y: Array) -> Blocks:
    """Yields the gradient of the weight, from x and the gradient of y."""
    xp, shape = ws.xp, case.result_shape("backward_weight")
    filters, channels = shape[0] // case.groups, shape[1]
    total = ws.empty((case.groups, filters, prod(shape[1:])))
    x_energy, y_energy = xp.zeros_like(total[:, 0]), xp.zeros_like(total[..., 0])
    for box in _window_boxes(ws, case, total.shape[2] + 4 * filters, case.axes[0].dilation):
        groups, batch, outs = box[0], box[1], box[2:]
        lead, part = index(scaled(groups, channels), batch), index(groups)
        block = columns.padded(ws, x.swapaxes(0, 1), lead, case.axes, outs, case.pad_mode)
        taps = columns.unfolded(ws, block, len(groups), case.axes, outs)
        given = ws.peek(y, index(batch, scaled(groups, filters), *outs)).swapaxes(0, 1)
        given = ws.dense(given).reshape(len(groups), filters, -1)
        if any(each.start for each in box[1:]):
            total[part] += given @ taps.swapaxes(1, 2)
        else:
            xp.matmul(given, taps.swapaxes(1, 2), out=total[part])
        x_energy[part] += xp.vecdot(taps, taps)
        y_energy[part] += xp.vecdot(given, given)

    @cache
    def roots() -> tuple[Array, Array]:
        terms = case.batch * prod([axis.out for axis in case.axes]) + _EXTRA_TERMS
        floor = _mean_square(ws, x, case.groups).sum(1)[:, None] * (terms / case.batch)
        return xp.sqrt(finite(ws, y_energy))[..., None], xp.sqrt(finite(ws, x_energy) + floor)

    def norm(groups: range, some: range) -> Array:
        y_roots, x_roots = roots()
        norms = y_roots[index(groups, some)] * x_roots[index(groups)][:, None]
        return norms.reshape(-1, *shape[1:])

    for groups, some in boxes(total.shape[:2], ws.chunk // total.shape[2]):
        first = groups.start * filters + some.start
        where = index(range(first, first + len(groups) * len(some)), *map(range, shape[1:]))
        yield Block(where, total.reshape(shape)[where], partial(norm, groups, some))
