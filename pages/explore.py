"""Explore: one case, with live controls."""

import streamlit as st

from convlab.ui.case_form import case_form, setting_options
from convlab.ui.own_tensors import own_tensors
from convlab.ui.show import lab, share, shop, show
from convlab.ui.state import State, explained
from convlab.views.catalog.errors import MEASURES, CompareParams
from convlab.views.lab import CaseParams
from convlab.views.registry import find

state = State.of("explore")
state.setdefault("sweep", CaseParams.sweep)
shop().quick.start()

state.text("Case", "sweep", label_visibility="collapsed")
verdict = st.container(key="verdict")
row, uploaded = None, False
with explained():
    row = lab().row(state.get("sweep", ""))

if row:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = state.tabs(
            "view", {n: find(n).title for n in ("shapes", "tiles", "errors", "compare", "explain")}
        )
        if name in ("errors", "compare"):
            state.choice("measure", "measure", MEASURES, width=165)
            state.text("slice", "slice", placeholder="worst", width=90)
        if name in ("tiles", "errors", "compare") and row.case.op != "winograd_output":
            state.text(
                "tile size", "tile", placeholder="×".join(map(str, row.case.tile or [4])), width=80
            )
        if name == "tiles" and row.case.rank == 3:
            slices = row.case.result_shape(row.settings.direction)[2]
            state.number("slice", "depth", 0, 0, slices - 1, width=130)
    if name == "compare":
        options = setting_options()
        words = [word for n in ("dtype", "backend", "layout", "device") for word in options[n]]
        state.several("against", "against", words, CompareParams.against)
    if not (name == "errors" and (uploaded := own_tensors(state, row))):
        show(name, state)

if not uploaded:
    share(state)
with st.sidebar:
    case_form(state, state.get("sweep", ""))
if row and not uploaded:
    with verdict:
        show("verdict", state)
