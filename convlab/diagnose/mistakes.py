"""Common mistakes of indexing, padding and layout, which need no fitted numbers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations, product
from math import prod
from typing import Any

import numpy as np

from convlab.diagnose.sample import Sample
from convlab.problem.case import Case
from convlab.problem.fields import FIELDS, of_kind
from convlab.problem.geometry import axis_names
from convlab.problem.operator import OPERATORS
from convlab.problem.tensors import SHAPED_LIKE, axis_order

Edit = Callable[[np.ndarray], np.ndarray]
Mistake = Callable[[Sample], np.ndarray]
"""Computes a mistaken result. It raises ValueError where it does not apply, or KeyError where the
sample lacks its operand."""
Mistakes = Iterator[tuple[str, Mistake]]
"""Mistakes, each with the sentence that describes it."""

_FIXED_WINDOWS: dict[str, Callable[[int, int], int]] = {
    "of the same length": lambda size, out: size // out,
    "that reach to the end": lambda size, out: size - (out - 1) * (size // out),
    "of that length rounded up": lambda size, out: -(-size // out),
}
_MOVED_PADDING: dict[str, Callable[[tuple[int, int]], tuple[int, int]]] = {
    "Its windows are shifted by one{}, starting late": lambda p: (p[0] - 1, p[1] + 1),
    "Its windows are shifted by one{}, starting early": lambda p: (p[0] + 1, p[1] - 1),
    "It puts all the padding after the input{}": lambda p: (0, sum(p)),
    "It puts all the padding before the input{}": lambda p: (sum(p), 0),
}
# Each edits x as (batch, group, channel, *size).
_GROUP_EDITS: dict[str, Edit] = {
    "Its groups are swapped, and read the input in reverse order": lambda x: x[:, ::-1],
    "Every group reads the first group's input": lambda x: repeat_first(x, 1),
    "Its groups are swapped, each reading the next one's input": lambda x: np.roll(x, -1, 1),
    "Its groups take interleaved channels, not blocks of them": lambda x: x.reshape(
        len(x), x.shape[2], x.shape[1], -1
    ).swapaxes(1, 2),
}


def editing(operand: str, edit: Edit) -> Mistake:
    """Returns the mistake of editing an operand, or the result if that is shaped like the operand."""

    def compute(sample: Sample) -> np.ndarray:
        if operand == SHAPED_LIKE[sample.direction]:
            return edit(sample.want)
        return sample.reference(**{operand: edit(sample.tensors[operand])})

    return compute


def only_in(direction: str, mistake: Mistake) -> Mistake:
    """Restricts a mistake to one direction."""

    def compute(sample: Sample) -> np.ndarray:
        if sample.direction != direction:
            raise ValueError
        return mistake(sample)

    return compute


def _padded_by(pad: Callable[[np.ndarray, Case], np.ndarray]) -> Mistake:
    """Returns the mistake of padding the input with the function `pad`."""

    def compute(sample: Sample) -> np.ndarray:
        x = pad(sample.tensors["x"], sample.case)
        return sample.reference(sample.case.replace(size=x.shape[2:], padding=0), x=x)

    return only_in("forward", compute)


def padded_with(**options: Any) -> Mistake:
    """Returns the mistake of padding the input with these options of `np.pad`."""
    return _padded_by(lambda x, case: np.pad(x, [(0, 0), (0, 0), *case.padding], **options))


def zeros(sample: Sample) -> np.ndarray:
    return np.zeros_like(sample.want)


def _changing(change: Callable[[Case], dict[str, Any]]) -> Mistake:
    """Returns the mistake of computing a case whose fields `change` has replaced."""
    return lambda sample: sample.reference(sample.case.replace(**change(sample.case)))


def with_fields(**fields: Any) -> Mistake:
    return _changing(lambda _: fields)


def _changing_axis(dim: int, field: str, change: Callable[[Any], Any]) -> Mistake:
    """Returns the mistake of changing a field along one axis, or along all if `dim` is -1."""

    def fields(case: Case) -> dict[str, Any]:
        values = enumerate(getattr(case, field))
        return {field: [change(v) if dim in (axis, -1) else v for axis, v in values]}

    return _changing(fields)


def _pad_by_wrapping_rows(x: np.ndarray, case: Case) -> np.ndarray:
    (before, after), width = case.padding[-1], case.size[-1]
    flat = np.pad(x.reshape(*x.shape[:-2], -1), [(0, 0)] * (x.ndim - 2) + [(before, after)])
    rows = np.lib.stride_tricks.sliding_window_view(flat, before + width + after, -1)
    return np.pad(rows[..., ::width, :], [(0, 0), (0, 0), *case.padding[:-1], (0, 0)])


def _pad_from_memory(dims: range, outside: float, x: np.ndarray, case: Case) -> np.ndarray:
    """Pads `dims` with what lies at that flat offset in x, or else `outside` (NaN if unknown)."""
    ranges = [np.arange(-a.before, a.size + a.after) for a in case.axes]
    grids = np.ix_(*map(np.arange, x.shape[:2]), *ranges)
    flat = sum(grid * prod(x.shape[dim + 1 :]) for dim, grid in enumerate(grids))
    padded = np.where((flat >= 0) & (flat < x.size), x.take(flat, mode="clip"), outside)
    for dim, axis in enumerate(case.axes):
        if dim not in dims:
            padded = np.where((grids[dim + 2] < 0) | (grids[dim + 2] >= axis.size), 0, padded)
    return padded


def _pad_with_border(dim: int, x: np.ndarray, case: Case) -> np.ndarray:
    """Pads one axis by repeating its border, and the others with zeros."""
    repeated = [pair if axis == dim else (0, 0) for axis, pair in enumerate(case.padding)]
    rest = [(0, 0) if axis == dim else pair for axis, pair in enumerate(case.padding)]
    return np.pad(np.pad(x, [(0, 0), (0, 0), *repeated], "edge"), [(0, 0), (0, 0), *rest])


def _window_sums(sample: Sample) -> np.ndarray:
    padding = [(a.before, max(a.after, a.overrun)) for a in sample.case.axes]
    case = sample.case.replace(padding=padding, ceil=False, count_pad=True)
    return sample.reference(case) * prod(case.kernel)


def _minimum(sample: Sample) -> np.ndarray:
    return -sample.reference(x=-sample.tensors["x"])


def _largest_magnitude(sample: Sample) -> np.ndarray:
    least = _minimum(sample)
    return np.where(abs(least) > abs(sample.want), least, sample.want)


def _fixed_windows(kernel: Callable[[int, int], int], sample: Sample) -> np.ndarray:
    """Computes adaptive pooling as plain pooling, with windows of length `kernel(size, out)`."""
    case = sample.case
    sizes = list(zip(case.size, case.output_size, strict=True))
    window = {"kernel": [kernel(*pair) for pair in sizes], "stride": [n // out for n, out in sizes]}
    return _as_operator(case.op.removeprefix("adaptive_"), sample, **window)


def _as_operator(op: str, sample: Sample, **more: Any) -> np.ndarray:
    shared = {n: value for n, value in sample.case.fields().items() if n in OPERATORS[op].fields}
    return sample.reference(Case(**shared | more | {"op": op}))


def _edited_groups(edit: Edit, sample: Sample) -> np.ndarray:
    shape = sample.case.input_shape
    grouped = (shape[0], sample.case.groups, -1, *shape[2:])
    return editing("x", lambda x: edit(x.reshape(grouped)).reshape(shape))(sample)


def of_first_group(operand: str, sample: Sample) -> np.ndarray:
    """Returns the result when every group uses the first group's part of an operand."""
    groups = sample.case.groups
    mistake = editing(operand, lambda v: repeat_first(v.reshape(groups, -1), 0).reshape(v.shape))
    return mistake(sample)


