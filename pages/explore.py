"""Explore: one case, with live controls."""

from functools import partial

import streamlit as st

from convlab.problem.row import Row
from convlab.ui.case_form import case_form, case_line
from convlab.ui.case_views import (
    other_rows_note,
    tensor_uploader,
    upload_buttons,
    view_controls,
    view_tabs,
)
from convlab.ui.frame import controls_pane
from convlab.ui.resources import lab
from convlab.ui.show import share, show, show_glossary
from convlab.ui.state import State, showing_errors
from convlab.views.lab import CaseParams
from convlab.views.registry import find
from convlab.views.results import result_of

state = State.of("explore", sweep=CaseParams.sweep)
controls, text = controls_pane("Controls"), case_line(state, CaseParams.sweep)
verdict, row = st.container(key="verdict"), None
with st.container():
    with showing_errors():
        row = lab().row(text) if state.is_complete else None
        other_rows_note(text)
    uploaded = None
    if "upload" in state:
        with showing_errors():
            uploaded = result_of(lab(), row, upload=state["upload"]) if row else None
        with st.container(horizontal=True, vertical_alignment="center"):
            upload_buttons(state, row, uploaded)
    is_judged = bool(uploaded) or "upload" not in state


def draw_view(row: Row, name: str) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        view_controls(state, row, name)
    with st.container():
        if is_judged or "upload" not in find(name).names:
            show(name, state)
        if name == "explain":
            tensor_uploader(state, row)
    share(state, name)


with st.container():
    if row:
        state.fragment(partial(draw_view, row, view_tabs(state, row)), shared=["upload", "sweep"])
show_glossary()
with controls:
    case_form(state, text)
if row and is_judged:
    with verdict:
        show("verdict", state)
