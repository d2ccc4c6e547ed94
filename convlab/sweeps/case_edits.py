"""Edits the values of one case, as a form does, without leading it into an impossible case."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from convlab.problem.fields import DEFAULTS, FIELDS
from convlab.problem.operator import OPERATORS
from convlab.problem.row import NAMES, Row
from convlab.problem.settings import Settings
from convlab.sweeps.sources import from_text
from convlab.text.errors import ConvlabError
from convlab.text.values import to_rank

Values = Mapping[str, Any]

REQUIRED_VALUES = {"kernel": 3, "out_size": 2}
"""The values that a form gives fields without a default when the operator changes."""
# A clash after a change of operator or rank is mended by giving up as few of these as will do.
_YIELDING = (
    *("direction", "points", "tile", "output_padding", "pad_mode"),
    *("dilation", "stride", "groups", "padding", "kernel"),
)
_MOST_SEARCHED = 10_000


def is_possible(values: Values) -> bool:
    try:
        Row.of(values)
    except ConvlabError:
        return False
    return True


def first_values(text: str) -> dict[str, Any]:
    """Returns the fields and settings of a sweep's first row as they are given, even if they clash."""
    sweep = from_text(text)
    possible = filter(is_possible, islice(sweep.combinations(), _MOST_SEARCHED))
    first = next(possible, None) or next(sweep.combinations(), {})
    return {name: value for name, value in first.items() if name in NAMES}


def padding_name(text: str) -> str | None:
    """Returns the name, such as `same`, by which a sweep gives its first row's padding."""
    padding = first_values(text).get("padding")
    return padding.strip().lower() if isinstance(padding, str) else None


def edited(values: Values, **changes: Any) -> dict[str, Any]:
    """Applies changes, and keeps what the operator has and is not at its default. None unsets."""
    merged = {name: v for name, v in {**values, **changes}.items() if v is not None}
    operator = OPERATORS.get(merged.get("op", ""))
    fields = operator.fields if operator else FIELDS
    merged |= {n: v for n, v in REQUIRED_VALUES.items() if n in fields and n not in merged}
    defaults, foreign = DEFAULTS | vars(Settings()), FIELDS.keys() - set(fields)
    return {n: v for n, v in merged.items() if n not in foreign and v != defaults.get(n)}


def _mended(values: Values) -> Values:
    if is_possible(values):
        return values
    resets = {name: 1 if name == "kernel" else None for name in _YIELDING if name in values}
    if not is_possible(edited(values, **resets)):
        return values
    for name in reversed(list(resets)):
        others = {other: reset for other, reset in resets.items() if other != name}
        resets = others if is_possible(edited(values, **others)) else resets
    return edited(values, **resets)


def with_operator(values: Values, op: str) -> Values:
    return _mended(edited(values, op=op))


def with_rank(values: Values, rank: int) -> Values:
    per_axis = [name for name, v in values.items() if isinstance(v, tuple) and name != "points"]
    changes = {name: to_rank(values.get(name, 8), rank) for name in (*per_axis, "size")}
    return _mended(edited(values, **changes))
