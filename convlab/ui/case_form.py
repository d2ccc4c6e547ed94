"""Draws controls for every field and setting of one case. They edit its sweep text."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import gcd
from typing import Any

import streamlit as st

from convlab.backends import backend_names
from convlab.backends.faults import FAULTS
from convlab.problem.fields import DEFAULTS, FIELDS, of_kind
from convlab.problem.geometry import axis_names
from convlab.problem.operator import OPERATORS
from convlab.problem.row import NAMES, statements
from convlab.problem.settings import (
    DEVICES,
    INTEGER_SETTINGS,
    QUANTIZED_DTYPES,
    SETTING_CHOICES,
    SETTING_RANGES,
    ZERO_POINTS,
    Settings,
)
from convlab.problem.support import overridden
from convlab.sweeps import case_edits
from convlab.sweeps.case_edits import Values, edited, first_values, is_possible
from convlab.text.errors import ConvlabError
from convlab.text.values import listed, rational, spelled, to_rank, typed
from convlab.ui.resources import resources
from convlab.ui.state import State

HELP = {
    "padding": "A number, one for each axis, (before, after) pairs, or valid, same, same_lower, causal, full",
    "tile": "Winograd's output tile",
    "points": "Winograd's finite points, such as 0, 1, -1, 1/2, -2",
    "leaky_slope": "What leaky_relu multiplies a negative sum by, such as 1/10",
    "channel_scale": "A factor for each output channel: activation(sum · scale + bias + residual)",
    "residual": "A tensor of the output's shape, added before the activation",
    "accumulate": "The type that the kernel promises to sum in. auto is float32, or float64 for float64",
    "out_dtype": "The result's type. auto is the dtype",
    "weight_layout": "The weight's order in memory. auto follows the layout",
    "buffers": "strided leaves gaps after each row and plane. misaligned starts one element late",
    "zero_point": "The integer of x that stands for the real value 0",
    "out_zero_point": "The integer of the output that stands for the real value 0",
    "weight_zero_point": "The integer of the weight that stands for the real value 0",
    "weight_bits": "How many bits the weights use. 7 is what a quantizer's reduce_range gives",
    "requantize": "The rounding scheme that the kernel must match to the bit. any allows each honest one",
    "onnx_form": "What onnxruntime is given: QLinearConv, or a float node between QDQ pairs",
}
_MOST = 2**31
_MOST_GROUPS = 4096


def setting_options() -> dict[str, list[str]]:
    choices = {name: list(values) for name, values in SETTING_CHOICES.items()}
    backends = [*resources().kernels, *backend_names()]
    return {"backend": backends, **choices, "device": list(DEVICES)}


def case_line(state: State, default: str) -> str:
    """Draws the case as text, which wraps, and returns it."""
    text = state.get("sweep", default)
    style = {"height": "content", "label_visibility": "collapsed"}
    with st.container(key="case"):
        state.widget(st.text_area, "sweep", text, lambda new: state.set(sweep=new), "Case", **style)
    return text


def grid_cells() -> Iterator[Any]:
    """Yields the cells of a two-column grid without end."""
    while True:
        yield from st.columns(2, gap="xsmall", wrap=False)


def case_form(
    state: State, text: str, operators: Collection[str] = OPERATORS, names: Collection[str] = NAMES
) -> None:
    """Draws the controls of `names`. They stay usable when the values clash, so the user can fix them."""
    try:
        values = first_values(text)
    except ConvlabError:
        st.caption("The controls return when the case's text can be read. Back undoes an edit.")
        return
    _CaseForm(state, text, values).draw(operators, names)


class _CaseForm:
    """While the case is possible, no choice and no step of a number makes it impossible."""

    def __init__(self, state: State, text: str, values: Values) -> None:
        self._state, self._text, self._values = state, text, values
        self._op = values["op"] if values.get("op") in OPERATORS else "conv"
        size = values.get("size", 8)
        self._rank = min(max(len(size), 1), 3) if isinstance(size, tuple) else 1
        self._is_possible = is_possible(values)

    def _control(
        self,
        kind: Any,
        key: str,
        value: Any,
        edit: Callable[[Values, Any], Values],
        *args: Any,
        **more: Any,
    ) -> None:
        def changed(new: Any) -> None:
            # Another change may have come in since the controls were drawn.
            latest = first_values(self._state.get("sweep", self._text))
            self._state.set(sweep=statements(edit(latest, new)))

        self._state.widget(kind, f"case.{key}", value, changed, *args, **more)

    def _allows(self, edit: Callable[[Values, Any], Values], new: Any) -> bool:
        return not self._is_possible or is_possible(edit(self._values, new))

    def _select(
        self, where: Any, name: str, options: Sequence[Any], default: Any, **more: Any
    ) -> None:
        value, edit = self._values.get(name, default), partial(_with_value, name)
        value = value if type(value) is type(default) else str(value)
        offered = [option for option in options if self._allows(edit, option)]
        self._control(
            where.selectbox, name, value, edit, name, list(dict.fromkeys([*offered, value])), **more
        )

    def _number(
        self,
        where: Any,
        key: str,
        label: str,
        value: int,
        edit: Any,
        least: int = 1,
        most: int = _MOST,
        step: int = 1,
    ) -> None:
        value = min(max(value, least), most)
        low = least if self._allows(edit, value - step) else value
        high = most if self._allows(edit, value + step) else value
        self._control(where.number_input, key, value, edit, label, low, high, step=step)

    def _text_field(self, where: Any, name: str, placeholder: str) -> None:
        readers = {"points": _read_points, "leaky_slope": _read_number}
        value, read = self._values.get(name), readers.get(name, _read_value)
        text = "" if value is None else value if isinstance(value, str) else spelled(value)

        def edit(values: Values, new: str) -> Values:
            return _with_value(name, values, read(new))

        self._control(
            where.text_input, name, text, edit, name, help=HELP.get(name), placeholder=placeholder
        )

    def _with_axis(self, name: str, dim: int, values: Values, new: int) -> Values:
        each = list(_axis_numbers(values.get(name, DEFAULTS[name]), self._rank))
        each[dim] = new
        return _with_value(
            name, values, each[0] if len(set(each)) == 1 and name != "size" else tuple(each)
        )

    def _per_axis(self, name: str) -> None:
        rank = self._rank
        each = _axis_numbers(self._values.get(name, DEFAULTS[name]), rank)
        for dim, column in enumerate(st.columns(rank, gap="xsmall", wrap=False)):
            label, edit = (
                f"{name} {axis_names(rank)[dim][0].upper()}",
                partial(self._with_axis, name, dim),
            )
            least = 0 if name == "output_padding" else 1
            self._number(column, f"{name}.{dim}.{rank}", label, each[dim], edit, least)

    def _count(self, name: str) -> int:
        default = self._values.get("channels", 1) if name == "out_channels" else DEFAULTS[name]
        return max(_axis_numbers(self._values.get(name, default), 1)[0], 1)

    def _count_field(self, where: Any, name: str) -> None:
        if name == "groups":
            common = gcd(self._count("channels"), self._count("out_channels"))
            divisors = [n for n in (*range(1, min(common, _MOST_GROUPS)), common) if not common % n]
            self._select(where, name, divisors, 1, help="It divides channels and out_channels")
            return
        step = min(self._count("groups"), _MOST) if name.endswith("channels") else 1
        edit, most = partial(_with_value, name), min(FIELDS[name].most, _MOST)
        self._number(where, name, name, self._count(name), edit, most=most, step=step)

    def draw(self, operators: Collection[str], names: Collection[str]) -> None:
        left, right = st.columns([5, 3], gap="xsmall", wrap=False)
        op = str(self._values.get("op", self._op))
        offered = list(dict.fromkeys([*operators, op]))
        self._control(left.selectbox, "op", op, _with_operator, "op", offered)
        style = {"format_func": "{}-D".format}
        self._control(
            right.selectbox, "rank", self._rank, case_edits.with_rank, "axes", [1, 2, 3], **style
        )
        options = {name: choices for name, choices in setting_options().items() if name in names}
        if "backend" in options:
            fault = FAULTS.get(self._values.get("backend", ""))
            self._select(st, "backend", options.pop("backend"), "torch", help=fault)
        cells = grid_cells()
        for name in [name for name in options if name in ("dtype", "direction")]:
            self._select(next(cells), name, options.pop(name), getattr(Settings, name))
        integer_options = {name: options.pop(name) for name in INTEGER_SETTINGS if name in options}
        if self._values.get("dtype") in QUANTIZED_DTYPES:
            self._integer_settings(integer_options, names)
        self._fields([name for name in OPERATORS[self._op].fields if name in names])
        if not OPERATORS[self._op].has_weight and "weight_layout" not in self._values:
            options.pop("weight_layout", None)
        cells = grid_cells()
        for name, choices in options.items():
            self._select(next(cells), name, choices, getattr(Settings, name), help=HELP.get(name))
        if "seed" in names:
            self._text_field(next(cells), "seed", "0")

    def _integer_settings(self, options: dict[str, list[str]], names: Collection[str]) -> None:
        cells, has_weight = grid_cells(), OPERATORS[self._op].has_weight
        for name in INTEGER_SETTINGS:
            is_used = has_weight or name in ("zero_point", "out_zero_point")
            if name not in names or not (is_used or name in self._values):
                continue
            if name in ZERO_POINTS:
                self._text_field(next(cells), name, "auto")
            else:
                choices = options.get(name) or SETTING_RANGES[name]
                self._select(
                    next(cells), name, choices, getattr(Settings, name), help=HELP.get(name)
                )

    def _fields(self, fields: Collection[str]) -> None:
        for name in of_kind("per_axis", fields):
            self._per_axis(name)
        if "padding" in fields:
            self._text_field(st, "padding", "0")
        cells = grid_cells()
        for name in of_kind("count", fields):
            self._count_field(next(cells), name)
        for name in of_kind("choice", set(fields) - {"op"}):
            self._select(next(cells), name, list(FIELDS[name].choices), DEFAULTS[name])
        if self._values.get("activation") == "leaky_relu" and "leaky_slope" in fields:
            self._text_field(next(cells), "leaky_slope", "1/100")
        for name in (n for n in ("tile", "points") if n in fields):
            self._text_field(next(cells), name, "default")
        for name in of_kind("flag", fields):
            value, edit = bool(self._values.get(name, DEFAULTS[name])), partial(_with_value, name)
            self._control(
                st.toggle,
                name,
                value,
                edit,
                name,
                help=HELP.get(name),
                disabled=not self._allows(edit, not value),
            )


def _with_operator(values: Values, op: str) -> Values:
    """Changes the operator. A field that one operator lacks returns with the next that has it."""
    own = OPERATORS[values["op"]].fields if values.get("op") in OPERATORS else ()
    size, aside = st.session_state.get("case.aside", (None, {}))
    aside = {n: v for n, v in aside.items() if n not in own and size == values.get("size")}
    changed = case_edits.with_operator({**aside, **values}, op)
    if not is_possible(changed):
        changed = case_edits.with_operator(values, op)
    lacking = FIELDS.keys() - set(OPERATORS[op].fields)
    aside = {name: value for name, value in {**aside, **values}.items() if name in lacking}
    st.session_state["case.aside"] = values.get("size"), aside
    return changed


def _with_value(name: str, values: Values, new: Any) -> Values:
    if name == "dtype":
        return edited(overridden(values, {name: new}))
    # The gradient of the bias brings a bias with it, so that it can always be chosen.
    return edited(values, **{name: new}, **({"bias": True} if new == "backward_bias" else {}))


def _axis_numbers(value: Any, rank: int) -> tuple[int, ...]:
    """Returns a number for each axis, with 1 in place of anything that is not an integer."""
    return tuple(item if type(item) is int else 1 for item in to_rank(value, rank))


def _read_value(text: str) -> Any:
    return typed(text.strip()) if text.strip() else None


def _read_number(text: str) -> Any:
    try:
        return rational("number", text)
    except ConvlabError:
        return _read_value(text)


def _read_points(text: str) -> Any:
    """Returns the points. Text that is none is kept, for the case's message to name."""
    try:
        return tuple(rational("points", point) for point in listed(text)) or None
    except ConvlabError:
        return text
