"""Draws three ways to edit a sweep, kept in step: a preset, a form for its axes, and its text."""

from contextlib import suppress
from functools import partial

import streamlit as st

from convlab.problem.fields import DEFAULTS, FIELDS
from convlab.problem.operator import OPERATORS
from convlab.problem.settings import SETTINGS
from convlab.sweeps import statements
from convlab.sweeps.presets import presets
from convlab.sweeps.sources import from_bytes, from_text
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError
from convlab.text.values import spelled
from convlab.ui.case_form import REQUIRED_VALUES, setting_options
from convlab.ui.state import State, deferring_errors
from convlab.ui.text import literal

_CUSTOM = "(your own)"
_REQUIRED = REQUIRED_VALUES | {"size": "(16, 16)", "out_size": "[1, 2]"}


def _set_text(state: State, text: str) -> None:
    """Stores typed text, a link or a log, and resets the axes. Unreadable text stays for editing."""
    state.set(x=None, y=None, sweep=text or " ")
    with suppress(ConvlabError):
        _store(state, from_text(text))


def _store(state: State, sweep: Sweep) -> None:
    """Puts a sweep in the page's state. Of an import, it stores the cases, not the file."""
    source = sweep.source if sweep.given is None else sweep.text
    same = [name for name, preset in presets().items() if preset.strip() == source.strip()]
    state.set(x=None, y=None, sweep=same[0] if same else source or " ", **sweep.flags())
    st.session_state["sweep.notes"] = state["sweep"], sweep.notes


def import_notes(state: State) -> None:
    source, notes = st.session_state.get("sweep.notes", ("", ()))
    if source != state["sweep"]:
        notes = ()
        # A link may contain the text of a log, which was never typed or uploaded here.
        with suppress(ConvlabError):
            notes = from_text(state["sweep"]).notes
    if notes:
        (st.warning if notes[1:] else st.info)(literal("\n".join(notes)))


def sweep_form(state: State, source: str) -> None:
    text = Sweep(source).text
    chosen = source if source in presets() else _CUSTOM
    options = [*presets(), *([_CUSTOM] if chosen == _CUSTOM else [])]
    changed = partial(_set_text, state)
    state.widget(st.selectbox, "preset", chosen, changed, "Preset", options)
    editor = state.tabs("edit", {"text": "Text", "form": "Form", "file": "File"})
    if editor == "text":
        style = {"height": 250, "label_visibility": "collapsed"}
        state.widget(st.text_area, "sweep", text, changed, "Sweep text", **style)
        st.caption(
            "A `[list]` or `range` is an axis, a `(tuple)` has a value for each spatial axis. "
            "Links, rows and logs work too."
        )
    elif editor == "form":
        _form(state, text)
    else:
        _upload(state)
    with st.expander("Run with", expanded=any(name in state for name in SETTINGS)):
        for name, values in setting_options().items():
            state.multiselect(name, name, values, placeholder="as the sweep says")
        state.text("seed", "seed", placeholder="as the sweep says")


def _upload(state: State) -> None:
    def uploaded() -> None:
        if file := st.session_state["sweep.upload"]:
            sizes = st.session_state.get("sweep.sizes")
            with deferring_errors():
                _store(state, from_bytes(file.getvalue(), file.name, sizes))

    kinds = "Sweep text, CSV, JSON Lines, an ONNX model, or a MIOpen, oneDNN or benchdnn file"
    st.file_uploader(kinds, key="sweep.upload", on_change=uploaded)
    label, example = "A model's symbolic sizes", "height=224, width=224"
    st.text_input(label, key="sweep.sizes", placeholder=example, on_change=uploaded)


def _names(block: list[statements.Statement]) -> tuple[dict[str, str], set[str]]:
    """Returns the source of each name that is set alone, and the names that a table sets."""
    sources = {s.names[0]: s.source for s in block if len(s.names) == 1}
    return sources, {name for s in block if len(s.names) > 1 for name in s.names}


def _form(state: State, text: str) -> None:
    try:
        blocks = [] if Sweep(text).is_rows else statements.split(text)
    except ConvlabError:
        blocks = []
    if not blocks:
        st.caption("The form edits sweep text. Mend the text, or start from an operator.")
        for op in ("conv", "max_pool"):
            example = f"op = {op}\nsize = (16, 16)\nkernel = [2, 3]"
            st.button(f"Start a {op} sweep", on_click=_set_text, args=(state, example))
        return
    place = state.number("Block", "block", 1, 1, len(blocks)) - 1 if len(blocks) > 1 else 0
    sources, in_table = _names(blocks[place])

    def edit(name: str, source: str) -> None:
        # Another change may have come in since the form was drawn.
        latest = Sweep(state.get("sweep", text))
        if latest.is_rows or place >= len(now := statements.split(latest.text)):
            return
        sources, in_table = _names(now[place])
        edited = statements.assign(latest.text, place, name, source)
        if name == "op" and source in OPERATORS:
            fields = set(OPERATORS[source].fields)
            for other in sorted(sources.keys() & FIELDS.keys() - fields):
                edited = statements.make_helper(edited, place, other)
            for other in sorted(_REQUIRED.keys() & fields - sources.keys() - in_table):
                edited = statements.assign(edited, place, other, str(_REQUIRED[other]))
        try:
            edited = statements.drop_unused_helpers(edited, place)
        finally:
            _set_text(state, edited)

    op = sources.get("op", "in the table")
    options, changed = list(dict.fromkeys([*OPERATORS, op])), partial(edit, "op")
    state.widget(st.selectbox, "form.op", op, changed, "op", options, disabled="op" in in_table)
    names = dict.fromkeys([*sources, *(OPERATORS[op].fields if op in OPERATORS else FIELDS)])
    del names["op"]
    columns = st.columns(2, gap="xsmall", wrap=False)
    for count, name in enumerate(names):
        default = "" if DEFAULTS.get(name) is None else spelled(DEFAULTS[name]).strip('"')
        disabled = name in in_table
        style = {"placeholder": "in the table" if disabled else default, "disabled": disabled}
        widget, source = columns[count % 2].text_input, sources.get(name, "")
        state.widget(widget, f"form.{name}", source, partial(edit, name), name, **style)
