"""The facts of a row, and the simple conditions on them from which a rule is made."""

import operator
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from convlab.problem.fields import FIELDS, of_kind
from convlab.problem.geometry import Axis, axis_names
from convlab.problem.row import Row
from convlab.problem.settings import ZERO_POINTS
from convlab.problem.support import zero_points

_MOST_VALUES = 100
_MOST_THRESHOLDS = 500
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "multiple": lambda value, step: value % step == 0,
    "not multiple": lambda value, step: value % step != 0,
}


class Fact(NamedTuple):
    """A property of a row. Its cost is lower the simpler it is to describe."""

    name: str
    cost: float
    negation: str | None = None
    """For a statement that is true or false, its opposite."""
    least: int = 1
    """For a number, the smallest that it usually is."""


Facts = Mapping[Fact, Any]


class Condition(NamedTuple):
    fact: Fact
    test: str
    value: Any
    words: str
    cost: float

    def on_values(self, values: Any) -> Any:
        """Applies the test to one value of the fact, or to an array of them."""
        return _TESTS[self.test](values, self.value)

    def holds(self, facts: Facts) -> bool:
        return self.fact in facts and bool(self.on_values(facts[self.fact]))

    @property
    def is_threshold(self) -> bool:
        return self.test in ("<", ">")


def facts_of(row: Row) -> Facts:
    return dict(_settings_and_fields(row)) | dict(_geometry(row))


def _statement(subject: str, verb: str, negated: str, rest: str, cost: float) -> Fact:
    return Fact(f"{subject} {verb} {rest}", cost, f"{subject} {negated} {rest}")


def _is(subject: str, rest: str, cost: float) -> Fact:
    return _statement(subject, "is", "is not", rest, cost)


def _differs(subject: str, rest: str, cost: float) -> Fact:
    return _statement(subject, "differs", "does not differ", rest, cost)


def _settings_and_fields(row: Row) -> Iterator[tuple[Fact, Any]]:
    case, fields = row.case, row.case.operator.fields
    omitted = ("seed", *ZERO_POINTS)
    yield from ((Fact(name, 1), v) for name, v in vars(row.settings).items() if name not in omitted)
    if row.settings.is_quantized:
        zeros = zero_points(case, row.settings)
        for name, value in zip(ZERO_POINTS, (zeros.x, zeros.out, zeros.weight), strict=True):
            yield Fact(f"{name} is not 0", 1, f"{name} is 0"), value != 0
    # This is cheaper than any field that only convolutions have, which would say the same.
    yield _is("it", "a convolution", 1.08), case.operator.has_weight
    for name in fields:
        if FIELDS[name].kind in ("count", "choice"):
            yield Fact(name, 1), getattr(case, name)
    for name in of_kind("flag", fields):
        yield Fact(f"{name} is true", 1, f"{name} is false"), getattr(case, name)
    yield Fact("the number of axes", 1.2), case.rank
    for name in ("stride", "dilation", "kernel", "tile"):
        if name in fields and (values := getattr(case, name)):
            yield Fact(name, 1), max(values)
    if "padding" in fields:
        yield Fact("padding", 1, least=0), max(map(max, case.padding))
    if "output_padding" in fields:
        yield Fact("output_padding", 1, least=0), max(case.output_padding)
    for dim, name in enumerate(axis_names(case.rank)):
        yield Fact(f"the output {name}", 1.1), case.output_size[dim]
        yield Fact(f"the input {name}", 1.15), case.size[dim]
        yield Fact(f"the padding along the {name}", 1.2, least=0), max(case.padding[dim])
        for field in ("kernel", "stride", "dilation"):
            if field in fields:
                yield Fact(f"the {field} along the {name}", 1.2), getattr(case, field)[dim]
        if case.tile:
            is_partial = case.output_size[dim] % case.tile[dim] > 0
            yield _is(f"the last tile along the {name}", "partial", 1.3), is_partial
    if case.operator.has_weight:
        inputs = case.channels // case.groups
        yield Fact("the input channel count of a group", 1.2), inputs
        yield Fact("the output channel count of a group", 1.2), case.out_channels // case.groups
        yield _is("it", "depthwise", 1.3), case.groups == case.channels > 1
        yield Fact("the number of terms in a sum", 1.4), inputs * prod(case.kernel)
        yield _differs("out_channels", "from channels", 1.3), case.out_channels != case.channels


