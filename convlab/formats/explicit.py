"""Rewrites a case for a format that cannot express it, and records the difference in a comment."""

from math import prod
from typing import Any

from convlab.epilogues.activations import activation_of
from convlab.formats.code import ExportError
from convlab.problem.case import Case
from convlab.problem.fields import DEFAULTS, FIELDS
from convlab.problem.operator import OPERATORS
from convlab.problem.row import Row
from convlab.problem.settings import OPTIONAL_SETTINGS
from convlab.text.errors import ConvlabError
from convlab.text.values import listed, spelled, typed

_MARK = "In convlab: "
_SETTINGS = ("dtype", "direction", *OPTIONAL_SETTINGS)


def with_plain_windows(case: Case, target: str) -> Case:
    """Returns the case with adaptive pooling as plain pooling, and `ceil` as end padding."""
    if any(axis.adaptive for axis in case.axes):
        raise ExportError(f"{target} has no adaptive pooling with uneven windows")
    if case.out_size:
        kernel = [axis.kernel for axis in case.axes]
        op = case.op.removeprefix("adaptive_")
        return case.replace(op=op, out_size=None, kernel=kernel, stride=kernel)
    if not case.ceil:
        return case
    hanging = [axis for axis in case.axes if axis.overhang > 0]
    counts_padding = case.operator.averages and case.count_pad and any(map(any, case.padding))
    if any(axis.after < 0 or counts_padding for axis in hanging):
        raise ExportError(
            f"{target} cannot leave the overhang of ceil out of a window with this padding"
        )
    pairs = [(a.before, a.after if -a.stride < a.overhang <= 0 else a.overrun) for a in case.axes]
    count_pad = case.count_pad and not (case.operator.averages and hanging)
    return case.replace(ceil=False, padding=pairs, count_pad=count_pad)


def split_padding(case: Case, kept: list[tuple[int, int]], target: str) -> tuple[Case, str]:
    """Returns the case with only the padding `kept`, and a sentence on how to apply the rest."""
    rest = tuple((b - kb, a - ka) for (b, a), (kb, ka) in zip(case.padding, kept, strict=True))
    if not any(map(any, rest)) and case.pad_mode == "zeros":
        return case, ""
    if case.operator.windows == "transposed":
        if any(n + sum(pair) < 1 for n, pair in zip(case.output_size, rest, strict=True)):
            raise ExportError(f"{target} cannot crop away the whole output")
        bias = ", then add the bias" if case.bias else ""
        step = f"Crop the output by {spelled(rest)}, where a negative number adds zeros{bias}."
        return case.replace(padding=kept), step
    if case.operator.averages and not case.count_pad and max(map(max, rest)) > 0:
        raise ExportError(f"{target} cannot leave this padding out of an average's divisor")
    size = [n + sum(pair) for n, pair in zip(case.size, rest, strict=True)]
    if min(size) < 1:
        raise ExportError(f"{target} cannot crop away the whole input")
    fill = "-inf" if case.operator.selects_largest else case.pad_mode
    step = f"First pad the input by {spelled(rest)} with {fill}, where a negative number crops."
    return case.replace(size=size, padding=kept, pad_mode="zeros"), step


def comment(case: Case, read_back: Case, step: str = "") -> str:
    """Describes how a case differs from what its export reads back as. Equal cases give ""."""
    return row_comment(Row(case), Row(read_back), step)


def row_comment(row: Row, read_back: Row, step: str = "") -> str:
    """Is `comment` for a format that also states settings."""
    case, settings = row.case, row.settings
    changes = {}
    if read_back.case != case:
        exported = DEFAULTS | read_back.case.fields()
        changes = {n: spelled(v).strip('"') for n, v in case.fields().items() if exported[n] != v}
    for name in _SETTINGS:
        if getattr(read_back.settings, name) != (value := getattr(settings, name)):
            changes[name] = value
    if not changes:
        return ""
    statements = "; ".join(f"{name} = {text}" for name, text in changes.items())
    return " ".join(filter(None, [step, _epilogue_steps(row, read_back.case), _MARK + statements]))


def _epilogue_steps(row: Row, exported: Case) -> str:
    """Says how to apply the parts of an epilogue that an export lacks."""
    case = row.case
    names = ("channel_scale", "residual", "activation")
    if not (lacking := [name for name in names if getattr(case, name) != getattr(exported, name)]):
        return ""
    if row.settings.direction != "forward":
        if lacking == ["activation"] and activation_of(case).only_clamps:
            return f"Beforehand, zero dy wherever {case.activation} clamps the forward output."
        return "" if lacking == ["residual"] else "Beforehand, pass dy back through the epilogue."
    if lacking == ["activation"]:
        return f"Then apply {case.activation}."
    return "In all, the result is activation(sum * scale + bias + residual)."


def apply_comment(row: Row, text: str) -> Row:
    """Returns the row as it was before its export, given the text that `comment` wrote."""
    if _MARK not in text:
        return row
    changes: dict[str, Any] = {}
    for statement in text.partition(_MARK)[2].split(";"):
        name, _, value = map(str.strip, statement.partition("="))
        if name not in FIELDS and name not in _SETTINGS:
            raise ConvlabError(f"the comment before it sets {name or 'nothing'}, which is no field")
        changes[name] = listed(value) if name == "points" else typed(value)
    operator = OPERATORS.get(changes.get("op", row.case.op))
    fields = operator.fields if operator else ()
    kept = {n: v for n, v in row.values().items() if n in fields or n not in FIELDS}
    original = Row.of(kept | changes)
    is_resized = prod(original.case.output_shape) != prod(row.case.output_shape)
    if is_resized and original.case.operator.windows != "transposed":
        raise ConvlabError("the comment before it describes a case with another output")
    return original
