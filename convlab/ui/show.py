"""Puts a registered view, or a page's link, on the page."""

import json
import os
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st

from convlab.kernels.source import KERNELS_VARIABLE, Source
from convlab.notebook.cells import Cell
from convlab.ui.pins import pin
from convlab.ui.state import State, showing_errors
from convlab.views import markup
from convlab.views.lab import CostlyError, Lab, SharedResources
from convlab.views.markup import Html, page, tag
from convlab.views.registry import find

_MOUNT = """
export default ({ parentElement, data, setTriggerValue }) => {
  const root = parentElement.querySelector(".convlab");
  // An earlier call can finish loading after a later one.
  const [stamp, view] = [+data.slice(0, data.indexOf(" ")), data.slice(data.indexOf(" "))];
  if (stamp < root.stamp) return;
  if (root.shown !== view) mount(root, JSON.parse(view), (params) => setTriggerValue("params", params));
  Object.assign(root, { stamp, shown: view });
};
"""


@st.cache_resource(show_spinner=False)
def resources() -> SharedResources:
    names = json.loads(os.environ.get(KERNELS_VARIABLE, "[]"))
    return SharedResources({name: Source.named(name) for name in names})


@st.cache_resource(show_spinner=False)
def _component() -> Callable[..., Any]:
    body, script = '<div class="convlab"></div>', markup.scripts() + _MOUNT
    return st.components.v2.component("convlab", html=body, css=markup.styles(), js=script)


def visitor() -> str:
    return str(st.session_state.setdefault("visitor", uuid.uuid4().hex))


def lab(waits: bool = True) -> Lab:
    return Lab(resources(), allow_slow=False, waits=waits)


def html(picture: Html, key: str, changed: Callable[..., None] | None = None) -> None:
    """Shows HTML. `changed` gets, by keyword, the parameters that a click in it sets."""

    def forward_params() -> None:
        params = st.session_state[key].get("params")
        if changed and isinstance(params, dict):
            changed(**params)

    # Wrapped in text, the data is not searched for tables, and is cheap to compare.
    data = f"{time.time()} {json.dumps(picture.payload())}"
    _component()(key=key, data=data, on_params_change=forward_params)


def show(
    name: str,
    params: Mapping[str, str],
    key: str = "",
    waits: bool = True,
    clicked: Callable[[int], None] | None = None,
    changed: Callable[..., None] | None = None,
) -> None:
    """Shows a view, after a click if it is costly. `clicked` gets the row of a clicked point."""
    key = f"view.{key or name}"
    with showing_errors():
        view = find(name)
        try:
            picture = view.draw(params, lab(waits))
        except CostlyError as error:
            if not st.button(f"Compute {view.title.lower()}", key=f"{key}.go", help=str(error)):
                st.caption(str(error))
                return
            with st.spinner(str(error), show_time=True):
                picture = view.draw(params, Lab(resources(), waits=waits))
        if isinstance(picture, Html):
            html(picture, key, params.set if isinstance(params, State) else changed)
            return
        config = {"displayModeBar": False}
        if clicked is None:
            st.plotly_chart(picture, key=key, config=config)
            return
        event = st.plotly_chart(
            picture, key=key, config=config, on_select="rerun", selection_mode="points"
        )
        for point in event["selection"]["points"]:
            if (number := point.get("customdata")) is not None:
                clicked(int(number[0] if isinstance(number, list) else number))


def share(state: State, view: str | None = None) -> None:
    """Writes the state into the address bar, and offers the link. A view can also be pinned."""
    with showing_errors(), st.container(horizontal=True, vertical_alignment="center"):
        base = os.environ.get("CONVLAB_URL", "").rstrip("/")
        data = {"query": state.link().query(), "base": base, "page": state.page}
        embed = None
        if view:
            data["embed"] = find(view).link(state).query()
            embed = tag("button", "Embed", title="Copy a link to this view alone, for a slide")
            if st.button("Pin", icon=":material/push_pin:", help="Add this view to your notebook"):
                pin(Cell(view, find(view).select_params(state)))
                st.toast("Pinned to the Notebook page")
        box = tag("input", type="text", readonly="", aria_label="Link")
        bar = tag("div.bar", tag("button", "Copy link"), embed, box)
        html(page(bar, script="share", data=data), "share")
