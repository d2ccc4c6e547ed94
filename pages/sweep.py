"""The Sweep page runs many cases, and shows which fail."""

import streamlit as st

from convlab.ui.show import lab, share
from convlab.ui.state import State, showing_errors
from convlab.ui.sweep_form import import_notes, sweep_form
from convlab.ui.sweep_results import results
from convlab.views.lab import SweepParams
from convlab.views.registry import find

state = State.of("sweep")
state.setdefault("sweep", SweepParams.sweep)
with st.sidebar:
    sweep_form(state, state["sweep"])

with st.container():
    import_notes(state)
table = None
with st.container(), showing_errors():
    table = lab().sweep_table(find("counts").read(state).read())
if table:
    results(state, table)
else:
    share(state)
