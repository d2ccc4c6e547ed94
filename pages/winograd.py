"""The Winograd page shows exact matrices, one tile step by step, and each tile size's trade-off."""

import streamlit as st

from convlab.ui.show import share, show
from convlab.ui.state import State
from convlab.views.catalog.winograd import EXPORTS, STEPS
from convlab.views.registry import titles

state = State.of("winograd")
name = state.tabs("view", titles("matrices", "steps", "savings", "positions", "growth", "points"))
with st.container(horizontal=True, vertical_alignment="bottom"):
    if name != "growth":
        state.number("output tile m", "m", 4, 1, 16, width=130)
    state.number("kernel r", "r", 3, 1, 16, width=130)
    if name not in ("savings", "growth"):
        example = "such as 0, ±1, 1/2, -2"
        state.text("points (∞ is implied)", "points", placeholder=example, width=220)
    if name == "matrices":
        state.choice("export as", "export", EXPORTS, width=120)
    if name in ("positions", "points"):
        state.choice("dtype", "dtype", ["float32", "float16", "bfloat16", "float64"], width=130)
    if name == "points":
        state.text("more sets, parted by ;", "sets", width=280)
if name == "steps":
    state.tabs("step", {str(n): f"{n} · {title}" for n, title in enumerate(STEPS, 1)})
show(name, state)
share(state, name)
