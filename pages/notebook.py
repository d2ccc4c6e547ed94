"""The Notebook page shows a lesson, a notebook from a link, or one of the browser's own."""

from functools import partial

import streamlit as st

from convlab.text.values import typed
from convlab.ui.component import html
from convlab.ui.frame import add_style
from convlab.ui.notebook_bar import copy_link, file_menu, next_lesson, notebook_bar, slide_keys
from convlab.ui.notebook_cells import draw_cell, draw_editor
from convlab.ui.open_notebook import OpenNotebook, keep_in_step, open_notebook, set_control
from convlab.ui.show import embed_button, with_buttons
from convlab.ui.state import State, showing_errors

state = State.of("notebook")
keep_in_step(state)


def present(notebook: OpenNotebook) -> None:
    add_style("alone.css")
    add_style("present.css")
    number, keys = typed(state.get("cell", "1")), list(notebook.cells)
    slide = min(max(number, 1), len(keys)) if isinstance(number, int) else 1
    slide_keys(state, slide, len(keys))
    key = keys[slide - 1]
    draw_cell(state, notebook.cells[key], key, partial(set_control, state, key), "slide")


def read(notebook: OpenNotebook, is_edited: bool) -> None:
    for key, cell in notebook.cells.items():
        with st.container(border=is_edited or bool(cell.view), key=f"cell.{key}"):
            if is_edited:
                draw_editor(state["book"], key, cell)
            draw_cell(state, cell, key, partial(set_control, state, key))
            if is_edited and not cell.view:
                with showing_errors():
                    html(with_buttons(embed_button(cell)), f"embed.{key}")
    if not notebook.cells:
        st.caption("This notebook is empty. Press Pin under any view, or add text under Edit.")
    if not state.keys() & {"book", "text"}:
        next_lesson(state["lesson"])


top, notebook = st.container(), None
with st.container(), showing_errors():
    notebook = open_notebook(state)
if notebook and notebook.cells and state.get("mode") == "present":
    present(notebook)
else:
    is_edited = bool(notebook) and "book" in state and state.get("mode") == "edit"
    with top.container(horizontal=True):
        notebook_bar(state, notebook, is_edited)
        if notebook:
            copy_link(state, notebook)
        file_menu(notebook)
    if notebook:
        read(notebook, is_edited)
    elif "text" in state:
        state.text("The notebook's text", "text", kind=st.text_area, height=300)
