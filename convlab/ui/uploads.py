"""Lets Explore show uploaded tensors or an uploaded picture. Such a view cannot be linked."""

import streamlit as st

from convlab.problem.row import Row
from convlab.ui.show import html
from convlab.ui.state import State, showing_errors
from convlab.views.catalog.picture import draw_picture, read_picture
from convlab.views.registry import find
from convlab.views.uploaded import draw_uploaded, read_arrays


def upload_tensors(state: State, row: Row) -> bool:
    """Offers an upload of tensors, and returns whether one is shown."""
    names = ", ".join([*row.case.tensor_shapes(row.settings.direction), "out"])
    with st.sidebar.expander("Your own tensors"):
        file = st.file_uploader(f"An .npz of {names}", key="explore.tensors")
    if file:
        st.info("These are your own tensors, so this view cannot be linked.")
        with showing_errors():
            picture = draw_uploaded(row, find("errors").read(state), read_arrays(file.getvalue()))
            html(picture, "uploaded", state.set)
    return file is not None


def upload_picture(state: State, row: Row) -> bool:
    """Offers an upload of a picture, and returns whether one is shown."""
    with st.sidebar.expander("Your own picture"):
        file = st.file_uploader("A picture", key="explore.picture")
    if file:
        st.info("This is your own picture, so this view cannot be linked.")
        with showing_errors():
            params = find("picture").read(state)
            html(draw_picture(row.case, params, read_picture(file.getvalue())), "uploaded")
    return file is not None
