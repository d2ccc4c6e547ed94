"""The Tiles page shows a convolution as a matrix product, as GPU waves, and as spatial tiles."""

import streamlit as st

from convlab.problem.operator import OPERATORS
from convlab.tiles.gemm import GPUS
from convlab.ui.case_form import case_form, case_line
from convlab.ui.frame import controls_pane
from convlab.ui.show import share, show
from convlab.ui.state import State
from convlab.views.catalog.waves import DEVICE
from convlab.views.registry import find, titles

state = State.of("tiles")
controls = controls_pane("Controls")
name = state.tabs("view", titles("gemm", "waves", "halo"))
defaults = find(name).defaults
case = case_line(state, defaults["sweep"])
with st.container(horizontal=True, vertical_alignment="bottom"):
    if "tile" in defaults:
        state.text("GEMM tile", "tile", defaults["tile"], width=110)
    if name == "gemm":
        state.choice("form", "form", {"im2col": "im2col", "implicit": "implicit GEMM"}, width=160)
    if name == "waves":
        gpus = list(dict.fromkeys([*GPUS, DEVICE, state.get("gpu", DEVICE)]))
        state.choice("GPU, or a count of SMs", "gpu", gpus, width=170, accept_new_options=True)
        state.choice("against", "vary", ["batch", "out_channels", "channels"], width=150)
show(name, state)
share(state, name)
with controls:
    sliding = [op for op, operator in OPERATORS.items() if operator.windows in ("sliding", "tiled")]
    case_form(state, case, sliding if name == "halo" else ["conv"])
