"""Draws the ways to give a sweep, kept in step: a preset, a form, its text or a file, and settings."""

from contextlib import suppress
from functools import partial

import streamlit as st

from convlab.problem.operator import OPERATORS
from convlab.problem.settings import SETTING_RANGES
from convlab.sweeps.presets import presets
from convlab.sweeps.sources import from_bytes, from_text
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError
from convlab.ui.case_form import HELP, setting_options
from convlab.ui.resources import lab
from convlab.ui.state import State, deferring_errors
from convlab.ui.sweep_form import sweep_form
from convlab.ui.sweep_text import earlier_sweeps, imported, set_aside, store_sweep, store_text
from convlab.ui.text import literal
from convlab.views.sweep_table import SweepTable
from convlab.views.verdicts import ALWAYS_NAMED

_OWN = "(your own)"


def import_notes(state: State) -> None:
    notes = imported(state).notes
    if not notes:
        # A link may contain the text of a log, which was never typed or uploaded here.
        with suppress(ConvlabError):
            notes = from_text(state["sweep"]).notes
    if notes:
        (st.warning if notes[1:] else st.info)(literal("\n".join(notes)))


def sweep_editor(state: State, table: SweepTable | None) -> None:
    _presets(state)
    for name, where in zip(
        ALWAYS_NAMED, (st.container(), *st.columns(2, gap="xsmall", wrap=False)), strict=True
    ):
        with where:
            _setting(state, table, name)
    editor = state.tabs("edit", {"form": "Form", "text": "Text", "file": "File"}, "text")
    with st.container():
        if editor == "text":
            text = imported(state).text or Sweep(state["sweep"]).text
            style = {"height": 230, "label_visibility": "collapsed"}
            state.widget(
                st.text_area, "sweep", text, partial(store_text, state), "Sweep text", **style
            )
            st.caption(
                "A `[list]` or `range` is an axis, and a `(tuple)` has a value for each spatial "
                "axis. Links, rows and logs work too. Ctrl+Enter applies it."
            )
        elif editor == "form":
            sweep_form(state)
        else:
            _upload(state)
    others = [name for name in setting_options() if name not in ALWAYS_NAMED]
    numbers = (*SETTING_RANGES, "seed")
    is_used = any(name in state for name in (*others, *numbers))
    with st.expander("More settings", expanded=is_used):
        for name in others:
            _setting(state, table, name)
        for name in numbers:
            state.text(
                literal(name), name, placeholder=_in_sweep(state, table, name), help=HELP.get(name)
            )


def _presets(state: State) -> None:
    earlier = {
        f"Your text {number}: {' '.join((own['sweep'] or '')[:200].split())[:40]}": own
        for number, own in enumerate(earlier_sweeps(), 1)
    }

    def choose(option: str) -> None:
        if option != _OWN:
            set_aside(state)
            state.set(**earlier.get(option, {"sweep": option, "imported": None}), first=None)

    chosen = state["sweep"] if state["sweep"] in presets() else _OWN
    options = [*([_OWN] if chosen == _OWN else []), *earlier, *presets()]
    state.widget(st.selectbox, "preset", chosen, choose, "Preset", options)


def _in_sweep(state: State, table: SweepTable | None, name: str) -> str:
    """Returns the values that a setting has while nothing overrides it."""
    return (
        ", ".join(table.columns[name].labels[:5])
        if table and name not in state
        else "as in the sweep"
    )


def _setting(state: State, table: SweepTable | None, name: str) -> None:
    options = setting_options()[name]
    if table and not any(OPERATORS[op].has_weight for op in table.columns["op"].values):
        options = [option for option in options if option != "backward_weight"]
    if table and not any(OPERATORS[op].bias_gradient for op in table.columns["op"].values):
        options = [option for option in options if option != "backward_bias"]
    state.multiselect(
        name,
        name,
        options,
        placeholder=_in_sweep(state, table, name),
        help=HELP.get(name),
        wrap=True,
    )


def _upload(state: State) -> None:
    def uploaded() -> None:
        if file := st.session_state["sweep.upload"]:
            with deferring_errors():
                sweep = from_bytes(file.getvalue(), file.name, st.session_state.get("sweep.sizes"))
                # This raises unless the file is a sweep, before it replaces anything.
                lab().sweep_table(sweep)
                set_aside(state)
                store_sweep(state, sweep)

    kinds = "Sweep text, a table of rows, an ONNX model, a printed module, or another tool's log"
    st.file_uploader(kinds, key="sweep.upload", on_change=uploaded)
    label, example = "Sizes that a model leaves open (`--sizes`)", "height=224, width=224"
    st.text_input(label, key="sweep.sizes", placeholder=example, on_change=uploaded)
