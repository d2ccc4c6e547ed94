"""This page shows one cell by itself, for a slide."""

from convlab.notebook.cells import Cell
from convlab.notebook.controls import with_value
from convlab.ui.frame import add_style
from convlab.ui.notebook_cells import draw_cell
from convlab.ui.state import State, showing_errors
from convlab.views.registry import find

state = State.of("view")
add_style("alone.css")


def linked_cell() -> Cell:
    if "text" in state:
        return Cell(text=state["text"])
    view = find(state.get("view", "tiles"))
    descriptions = {name: state[name] for name in ("title", "controls") if name in state}
    return Cell.of_params(view.name, view.select_params(state) | descriptions)


def set_control(name: str, value: str) -> None:
    # An empty parameter can differ from its default, so it is kept.
    state.update(with_value(linked_cell(), name, value).params)
    state.set()


with showing_errors():
    if state.is_complete:
        draw_cell(state, linked_cell(), "alone", set_control, "embed")
