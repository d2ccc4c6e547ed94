"""The Network page audits a whole model, and shows the feature maps of the layer that is chosen."""

from typing import Any

import streamlit as st

from convlab.networks.subject import read_input
from convlab.ui.case_form import setting_options
from convlab.ui.resources import lab, resources
from convlab.ui.show import share, show
from convlab.ui.state import State, showing_errors
from convlab.ui.uploads import uploaded_file, uploader
from convlab.views.catalog.errors import MEASURES
from convlab.views.catalog.network import EXAMPLES, NARROW_TYPES, audit_of, check_onnx
from convlab.views.registry import find

ERRORS = {"local": "This layer alone", "drift": "All layers up to here"}
OF_A_LAYER = ("layer", "slice", "part")

own = resources().model
state = State.of("network", **({"model": "own"} if own else {}))
is_upload = "upload" in state
is_own = not is_upload and own is not None and state.get("model") == "own"
with st.container(horizontal=True, vertical_alignment="bottom"):
    with st.popover("Your own ONNX model"):
        uploader(state, "upload", "The model, as one .onnx file", check_onnx, OF_A_LAYER)
        uploader(
            state, "input", "Its input: .npy, or .npz by name", lambda f: read_input(f.data, f.name)
        )
        uploader(
            state, "original", "If it is quantized: its float original", check_onnx, OF_A_LAYER
        )
    if not is_upload:
        models = ({"own": str(own.model)} if own else {}) | EXAMPLES
        state.choice("model", "model", models, "own" if own else None, clears=OF_A_LAYER, width=250)
    if not ("original" in state if is_upload else is_own and own and own.against):
        state.choice("dtype", "dtype", NARROW_TYPES, width=130)
    if not is_upload and not (is_own and own and own.is_onnx):
        state.choice("convolutions on", "backend", setting_options()["backend"], "torch", width=230)
    for name in ("upload", "input", "original"):
        uploaded_file(state, name, () if name == "input" else OF_A_LAYER)


def choose(**changes: Any) -> None:
    state.set(slice=None, part=None, **changes)


with showing_errors():
    with st.spinner("Auditing each layer", show_time=True):
        audit_of(find("audit").read(state), lab())
    show("audit", state, changed=choose)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        state.tabs("error", ERRORS)
        measures = MEASURES | {"budget": "share of budget, where judged"}
        state.choice("measure", "measure", measures, label_visibility="collapsed", width=260)
    with st.spinner("Running the layer", show_time=True):
        show("features", state)
share(state, "audit")
