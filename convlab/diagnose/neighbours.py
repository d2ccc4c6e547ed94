"""Near neighbours of a case: what a kernel computes after one common mistake."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from convlab import reference
from convlab.diagnose.sample import Sample
from convlab.problem.case import Case
from convlab.problem.fields import FIELDS
from convlab.problem.geometry import axis_names
from convlab.problem.operator import OPERATORS, Operator
from convlab.problem.tensors import SHAPED_LIKE

_FIXED_WINDOWS: dict[str, Callable[[int, int], int]] = {
    "of the same length": lambda size, out: size // out,
    "that reach to the end": lambda size, out: size - (out - 1) * (size // out),
    "of that length rounded up": lambda size, out: -(-size // out),
}

Edit = Callable[[np.ndarray], np.ndarray]
MistakenResult = Callable[[Sample], np.ndarray]
"""May raise ValueError, as ConvlabError is, where it does not apply to a sample."""


def answer(sample: Sample, case: Case | None = None, /, **tensors: np.ndarray) -> np.ndarray:
    """The true answer of another case or other tensors, cut or filled to the sample's shape."""
    case, given = case or sample.case, sample.tensors | tensors
    if "dy" in given:
        given["dy"] = _fitted(given["dy"], case.output_shape, 0)
    if any(
        given[name].shape != shape for name, shape in case.tensor_shapes(sample.direction).items()
    ):
        raise ValueError
    return _fitted(reference.assembled(case, sample.direction, given), sample.got.shape, np.nan)


def _fitted(array: np.ndarray, shape: tuple[int, ...], fill: float) -> np.ndarray:
    array = array[tuple(map(slice, shape))]
    return np.pad(
        array, [(0, n - m) for n, m in zip(shape, array.shape, strict=True)], constant_values=fill
    )


def _fields(change: Callable[[Case], dict[str, Any]]) -> MistakenResult:
    return lambda sample: answer(sample, sample.case.replace(**change(sample.case)))


def _with(**fields: Any) -> MistakenResult:
    return _fields(lambda _: fields)


def on(role: str, edit: Edit) -> MistakenResult:
    """With a tensor rearranged. Where its gradient is asked for, that is rearranged instead."""

    def apply(sample: Sample) -> np.ndarray:
        if role == SHAPED_LIKE[sample.direction]:
            return edit(sample.want)
        return answer(sample, **{role: edit(sample.tensors[role])})

    return apply


def _one_axis(name: str, dim: int, value: Callable[[Any], Any]) -> MistakenResult:
    def change(case: Case) -> dict[str, Any]:
        values = getattr(case, name)
        return {name: [value(v) if dim in (axis, -1) else v for axis, v in enumerate(values)]}

    return _fields(change)


def _forward(compute: MistakenResult) -> MistakenResult:
    def apply(sample: Sample) -> np.ndarray:
        if sample.direction != "forward":
            raise ValueError
        return compute(sample)

    return apply


def prepadded(how: Callable[[np.ndarray, Case], np.ndarray]) -> MistakenResult:
    def apply(sample: Sample) -> np.ndarray:
        x = how(sample.tensors["x"], sample.case)
        return answer(sample, sample.case.replace(size=x.shape[2:], padding=0), x=x)

    return _forward(apply)


def padded_with(x: np.ndarray, case: Case, **how: Any) -> np.ndarray:
    padded: np.ndarray = np.pad(x, [(0, 0), (0, 0), *case.padding], **how)
    return padded


def _wrapped_rows(x: np.ndarray, case: Case) -> np.ndarray:
    (before, after), width = case.padding[-1], case.size[-1]
    flat = np.pad(x.reshape(*x.shape[:-2], -1), [(0, 0)] * (x.ndim - 2) + [(before, after)])
    rows = np.lib.stride_tricks.sliding_window_view(flat, before + width + after, -1)[
        ..., ::width, :
    ]
    return np.pad(rows, [(0, 0), (0, 0), *case.padding[:-1], (0, 0)])


def _unchecked_bounds(
    dims: tuple[int, ...], outside: float, x: np.ndarray, case: Case
) -> np.ndarray:
    """Pads some axes with what lies at that flat offset in memory, or with `outside`. NaN means unknown."""
    ranges = [np.arange(n) for n in x.shape[:2]]
    ranges += [np.arange(-a.before, a.size + a.after) for a in case.axes]
    grids = np.ix_(*ranges)
    flat = sum(grid * prod(x.shape[dim + 1 :]) for dim, grid in enumerate(grids))
    padded = np.where((flat >= 0) & (flat < x.size), x.take(flat, mode="clip"), outside)
    for dim, axis in enumerate(case.axes):
        if dim not in dims:
            padded = np.where((grids[dim + 2] < 0) | (grids[dim + 2] >= axis.size), 0, padded)
    return padded


