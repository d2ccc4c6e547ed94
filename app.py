"""Sets up the app's navigation. Start it with `convlab`, or with `streamlit run app.py`."""

import streamlit as st

from convlab.ui.frame import frame
from convlab.ui.routes import ROUTES
from convlab.ui.stale_values import update_counter

GROUPS = {
    "Check": ("Sweep", "Explore", "Diff", "Kernel"),
    "Learn": ("Notebook", "Tiles", "Winograd", "Quantization"),
    "Port": ("Port", "Network"),
}


def main() -> None:
    frame()
    home = st.Page("pages/home.py", title="convlab", default=True)
    pages = {"": [home, st.Page("pages/view.py", title="View", visibility="hidden")]}
    for group, titles in GROUPS.items():
        pages[group] = [st.Page(f"pages/{title.lower()}.py", title=title) for title in titles]
    st.navigation(pages, position="top").run()
    update_counter()


app = st.App(main, routes=ROUTES)
