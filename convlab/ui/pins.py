"""The visitor's own notebook, which views are pinned to."""

import streamlit as st

from convlab.notebook.cells import Cell, read_notebook, write_notebook
from convlab.ui.state import State, complaining

_MOST_UNDONE = 30


def history() -> list[str]:
    """The earlier texts of their own notebook. It outlasts a look at a lesson."""
    return st.session_state.setdefault("notebook.history", [])


def remember(text: str) -> None:
    if history()[-1:] != [text]:
        history().append(text)
        del history()[:-_MOST_UNDONE]


def keep(cells: list[Cell], undoable: bool = True) -> None:
    """Makes these cells the visitor's own notebook. Turning a control is no step to undo."""
    text, state = write_notebook(cells), State.held("notebook")
    with complaining():
        read_notebook(text)
        if not undoable and history()[-1:] == [state.get("text")]:
            history().pop()
        remember(text)
        state.set(text=text, lesson=None)


def pin(cell: Cell) -> None:
    keep([*(read_notebook(history()[-1]) if history() else []), cell])
