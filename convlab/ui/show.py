"""Puts a registered view, or the buttons that share it, on the page."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace

import streamlit as st

from convlab.notebook.cells import Cell
from convlab.notebook.controls import usual_controls
from convlab.sweeps.links import Link
from convlab.ui.component import html
from convlab.ui.resources import lab
from convlab.ui.state import State, showing_errors
from convlab.views.lab import CostlyError
from convlab.views.markup import Html, Markup, glossary, page, tag
from convlab.views.plots import enlarged, notes_of
from convlab.views.registry import find

_TOKENS = ("imported", "image", "input", "original")


def show(
    name: str,
    params: Mapping[str, str],
    key: str = "",
    waits: bool = True,
    changed: Callable[..., None] | None = None,
    is_presented: bool = False,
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
            html(replace(picture, fills_screen=is_presented), key, changed)
            return

        def open_point() -> None:
            for point in st.session_state[key]["selection"]["points"]:
                if changed and (number := point.get("customdata")) is not None:
                    changed(open=number[0] if isinstance(number, list) else number)

        st.plotly_chart(
            enlarged(picture) if is_presented else picture,
            height="stretch" if is_presented else "content",
            key=key,
            config={"displayModeBar": False},
            on_select=open_point if view.page == "sweep" and changed else "ignore",
            selection_mode="points",
        )
        if notes := notes_of(picture):
            html(page(tag("div.projected", notes.body)) if is_presented else notes, f"{key}.notes")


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
    with showing_errors():
        buttons, pinned = [copy_button("Copy link", Link(state.page, params))], None
        if view:
            cell = Cell(view, find(view).select_params(params), title=find(view).title)
            cell = replace(cell, controls=", ".join(usual_controls(cell)))
            pinned = {"view": view, "source": cell.source}
            pin = tag("button.pin", "Pin", data_tip="Add this view to your notebook")
            buttons = [pin, *buttons, embed_button(cell), tag("span.pinned", role="status")]
        html(with_buttons(tag("div.bar.share", buttons), pinned=pinned), "share")


def copy_button(label: str, link: Link, suffix: str = "", **attributes: str) -> Markup:
    return tag("button", label, data_link=link.relative() + suffix, **attributes)


def embed_button(cell: Cell) -> Markup:
    """Returns a button that copies the link to a cell alone, with its title and its controls."""
    params = {"text": cell.text}
    if cell.view:
        descriptions = {"title": cell.title or None, "controls": cell.controls}
        params = {"view": cell.view, **find(cell.view).select_params(cell.params)}
        params |= {name: text for name, text in descriptions.items() if text is not None}
    purpose = "Copy a link to this alone, for a slide"
    return copy_button("Embed", Link("view", params), "&embed=true", data_tip=purpose)


def with_buttons(*children: object, pinned: Mapping[str, str] | None = None) -> Html:
    """Returns HTML whose buttons copy links, or add the `pinned` cell to a notebook."""
    data = {"base": os.environ.get("CONVLAB_URL", "").rstrip("/"), "pinned": pinned}
    return page(*children, script="share", data=data)


def show_glossary() -> None:
    html(page(glossary()), "glossary")
