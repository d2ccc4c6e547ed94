"""Puts a view's HTML, or an instruction for the address bar, into the browser."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

from convlab.ui.routes import encode_array
from convlab.views import markup
from convlab.views.markup import Html


@cache
def web_file(name: str) -> str:
    return (Path(__file__).parent / "web" / name).read_text(encoding="utf-8")


@st.cache_resource(show_spinner=False)
def _component() -> Callable[..., Any]:
    script = markup.scripts() + "".join(
        map(web_file, ("storage.js", "notebook.js", "component.js"))
    )
    body = '<div class="convlab"></div>'
    return st.components.v2.component("convlab", html=body, css=markup.styles(), js=script)


def html(picture: Html, key: str, changed: Callable[..., None] | None = None) -> None:
    """Shows HTML. `changed` gets, by keyword, the parameters that a click in it sets."""

    def forward_params() -> None:
        params = st.session_state[key].get("params")
        if changed and isinstance(params, dict):
            changed(**params)

    # Wrapped in text, the data is not searched for tables, and is cheap to compare.
    data = f"{time.time()} {picture.to_json(encode_array)}"
    _component()(key=key, data=data, on_params_change=forward_params)
