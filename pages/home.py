"""The home page says what convlab does, and offers a start for each kind of user."""

import streamlit as st

from convlab.sweeps.links import Link
from convlab.text.errors import ConvlabError, shown
from convlab.ui.address import go
from convlab.ui.resources import resources
from convlab.ui.show import show
from convlab.ui.state import State, showing_errors
from convlab.ui.sweep_form import clean_text
from convlab.ui.text import literal

# The demo's fault is a line of its text, so it goes when the text does.
DEMO = """# A convolution with a planted fault
op = conv; backend = fault_partial_tile
channels = 2; kernel = [1, 3, 5]; padding = same
size = (8, range(8, 25))"""


def start(label: str, page: str, **params: str) -> None:
    st.button(label, on_click=go, args=[Link(page, params).relative()])


def refuse(text: str) -> None:
    raise ConvlabError(f"{shown(text)} is not a link to a page of convlab")


state = State.of("home")
st.subheader("A lab for convolution, pooling and Winograd", anchor=False)
check, learn, port = st.columns([4, 3, 3], border=True)
with check:
    st.markdown(
        "**Is my kernel right?**  \n"
        "Compare every element of a sweep of shapes with float64, and see which fail and why."
    )
    own = {"backend": ",".join(resources().kernels)} if resources().kernels else {}
    if own:
        st.caption(literal(f"The first two buttons check {own['backend']}."))
    with st.container(horizontal=True, gap="xsmall"):
        start("Run a preset", "sweep", sweep="edge-cases-conv", **own)
        start("Sweep your own shapes", "sweep", sweep=clean_text("conv"), edit="form", **own)
        start("Check your own kernel", "kernel")
        start("Find a planted fault", "sweep", sweep=DEMO)
with learn:
    st.markdown(
        "**How does it work?**  \nOutput sizes, windows, tiles and Winograd, with real numbers."
    )
    with st.container(horizontal=True, gap="xsmall"):
        start("Open the lessons", "notebook", lesson="output-size")
        start("Explore one layer", "explore")
with port:
    st.markdown(
        "**Bug or rounding?**  \n"
        "Or another padding rule? See one layer in each framework, and where they differ."
    )
    with st.container(horizontal=True, gap="xsmall"):
        start("Port a layer", "port")
        start("Audit a network", "network")
show("tiles", {"sweep": "op = conv; size = (8, 26); kernel = 3; padding = 1"})
label = "Open a link that was made on another machine"
with showing_errors():
    state.widget(
        st.text_input, "link", "", refuse, label, placeholder=label, label_visibility="collapsed"
    )
resources().quick.start()
