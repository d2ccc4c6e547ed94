"""One view by itself, for a slide."""

import streamlit as st

from convlab.ui.show import show
from convlab.ui.state import State

state = State.of("view")
if st.context.is_embedded:
    st.html('<style>[data-testid="stMainBlockContainer"] { padding: .8rem !important; }</style>')
show(state.get("view", "tiles"), state)
