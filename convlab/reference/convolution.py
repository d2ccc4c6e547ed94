"""Convolution and its two transposes, each as windows and one matmul a block.

`x` is the tensor that the windows lie over, `y` has an element for each window, and the weight is
(channels of y, channels of x in a group, *kernel). For `conv_transpose` x and y change places.
"""

from collections.abc import Iterator
from itertools import product
from math import prod

from convlab.case import Case
from convlab.reference import windows
from convlab.reference.block import Block, finite
from convlab.reference.windows import Box, boxes, index, scaled
from convlab.reference.workspace import Array, Workspace

# A transform algorithm spreads its rounding evenly, also over windows that hold little or only
# padding. So each norm is joined by that of a typical window with this many more terms.
_SPARE_TERMS = 8
# Fewer columns than this leave a matmul waiting on its weights.
_LEAST_COLUMNS = 512


def _mean_square(ws: Workspace, x: Array, groups: int) -> Array:
    """As (batch, group)."""
    sums = ws.xp.zeros(x.shape[:2], dtype=ws.xp.float64, device=ws.device)
    for box in boxes(x.shape, ws.chunk):
        flat = ws.read(x, index(*box)).reshape(len(box[0]), len(box[1]), -1)
        energy = ws.xp.vecdot(flat, flat)
        if not ws.xp.isfinite(energy.sum()):
            energy = finite(ws, flat * flat).sum(-1)
        sums[index(*box[:2])] += energy
    return sums.reshape(x.shape[0], groups, -1).sum(-1) * (groups / prod(x.shape[1:]))


