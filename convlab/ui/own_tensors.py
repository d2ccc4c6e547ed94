"""Lets Explore show the errors of a user's own tensors."""

import streamlit as st

from convlab.row import Row
from convlab.ui.show import html
from convlab.ui.state import State, explained
from convlab.views.registry import find
from convlab.views.uploaded import draw_uploaded, read_arrays


def own_tensors(state: State, row: Row) -> bool:
    """Whether a file took the place of the drawn inputs."""
    names = ", ".join([*row.case.tensor_shapes(row.settings.direction), "out"])
    with st.sidebar.expander("Your own tensors"):
        file = st.file_uploader(f"An .npz of {names}", key="explore.tensors")
    if file:
        st.info("These are your own tensors, so this view cannot be linked.")
        with explained():
            picture = draw_uploaded(row, find("errors").read(state), read_arrays(file.getvalue()))
            html(picture, "uploaded", state)
    return file is not None
