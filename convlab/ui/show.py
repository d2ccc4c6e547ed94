"""Puts a registered view, or the buttons that share it, on the page."""

import os
from collections.abc import Callable, Mapping

import streamlit as st

from convlab.notebook.cells import Cell
from convlab.sweeps.links import Link
from convlab.ui.component import html
from convlab.ui.pins import pin
from convlab.ui.resources import lab
from convlab.ui.state import State, showing_errors
from convlab.views.lab import CostlyError
from convlab.views.markup import Html, glossary, page, tag
from convlab.views.registry import find

_TOKENS = ("imported", "image")


def show(
    name: str,
    params: Mapping[str, str],
    key: str = "",
    waits: bool = True,
    changed: Callable[..., None] | None = None,
) -> None:
    """Shows a view, after a click if it is costly.

    `changed` gets the parameters that a click in the view sets, or as `open` the row of a point.
    """
    key = f"view.{key or name}"
    changed = changed or (params.set if isinstance(params, State) else None)
    with showing_errors():
        view = find(name)
        try:
            picture = view.draw(params, lab(waits))
        except CostlyError as error:
            with st.container(horizontal=True, vertical_alignment="center"):
                is_asked = st.button(f"Compute {view.title.lower()}", key=f"{key}.go")
                st.caption(str(error))
            if is_asked:
                with st.spinner("Computing", show_time=True):
                    view.draw(params, lab(waits, allow_slow=True))
                # Another view of the page may have been waiting for the same result.
                st.rerun()
            return
        if isinstance(picture, Html):
            html(picture, key, changed)
            return

        def open_point() -> None:
            for point in st.session_state[key]["selection"]["points"]:
                if changed and (number := point.get("customdata")) is not None:
                    changed(open=number[0] if isinstance(number, list) else number)

        st.plotly_chart(
            picture,
            key=key,
            config={"displayModeBar": False},
            on_select=open_point if view.page == "sweep" else "ignore",
            selection_mode="points",
        )


def _why_no_link(state: State, view: str | None) -> str | None:
    if not state.fits_in_link:
        return (
            "This is too long for a link, so send its file. The address reopens it in this browser."
        )
    if "upload" in state or ("image" in state and view == "picture"):
        return (
            "This is your own file, so it cannot be linked. The address reopens it in this browser."
        )
    return None


def share(state: State, view: str | None = None) -> None:
    """Offers the page's link. A view can also be embedded and pinned."""
    if reason := _why_no_link(state, view):
        st.caption(reason)
        return
    params = {name: text for name, text in state.items() if name not in _TOKENS}
    with showing_errors(), st.container(horizontal=True, vertical_alignment="center"):
        buttons = [tag("button", "Copy link", data_link=Link(state.page, params).relative())]
        if view:
            alone = f"view?{find(view).link(params).query()}&embed=true"
            purpose = "Copy a link to this view alone, for a slide"
            buttons.append(tag("button", "Embed", data_link=alone, data_tip=purpose))
            if st.button("Pin", icon=":material/push_pin:", help="Add this view to your notebook"):
                pin(Cell(view, find(view).select_params(params)))
                st.toast("Pinned to the Notebook page")
        data = {"base": os.environ.get("CONVLAB_URL", "").rstrip("/")}
        html(page(tag("div.bar.share", buttons), script="share", data=data), "share")


def show_glossary() -> None:
    html(page(glossary()), "glossary")