def zeros(sample: Sample) -> np.ndarray:
    return np.zeros_like(sample.want)


def _sums(sample: Sample) -> np.ndarray:
    case = sample.case
    covered = [(a.before, max(a.after, a.overrun)) for a in case.axes]
    return answer(sample, case.replace(padding=covered, ceil=False, count_pad=True)) * prod(
        case.kernel
    )


def _bias(edit: Edit) -> MistakenResult:
    return lambda sample: answer(sample, bias=edit(sample.tensors["bias"]))


def _bias_last(sample: Sample) -> np.ndarray:
    bias: np.ndarray = sample.tensors["bias"].reshape(-1, *(1,) * sample.case.rank)
    return answer(sample, sample.case.replace(bias=False)) + bias


def _batch_mean(sample: Sample) -> np.ndarray:
    if sample.direction != "backward_weight":
        raise ValueError
    return sample.want / sample.case.batch


def _largest_magnitude(sample: Sample) -> np.ndarray:
    least = -answer(sample, x=-sample.tensors["x"])
    return np.where(abs(least) > abs(sample.want), least, sample.want)


def _fixed(kernel: Callable[[int, int], int], sample: Sample) -> np.ndarray:
    """Adaptive pooling done as plain pooling."""
    case = sample.case
    sizes = list(zip(case.size, case.output_size, strict=True))
    window = {"kernel": [kernel(*pair) for pair in sizes], "stride": [n // out for n, out in sizes]}
    shapes = {"batch": case.batch, "channels": case.channels, "size": case.size}
    return answer(sample, Case(case.op.removeprefix("adaptive_"), **shapes, **window))


def _repeated_along(dim: int, x: np.ndarray, case: Case) -> np.ndarray:
    own = [pair if axis == dim else (0, 0) for axis, pair in enumerate(case.padding)]
    rest = [(0, 0) if axis == dim else pair for axis, pair in enumerate(case.padding)]
    return np.pad(np.pad(x, [(0, 0), (0, 0), *own], "edge"), [(0, 0), (0, 0), *rest])


def _masked(role: str, sample: Sample) -> np.ndarray:
    if sample.direction == "forward":
        raise ValueError
    dy = sample.tensors["dy"]
    return answer(
        sample, sample.case.replace(activation="none"), dy=dy * (sample.tensors[role] > 0)
    )


def _groups(edit: Edit) -> MistakenResult:
    def apply(sample: Sample) -> np.ndarray:
        shape = sample.case.input_shape
        return on(
            "x",
            lambda x: edit(x.reshape(shape[0], sample.case.groups, -1, *shape[2:])).reshape(shape),
        )(sample)

    return apply


def _first_only(array: np.ndarray, dim: int) -> np.ndarray:
    return np.broadcast_to(array.take([0], dim), array.shape)


def _shifted(dim: int, step: int, array: np.ndarray) -> np.ndarray:
    return array.take(np.clip(np.arange(array.shape[dim]) + step, 0, array.shape[dim] - 1), dim)


def _as_channels_last(array: np.ndarray) -> np.ndarray:
    """Channels-first memory, read as if the channels ran fastest."""
    return np.moveaxis(array.reshape(array.shape[0], *array.shape[2:], array.shape[1]), -1, 1)


def _as_channels_first(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, 1, -1).reshape(array.shape)


def _smaller_window(dim: int, end: int, case: Case) -> dict[str, Any]:
    kernel, padding = list(case.kernel), [list(pair) for pair in case.padding]
    kernel[dim] -= 1
    padding[dim][end] -= case.dilation[dim]
    return {"kernel": kernel, "padding": padding}


def _along(case: Case) -> list[tuple[int, str]]:
    """Every axis at once, as -1, then each by itself."""
    each = [(dim, f" along the {name}") for dim, name in enumerate(axis_names(case.rank))]
    return each if case.rank == 1 else [(-1, ""), *each]


def _window_mistakes(case: Case) -> Iterator[tuple[str, MistakenResult]]:
    for dim, along in _along(case):
        yield f"It ignores the dilation{along}", _one_axis("dilation", dim, lambda _: 1)
        yield f"It ignores the stride{along}", _one_axis("stride", dim, lambda _: 1)
        yield (
            f"It puts the padding on the other side{along}",
            _one_axis("padding", dim, lambda p: p[::-1]),
        )
    for dim, along in _along(case):
        for step, word in ((1, "late"), (-1, "early")):
            shift = partial(lambda by, pair: (pair[0] - by, pair[1] + by), step)
            yield (
                f"Its windows are shifted by one{along}, starting {word}",
                _one_axis("padding", dim, shift),
            )
        yield (
            f"It puts all the padding after the input{along}",
            _one_axis("padding", dim, lambda p: (0, sum(p))),
        )
        yield (
            f"It puts all the padding before the input{along}",
            _one_axis("padding", dim, lambda p: (sum(p), 0)),
        )
    for name in ("stride", "dilation", "padding"):
        swapped = partial(lambda n, c: {n: getattr(c, n)[::-1]}, name)
        yield f"It swaps the axes of the {name}", _fields(swapped)
        for end, which in ((0, "first"), (-1, "last")):
            same = partial(lambda n, e, c: {n: [getattr(c, n)[e]] * c.rank}, name, end)
            yield f"It uses the {which} axis's {name} for every axis", _fields(same)
    yield (
        "It swaps stride and dilation",
        _fields(lambda c: {"stride": c.dilation, "dilation": c.stride}),
    )
    if case.operator.windows == "sliding":
        for dim, along in _along(case)[1:]:
            yield (
                f"It repeats the border{along}, where padding belongs",
                prepadded(partial(_repeated_along, dim)),
            )
        if case.rank > 1:
            yield "Its padding wraps into the neighbouring row", prepadded(_wrapped_rows)
        unchecked = {
            f"the {axis_names(case.rank)[0]}, so its padding reads the neighbouring channel": (0,),
            "any axis, so its padding reads the neighbouring row or channel": range(case.rank),
        }
        for (words, dims), outside in product(unchecked.items(), (0, np.nan)):
            padded = prepadded(partial(_unchecked_bounds, tuple(dims), outside))
            yield f"It does not check the bounds of {words}", padded


def _convolution_mistakes(case: Case) -> Iterator[tuple[str, MistakenResult]]:
    for dim, along in _along(case):
        dims = tuple(range(2, 2 + case.rank)) if dim < 0 else dim + 2
        yield f"It uses a flipped kernel{along}", on("weight", partial(np.flip, axis=dims))
    if case.rank > 1:
        swap = on("weight", lambda w: w.swapaxes(-1, -2).reshape(w.shape))
        yield "It swaps the kernel's height and width", swap
    yield (
        "It swaps the weight's input and output channels",
        on("weight", lambda w: w.swapaxes(0, 1).reshape(w.shape)),
    )
    yield "It reads the weight as channels-last", on("weight", _as_channels_last)
    yield "It reads a channels-last weight as channels-first", on("weight", _as_channels_first)
    yield (
        "Its groups are swapped, and read the input in reverse order",
        _groups(lambda x: x[:, ::-1]),
    )
    yield "Every group reads the first group's input", _groups(lambda x: _first_only(x, 1))
    yield (
        "Its groups are swapped, each reading the next one's input",
        _groups(lambda x: np.roll(x, -1, 1)),
    )
    interleaved = _groups(lambda x: x.reshape(len(x), x.shape[2], x.shape[1], -1).swapaxes(1, 2))
    yield "Its groups take interleaved channels, not blocks of them", interleaved
    yield (
        "Every group uses the first group's weights",
        lambda s: on(
            "weight", lambda w: _first_only(w.reshape(s.case.groups, -1), 0).reshape(w.shape)
        )(s),
    )
    if "pad_mode" in case.operator.fields:
        for mode in FIELDS["pad_mode"].choices:
            yield f"It pads as with pad_mode = {mode}", _with(pad_mode=mode)
        yield (
            "Its reflection repeats the border element",
            prepadded(partial(padded_with, mode="symmetric")),
        )


def _as_operator(other: Operator, sample: Sample) -> np.ndarray:
    fields = {name: value for name, value in sample.case.fields().items() if name in other.fields}
    return answer(sample, Case(**fields | {"op": other.name}))


def _pooling_mistakes(case: Case) -> Iterator[tuple[str, MistakenResult]]:
    if "count_pad" in case.operator.fields:
        counts = "leaves out" if case.count_pad else "counts"
        yield (
            f"It uses the other divisor, which {counts} the padding",
            _with(count_pad=not case.count_pad),
        )
        yield (
            "Its divisor is always the whole window, overhang and all",
            lambda s: _sums(s) / prod(s.case.kernel),
        )
        yield "It sums the window, and does not divide", _sums
        yield (
            "It divides by the strides, not by the window",
            lambda s: _sums(s) / prod(s.case.stride),
        )
        yield (
            "It repeats the border where zeros belong",
            prepadded(partial(padded_with, mode="edge")),
        )
    if case.operator.selects:
        yield "It pads with zero, not with -inf", prepadded(padded_with)
        yield (
            "Its maximum starts from zero, not from -inf",
            _forward(lambda s: np.maximum(s.want, 0)),
        )
        yield "It picks the element of largest magnitude", _forward(_largest_magnitude)
        yield "It takes the minimum", _forward(lambda s: -answer(s, x=-s.tensors["x"]))
        yield "It takes the largest magnitude", _forward(lambda s: answer(s, x=abs(s.tensors["x"])))
    for other in OPERATORS.values():
        if (
            other.windows == case.operator.windows
            and other.name != case.op
            and not other.multiplies
        ):
            yield f"It computes {other.name}", partial(_as_operator, other)
    if case.out_size:
        for words, kernel in _FIXED_WINDOWS.items():
            yield (
                f"It pools with a fixed stride of size // out_size, and windows {words}",
                partial(_fixed, kernel),
            )
    for dim, name in enumerate(axis_names(case.rank) if case.kernel else ()):
        for end, which in enumerate(("first", "last")):
            yield (
                f"It leaves out the {which} tap along the {name}",
                _fields(partial(_smaller_window, dim, end)),
            )


def neighbours(case: Case) -> Iterator[tuple[str, MistakenResult]]:
    """Each with the sentence that names it. Of two that fit, the earlier is the likelier."""
    if case.bias:
        yield "It ignores the bias", _with(bias=False)
        yield "It adds the bias twice", _bias(lambda b: 2 * b)
        yield "It subtracts the bias", _bias(np.negative)
        yield (
            "It adds the first channel's bias to every channel",
            _bias(lambda b: _first_only(b, 0)),
        )
        yield "It adds the bias after the activation", _forward(_bias_last)
    if "activation" in case.operator.fields:
        for name in FIELDS["activation"].choices:
            instead = "" if case.activation == "none" else f", not {case.activation}"
            yield (
                "It ignores the activation" if name == "none" else f"It applies {name}{instead}",
                _with(activation=name),
            )
    if case.activation != "none":
        for role in ("dy", "x"):
            yield (
                f"It masks the gradient by the sign of {role}, not of the sum",
                partial(_masked, role),
            )
    for name in case.operator.fields:
        for value in dict.fromkeys(FIELDS[name].samples):
            yield f"It computes as with {name} = {value}", _with(**{name: value})
    yield "It averages over the batch, where it should sum", _batch_mean
    if not case.operator.multiplies:
        yield from _pooling_mistakes(case)
    if case.operator.has_weight:
        yield from _convolution_mistakes(case)
    if case.operator.windows in ("sliding", "transposed"):
        yield from _window_mistakes(case)
    yield "It reads the first batch element's input", on("x", lambda x: _first_only(x, 0))
    yield "It reads the input as channels-last", on("x", _as_channels_last)
    yield "It reads a channels-last input as channels-first", on("x", _as_channels_first)
    yield "It writes its result as channels-last", on("dy", _as_channels_first)
    yield "It writes channels-first into a channels-last result", on("dy", _as_channels_last)
    for dim, name in enumerate(("batch", "channels", *axis_names(case.rank))):
        yield f"Its result is reversed along the {name}", on("dy", partial(np.flip, axis=dim))
        for step, word in ((-1, "before"), (1, "after")):
            words = f"It gives the value of the neighbour {word} along the {name}, shifted by one"
            yield words, on("dy", partial(_shifted, dim, step))
            yield (
                f"Its result is rotated by one along the {name}",
                on("dy", partial(np.roll, shift=step, axis=dim)),
            )
    if case.rank > 1:
        yield (
            "It swaps the result's height and width",
            on("dy", lambda y: y.swapaxes(-1, -2).reshape(y.shape)),
        )
    yield "It gives zeros, as if the work were skipped", zeros
    if case.bias:
        yield (
            "It gives the bias alone, as if the sum were skipped",
            lambda s: answer(s, x=0 * s.tensors["x"]),
        )
