"""Finds the notebook that the address names: a lesson, a link's text, or one in the browser.

A lesson and a link are never changed. What a reader does with their controls goes into the address.
The browser's storage owns the user's notebooks, and the server has a copy of the open one.
"""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from convlab.notebook.cells import MOST_CELLS, Cell, lessons, read_notebook, title_of
from convlab.notebook.controls import with_value
from convlab.text.errors import ConvlabError, hint, shown
from convlab.ui.component import html
from convlab.ui.state import State
from convlab.views.markup import page

STORAGE_VERSION = 1


@dataclass
class OpenNotebook:
    title: str
    cells: dict[str, Cell]
    """The cells in order, each under a key that stays with it."""


@dataclass
class _BrowserCopy:
    book: str | None = None
    notebook: dict[str, Any] | None = None
    """What the browser has reported under that id, which is None if it has no such notebook."""
    changes: list[dict[str, Any]] = field(default_factory=list)
    """The changes that the browser has not yet confirmed."""


def _copy() -> _BrowserCopy:
    return st.session_state.setdefault("notebook.copy", _BrowserCopy())


def stored_form(cell: Cell) -> dict[str, str | None]:
    return {"view": cell.view, "source": cell.source}


def keep_in_step(state: State) -> None:
    """Sends the server's changes to the browser's storage, and asks it for the open notebook."""
    copy, book = _copy(), state.get("book")

    def receive(report: str) -> None:
        given = json.loads(report)
        copy.book, copy.notebook = given["book"], given["notebook"]
        waiting = [change for change in copy.changes if change["id"] not in given["applied"]]
        copy.changes = [change for change in waiting if "cell" not in change]
        # The browser leaves a cell alone that was edited meanwhile, so its control is set again.
        for change in waiting:
            if "cell" in change and change["book"] == copy.book:
                with suppress(ConvlabError):
                    _set_stored_control(
                        change["cell"]["id"], change["name"], change["value"], change["id"]
                    )

    revision = (copy.notebook or {}).get("revision", "") if copy.book == book else None
    data = {"book": book, "revision": revision, "changes": copy.changes}
    html(page(script="notebookSync", data=data), "sync", receive)


def add_to_browser(name: str, cells: list[Cell]) -> None:
    """Has the browser store a new notebook, and open it."""
    change = {"id": uuid.uuid4().hex[:12], "name": name, "cells": list(map(stored_form, cells))}
    _copy().changes.append(change)


def _stored_cells() -> dict[str, dict[str, Any]]:
    """Returns the open notebook's cells as the browser will have them, once it has caught up."""
    copy = _copy()
    stored = {cell["id"]: cell for cell in (copy.notebook or {}).get("cells", [])[:MOST_CELLS]}
    changed = (one["cell"] for one in copy.changes if "cell" in one and one["book"] == copy.book)
    return stored | {cell["id"]: cell for cell in changed}


def _set_stored_control(key: str, name: str, value: str, change_id: str) -> None:
    if stored := _stored_cells().get(key):
        cell = with_value(Cell.of_source(stored["view"], stored["source"]), name, value)
        control = {"id": change_id, "book": _copy().book, "name": name, "value": value}
        _copy().changes.append(
            control | {"before": stored["source"], "cell": {"id": key, **stored_form(cell)}}
        )


def _stored_notebook(book: str) -> OpenNotebook | None:
    copy = _copy()
    if copy.book != book:
        return None
    if copy.notebook is None:
        raise ConvlabError(
            "this browser has no such notebook. It has been deleted, or is stored in another browser, "
            "where Copy link gives a link that opens anywhere"
        )
    if (version := copy.notebook["version"]) != STORAGE_VERSION:
        raise ConvlabError(
            f"the notebook has version {shown(version)}, and this convlab reads version {STORAGE_VERSION}"
        )
    cells = {
        key: Cell.of_source(one["view"], one["source"]) for key, one in _stored_cells().items()
    }
    return OpenNotebook(copy.notebook["name"], cells)


def _changes(state: State) -> dict[str, str]:
    """Returns the controls that a reader has set, each as `CELL.NAME`."""
    with suppress(ValueError, AttributeError, RecursionError):
        return {key: str(value) for key, value in json.loads(state.get("changes", "{}")).items()}
    raise ConvlabError("the link is damaged: its part changes= cannot be read")


def open_notebook(state: State) -> OpenNotebook | None:
    """Returns the notebook, or None until the browser has said what it has."""
    if "book" in state:
        return _stored_notebook(state["book"])
    if "text" not in state and "lesson" not in state:
        return None
    if "text" not in state and state["lesson"] not in lessons():
        raise ConvlabError(
            f"there is no lesson {shown(state['lesson'])}.{hint(state['lesson'], lessons())}"
        )
    listed = read_notebook(state.get("text") or lessons()[state["lesson"]])
    cells = {str(number): cell for number, cell in enumerate(listed, 1)}
    for key, value in _changes(state).items():
        number, _, name = key.partition(".")
        if number in cells and cells[number].view:
            cells[number] = with_value(cells[number], name, value)
    return OpenNotebook(title_of(listed), cells)


def set_control(state: State, key: str, name: str, value: str) -> None:
    if "book" not in state:
        # The latest change goes last, since new text for a case replaces what came before.
        changes = {k: v for k, v in _changes(state).items() if k != f"{key}.{name}"}
        state.set(changes=json.dumps(changes | {f"{key}.{name}": value}, separators=(",", ":")))
    elif _copy().book == state["book"]:
        _set_stored_control(key, name, value, uuid.uuid4().hex)
