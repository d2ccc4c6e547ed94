"""Writes a layer in another framework, reads that back as the framework would, and compares."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any, Literal, NamedTuple

from convlab.porting.accepted import broken_rule
from convlab.porting.calls import RefusedError
from convlab.porting.layer import Layer, Padding
from convlab.porting.onnx_layers import WEIGHT
from convlab.porting.stack import FRAMEWORKS, LayerSource
from convlab.problem.case import Case
from convlab.problem.geometry import Axis, Shape
from convlab.text.errors import ConvlabError, ImpossibleError
from convlab.text.units import shape_text

_MOST_OTHER_SIZES = 8
_MOST_WINDOWS = 64
_MOST_TAPS = 256


class Attempt(NamedTuple):
    """A layer in the target framework, and what becomes of it."""

    text: str
    outcome: Literal["right", "differs", "fails", "unreliable"]
    reason: str = ""
    layer: Layer | None = None
    differs_at: Shape | None = None
    """Another input size, at which a layer that is right here is not."""


def _windows(case: Case, axis: Axis) -> Any:
    """Describes what an axis's first and last windows read. Those between follow from them."""

    def element(position: int) -> int | None:
        if position in axis.kept:
            return position
        return None if case.pad_mode == "zeros" else int(axis.source(position, case.pad_mode))

    def window(index: int) -> Any:
        taps = axis.window(index)
        elements = list(map(element, [*taps[:_MOST_TAPS], *taps[_MOST_TAPS:][-_MOST_TAPS:]]))
        if case.operator.has_weight:
            return elements
        real = [one for one in elements if one is not None]
        counted = len(range(taps.start, min(taps.stop, axis.size + axis.after), taps.step))
        return real, (
            counted if case.count_pad else len(real)
        ) if case.operator.averages and real else 0

    indices = range(axis.out)
    return [window(index) for index in (*indices[:_MOST_WINDOWS], *indices[-_MOST_WINDOWS:])]


def _reads_input(case: Case) -> bool:
    """Returns false if an axis has only padding in its windows, so that no other axis matters."""
    return case.pad_mode != "zeros" or all(
        axis.out > _MOST_WINDOWS
        or axis.kernel > _MOST_TAPS
        or any(tap in axis.kept for index in range(axis.out) for tap in axis.window(index))
        for axis in case.axes
    )


def differing_axis(a: Case, b: Case) -> int | None:
    """Returns the last axis along which two forms of one layer compute different things, if any."""
    reads_input = _reads_input(a) or _reads_input(b)
    for dim in reversed(range(a.rank)):
        if a.output_size[dim] != b.output_size[dim] or (
            reads_input and _windows(a, a.axes[dim]) != _windows(b, b.axes[dim])
        ):
            return dim
    return None


def read_back(text: str, target: str, case: Case) -> Attempt:
    """Says what the target makes of a layer on the case's input. If it runs, the outcome is `right`."""
    shape = (case.batch, *case.size, case.channels) if target == "keras" else case.input_shape
    try:
        (layer,) = LayerSource(text).read(shape_text(shape), {WEIGHT: case.weight_shape}).layers
        rule = broken_rule(layer)
    except RefusedError as error:
        return Attempt(text, "fails", str(error))
    except ImpossibleError as error:
        return Attempt(text, "fails", f"it does not fit the input, since {error}")
    except ConvlabError as error:
        return Attempt(text, "differs", str(error))
    if rule:
        return Attempt(text, "fails" if rule.always_fails else "unreliable", rule.reason, layer)
    return Attempt(text, "right", layer=layer)


def _size_where_they_differ(source: Layer, other: Layer) -> Shape | None:
    """Tries each remainder of the size, since a named padding and `ceil` depend on it."""
    case = source.case()
    for more in range(1, min(max(case.stride), _MOST_OTHER_SIZES) + 1):
        size = tuple(side + more for side in case.size)
        with suppress(ImpossibleError):
            if differing_axis(source.case(size=size), other.case(size=size)) is not None:
                return size
    return None


def attempt(source: Layer, target: str, padding: Padding, sets_divisor: bool) -> Attempt | None:
    case = source.case()
    if (text := FRAMEWORKS[target].write(case, padding, sets_divisor)) is None:
        return None
    found = read_back(text, target, case)
    if found.outcome != "right" or found.layer is None:
        return found
    if differing_axis(case, found.layer.case()) is not None:
        return found._replace(outcome="differs")
    return found._replace(differs_at=_size_where_they_differ(source, found.layer))


def _other_paddings(case: Case, target: str) -> Iterator[Padding]:
    framework = FRAMEWORKS[target]
    amounts: list[Any] = [
        *framework.named_paddings,
        *([case.padding] if framework.takes_numbers else []),
    ]
    if case.operator.windows != "transposed":
        yield from map(Padding, amounts)
        return
    # An output_padding is what is missing from the output's size, if anything will do.
    extras = tuple(
        (size - (n - 1) * a.stride - a.span % 2)
        for size, n, a in zip(case.output_size, case.size, case.axes, strict=True)
    )
    extensions = tuple(max(-axis.after, 0) for axis in case.axes)
    for amount, extra in product(amounts, (case.output_padding, None, extras, extensions)):
        yield Padding(amount, extra)
    if framework.takes_numbers:
        yield Padding(
            tuple((a.before, a.before) for a in case.axes),
            tuple(a.before - a.after for a in case.axes),
        )


def translations(source: Layer, target: str) -> list[Attempt]:
    """Returns the obvious attempts in order, and then a better layer if none is right at every size."""
    attempts: list[Attempt] = []
    for padding in FRAMEWORKS[target].obvious_paddings(source):
        if found := attempt(source, target, padding, sets_divisor=False):
            attempts.append(found)
            if found.outcome == "right" and not found.differs_at:
                return attempts
    others = (
        attempt(source, target, p, sets_divisor=True)
        for p in _other_paddings(source.case(), target)
    )
    right = [one for one in others if one and one.outcome == "right"]
    best = min(right, key=lambda one: bool(one.differs_at), default=None)
    is_better = best and not (best.differs_at and any(one.outcome == "right" for one in attempts))
    return [*attempts, best] if best and is_better else attempts
