"""The Notebook page shows lessons, and the visitor's pinned views and text."""

from functools import partial

import streamlit as st

from convlab.notebook.cells import Cell, lessons, read_notebook, title_of, write_notebook
from convlab.notebook.exports import to_html, to_jupyter
from convlab.sweeps.sources import decoded
from convlab.text.errors import ConvlabError, hint, shown
from convlab.ui.notebook_cells import Draft, editor, live_cell
from convlab.ui.pins import add_to_history, history, save_cells
from convlab.ui.resources import resources
from convlab.ui.show import share
from convlab.ui.state import State, deferring_errors, showing_errors
from convlab.views.lab import Lab

MINE = "own"
START = Cell(
    text="# My notebook\n\nPress **Pin** under any view, and it appears here as a live cell."
)

state = State.of("notebook")
name = MINE if "text" in state else state.setdefault("lesson", next(iter(lessons())))
cells = None
with st.container(), showing_errors():
    if name != MINE and name not in lessons():
        raise ConvlabError(f"there is no lesson {shown(name)}.{hint(name, lessons())}")
    cells = read_notebook(state.get("text") or lessons().get(name, ""))
    if name == MINE:
        add_to_history(state["text"])


def choose(chosen: str) -> None:
    if chosen == MINE:
        text = history()[-1] if history() else write_notebook([START])
        state.set(lesson=None, text=text, cell=None)
    else:
        state.set(lesson=chosen, text=None, cell=None)


def undo() -> None:
    history().pop()
    choose(MINE)


def open_file() -> None:
    if file := st.session_state["notebook.file"]:
        with deferring_errors():
            save_cells(read_notebook(decoded(file.getvalue(), file.name)))


with st.container(horizontal=True, vertical_alignment="center"):
    books = {key: title_of(read_notebook(text)) for key, text in lessons().items()}
    books[MINE] = "My notebook"
    chosen = name if name in books else MINE
    style = {"format_func": books.get, "label_visibility": "collapsed", "width": 330}
    state.widget(st.selectbox, "book", chosen, choose, "Notebook", list(books), **style)
    mode = state.tabs("mode", {"read": "Read", "edit": "Edit", "present": "Present"})
    if name == MINE and len(history()) > 1:
        st.button("Undo", on_click=undo, icon=":material/undo:")
    with st.popover("File"):
        if cells is not None:
            download = partial(st.download_button, on_click="ignore")
            download("Save as text", write_notebook(cells), "notebook.txt")
            download("Export to Jupyter", partial(to_jupyter, cells), "notebook.ipynb")
            download("Export to HTML", partial(to_html, cells, Lab(resources())), "notebook.html")
        st.file_uploader("Open a saved notebook", key="notebook.file", on_change=open_file)
    if cells and mode == "present":
        last = len(cells)
        slide = state.number("Cell", "cell", 1, 1, last, label_visibility="collapsed", width=130)
        for label, key, target in (("Back", "Left", slide - 1), ("Next", "Right", slide + 1)):
            move = partial(state.set, cell=target)
            st.button(label, shortcut=key, disabled=not 1 <= target <= last, on_click=move)

if cells is None and name == MINE:
    state.text("The notebook's text", "text", kind=st.text_area, height=300)
elif not cells:
    st.button("Start a notebook", on_click=save_cells, args=([START],))
elif mode == "present":
    live_cell(state, Draft(cells), slide - 1, large=True)
else:
    draft = Draft(cells)
    for place in range(len(cells)):
        with st.container(border=mode == "edit" or bool(cells[place].view)):
            if mode == "edit":
                editor(state, draft, place)
            live_cell(state, draft, place)
share(state)
