"""The Port page translates a layer from one framework to the others."""

from contextlib import suppress
from functools import partial

import streamlit as st

from convlab.porting.values import literal, read_values, write_values
from convlab.text.errors import ConvlabError
from convlab.ui import text
from convlab.ui.show import share, show
from convlab.ui.state import State, showing_errors
from convlab.views.port_source import PortParams
from convlab.views.registry import find, titles

EXAMPLES = {"keras": "Keras", "pytorch": "PyTorch", "onnx": "ONNX", "text": "benchdnn"}
_MOST_ASKED = 40


def set_value(name: str, value: str) -> None:
    state.set(values=write_values(read_values(state.get("values", "")) | {name: value}))


def ask_for_names(params: PortParams) -> None:
    """Draws a box for each name that the source uses and does not give."""
    given = read_values(params.values)
    source = params.source()
    names = source.names({name: literal(value) for name, value in given.items()}) if source else []
    for name in names[:_MOST_ASKED]:
        changed = partial(set_value, name)
        state.widget(
            st.text_input,
            f"value.{name}",
            given.get(name, ""),
            changed,
            text.literal(name),
            placeholder="such as 2, or 8x3x3x3",
            width=170,
        )


state = State.of("port")
with showing_errors():
    params, count = find("pitfalls").read(state), 1
    label = "Paste PyTorch, Keras or ONNX code, a printed module, or a MIOpen or benchdnn line"
    state.widget(
        st.text_area,
        "layer",
        params.text,
        lambda new: state.set(layer=new, number=None),
        label,
        height="content",
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if "layer" not in state:
            state.choice("Example", "framework", EXAMPLES, width=130)
        # The view says what is wrong with the text.
        with suppress(ConvlabError):
            if params.source():
                order = "In the framework's own order of axes. The batch, and the channels, may be left out"
                state.text("Input", "input", placeholder="such as 224x224", help=order, width=190)
            ask_for_names(params)
            count = len(params.stack().layers)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        has_stack = count > 1 or state.get("view") == "layers"
        name = state.tabs(
            "view", titles(*(["layers"] if has_stack else []), "pitfalls", "equivalents", "solve")
        )
        if count > 1 and name != "layers":
            state.number(f"Layer, of {count}", "number", 1, 1, count, width=130)
        if name == "solve":
            state.text("Wanted output size", "output", placeholder="such as 5x5", width=160)
    show(name, state)
    share(state, name)
