"""A notebook's cells on the page: live, and with the controls that edit them."""

from collections.abc import Callable
from dataclasses import Field, fields, replace
from functools import partial
from typing import Any, Literal, get_args, get_origin

import streamlit as st

from convlab.notebook.cells import Cell, read_params, write_params
from convlab.notebook.prose import prose
from convlab.text.values import typed
from convlab.ui.pins import keep
from convlab.ui.show import html, show
from convlab.ui.state import State, explained
from convlab.views.registry import find


class Draft:
    """Cells by the place where they were drawn, so that edits that arrive together all apply."""

    def __init__(self, cells: list[Cell]) -> None:
        self.cells, self.order = list(cells), list(range(len(cells)))

    def _keep(self, undoable: bool = True) -> None:
        keep([self.cells[drawn] for drawn in self.order], undoable)

    def rewrite(self, drawn: int, undoable: bool = True, **changes: Any) -> None:
        self.cells[drawn] = replace(self.cells[drawn], **changes)
        self._keep(undoable)

    def move(self, drawn: int, by: int) -> None:
        if drawn in self.order:
            place = self.order.index(drawn)
            self.order.insert(max(place + by, 0), self.order.pop(place))
            self._keep()

    def add_below(self, drawn: int) -> None:
        if drawn in self.order:
            self.order.insert(self.order.index(drawn) + 1, len(self.cells))
            self.cells.append(Cell(text="Your text, with $x^2$."))
            self._keep()

    def remove(self, drawn: int) -> None:
        self.order = [other for other in self.order if other != drawn]
        self._keep()


def live_cell(state: State, draft: Draft, place: int, large: bool = False) -> None:
    cell = draft.cells[place]
    if not cell.view:
        html(prose(cell.text, large), f"text.{place}")
        return

    def change(**values: object) -> None:
        given = {name: str(value) for name, value in values.items()}
        draft.rewrite(place, undoable=False, params={**draft.cells[place].params, **given})

    with explained():
        view = find(cell.view)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            for item in fields(view.params):
                if item.name in cell.params:
                    _control(
                        state,
                        f"{place}.{cell.view}.{item.name}",
                        item,
                        cell.params[item.name],
                        change,
                    )
        show(cell.view, cell.params, f"cell.{place}", changed=change)


def _control(
    state: State, key: str, item: Field[object], text: str, change: Callable[..., None]
) -> None:
    def changed(value: object) -> None:
        change(**{item.name: value})

    value = typed(text)
    if (
        item.type is int
        and isinstance(value, int)
        and item.metadata["least"] <= value <= item.metadata["most"]
    ):
        state.widget(
            st.number_input,
            key,
            value,
            changed,
            item.name,
            item.metadata["least"],
            item.metadata["most"],
            width=130,
        )
    elif get_origin(item.type) is Literal and text in get_args(item.type):
        state.widget(
            st.selectbox, key, text, changed, item.name, list(get_args(item.type)), width=150
        )
    elif "\n" in text:
        state.widget(st.text_area, key, text, changed, item.name, height="content")
    else:
        state.widget(
            st.text_input,
            key,
            text,
            changed,
            item.name,
            width="stretch" if item.name in ("sweep", "layers") or len(text) > 16 else 150,
        )


def editor(state: State, draft: Draft, place: int) -> None:
    cell = draft.cells[place]

    def rewritten(text: str) -> None:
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
            st.button(
                label,
                key=f"notebook.{label}.{place}",
                icon=f":material/{icon}:",
                disabled=not allowed,
                on_click=action,
                type="tertiary",
            )
    label = (
        "Parameters, as NAME: VALUE"
        if cell.view
        else "Markdown, with formulas between dollar signs"
    )
    state.widget(
        st.text_area,
        f"source.{place}",
        write_params(cell.params) if cell.view else cell.text,
        rewritten,
        label,
        height="content",
    )
