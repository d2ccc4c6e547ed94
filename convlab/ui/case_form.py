"""Controls for every field and setting of one case. They edit the case's sweep text."""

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

_NEEDED = {"kernel": 3, "out_size": 2}
_TYPED = {
    "padding": "A number, one for each axis, (before, after) pairs, or valid, same, same_lower, causal, full",
    "tile": "Winograd's output tile",
    "points": "Winograd's finite points, such as 0, 1, -1, 1/2, -2",
}
_MOST = 2**31


def backends() -> list[str]:
    return [*resources().kernels, *backend_names()]


def setting_options() -> dict[str, list[str]]:
    choices = {name: list(values) for name, values in SETTING_CHOICES.items()}
    return {"backend": backends(), **choices, "device": list(DEVICES)}


def _values(text: str) -> dict[str, Any]:
    first = next(from_text(text).combinations(), {})
    return {name: value for name, value in first.items() if name in NAMES}


def case_form(state: State, text: str) -> None:
    """The controls stay usable when the values clash, so that the clash can be mended."""
    try:
        values = _values(text)
    except ConvlabError:
        return
    op = values["op"] if values.get("op") in OPERATORS else "conv"
    size = values.get("size", 8)
    rank = min(max(len(size), 1), 3) if isinstance(size, tuple) else 1

    def latest() -> dict[str, Any]:
        """Another change may have come in since the controls were drawn."""
        return _values(state.get("sweep", text))

    def change(**changes: Any) -> None:
        merged = latest() | changes
        chosen = OPERATORS.get(merged.get("op", op))
        own = chosen.fields if chosen else FIELDS
        merged |= {n: v for n, v in _NEEDED.items() if n in own and n not in merged}
        usual = DEFAULTS | vars(Settings())
        kept = {
            n: v for n, v in merged.items() if (n in own or n not in FIELDS) and v != usual.get(n)
        }
        state.set(sweep=statements(kept), slice=None)

    def bound(
        kind: Any, name: str, value: Any, *args: Any, read: Any = None, **options: Any
    ) -> None:
        def changed(new: Any) -> None:
            change(**{name: read(new) if read else new})

        state.widget(kind, f"case.{name}", value, changed, name, *args, **options)

    def select(where: Any, name: str, options: list[str], default: str, **more: Any) -> None:
        value = str(values.get(name, default))
        bound(where.selectbox, name, value, list(dict.fromkeys([*options, value])), **more)

    def change_rank(new: int) -> None:
        held = latest()
        tuples = {n: v for n, v in held.items() if isinstance(v, tuple) and v and n != "points"}
        tuples["size"] = _each(held.get("size", size), rank)
        change(**{name: (value[:1] * 3 + value)[-new:] for name, value in tuples.items()})

    def change_axis(name: str, dim: int, new: int) -> None:
        each = list(_each(latest().get(name, DEFAULTS.get(name)), rank))
        each[dim] = new
        change(**{name: each[0] if len(set(each)) == 1 and name != "size" else tuple(each)})

    left, right = st.columns([5, 3], gap="xsmall", wrap=False)
    select(left, "op", list(OPERATORS), "conv")
    state.widget(
        right.selectbox,
        "case.rank",
        rank,
        change_rank,
        "axes",
        [1, 2, 3],
        format_func="{}-D".format,
    )
    own = OPERATORS[op].fields
    for name in of_kind("per_axis", own):
        each = _each(values.get(name, DEFAULTS.get(name)), rank)
        for dim, column in enumerate(st.columns(rank, gap="xsmall", wrap=False)):
            label = f"{name} {axis_names(rank)[dim][0].upper()}"
            least = int(name != "output_padding")
            value = min(max(each[dim], least), _MOST)
            state.widget(
                column.number_input,
                f"case.{name}.{dim}.{rank}",
                value,
                partial(change_axis, name, dim),
                label,
                least,
                _MOST,
            )

    def text_field(where: Any, name: str) -> None:
        value = values.get(name)
        read = (
            _points
            if name == "points"
            else lambda text: typed(text.strip()) if text.strip() else None
        )
        shown = "" if value is None else value if isinstance(value, str) else spelled(value)
        bound(
            where.text_input,
            name,
            shown,
            read=read,
            help=_TYPED[name],
            placeholder="0" if name == "padding" else "default",
        )

    def count_field(where: Any, name: str) -> None:
        default = values.get("channels", 1) if name == "out_channels" else DEFAULTS[name]
        most = min(FIELDS[name].most, _MOST)
        bound(
            where.number_input,
            name,
            min(max(_each(values.get(name, default), 1)[0], 1), most),
            1,
            most,
        )

    if "padding" in own:
        text_field(st, "padding")
    cells = _cells()
    for name in of_kind("count", own):
        count_field(next(cells), name)
    for name in of_kind("choice", set(own) - {"op"}):
        select(next(cells), name, list(FIELDS[name].choices), DEFAULTS[name])
    for name in (n for n in ("tile", "points") if n in own):
        text_field(next(cells), name)
    for name in of_kind("flag", own):
        bound(st.toggle, name, bool(values.get(name, DEFAULTS[name])))

    options = setting_options()
    select(
        st, "backend", options.pop("backend"), "torch", help=FAULTS.get(values.get("backend", ""))
    )
    cells = _cells()
    for name, choices in options.items():
        select(next(cells), name, choices, getattr(Settings, name))
    seed = values.get("seed", 0)
    bound(next(cells).text_input, "seed", str(seed), read=lambda text: typed(text or "0"))


def _cells() -> Any:
    while True:
        yield from st.columns(2, gap="xsmall", wrap=False)


def _each(value: Any, rank: int) -> tuple[int, ...]:
    """A number for each axis, whatever was typed."""
    items = (
        (value[:1] * 3 + value)[-rank:] if isinstance(value, tuple) and value else (value,) * rank
    )
    return tuple(item if type(item) is int else 1 for item in items)


def _points(text: str) -> Any:
    return tuple(rational("points", point) for point in listed(text)) or None