def _swap_axes(first: int, second: int) -> Edit:
    return lambda array: array.swapaxes(first, second).reshape(array.shape)


def repeat_first(array: np.ndarray, dim: int) -> np.ndarray:
    return np.broadcast_to(array.take([0], dim), array.shape)


def _shifted(dim: int, step: int, array: np.ndarray) -> np.ndarray:
    return array.take(np.arange(array.shape[dim]) + step, dim, mode="clip")


def as_channels_last(array: np.ndarray) -> np.ndarray:
    """Reads channels-first memory as if the channels ran fastest."""
    return np.moveaxis(array.reshape(array.shape[0], *array.shape[2:], array.shape[1]), -1, 1)


def as_channels_first(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, 1, -1).reshape(array.shape)


def _weight_read_as(stored: str, read: str, sample: Sample) -> np.ndarray:
    def edit(weight: np.ndarray) -> np.ndarray:
        memory, order = (
            weight.transpose(axis_order(stored, weight.ndim)),
            axis_order(read, weight.ndim),
        )
        return memory.reshape([weight.shape[dim] for dim in order]).transpose(
            np.argsort(order).tolist()
        )

    if sample.settings.weight_layout != stored:
        raise ValueError
    return editing("weight", edit)(sample)


def _smaller_window(dim: int, end: int, case: Case) -> dict[str, Any]:
    kernel, padding = list(case.kernel), [list(pair) for pair in case.padding]
    kernel[dim] -= 1
    padding[dim][end] -= case.dilation[dim]
    return {"kernel": kernel, "padding": padding}


