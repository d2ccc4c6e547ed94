"""Notebook: lessons, and your own cells of pinned views and text."""

import streamlit as st

from convlab.notebook.cells import Cell, lessons, read_notebook, title_of, write_notebook
from convlab.notebook.exports import to_html, to_jupyter
from convlab.sweeps.sources import decoded
from convlab.text.errors import ConvlabError, hint, shown
from convlab.ui.notebook_cells import Draft, editor, live_cell
from convlab.ui.pins import history, keep, remember
from convlab.ui.show import resources, share
from convlab.ui.state import State, complaining, explained
from convlab.views.lab import Lab

OWN = "own"
START = Cell(
    text="# My notebook\n\nPress **Pin** under any view, and it appears here as a live cell."
)

state = State.of("notebook")
name = OWN if "text" in state else state.setdefault("lesson", next(iter(lessons())))
cells = None
with st.container(), explained():
    if name != OWN and name not in lessons():
        raise ConvlabError(f"there is no lesson {shown(name)}.{hint(name, lessons())}")
    cells = read_notebook(state.get("text") or lessons().get(name, ""))
    if name == OWN:
        remember(state["text"])


def choose(chosen: str) -> None:
    own = history()[-1] if history() else write_notebook([START])
    state.set(
        lesson=None if chosen == OWN else chosen, text=own if chosen == OWN else None, cell=None
    )


def undo() -> None:
    history().pop()
    choose(OWN)


def opened() -> None:
    if file := st.session_state["notebook.file"]:
        with complaining():
            keep(read_notebook(decoded(file.getvalue(), file.name)))


with st.container(horizontal=True, vertical_alignment="center"):
    books = {key: title_of(read_notebook(text)) for key, text in lessons().items()} | {
        OWN: "My notebook"
    }
    chosen = name if name in books else OWN
    state.widget(
        st.selectbox,
        "book",
        chosen,
        choose,
        "Notebook",
        list(books),
        format_func=books.get,
        label_visibility="collapsed",
        width=330,
    )
    mode = state.tabs("mode", {"read": "Read", "edit": "Edit", "present": "Present"})
    if name == OWN and len(history()) > 1:
        st.button("Undo", on_click=undo, icon=":material/undo:")
    with st.popover("File"):
        if cells is not None:
            saved, allow_slow = cells, Lab(resources())
            st.download_button(
                "Save as text", write_notebook(saved), "notebook.txt", on_click="ignore"
            )
            st.download_button(
                "Export to Jupyter", lambda: to_jupyter(saved), "notebook.ipynb", on_click="ignore"
            )
            st.download_button(
                "Export to HTML",
                lambda: to_html(saved, allow_slow),
                "notebook.html",
                on_click="ignore",
            )
        st.file_uploader("Open a saved notebook", key="notebook.file", on_change=opened)
    if cells and mode == "present":
        slide = state.number(
            "Cell", "cell", 1, 1, len(cells), label_visibility="collapsed", width=130
        )
        st.button(
            "Back", shortcut="Left", disabled=slide == 1, on_click=lambda: state.set(cell=slide - 1)
        )
        st.button(
            "Next",
            shortcut="Right",
            disabled=slide == len(cells),
            on_click=lambda: state.set(cell=slide + 1),
        )

if cells is None and name == OWN:
    state.text("The notebook's text", "text", kind=st.text_area, height=300)
elif not cells:
    st.button("Start a notebook", on_click=keep, args=([START],))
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
