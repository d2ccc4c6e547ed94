"""The steps that a target format cannot say, as a comment for people that convlab can read back."""

from math import prod
from typing import Any

from convlab.formats.code import ExportError
from convlab.problem.case import Case
from convlab.problem.fields import DEFAULTS, FIELDS
from convlab.problem.operator import OPERATORS
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError
from convlab.text.values import listed, spelled, typed

_MARK = "In convlab: "


def windowed(case: Case, target: str) -> Case:
    """With adaptive pooling as plain pooling, and the overhang of `ceil` as padding."""
    if any(axis.adaptive for axis in case.axes):
        raise ExportError(f"{target} has no adaptive pooling with uneven windows")
    if case.out_size:
        steps = [axis.kernel for axis in case.axes]
        op = case.op.removeprefix("adaptive_")
        return Case(
            op, batch=case.batch, channels=case.channels, size=case.size, kernel=steps, stride=steps
        )
    if not case.ceil:
        return case
    hanging = [axis for axis in case.axes if axis.overhang > 0]
    counts_padding = case.operator.averages and case.count_pad and any(map(any, case.padding))
    if any(axis.after < 0 or counts_padding for axis in hanging):
        raise ExportError(
            f"{target} cannot leave the overhang of ceil out of a window with this padding"
        )
    pairs = [(a.before, a.after if -a.stride < a.overhang <= 0 else a.overrun) for a in case.axes]
    return case.replace(
        ceil=False,
        padding=pairs,
        **({"count_pad": False} if case.operator.averages and hanging else {}),
    )


def padded_first(case: Case, kept: list[tuple[int, int]], target: str) -> tuple[Case, list[str]]:
    """The case with only `kept` of its padding, and the step that does the rest."""
    rest = tuple((b - kb, a - ka) for (b, a), (kb, ka) in zip(case.padding, kept, strict=True))
    if not any(map(any, rest)) and case.pad_mode == "zeros":
        return case, []
    if case.operator.windows == "transposed":
        if any(n + sum(pair) < 1 for n, pair in zip(case.output_size, rest, strict=True)):
            raise ExportError(f"{target} cannot crop away the whole output")
        return case.replace(padding=kept), [
            (
                f"Crop the output by {spelled(rest)}, "
                f"where a negative number adds zeros{', then add the bias' * case.bias}."
            )
        ]
    if case.operator.averages and not case.count_pad and max(map(max, rest)) > 0:
        raise ExportError(f"{target} cannot leave this padding out of an average's divisor")
    size = [n + before + after for n, (before, after) in zip(case.size, rest, strict=True)]
    filler = "-inf" if case.operator.selects else case.pad_mode
    if min(size) < 1:
        raise ExportError(f"{target} cannot crop away the whole input")
    core = case.replace(size=size, padding=kept, pad_mode="zeros")
    return core, [
        f"First pad the input by {spelled(rest)} with {filler}, where a negative number crops."
    ]


def comment(case: Case, read_back: Case, steps: list[str]) -> str:
    """Empty if the target's text gives the case by itself."""
    if read_back == case:
        return ""
    if case.activation != read_back.activation:
        steps = [*steps, f"Then apply {case.activation}."]
    ours, theirs = case.fields(), read_back.fields()
    differing = "; ".join(
        f"{n} = {spelled(v).strip(chr(34))}"
        for n, v in ours.items()
        if theirs.get(n, DEFAULTS.get(n)) != v
    )
    return " ".join([*steps, _MARK + differing])


def restored(row: Row, text: str) -> Row:
    """A row as it was before an export, if the comment that came with it says so and still fits."""
    if _MARK not in text:
        return row
    changes: dict[str, Any] = {}
    for statement in text.partition(_MARK)[2].split(";"):
        name, _, value = map(str.strip, statement.partition("="))
        if name not in FIELDS:
            raise ConvlabError(f"the comment before it sets {name or 'nothing'}, which is no field")
        changes[name] = listed(value) if name == "points" else typed(value)
    operator = OPERATORS.get(changes.get("op", row.case.op))
    own = operator.fields if operator else ()
    other = Row.of({n: v for n, v in row.values().items() if n in own or n not in FIELDS} | changes)
    if other.case.operator.windows != "transposed" and prod(other.case.output_shape) != prod(
        row.case.output_shape
    ):
        raise ConvlabError("the comment before it describes a case with another output")
    return other
