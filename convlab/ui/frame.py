"""Sets up what every page starts with, and the pane that holds a page's controls."""

import gc
from functools import cache
from typing import Any

import streamlit as st

from convlab.ui.component import web_file


def add_style(name: str) -> None:
    st.html(f"<style>{web_file(name)}</style>")


def frame() -> None:
    st.set_page_config("convlab", layout="wide")
    add_style("frame.css")
    _freeze_imports()


def controls_pane(title: str) -> Any:
    """Returns a container that stands beside the picture, or on a phone below it, and never over it."""
    return st.container(key="controls").expander(title, expanded=True)


@cache
def _freeze_imports() -> None:
    """Keeps the garbage collector from scanning imported modules on each rerun."""
    gc.freeze()
