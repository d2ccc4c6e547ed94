"""Sets up the app's navigation. Start it with `convlab`, or with `streamlit run app.py`."""

import streamlit as st

from convlab.ui.frame import frame
from convlab.ui.stale_values import update_counter


def main() -> None:
    frame()
    pages = [
        st.Page("pages/home.py", title="convlab", default=True),
        st.Page("pages/sweep.py", title="Sweep"),
        st.Page("pages/explore.py", title="Explore"),
        st.Page("pages/diff.py", title="Diff"),
        st.Page("pages/tiles.py", title="Tiles"),
        st.Page("pages/winograd.py", title="Winograd"),
        st.Page("pages/port.py", title="Port"),
        st.Page("pages/notebook.py", title="Notebook"),
        st.Page("pages/view.py", title="View", visibility="hidden"),
    ]
    st.navigation(pages, position="top").run()
    update_counter()


app = st.App(main)
