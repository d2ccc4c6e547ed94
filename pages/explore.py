"""Explore: one case, with live controls."""

import streamlit as st

from convlab.text.units import shape_text
from convlab.ui.case_form import case_form, setting_options
from convlab.ui.show import lab, share, show
from convlab.ui.state import State, showing_errors
from convlab.ui.uploads import upload_picture, upload_tensors
from convlab.views.catalog.errors import MEASURES, CompareParams
from convlab.views.catalog.picture import FILTERS
from convlab.views.catalog.stack import StackParams
from convlab.views.lab import CaseParams
from convlab.views.registry import titles

VIEWS = ("shapes", "tiles", "errors", "compare", "explain", "walk", "picture", "stack", "code")
UPLOADS = {"errors": upload_tensors, "picture": upload_picture}

state = State.of("explore")
state.setdefault("sweep", CaseParams.sweep)

state.text("Case", "sweep", label_visibility="collapsed")
verdict = st.container(key="verdict")
row, name, uploaded = None, None, False
with st.container(), showing_errors():
    row = lab().row(state.get("sweep", ""))

if row:
    name = state.tabs("view", titles(*VIEWS))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if name in ("errors", "compare"):
            state.choice("measure", "measure", MEASURES, width=165)
            state.text("slice", "slice", placeholder="worst", width=90)
        is_tiled = row.case.operator.windows == "tiled"
        if name in ("tiles", "errors", "compare") and not is_tiled:
            default = shape_text(row.case.tile or [4])
            state.text("tile size", "tile", placeholder=default, width=80)
        if name == "tiles" and row.case.rank == 3:
            direction = "forward" if is_tiled else row.settings.direction
            state.number("slice", "depth", 0, 0, row.case.result_shape(direction)[2] - 1, width=130)
        if name == "compare":
            options = setting_options()
            words = [word for n in ("dtype", "backend", "layout", "device") for word in options[n]]
            state.multiselect("against", "against", words, CompareParams.against)
        if name == "picture" and row.case.operator.has_weight:
            state.choice("filter", "filter", list(FILTERS), width=165)
        if name == "stack":
            state.text("Further layers, one to a line", "layers", StackParams.layers, st.text_area)
    uploaded = name in UPLOADS and UPLOADS[name](state, row)
    if not uploaded:
        show(name, state)

if not uploaded:
    share(state, name)
with st.sidebar:
    case_form(state, state.get("sweep", ""))
if row and not uploaded:
    with verdict:
        show("verdict", state)
