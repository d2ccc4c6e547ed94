"""Sets up what every page starts with."""

import gc
from functools import cache

import streamlit as st

_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 4.2rem clamp(.8rem, 3vw, 2.2rem) 2rem; }
[data-testid="stSidebarHeader"] { height: 2.2rem; margin-bottom: 0; }
[data-testid="stSidebarUserContent"] [data-testid="stVerticalBlock"] { gap: .45rem; }
[data-testid="stMain"] [data-testid="stVerticalBlock"] { gap: .6rem; }
[data-testid="stWidgetLabel"] { min-height: 0; margin-bottom: .1rem; }
textarea, [class*="-sweep "] input, .st-key-port-layer input {
  font: .86rem/1.45 "Source Code Pro", monospace !important;
}
.st-key-sweep-sweep textarea { font-size: .76rem !important; }
[data-testid="stSidebar"] [data-testid="stColumn"] { min-width: 0 !important; }
.st-key-port-layer, [class*="st-key-notebook-"][class*="-sweep "] { min-width: min(100%, 22rem); }
[class*="st-key-updates-"] { display: none; }
.st-key-verdict { min-height: 1.9rem; }
[data-stale="true"] { opacity: 1 !important; }
</style>"""


def frame() -> None:
    st.set_page_config("convlab", layout="wide", initial_sidebar_state=370)
    st.html(_STYLE)
    _freeze_imports()


@cache
def _freeze_imports() -> None:
    """Keeps the garbage collector from scanning imported modules on each rerun."""
    gc.freeze()
