"""The Quantization page shows the rounding schemes, a layer's use of its range, and saturation."""

from contextlib import suppress

import streamlit as st

from convlab.problem.operator import OPERATORS
from convlab.problem.row import NAMES
from convlab.text.errors import ConvlabError
from convlab.ui.case_form import case_form, case_line
from convlab.ui.case_views import tensor_uploader, upload_buttons
from convlab.ui.frame import controls_pane
from convlab.ui.resources import lab
from convlab.ui.show import share, show
from convlab.ui.state import State
from convlab.views.catalog.quantization import OUT_SCALES, LayerParams, StaircaseParams
from convlab.views.registry import titles

WITHOUT_EFFECT = {
    *("direction", "accumulate", "channel_scale", "residual", "tile", "points", "indices"),
    *("device", "layout", "weight_layout", "buffers"),
}
ONLY_FOR_A_BACKEND = {"backend", "requantize", "onnx_form"}

state = State.of("quantization")
name = state.tabs("view", titles("staircase", "ranges", "saturation"))
if name == "staircase":
    with st.container(horizontal=True, vertical_alignment="bottom"):
        meaning = "x's scale × the weight's scale / the output's scale, such as 3/32 or 0.00144"
        state.text("multiplier", "multiplier", StaircaseParams.multiplier, help=meaning, width=160)
        state.number("around the sum", "around", 0, -(2**31), 2**31 - 1, width=170)
        state.number("sums on each side", "reach", StaircaseParams.reach, 2, 2000, width=170)
else:
    case = case_line(state, state.setdefault("sweep", LayerParams.sweep))
    with controls_pane("Controls"):
        operators = [op for op, operator in OPERATORS.items() if operator.has_integer_form]
        hidden = WITHOUT_EFFECT | (ONLY_FOR_A_BACKEND if name == "ranges" else set())
        case_form(state, case, operators, set(NAMES) - hidden)
if name == "ranges":
    with st.container(horizontal=True, vertical_alignment="bottom"):
        state.choice("output scale ×", "out_scale", list(OUT_SCALES), "1", width=130)
        # A case that cannot be read gets its message from the view.
        with suppress(ConvlabError):
            tensor_uploader(state, row := lab().row(case))
            upload_buttons(state, row, None)
show(name, state)
share(state, name)
