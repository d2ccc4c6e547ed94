"""The Tiles page shows a convolution as a matrix product, as GPU waves, and as spatial tiles."""

import streamlit as st

from convlab.problem.operator import OPERATORS, WINDOW_FIELDS
from convlab.tiles.gemm import GPUS
from convlab.ui.case_form import case_form, case_line
from convlab.ui.frame import controls_pane
from convlab.ui.show import share, show
from convlab.ui.state import State
from convlab.views.catalog.waves import DEVICE, WaveParams
from convlab.views.registry import find, titles

GEOMETRY = {*WINDOW_FIELDS, "out_channels", "direction"}
# The fields and settings that change each view.
CONTROLS = {
    "gemm": GEOMETRY | {"groups", "pad_mode", "dtype"},
    "waves": GEOMETRY | {"groups"},
    "halo": GEOMETRY - {"batch"} | {"pad_mode", "dtype", "output_padding", "ceil", "out_size"},
}

state = State.of("tiles")
controls = controls_pane("Controls")
name = state.tabs("view", titles(*CONTROLS))
# A link's view decides the default layer and tile, and they then stay from view to view.
defaults = {"tile": WaveParams.tile} | find(name).defaults
case = case_line(state, state.setdefault("sweep", defaults["sweep"]))
state.setdefault("tile", defaults["tile"])
with st.container(horizontal=True, vertical_alignment="bottom"):
    if name != "halo":
        state.text("GEMM tile", "tile", width=110)
    if name == "gemm":
        state.choice("form", "form", {"im2col": "im2col", "implicit": "implicit GEMM"}, width=160)
    if name == "waves":
        gpus = list(dict.fromkeys([*GPUS, DEVICE, state.get("gpu", DEVICE)]))
        state.choice("GPU, or a count of SMs", "gpu", gpus, width=170, accept_new_options=True)
        state.choice("against", "vary", ["batch", "out_channels", "channels"], width=150)
show(name, state)
share(state, name)
with controls:
    windowed = [op for op, operator in OPERATORS.items() if operator.windows != "tiled"]
    measured = {"dtype", "layout"} if name == "waves" and state.get("gpu") == DEVICE else set()
    case_form(state, case, windowed if name == "halo" else ["conv"], CONTROLS[name] | measured)