def _geometry(row: Row) -> Iterator[tuple[Fact, Any]]:
    case, axes = row.case, row.case.axes
    for name in ("size", "kernel", "stride", "dilation", "padding"):
        yield _differs(f"the {name}", "between axes", 1.4), len(set(getattr(case, name))) > 1
    yield _is("the padding", "uneven", 1.2), any(before != after for before, after in case.padding)
    negative = Fact("some padding is negative", 1.3, "no padding is negative")
    yield negative, min(map(min, case.padding)) < 0
    # The windows of a transposed convolution lie over its output.
    is_transposed = case.operator.windows == "transposed"
    past = "past the output" if is_transposed else "past the input"
    reaches = _statement("the last window", "reaches", "does not reach", past, 1.5)
    yield reaches, any(axis.overrun > 0 for axis in axes)
    hangs = _statement("the last window", "hangs", "does not hang", "out past the padding", 1.5)
    yield hangs, any(axis.overhang > 0 for axis in axes)
    unread = _statement("the end of the input", "is never", "is", "read", 1.5)
    if is_transposed:
        unread = Fact("some output is reached by no tap", 1.35, "every output is reached by a tap")
    yield unread, any(_has_gap(axis) if is_transposed else axis.overrun < 0 for axis in axes)
    yield _is("the stride", "longer than the window", 1.5), any(a.stride > a.span for a in axes)
    is_wide = any(max(axis.before, axis.after) >= axis.span for axis in axes)
    yield _is("the padding", "at least as long as the window", 1.5), is_wide
    if case.kernel:
        yield _is("the window", "longer than the stride", 1.4), any(a.span > a.stride for a in axes)
        yield _differs("the kernel", "from the stride", 1.4), case.kernel != case.stride
        yield Fact("the number of taps", 1.4), prod(case.kernel)
    divides = all(axis.size % axis.out == 0 for axis in axes)
    yield _is("the input size", "a multiple of the output size", 1.4), divides
    plane = prod(case.output_size)
    yield Fact("the size of an output plane", 1.6), plane
    yield Fact("the size of an input plane", 1.65), prod(case.size)
    yield Fact("the batch times the size of an output plane", 1.7), case.batch * plane


def _has_gap(axis: Axis) -> bool:
    """Says whether some element lies in no window."""
    covered = np.zeros(axis.size, bool)
    for first in axis.window(0):
        # This tap's positions in all the windows.
        stop = max(first + axis.out * axis.stride, 0)
        covered[first if first >= 0 else first % axis.stride : stop : axis.stride] = True
    return not covered.all()


def conditions_on(fact: Fact, values: list[Any]) -> Iterator[Condition]:
    """Yields the conditions that could separate rows with these distinct values of a fact."""

    def condition(test: str, value: Any, words: str, cost: float) -> Condition:
        return Condition(fact, test, value, f"{fact.name} {words}".strip(), fact.cost + cost)

    if fact.negation:
        yield condition("=", True, "", 0)
        yield Condition(fact, "=", False, fact.negation, fact.cost + 0.1)
        return
    for value in values if len(values) <= _MOST_VALUES else ():
        yield condition("=", value, f"= {value}", 0.3)
        yield condition("!=", value, f"is not {value}", 0.6)
    if isinstance(values[0], str):
        return
    yield condition("not multiple", 2, "is odd", 0.15)
    yield condition("multiple", 2, "is even", 0.25)
    for step in (4, 8, 16, 32, 64, 3, 6, 128):
        yield condition("not multiple", step, f"is not a multiple of {step}", 0.2)
        yield condition("multiple", step, f"is a multiple of {step}", 0.4)
    for value in values[:_MOST_THRESHOLDS]:
        yield condition(">", value, f"> {value}", 0 if value == fact.least else 0.22)
        yield condition("<", value, f"< {value}", 0.35)