def _energy(ws: Workspace, block: Array, groups: int) -> Array:
    """Squares summed over each group's channels."""
    if block.shape[1] == groups:
        return finite(ws, block * block)
    grouped = block.reshape(block.shape[0], groups, block.shape[1] // groups, -1)
    energy = ws.xp.einsum("ngcp,ngcp->ngp", grouped, grouped)
    if not ws.xp.isfinite(energy.sum()):
        energy = finite(ws, grouped * grouped).sum(2)
    return energy.reshape(block.shape[0], groups, *block.shape[2:])


def _by_group(block: Array, groups: int) -> Array:
    """(batch, channel, *spatial) as (group, channel, batch * position)."""
    return block.swapaxes(0, 1).reshape(groups, block.shape[1] // groups, -1)


def _norm(ws: Workspace, energy: Array, floor: Array, weights: Array) -> Array:
    """‖window‖ · ‖weights‖, from energies as (batch, group, *spatial) and (group, channel)."""
    batch, _, *spatial = energy.shape
    roots = ws.xp.sqrt(energy.reshape(*floor.shape, -1) + floor[..., None])
    norm = ws.xp.sqrt(weights)[..., None] * _by_group(roots, floor.shape[1])
    return norm.reshape(-1, batch, *spatial).swapaxes(0, 1)


def _window_boxes(ws: Workspace, case: Case, weight_shape: tuple[int, ...]) -> Iterator[Box]:
    """Boxes of (group, batch, *windows) whose columns fit the cache."""
    terms, filters = prod(weight_shape[1:]), weight_shape[0] // case.groups
    most = max(4 * ws.chunk // (terms + 4 * filters), min(_LEAST_COLUMNS, 64 * ws.chunk // terms))
    return boxes((case.groups, case.batch, *(axis.out for axis in case.axes)), most)


def correlate(ws: Workspace, case: Case, x: Array, weight: Array, norms: bool) -> Iterator[Block]:
    """y from x."""
    filters, channels = weight.shape[0] // case.groups, weight.shape[1]
    w = ws.read(weight).reshape(case.groups, filters, -1)
    if norms:
        floor = _mean_square(ws, x, case.groups) * (w.shape[2] + _SPARE_TERMS)
        w_energy = finite(ws, ws.xp.vecdot(w, w))
    for groups, batch, *rest in _window_boxes(ws, case, tuple(weight.shape)):
        outs, lead = tuple(rest), (batch, scaled(groups, channels))
        block = windows.padded(ws, x, lead, case.axes, outs, case.pad_mode)
        y = w[index(groups)] @ windows.columns(ws, block, len(groups), case.axes, outs)
        y = y.reshape(-1, len(batch), *map(len, outs)).swapaxes(0, 1)
        found = Block(index(batch, scaled(groups, filters), *outs), y)
        if norms:
            energy = windows.window_sums(ws, _energy(ws, block, len(groups)), case.axes, outs)
            found.norm = _norm(ws, energy, floor[index(batch, groups)], w_energy[index(groups)])
        yield found


def spread(ws: Workspace, case: Case, y: Array, weight: Array, norms: bool) -> Iterator[Block]:
    """The gradient of x from that of y."""
    filters, channels, taps = weight.shape[0] // case.groups, weight.shape[1], prod(case.kernel)
    # As (group, tap * channel, filter), so that one tap's products lie together.
    w = ws.read(weight).reshape(case.groups, filters, channels, taps)
    if norms:
        floor = _mean_square(ws, y, case.groups) * (spread_terms(case, filters) + _SPARE_TERMS)
        w_energy = finite(ws, ws.xp.vecdot(w, w).sum(1))
    w = w.swapaxes(2, 3).reshape(case.groups, filters, -1).swapaxes(1, 2)
    size = tuple(axis.size for axis in case.axes)
    each = max(channels * taps // prod(case.stride), channels) + filters
    most = max(4 * ws.chunk // each, min(_LEAST_COLUMNS * prod(case.stride), 64 * ws.chunk // each))
    folds = case.pad_mode != "zeros"
    # Rows are cut no thinner than a few windows, or most products would be made many times.
    most = max(most, prod(size) if folds else prod(size[1:]) * min(4 * case.axes[0].span, size[0]))
    for groups, batch, *ins in boxes((case.groups, case.batch, *size), most):
        parts = [
            windows.unpadded(axis, axis.out) if folds else windows.read_by(axis, part)
            for axis, part in zip(case.axes, ins, strict=True)
        ]
        outs = [part.outs for part in parts]
        block = ws.read(y, index(batch, scaled(groups, filters), *outs))
        shape = (len(groups), channels, len(batch), *(len(part.ins) for part in parts))
        x = ws.xp.zeros(shape, dtype=ws.xp.float64, device=ws.device)
        if all(outs):
            given = _by_group(block, len(groups))
            products = w[index(groups)] * given if filters == 1 else w[index(groups)] @ given
            products = products.reshape(len(groups), *case.kernel, *shape[1:3], *map(len, outs))
            for links in product(*(part.taps for part in parts)):
                tap, sources, targets = zip(*links, strict=True)
                target = x[(..., *targets)]
                target += products[(slice(None), *tap, ..., *sources)]
        x = x.reshape(-1, *shape[2:]).swapaxes(0, 1)
        found = Block(index(batch, scaled(groups, channels), *ins), _folded(ws, case, x))
        if norms:
            energy = ws.full((len(batch), len(groups), *shape[3:]), 0, like=block)
            if all(outs):
                energy = windows.scatter(ws, _energy(ws, block, len(groups)), parts)
            energy = _folded(ws, case, energy)
            found.norm = _norm(ws, energy, floor[index(batch, groups)], w_energy[index(groups)])
        yield found


def spread_terms(case: Case, filters: int) -> int:
    """About how many products meet in one element of `spread`."""
    return filters * prod(min(a.kernel, -(-a.span // a.stride), a.out) for a in case.axes)


def _folded(ws: Workspace, case: Case, x: Array) -> Array:
    """A padded gradient, with each padded position's share added to the element that it copies."""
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


def weight_gradient(ws: Workspace, case: Case, x: Array, y: Array, norms: bool) -> Iterator[Block]:
    """The gradient of the weight, from x and the gradient of y."""
    xp, shape = ws.xp, case.result_shape("backward_weight")
    filters, channels = shape[0] // case.groups, shape[1]
    total = xp.zeros((case.groups, filters, prod(shape[1:])), dtype=xp.float64, device=ws.device)
    x_energy, y_energy = xp.zeros_like(total[:, 0]), xp.zeros_like(total[..., 0])
    for groups, batch, *rest in _window_boxes(ws, case, shape):
        outs, lead = tuple(rest), (batch, scaled(groups, channels))
        block = windows.padded(ws, x, lead, case.axes, outs, case.pad_mode)
        taps = windows.columns(ws, block, len(groups), case.axes, outs)
        given = _by_group(ws.read(y, index(batch, scaled(groups, filters), *outs)), len(groups))
        total[index(groups)] += given @ taps.swapaxes(1, 2)
        if norms:
            x_energy[index(groups)] += xp.vecdot(taps, taps)
            y_energy[index(groups)] += xp.vecdot(given, given)
    norm = None
    if norms:
        terms = case.batch * prod(axis.out for axis in case.axes) + _SPARE_TERMS
        x_energy = finite(ws, x_energy) + _mean_square(ws, x, case.groups).mean(0)[:, None] * terms
        norm = xp.sqrt(finite(ws, y_energy))[..., None] * xp.sqrt(x_energy)[:, None]
    for box in boxes(shape, ws.chunk):
        part = index(*box)
        yield Block(
            part, total.reshape(shape)[part], None if norm is None else norm.reshape(shape)[part]
        )
