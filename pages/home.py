"""The home page says what convlab does, and offers a start for each kind of user."""

import streamlit as st

from convlab.sweeps.links import Link
from convlab.text.errors import ConvlabError, shown
from convlab.ui.show import resources, show
from convlab.ui.state import State, go

CARDS = {
    "Is my kernel right?": (
        "Compare every element of a sweep of shapes with float64, and see which shapes fail.",
        "Find a planted fault",
        Link("sweep", {"sweep": "megengine-group-conv", "backend": "fault_partial_tile"}),
    ),
    "Bug or rounding?": (
        "Or another padding rule? See the same layer in each framework, and where they differ.",
        "Port a layer",
        Link("port", {}),
    ),
    "How does it work?": (
        "Output sizes, windows, tiles and Winograd, with real numbers. Every view is a link.",
        "Open the lessons",
        Link("notebook", {"lesson": "output-size"}),
    ),
}


def refuse(text: str) -> None:
    raise ConvlabError(f"{shown(text)} is not a link to a page of convlab")


state = State.of("home")
st.subheader("A lab for convolution, pooling and Winograd", anchor=False)
columns = st.columns(3, border=True)
for column, (question, (answer, action, link)) in zip(columns, CARDS.items(), strict=True):
    column.markdown(f"**{question}**  \n{answer}")
    if column.button(action):
        go(link)
show("tiles", {"sweep": "op = conv; size = (8, 26); kernel = 3; padding = 1"})
label = "Open a link that was made on another machine"
state.widget(
    st.text_input, "link", "", refuse, label, placeholder=label, label_visibility="collapsed"
)
resources().quick.start()
