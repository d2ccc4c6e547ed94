"""A notebook's cells on the page: live, and with the controls that edit them."""

from collections.abc import Callable
from dataclasses import Field, fields, replace
from functools import partial
from typing import Literal, get_args, get_origin

import streamlit as st

from convlab.notebook.cells import Cell, read_params, write_params
from convlab.notebook.prose import prose
from convlab.ui.pins import keep
from convlab.ui.show import html, show
from convlab.ui.state import State, explained
from convlab.values import typed
from convlab.views.registry import find


def _put(cells: list[Cell], place: int, *new: Cell, count: int = 1, undoable: bool = True) -> None:
    keep([*cells[:place], *new, *cells[place + count :]], undoable)


def live_cell(state: State, cells: list[Cell], place: int, large: bool = False) -> None:
    cell = cells[place]
    if not cell.view:
        html(prose(cell.text, large), f"text.{place}")
        return

    def change(**values: object) -> None:
        _put(
            cells,
            place,
            replace(cell, params={**cell.params, **{n: str(v) for n, v in values.items()}}),
            undoable=False,
        )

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


def editor(state: State, cells: list[Cell], place: int) -> None:
    cell = cells[place]

    def rewritten(text: str) -> None:
        _put(
            cells, place, replace(cell, params=read_params(text)) if cell.view else Cell(text=text)
        )

    with st.container(horizontal=True, gap="xsmall"):
        for label, icon, allowed, action in (
            (
                "Up",
                "arrow_upward",
                place > 0,
                partial(_put, cells, place - 1, cell, cells[place - 1], count=2),
            ),
            (
                "Down",
                "arrow_downward",
                place + 1 < len(cells),
                partial(_put, cells, place, *cells[place + 1 : place + 2], cell, count=2),
            ),
            (
                "Add text below",
                "add",
                True,
                partial(_put, cells, place, cell, Cell(text="Your text, with $x^2$.")),
            ),
            ("Remove", "delete", True, partial(_put, cells, place)),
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
