"""Draws Explore's choice of views, and the controls that belong to each view."""

from contextlib import suppress
from itertools import islice

import streamlit as st

from convlab.problem.row import Row, statements
from convlab.sweeps.case_edits import first_values
from convlab.sweeps.links import Link
from convlab.sweeps.sources import from_text
from convlab.text.errors import ConvlabError
from convlab.text.units import shape_text
from convlab.ui import address
from convlab.ui.case_form import setting_options
from convlab.ui.state import State
from convlab.ui.uploads import uploaded_file, uploader
from convlab.views.catalog.errors import MEASURES, usual_rivals
from convlab.views.catalog.picture import FILTERS, read_picture, takes_pictures
from convlab.views.catalog.stack import StackParams
from convlab.views.catalog.walk import has_windows
from convlab.views.glossary import MEANINGS
from convlab.views.lab import CaseParams
from convlab.views.planes import JudgedResult
from convlab.views.registry import titles
from convlab.views.sweep_table import MOST_COMPARED
from convlab.views.tensor_files import fitted_case, read_arrays
from convlab.views.uploads import Upload

_VIEWS = ("shapes", "tiles", "errors", "compare", "explain", "walk", "picture", "stack", "code")
_APPLIES = {"walk": has_windows, "picture": takes_pictures}


def view_tabs(state: State, row: Row) -> str:
    """Offers the views that can show this case, and the one that is open."""
    lacking = [name for name, applies in _APPLIES.items() if not applies(row.case)]
    return state.tabs(
        "view", titles(*(n for n in _VIEWS if n not in lacking or n == state.get("view")))
    )


def view_controls(state: State, row: Row, name: str) -> None:
    case, direction = row.case, row.settings.direction
    if name in ("errors", "compare"):
        if not row.settings.is_quantized:
            state.choice("measure", "measure", MEASURES, width=160)
        default = "worst" if name == "errors" else "all"
        state.text("slice", "slice", placeholder=default, help=MEANINGS["slice"], width=85)
    if name in ("tiles", "errors", "compare") and has_windows(case):
        state.text("tile size", "tile", placeholder=shape_text(case.tile or [4]), width=75)
    if name == "tiles" and case.rank == 3:
        depths = case.result_shape(direction)[2]
        if not has_windows(case) and direction != "forward":
            depths = case.tile_counts[0] * case.alphas[0]
        state.number("depth", "depth", 0, 0, depths - 1, width=130)
    if name == "compare":
        options = setting_options()
        words = [word for n in ("dtype", "backend", "layout", "device") for word in options[n]]
        state.multiselect(
            "against", "against", words, usual_rivals(row), max_selections=MOST_COMPARED
        )
    if name == "errors":
        tensor_uploader(state, row)
    if name == "picture":
        if case.operator.has_weight:
            state.choice("filter", "filter", list(FILTERS), width=165)
        uploader(state, "image", "Your own picture", lambda file: read_picture(file.data))
        uploaded_file(state, "image")
    if name == "stack":
        state.number("layers like the case", "repeat", 1, 1, 32, width=150)
        state.text("Further layers, one to a line", "layers", StackParams.layers, st.text_area)


def tensor_uploader(state: State, row: Row) -> None:
    def take(file: Upload) -> None:
        read_arrays(file.data)
        # The default case is nobody's choice, so the file decides.
        if state["sweep"] == CaseParams.sweep:
            _fit_case(state, file)

    arrays = ", ".join([*row.case.tensor_shapes(row.settings.direction), "out"])
    arrays += ", and the scales and zero points" if row.settings.is_quantized else ""
    uploader(state, "upload", f"Your own result: an .npz of {arrays}", take)


def _fit_case(state: State, file: Upload) -> None:
    state.set(sweep=statements(fitted_case(first_values(state["sweep"]), file)))


def upload_buttons(state: State, row: Row | None, result: JudgedResult | None) -> None:
    """Offers to remove the uploaded tensors, and to fit the case to them."""
    file = uploaded_file(state, "upload")
    if file and row and not (result and result.elements):
        st.button(
            "Take the case's shapes from it", type="primary", on_click=_fit_case, args=(state, file)
        )
    if file:
        st.caption(
            "The file gives the inputs and the result, which decides the dtype. It does not hold "
            "the operator, the stride, the padding or the dilation, so check those."
        )


def other_rows_note(text: str) -> None:
    """Says that only the first row is shown, if the text has several."""
    with suppress(ConvlabError):
        if len(list(islice(from_text(text).rows(), 2))) > 1:
            href = f"sweep?{address.query_of(Link('sweep', {'sweep': text}))[0]}"
            label = "This text has several rows, and the first is shown. Run them all as a sweep"
            st.button(
                label,
                type="tertiary",
                icon=":material/arrow_forward:",
                on_click=address.go,
                args=[href],
            )
