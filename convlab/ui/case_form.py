"""Draws controls for every field and setting of one case. They edit its sweep text."""

from functools import partial
from typing import Any

import streamlit as st

from convlab.backends import backend_names
from convlab.backends.faults import FAULTS
from convlab.problem.fields import DEFAULTS, FIELDS, of_kind
from convlab.problem.geometry import axis_names
from convlab.problem.operator import OPERATORS
from convlab.problem.row import NAMES, statements
from convlab.problem.settings import DEVICES, SETTING_CHOICES, Settings
from convlab.sweeps.sources import from_text
from convlab.text.errors import ConvlabError
from convlab.text.values import listed, rational, spelled, typed
from convlab.ui.show import resources
from convlab.ui.state import State

REQUIRED_VALUES = {"kernel": 3, "out_size": 2}
"""The values that a form gives fields without a default when the operator changes."""
_HELP = {
    "padding": "A number, one for each axis, (before, after) pairs, or valid, same, same_lower, causal, full",
    "tile": "Winograd's output tile",
    "points": "Winograd's finite points, such as 0, 1, -1, 1/2, -2",
}
_MOST = 2**31


def setting_options() -> dict[str, list[str]]:
    choices = {name: list(values) for name, values in SETTING_CHOICES.items()}
    backends = [*resources().kernels, *backend_names()]
    return {"backend": backends, **choices, "device": list(DEVICES)}


def _first_values(text: str) -> dict[str, Any]:
    first = next(from_text(text).combinations(), {})
    return {name: value for name, value in first.items() if name in NAMES}


def case_form(state: State, text: str) -> None:
    """Draws the controls. They stay usable when the values clash, so that the user can fix them."""
    try:
        values = _first_values(text)
    except ConvlabError:
        return
    op = values["op"] if values.get("op") in OPERATORS else "conv"
    size = values.get("size", 8)
    rank = min(max(len(size), 1), 3) if isinstance(size, tuple) else 1

    def latest() -> dict[str, Any]:
        """Returns the values anew, since they may have changed after the controls were drawn."""
        return _first_values(state.get("sweep", text))

    def change(**changes: Any) -> None:
        merged = latest() | changes
        chosen = OPERATORS.get(merged.get("op", op))
        fields = chosen.fields if chosen else FIELDS
        merged |= {n: v for n, v in REQUIRED_VALUES.items() if n in fields and n not in merged}
        defaults = DEFAULTS | vars(Settings())
        dropped = FIELDS.keys() - set(fields)
        kept = {n: v for n, v in merged.items() if n not in dropped and v != defaults.get(n)}
        state.set(sweep=statements(kept), slice=None)

    def widget(kind: Any, name: str, value: Any, *args: Any, read: Any = None, **more: Any) -> None:
        def changed(new: Any) -> None:
            change(**{name: read(new) if read else new})

        state.widget(kind, f"case.{name}", value, changed, name, *args, **more)

    def select(where: Any, name: str, options: list[str], default: str, **more: Any) -> None:
        value = str(values.get(name, default))
        widget(where.selectbox, name, value, list(dict.fromkeys([*options, value])), **more)

    def change_rank(new: int) -> None:
        current = latest()
        tuples = {n: v for n, v in current.items() if isinstance(v, tuple) and v and n != "points"}
        tuples["size"] = _axis_numbers(current.get("size", size), rank)
        change(**{name: _to_rank(value, new) for name, value in tuples.items()})

    def change_axis(name: str, dim: int, new: int) -> None:
        each = list(_axis_numbers(latest().get(name, DEFAULTS.get(name)), rank))
        each[dim] = new
        change(**{name: each[0] if len(set(each)) == 1 and name != "size" else tuple(each)})

    left, right = st.columns([5, 3], gap="xsmall", wrap=False)
    select(left, "op", list(OPERATORS), "conv")
    style = {"format_func": "{}-D".format}
    state.widget(right.selectbox, "case.rank", rank, change_rank, "axes", [1, 2, 3], **style)
    fields = OPERATORS[op].fields
    for name in of_kind("per_axis", fields):
        each = _axis_numbers(values.get(name, DEFAULTS.get(name)), rank)
        least = 0 if name == "output_padding" else 1
        for dim, column in enumerate(st.columns(rank, gap="xsmall", wrap=False)):
            key, label = f"case.{name}.{dim}.{rank}", f"{name} {axis_names(rank)[dim][0].upper()}"
            value, changed = min(max(each[dim], least), _MOST), partial(change_axis, name, dim)
            state.widget(column.number_input, key, value, changed, label, least, _MOST)

    def text_field(where: Any, name: str) -> None:
        value, read = values.get(name), _read_points if name == "points" else _read_value
        text = "" if value is None else value if isinstance(value, str) else spelled(value)
        default = "0" if name == "padding" else "default"
        widget(where.text_input, name, text, read=read, help=_HELP[name], placeholder=default)

    if "padding" in fields:
        text_field(st, "padding")
    cells = _cells()
    for name in of_kind("count", fields):
        default = values.get("channels", 1) if name == "out_channels" else DEFAULTS[name]
        (count,), most = _axis_numbers(values.get(name, default), 1), min(FIELDS[name].most, _MOST)
        widget(next(cells).number_input, name, min(max(count, 1), most), 1, most)
    for name in of_kind("choice", set(fields) - {"op"}):
        select(next(cells), name, list(FIELDS[name].choices), DEFAULTS[name])
    for name in (n for n in ("tile", "points") if n in fields):
        text_field(next(cells), name)
    for name in of_kind("flag", fields):
        widget(st.toggle, name, bool(values.get(name, DEFAULTS[name])))

    options, fault = setting_options(), FAULTS.get(values.get("backend", ""))
    select(st, "backend", options.pop("backend"), "torch", help=fault)
    cells = _cells()
    for name, choices in options.items():
        select(next(cells), name, choices, getattr(Settings, name))
    seed = values.get("seed", 0)
    widget(next(cells).text_input, "seed", str(seed), read=lambda text: typed(text or "0"))


def _cells() -> Any:
    """Yields the cells of a two-column grid without end."""
    while True:
        yield from st.columns(2, gap="xsmall", wrap=False)


def _to_rank(values: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """Returns the last `rank` values, repeating the first if there are too few."""
    return (values[:1] * 3 + values)[-rank:]


def _axis_numbers(value: Any, rank: int) -> tuple[int, ...]:
    """Returns a number for each axis, with 1 in place of anything that is not an integer."""
    items = _to_rank(value if isinstance(value, tuple) and value else (value,), rank)
    return tuple(item if type(item) is int else 1 for item in items)


def _read_value(text: str) -> Any:
    return typed(text.strip()) if text.strip() else None


def _read_points(text: str) -> Any:
    return tuple(rational("points", point) for point in listed(text)) or None