def _axis_phrases(case: Case) -> list[tuple[int, str]]:
    """Lists all axes at once, as -1, and then each axis, with the words that name it."""
    each = [(dim, f" along the {name}") for dim, name in enumerate(axis_names(case.rank))]
    return each if case.rank == 1 else [(-1, ""), *each]


def _window_mistakes(case: Case) -> Mistakes:
    for dim, along in _axis_phrases(case):
        yield f"It ignores the dilation{along}", _changing_axis(dim, "dilation", lambda _: 1)
        yield f"It ignores the stride{along}", _changing_axis(dim, "stride", lambda _: 1)
        mirrored = _changing_axis(dim, "padding", lambda p: p[::-1])
        yield f"It puts the padding on the other side{along}", mirrored
    for (dim, along), (words, move) in product(_axis_phrases(case), _MOVED_PADDING.items()):
        yield words.format(along), _changing_axis(dim, "padding", move)
    for name in ("stride", "dilation", "padding"):
        swapped = partial(lambda n, c: {n: getattr(c, n)[::-1]}, name)
        yield f"It swaps the axes of the {name}", _changing(swapped)
        for end, which in ((0, "first"), (-1, "last")):
            same = partial(lambda n, e, c: {n: [getattr(c, n)[e]] * c.rank}, name, end)
            yield f"It uses the {which} axis's {name} for every axis", _changing(same)
    exchanged = _changing(lambda c: {"stride": c.dilation, "dilation": c.stride})
    yield "It swaps stride and dilation", exchanged
    if case.operator.windows != "sliding":
        return
    for dim, along in _axis_phrases(case)[1:]:
        padded = _padded_by(partial(_pad_with_border, dim))
        yield f"It repeats the border{along}, where padding belongs", padded
    if case.rank > 1:
        yield "Its padding wraps into the neighbouring row", _padded_by(_pad_by_wrapping_rows)
    unchecked = {
        f"the {axis_names(case.rank)[0]}, so its padding reads the neighbouring channel": range(1),
        "any axis, so its padding reads the neighbouring row or channel": range(case.rank),
    }
    for (words, dims), outside in product(unchecked.items(), (0, np.nan)):
        padded = _padded_by(partial(_pad_from_memory, dims, outside))
        yield f"It does not check the bounds of {words}", padded


def _convolution_mistakes(case: Case) -> Mistakes:
    for dim, along in _axis_phrases(case):
        dims = tuple(range(2, 2 + case.rank)) if dim < 0 else dim + 2
        yield f"It uses a flipped kernel{along}", editing("weight", partial(np.flip, axis=dims))
    if case.rank > 1:
        yield "It swaps the kernel's height and width", editing("weight", _swap_axes(-1, -2))
    yield "It swaps the weight's input and output channels", editing("weight", _swap_axes(0, 1))
    for stored, read in permutations(("oihw", "ohwi", "hwio"), 2):
        yield f"It reads its {stored} weight as {read}", partial(_weight_read_as, stored, read)
    yield "It reads the weight as channels-last", editing("weight", as_channels_last)
    yield "It reads a channels-last weight as channels-first", editing("weight", as_channels_first)
    yield from ((words, partial(_edited_groups, edit)) for words, edit in _GROUP_EDITS.items())
    yield "Every group uses the first group's weights", partial(of_first_group, "weight")
    if "pad_mode" in case.operator.fields:
        for mode in FIELDS["pad_mode"].choices:
            yield f"It pads as with pad_mode = {mode}", with_fields(pad_mode=mode)
        yield "Its reflection repeats the border element", padded_with(mode="symmetric")


def _with_degree(compute: Callable[[Sample, int], np.ndarray], sample: Sample) -> np.ndarray:
    return compute(sample, sample.case.operator.degree(sample.case))


