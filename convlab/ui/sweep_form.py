"""Draws a form for one block of sweep text, in which each field takes a list or a range."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from convlab.problem.fields import DEFAULTS, FIELDS, of_kind
from convlab.problem.operator import OPERATORS
from convlab.problem.row import NAMES
from convlab.sweeps import statements
from convlab.sweeps.case_edits import REQUIRED_VALUES, first_values, is_possible
from convlab.sweeps.presets import presets
from convlab.sweeps.statements import WHERE, Statement
from convlab.sweeps.sweep import Sweep
from convlab.sweeps.typed_lists import safe_source, source_at_rank, to_source, to_typed
from convlab.text.errors import ConvlabError
from convlab.text.values import spelled
from convlab.ui.case_form import HELP, grid_cells
from convlab.ui.state import State
from convlab.ui.sweep_text import set_aside
from convlab.ui.text import literal

_HELP = HELP | {WHERE: "A condition that a row must meet, such as kernel >= stride"}
_REQUIRED = REQUIRED_VALUES | {"size": "(16, 16)"}


def clean_text(op: str) -> str:
    required = (f"{n} = {_REQUIRED[n]}" for n in OPERATORS[op].fields if n in _REQUIRED)
    return "\n".join([f"op = {op}", *required])


def _blocks(text: str) -> list[list[Statement]]:
    return [] if Sweep(text).is_rows else statements.split(text)


def _sources(block: list[Statement]) -> dict[str, str]:
    """Returns the source of each name that is set alone, and of the first `where`."""
    sources: dict[str, str] = {}
    for statement in block:
        if not statement.names[1:]:
            sources.setdefault(statement.names[0] if statement.names else WHERE, statement.source)
    return sources


def _start(state: State, op: str) -> None:
    set_aside(state)
    state.set(sweep=clean_text(op), imported=None, first=None)
    direction = state.get("direction")
    if direction == "backward_bias" or (
        direction == "backward_weight" and not OPERATORS[op].has_weight
    ):
        state.set(direction=None)


def _operator_buttons(state: State) -> None:
    st.caption("Pick an operator for a clean form.")
    with st.container(horizontal=True, gap="xsmall"):
        for op in OPERATORS:
            st.button(literal(op), f"sweep.start.{op}", on_click=_start, args=(state, op))


def sweep_form(state: State) -> None:
    text, blocks = Sweep(state["sweep"]).text, []
    with suppress(ConvlabError):
        blocks = _blocks(text)
    if not blocks or state["sweep"] in presets():
        _operator_buttons(state)
        if blocks:
            label = "Or edit this preset in the form"
            st.button(label, type="tertiary", on_click=state.set, kwargs={"sweep": text})
        return
    place = state.number("Block", "block", 1, 1, len(blocks)) - 1 if blocks[1:] else 0
    _BlockForm(state, text, place, blocks).draw()


class _BlockForm:
    def __init__(self, state: State, text: str, place: int, blocks: list[list[Statement]]) -> None:
        self._state, self._place, self._is_only_block = state, place, not blocks[1:]
        block = blocks[place]
        self._sources = _sources(block)
        self._in_table = {name for one in block if one.names[1:] for name in one.names}
        self._rank = st.session_state.get("sweep.rank", 2)
        # While a typo hides the rank, the last one that was known stands.
        with suppress(ConvlabError):
            size = first_values(text[block[0].start : block[-1].end]).get("size")
            if isinstance(size, tuple | int):
                self._rank = min(max(len(size), 1), 3) if isinstance(size, tuple) else 1
        st.session_state["sweep.rank"] = self._rank

    def _assign(self, changes: Callable[[dict[str, str]], dict[str, str]]) -> None:
        """Sets the statements that `changes` returns for the block's present ones."""
        # Another change may have come in since the form was drawn.
        text = Sweep(self._state["sweep"]).text
        if block := _blocks(text)[self._place : self._place + 1]:
            for name, source in changes(_sources(block[0])).items():
                text = statements.assign(text, self._place, name, source)
            self._state.set(sweep=statements.drop_unused_helpers(text, self._place), first=None)

    def _change_operator(self, op: str) -> None:
        """Keeps the values that the new operator can use. A block with helpers starts afresh."""
        fields = OPERATORS[op].fields

        def changes(sources: dict[str, str]) -> dict[str, str]:
            foreign = dict.fromkeys(sources.keys() & FIELDS.keys() - set(fields), "")
            missing = _REQUIRED.keys() & set(fields) - sources.keys() - self._in_table
            return {"op": op, **{name: str(_REQUIRED[name]) for name in sorted(missing)}, **foreign}

        has_helpers = any(name not in (*NAMES, WHERE) for name in self._sources)
        if self._is_only_block and (has_helpers or self._in_table):
            _start(self._state, op)
            return
        before = self._state["sweep"]
        if self._sources.keys() & FIELDS.keys() - set(fields):
            set_aside(self._state)
        self._assign(changes)
        if self._is_only_block and _has_a_case(before) and not _has_a_case(self._state["sweep"]):
            self._state.set(sweep=before)
            _start(self._state, op)

    def _change_rank(self, rank: int) -> None:
        names = (*of_kind("per_axis", FIELDS), "padding", "tile")
        self._assign(lambda old: {n: source_at_rank(n, old[n], rank) for n in names if n in old})

    def _set_typed(self, name: str, typed: str) -> None:
        is_plain = name in (WHERE, "label")
        source = safe_source(typed.strip()) if is_plain else to_source(name, typed, self._rank)
        self._assign(lambda _: {name: source})

    def _set_picked(self, name: str, picked: list[str]) -> None:
        self._set_typed(name, ", ".join(picked))

    def _field(self, where: Any, name: str) -> None:
        field, typed = FIELDS.get(name), to_typed(name, self._sources.get(name, ""))
        default = "" if DEFAULTS.get(name) is None else spelled(DEFAULTS[name]).strip('"')
        default = "as channels" if name == "out_channels" else default
        disabled = name in self._in_table
        style = {"placeholder": "in the table" if disabled else default, "disabled": disabled}
        choices = (
            ["false", "true"]
            if field and field.kind == "flag"
            else list(field.choices if field else ())
        )
        picked = list(dict.fromkeys(typed.split(", "))) if typed else []
        if choices and set(picked) <= set(choices):
            changed = partial(self._set_picked, name)
            self._state.widget(
                where.multiselect,
                f"pick.{name}",
                picked,
                changed,
                name,
                choices,
                select_all=False,
                wrap=True,
                **style,
            )
        else:
            typed_in = partial(self._set_typed, name)
            self._state.widget(
                where.text_input,
                f"form.{name}",
                typed,
                typed_in,
                literal(name),
                help=_HELP.get(name),
                **style,
            )

    def draw(self) -> None:
        state, op = self._state, self._sources.get("op", "in the table")
        left, right = st.columns([5, 3], gap="xsmall", wrap=False)
        options, locked = list(dict.fromkeys([*OPERATORS, op])), "op" in self._in_table
        state.widget(
            left.selectbox, "form.op", op, self._change_operator, "op", options, disabled=locked
        )
        style = {"format_func": "{}-D".format, "disabled": "size" in self._in_table}
        state.widget(
            right.selectbox, "form.rank", self._rank, self._change_rank, "axes", [1, 2, 3], **style
        )
        st.caption(
            "Type lists as `2, 3, 5`, sizes as `3x5`, and ranges as `1..8` or `8..64 step 8`."
        )
        fields = OPERATORS[op].fields if op in OPERATORS else FIELDS
        # The order never depends on which fields are set, so no control moves while it is in use.
        names = [name for name in FIELDS if name in fields]
        names += [name for name in self._sources if name not in names]
        cells = grid_cells()
        for name in names:
            if name not in ("op", WHERE):
                self._field(next(cells), name)
        self._field(st, WHERE)
        if op in OPERATORS:
            st.button("Clear the form", type="tertiary", on_click=_start, args=(state, op))


def _has_a_case(text: str) -> bool:
    try:
        return is_possible(first_values(text))
    except ConvlabError:
        return False
