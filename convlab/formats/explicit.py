"""The steps that a target format cannot say, as a comment for people that convlab can read back."""

from math import prod
from typing import Any

from convlab.problem.case import DEFAULTS, FIELDS, OPERATORS, Case
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError
from convlab.text.values import listed, spelled, typed

_MARK = "In convlab: "


class ExportError(ConvlabError):
    """A format has no way to hold a case."""


def windowed(case: Case, target: str) -> Case:
    """With adaptive pooling as plain pooling, and the overhang of `ceil` as padding."""
    if case.op == "winograd_output":
        raise ExportError(f"{target} has no Winograd output transform")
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
    ends = [axis.overrun for axis in case.axes]
    hangs = [end > axis.after for end, axis in zip(ends, case.axes, strict=True)]
    if any(
        h and (a.after < 0 or (case.is_average and case.count_pad and any(map(any, case.padding))))
        for h, a in zip(hangs, case.axes, strict=True)
    ):
        raise ExportError(
            f"{target} cannot leave the overhang of ceil out of a window with this padding"
        )
    pairs = [
        (a.before, end if h or end + a.stride <= a.after else a.after)
        for a, end, h in zip(case.axes, ends, hangs, strict=True)
    ]
    return case.replace(
        ceil=False,
        padding=pairs,
        **({"count_pad": False} if case.is_average and any(hangs) else {}),
    )


def padded_first(case: Case, kept: list[tuple[int, int]], target: str) -> tuple[Case, list[str]]:
    """The case with only `kept` of its padding, and the step that does the rest."""
    rest = tuple((b - kb, a - ka) for (b, a), (kb, ka) in zip(case.padding, kept, strict=True))
    if not any(map(any, rest)) and case.pad_mode == "zeros":
        return case, []
    if case.op == "conv_transpose":
        return case.replace(padding=kept), [
            (
                f"Crop the output by {spelled(rest)}, "
                f"where a negative number adds zeros{', then add the bias' * case.bias}."
            )
        ]
    if case.is_average and not case.count_pad and max(map(max, rest)) > 0:
        raise ExportError(f"{target} cannot leave this padding out of an average's divisor")
    size = [n + before + after for n, (before, after) in zip(case.size, rest, strict=True)]
    filler = "-inf" if case.is_max else case.pad_mode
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
    own = OPERATORS.get(changes.get("op", row.case.op), ())
    other = Row.of({n: v for n, v in row.values().items() if n in own or n not in FIELDS} | changes)
    if other.case.op != "conv_transpose" and prod(other.case.output_shape) != prod(
        row.case.output_shape
    ):
        raise ConvlabError("the comment before it describes a case with another output")
    return other