def _pooling_mistakes(case: Case) -> Mistakes:
    if "count_pad" in case.operator.fields:
        counts = "leaves out" if case.count_pad else "counts"
        other_divisor = with_fields(count_pad=not case.count_pad)
        yield f"It uses the other divisor, which {counts} the padding", other_divisor
        words = "Its divisor is always the whole window, overhang and all"
        yield words, lambda s: _window_sums(s) / prod(s.case.kernel)
        yield "It sums the window, and does not divide", _window_sums
        words = "It divides by the strides, not by the window"
        yield words, lambda s: _window_sums(s) / prod(s.case.stride)
        yield "It repeats the border where zeros belong", padded_with(mode="edge")
    if case.operator.selects_largest:
        maxima: dict[str, Mistake] = {
            "It pads with zero, not with -inf": padded_with(),
            "Its maximum starts from zero, not from -inf": lambda s: np.maximum(s.want, 0),
            "It repeats the border, where padding belongs": padded_with(mode="edge"),
            "It picks the element of largest magnitude": _largest_magnitude,
            "It takes the minimum": _minimum,
            "It takes the largest magnitude": lambda s: s.reference(x=abs(s.tensors["x"])),
        }
        yield from ((words, only_in("forward", compute)) for words, compute in maxima.items())
    if case.operator.takes_powers:
        roots: dict[str, Callable[[Sample, int], np.ndarray]] = {
            "It leaves out the root": lambda s, p: s.want**p,
            "It takes a square root, whatever the order": lambda s, p: s.want ** (p / 2),
            "It takes the mean of the powers, not their sum": lambda s, p: (
                s.want / prod(s.case.kernel) ** (1 / p)
            ),
        }
        yield from (
            (words, only_in("forward", partial(_with_degree, f))) for words, f in roots.items()
        )
    for op in OPERATORS.values():
        if op.windows == case.operator.windows and op.name != case.op and not op.multiplies:
            yield f"It computes {op.name}", partial(_as_operator, op.name)
    for length, kernel in _FIXED_WINDOWS.items() if case.out_size else ():
        words = f"It pools with a fixed stride of size // out_size, and windows {length}"
        yield words, partial(_fixed_windows, kernel)
    for dim, name in enumerate(axis_names(case.rank) if case.kernel else ()):
        for end, which in enumerate(("first", "last")):
            smaller = _changing(partial(_smaller_window, dim, end))
            yield f"It leaves out the {which} tap along the {name}", smaller


def _layout_mistakes(case: Case) -> Mistakes:
    yield "It reads the first batch element's input", editing("x", lambda x: repeat_first(x, 0))
    yield "It reads the input as channels-last", editing("x", as_channels_last)
    yield "It reads a channels-last input as channels-first", editing("x", as_channels_first)
    yield "It writes its result as channels-last", editing("dy", as_channels_first)
    yield "It writes channels-first into a channels-last result", editing("dy", as_channels_last)
    for dim, name in enumerate(("batch", "channels", *axis_names(case.rank))):
        yield f"Its result is reversed along the {name}", editing("dy", partial(np.flip, axis=dim))
        for step, word in ((-1, "before"), (1, "after")):
            words = f"It gives the value of the neighbour {word} along the {name}, shifted by one"
            yield words, editing("dy", partial(_shifted, dim, step))
            rotated = editing("dy", partial(np.roll, shift=step, axis=dim))
            yield f"Its result is rotated by one along the {name}", rotated
    if case.rank > 1:
        yield "It swaps the result's height and width", editing("dy", _swap_axes(-1, -2))


def indexing_mistakes(case: Case) -> Mistakes:
    """Yields the mistakes that a kernel could make in its sums, the likelier ones first."""
    for name in of_kind("count", case.operator.fields):
        for value in dict.fromkeys(FIELDS[name].samples):
            yield f"It computes as with {name} = {value}", with_fields(**{name: value})
        for step, word in ((1, "large"), (-1, "small")) if FIELDS[name].samples else ():
            moved = partial(lambda n, by, c: {n: getattr(c, n) + by}, name, step)
            yield f"It computes with {name} one too {word}", _changing(moved)
    batch_mean = only_in("backward_weight", lambda s: s.want / s.case.batch)
    yield "It averages over the batch, where it should sum", batch_mean
    if not case.operator.multiplies:
        yield from _pooling_mistakes(case)
    if case.operator.has_weight:
        yield from _convolution_mistakes(case)
    if case.operator.windows in ("sliding", "transposed"):
        yield from _window_mistakes(case)
    yield from _layout_mistakes(case)
    yield "It gives zeros, as if the work were skipped", zeros
    if case.bias:
        words = "It gives the bias alone, as if the sum were skipped"
        yield words, lambda s: s.reference(x=0 * s.tensors["x"])
