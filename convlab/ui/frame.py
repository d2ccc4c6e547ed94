"""Sets up what every page starts with, and the pane that holds a page's controls."""

import gc
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st


@cache
def _style() -> str:
    return f"<style>{Path(__file__).with_suffix('.css').read_text(encoding='utf-8')}</style>"


def frame() -> None:
    st.set_page_config("convlab", layout="wide")
    st.html(_style())
    _freeze_imports()


def controls_pane(title: str) -> Any:
    """Returns a container that stands beside the picture, or on a phone below it, and never over it."""
    return st.container(key="controls").expander(title, expanded=True)


@cache
def _freeze_imports() -> None:
    """Keeps the garbage collector from scanning imported modules on each rerun."""
    gc.freeze()
