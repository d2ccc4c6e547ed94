"""Sweep: describe many cases, run them, and see which fail."""

import streamlit as st

from convlab.ui.show import lab, share
from convlab.ui.state import State, explained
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
sweep_table = None
with st.container(), explained():
    sweep_table = lab().sweep_table(find("counts").read(state).read())
if sweep_table:
    results(state, sweep_table)
else:
    share(state)
