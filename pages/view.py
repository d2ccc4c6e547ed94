"""This page shows one view by itself, for a slide."""

import streamlit as st

from convlab.ui.show import show
from convlab.ui.state import State

state = State.of("view")
# On a slide there is nothing to navigate to.
st.html(
    '<style>[data-testid="stHeader"] { display: none; } '
    '[data-testid="stMainBlockContainer"] { padding: .8rem !important; }</style>'
)
if state.is_complete:
    show(state.get("view", "tiles"), state)
