"""The Port page translates a layer from one framework to the others."""

import streamlit as st

from convlab.formats.layers import EXAMPLES
from convlab.ui.show import share, show
from convlab.ui.state import State
from convlab.views.catalog.port import TEXT_EXAMPLE
from convlab.views.registry import titles

FRAMEWORKS = {"keras": "Keras", "pytorch": "PyTorch", "onnx": "ONNX", "text": "MIOpen, benchdnn"}

state = State.of("port")
with st.container(horizontal=True, vertical_alignment="bottom"):
    dependent = ("layer", "input")
    framework = state.choice("Framework", "framework", FRAMEWORKS, clears=dependent, width=170)
    layer, shape = EXAMPLES.get(framework, (TEXT_EXAMPLE, ""))
    state.text("Layer", "layer", layer)
    if shape:
        order = "N, …, C" if framework == "keras" else "N, C, …"
        state.text(f"Input ({order})", "input", shape, width=150)
with st.container(horizontal=True, vertical_alignment="bottom"):
    name = state.tabs("view", titles("pitfalls", "equivalents", "solve"))
    if name == "solve":
        state.text("Wanted output size", "output", placeholder="such as 5x5", width=160)
show(name, state)
share(state, name)
