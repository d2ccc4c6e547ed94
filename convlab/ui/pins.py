"""Stores the visitor's notebook, which views are pinned to."""

import streamlit as st

from convlab.notebook.cells import Cell, read_notebook, write_notebook
from convlab.ui.state import State, deferring_errors

_MOST_UNDONE = 30


def history() -> list[str]:
    """Returns the notebook's earlier texts, which survive a visit to a lesson."""
    return st.session_state.setdefault("notebook.history", [])


def add_to_history(text: str) -> None:
    if history()[-1:] != [text]:
        history().append(text)
        del history()[:-_MOST_UNDONE]


def save_cells(cells: list[Cell], undoable: bool = True) -> None:
    """Makes these cells the visitor's notebook."""
    text, state = write_notebook(cells), State.stored("notebook")
    with deferring_errors():
        read_notebook(text)  # It raises if the notebook is past a limit.
        if not undoable and history()[-1:] == [state.get("text")]:
            history().pop()
        add_to_history(text)
        state.set(text=text, lesson=None)


def pin(cell: Cell) -> None:
    save_cells([*(read_notebook(history()[-1]) if history() else []), cell])
