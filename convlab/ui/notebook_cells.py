"""Draws a notebook's cells, and the controls that edit them."""

from collections.abc import Callable
from dataclasses import Field, fields, replace
from functools import partial
from typing import Any, Literal, get_args, get_origin

import streamlit as st

from convlab.notebook.cells import Cell, read_params, write_params
from convlab.notebook.prose import prose
from convlab.text.values import typed
from convlab.ui.component import html
from convlab.ui.pins import save_cells
from convlab.ui.show import show
from convlab.ui.state import State, showing_errors
from convlab.views.registry import find


class Draft:
    """The cells under the indices that they were drawn with, so that simultaneous edits all apply."""

    def __init__(self, cells: list[Cell]) -> None:
        self.cells, self.order = list(cells), list(range(len(cells)))

    def _save(self, undoable: bool = True) -> None:
        save_cells([self.cells[index] for index in self.order], undoable)

    def rewrite(self, index: int, undoable: bool = True, **changes: Any) -> None:
        self.cells[index] = replace(self.cells[index], **changes)
        self._save(undoable)

    def move(self, index: int, by: int) -> None:
        if index in self.order:
            place = self.order.index(index)
            self.order.insert(max(place + by, 0), self.order.pop(place))
            self._save()

    def add_below(self, index: int) -> None:
        if index in self.order:
            self.order.insert(self.order.index(index) + 1, len(self.cells))
            self.cells.append(Cell(text="Your text, with $x^2$."))
            self._save()

    def remove(self, index: int) -> None:
        self.order = [other for other in self.order if other != index]
        self._save()


def live_cell(state: State, draft: Draft, place: int, large: bool = False) -> None:
    cell = draft.cells[place]
    if not cell.view:
        html(prose(cell.text, large), f"text.{place}")
        return

    def change(**values: object) -> None:
        given = {
            name: str(value)
            for name, value in values.items()
            if name in find(cell.view or "").names
        }
        # A change of a control is not a step to undo.
        draft.rewrite(place, undoable=False, params={**draft.cells[place].params, **given})

    with showing_errors():
        view = find(cell.view)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            for item in fields(view.params):
                if item.name in cell.params:
                    key = f"{place}.{cell.view}.{item.name}"
                    _control(state, key, item, cell.params[item.name], change)
        show(cell.view, cell.params, f"cell.{place}", changed=change)


def _control(
    state: State, key: str, item: Field[object], text: str, change: Callable[..., None]
) -> None:
    def changed(value: object) -> None:
        change(**{item.name: value})

    value, low, high = typed(text), item.metadata.get("least", 0), item.metadata.get("most", 0)
    if item.type is int and isinstance(value, int) and low <= value <= high:
        state.widget(st.number_input, key, value, changed, item.name, low, high, width=130)
    elif get_origin(item.type) is Literal and text in (options := get_args(item.type)):
        state.widget(st.selectbox, key, text, changed, item.name, list(options), width=150)
    elif "\n" in text:
        state.widget(st.text_area, key, text, changed, item.name, height="content")
    else:
        width = "stretch" if item.name in ("sweep", "layers") or len(text) > 16 else 150
        state.widget(st.text_input, key, text, changed, item.name, width=width)


def editor(state: State, draft: Draft, place: int) -> None:
    cell = draft.cells[place]

    def rewrite(text: str) -> None:
        if cell.view:
            draft.rewrite(place, params=read_params(text))
        else:
            draft.rewrite(place, text=text)

    with st.container(horizontal=True, gap="xsmall"):
        for label, icon, allowed, action in (
            ("Up", "arrow_upward", place > 0, partial(draft.move, place, -1)),
            ("Down", "arrow_downward", place + 1 < len(draft.order), partial(draft.move, place, 1)),
            ("Add text below", "add", True, partial(draft.add_below, place)),
            ("Remove", "delete", True, partial(draft.remove, place)),
        ):
            key, icon = f"notebook.{label}.{place}", f":material/{icon}:"
            st.button(label, key, icon=icon, disabled=not allowed, on_click=action, type="tertiary")
    if cell.view:
        label, source = "Parameters, as NAME: VALUE", write_params(cell.params)
    else:
        label, source = "Markdown, with formulas between dollar signs", cell.text
    state.widget(st.text_area, f"source.{place}", source, rewrite, label, height="content")
