"""Draws a notebook's cell: its heading, its controls, its picture and its question."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import streamlit as st

from convlab.notebook.captions import heading, question
from convlab.notebook.cells import Cell
from convlab.notebook.controls import Control, check_cell, controls_of
from convlab.notebook.prose import prose
from convlab.ui.component import html
from convlab.ui.resources import lab
from convlab.ui.show import embed_button, show, with_buttons
from convlab.ui.state import State, showing_errors
from convlab.ui.text import literal
from convlab.views.markup import page, tag
from convlab.views.registry import find, views

SetControl = Callable[[str, str], None]
"""Sets a cell's control, given its name and its new value."""


def _control(state: State, key: str, control: Control, set_control: SetControl) -> None:
    name, value, label = control.name, control.value, literal(control.label)
    key = f"control.{key}.{name}"
    changed, options = partial(set_control, name), list(control.options)
    if control.kind == "toggle":
        state.widget(st.toggle, key, value == "true", lambda new: changed(str(new).lower()), label)
    elif control.kind == "slider":
        state.widget(st.select_slider, key, value, changed, label, options, width=190)
    elif control.kind == "choice":
        width = min(max(70 + 9 * max(map(len, options)), 130 if all(options) else 170), 330)
        style = {"format_func": lambda option: option or "as in the sweep", "width": width}
        state.widget(st.selectbox, key, value, changed, label, options, **style)
    elif "\n" in value or name == "layers":
        state.widget(st.text_area, key, value, changed, label, height="content")
    else:
        is_wide = name == "sweep" or len(value) > 16
        state.widget(st.text_input, key, value, changed, label, width="stretch" if is_wide else 150)


def draw_cell(
    state: State,
    cell: Cell,
    key: str,
    set_control: SetControl,
    place: Literal["notebook", "slide", "embed"] = "notebook",
) -> None:
    is_presented = place == "slide"
    if not cell.view:
        html(replace(prose(cell.text), fills_screen=is_presented), f"text.{key}")
        return

    def clicked(**params: str) -> None:
        for name, value in params.items():
            if name in find(cell.view or "").names:
                set_control(name, value)

    with st.container(), showing_errors():
        check_cell(cell)
    if cell.view not in views():
        return
    with st.container(), showing_errors():
        title = heading(cell, lab())
        button = embed_button(cell) if place == "notebook" else None
        html(
            with_buttons(tag("div.head.presented" if is_presented else "div.head", title, button)),
            f"heading.{key}",
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            for control in controls_of(cell):
                _control(state, key, control, set_control)
    with st.container():
        show(
            cell.view,
            cell.params,
            "slide" if is_presented else f"cell.{key}",
            changed=clicked,
            is_presented=is_presented,
        )
    if place == "notebook" and (cell.question or cell.answer):
        html(question(cell), f"question.{key}")


def draw_editor(book: str, key: str, cell: Cell) -> None:
    """Draws a cell's source and its buttons. They work on the browser's storage, with no round trip."""
    label = "Markdown, with formulas between dollar signs"
    if cell.view:
        label = f"The view {cell.view}, as NAME: VALUE lines"
    actions = {"up": "Up", "down": "Down", "add": "Add text below", "remove": "Remove"}
    buttons = [tag("button", text, name=name) for name, text in actions.items()]
    advice = (
        "Besides the view's parameters, it takes title, question, answer, and a line such as "
        "controls: kernel = 1..5; padding = 0, 1, same; width; dtype"
    )
    editor = page(
        tag("div.head", tag("span.note", label), tag("div.bar", buttons)),
        tag("textarea.source", aria_label=label),
        tag("small", advice) if cell.view else None,
        script="cellEditor",
        data={"book": book, "id": key, "view": cell.view},
    )
    html(editor, f"editor.{key}")
