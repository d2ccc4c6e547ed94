"""The Sweep page runs many cases, and shows which fail."""

import streamlit as st

from convlab.ui.frame import controls_pane
from convlab.ui.resources import lab
from convlab.ui.show import share
from convlab.ui.state import State, showing_errors
from convlab.ui.sweep_editor import import_notes, sweep_editor
from convlab.ui.sweep_results import results
from convlab.ui.sweep_runs import other_runs
from convlab.views.lab import SweepParams
from convlab.views.registry import find

state = State.of("sweep", sweep=SweepParams.sweep)
controls, table = controls_pane("The sweep"), None
with st.container():
    import_notes(state)
    with showing_errors():
        if state.is_complete:
            table = lab().sweep_table(find("counts").read(state).read())
with controls:
    sweep_editor(state, table)
with st.container():
    other_runs(table)
with st.container():
    if table:
        results(state, table)
    elif state.is_complete:
        share(state)
