"""Cells, their controls, and their files."""

import json
import re

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from view_helpers import visible_text

import convlab
from convlab import ConvlabError
from convlab.notebook.captions import description
from convlab.notebook.cells import Cell, lessons, read_notebook, write_notebook
from convlab.notebook.controls import check_cell, controls_of, with_value
from convlab.notebook.html_export import to_html
from convlab.notebook.jupyter import to_jupyter
from convlab.notebook.prose import prose
from convlab.views.catalog.quiz import PATTERNS
from convlab.views.lab import python_lab
from convlab.views.registry import find, views

texts = st.text("ab %\\\n:#", max_size=30)
params = st.dictionaries(st.sampled_from(["sweep", "tile", "controls"]), texts)
cells = st.one_of(
    st.builds(Cell.of_source, st.sampled_from([None, "tiles"]), texts),
    st.builds(Cell.of_params, st.just("tiles"), params),
)


@given(st.lists(cells, max_size=5))
def test_a_notebook_survives_its_file(cells):
    text = write_notebook(cells)
    assert read_notebook(text) == read_notebook(text.replace("\n", "\r\n")) == cells


def test_a_bad_line_and_a_misspelt_name_are_kept_and_reported():
    cell = Cell.of_source("tiles", "tile: 3\noops\ntitle: Mine")
    assert (cell.params, cell.title) == ({"tile": "3"}, "Mine") and "oops" in cell.source
    with pytest.raises(ConvlabError, match="'oops' is left out"):
        check_cell(cell)
    with pytest.raises(ConvlabError, match=r"'tlie' is left out.*Did you mean tile\?"):
        check_cell(Cell("tiles", {"tlie": "3"}))
    with pytest.raises(ConvlabError, match=r"nothing called 'strde'.*Did you mean stride\?"):
        controls_of(Cell("tiles", controls="strde = 1..3"))


def test_a_typo_among_a_controls_values_is_reported_and_a_comma_may_separate_controls():
    for controls, message in [
        ("padding = 0, smae", "Did you mean same"),
        ("kernel = 5..1", "'5..1'"),
    ]:
        with pytest.raises(ConvlabError, match=message):
            check_cell(Cell("tiles", controls=controls))
    kernel, stride = controls_of(Cell("tiles", controls="kernel = 1, 3, stride = 1..2"))
    assert (kernel.options, stride.options) == (("1", "3"), ("1", "2"))


def test_controls_are_sliders_toggles_and_choices_with_only_possible_values():
    case = "op = conv; channels = 8; out_channels = 12; size = (4, 9); kernel = 3"
    cell = Cell(
        "tiles",
        {"sweep": case},
        controls="groups; kernel = 1..9; bias; padding; width = 1..4; case.tile",
    )
    found = {control.label: (control.kind, control.options) for control in controls_of(cell)}
    assert found["groups"] == ("slider", ("1", "2", "4")) and found["kernel"][1] == (
        "1",
        "2",
        "3",
        "4",
    )
    assert (found["bias"][0], found["padding"][0], found["width"][1]) == (
        "toggle",
        "choice",
        ("3", "4", "9"),
    )
    for name, value in (("width", "4"), ("bias", "true"), ("padding", "same"), ("case.tile", "2")):
        cell = with_value(cell, name, value)
    (row,) = convlab.cases(cell.params["sweep"])
    assert (row.case.output_size, row.case.bias, row.case.tile) == ((4, 4), True, (2, 2))


@pytest.mark.parametrize("name", [name for name, view in views().items() if view.page != "port"])
def test_a_view_at_its_defaults_has_controls_that_work(name):
    controls = controls_of(Cell(name))
    assert any(control.options[1:] for control in controls)
    for control in (one for one in controls if one.options and one.name != "backend"):
        changed = with_value(Cell(name), control.name, control.options[-1])
        assert {c.name: c.value for c in controls_of(changed)}[control.name] == control.options[-1]


def test_a_pinned_sweep_shows_the_settings_that_it_applies():
    cell = Cell(
        "heatmap",
        {"sweep": "op = conv; size = 9; kernel = 3; backend = torch", "backend": "fault_shifted"},
    )
    assert {control.name: control.value for control in controls_of(cell)}[
        "backend"
    ] == "fault_shifted"
    assert description(cell, python_lab()) == (
        "1 row of conv on fault_shifted · float32 · forward. This overrides the sweep's own backend"
    )


def exported_cells(html):
    return [
        json.loads(data)
        for data in re.findall(r"showFrames\(document[\w.]+, (.*?)\)</script>", html)
    ]


def test_an_export_has_frames_for_its_controls_and_no_question_that_cannot_be_tried():
    small = Cell(
        "shapes",
        {"sweep": "op = conv; size = 4; kernel = 3"},
        title="Mine",
        controls="kernel = 3..5",
        question="Slide it",
    )
    typed = Cell("stack", controls="layers", question="Type it")
    html = to_html(
        [small, Cell(text="Kept.\n\n**Try:** dropped\n\nAlso kept."), typed], python_lab()
    )
    first, second = exported_cells(html)
    assert [
        frame
        and "Mine" in frame
        and re.search(r"output (\S+?)<", json.loads(frame)["picture"]["body"])[1]
        for frame in first["frames"]
    ] == ["1×1×2", "1×1×1", None]
    assert (
        "input 1×1×4" in json.loads(first["frames"][0])["heading"]["body"]
        and not second["controls"]
    )
    assert [
        word in html for word in ("Slide it", "Also kept", "Type it", "Try:\\u003c/strong> dropped")
    ] == [True, True, False, False]


@pytest.mark.parametrize("name", lessons())
def test_a_lesson_runs_in_jupyter(name):
    cells = read_notebook(lessons()[name])
    book = nbformat.reads(to_jupyter(cells), 4)
    nbformat.validate(book)
    first, *code = (cell.source for cell in book.cells if cell.cell_type == "code")
    exec(first, names := {})
    for source, cell in zip(code, (cell for cell in cells if cell.view), strict=True):
        assert (
            eval(source, names).to_json()
            == find(cell.view).draw(cell.params, python_lab()).to_json()
        )
        assert any(cell.title in one.source for one in book.cells)


def test_aligned_formulas_have_a_row_for_each_line():
    assert prose(r"$$\begin{aligned} a &= b \\ c &= d \end{aligned}$$").body.count("<mtr>") == 2


def bad_elements(picture):
    return [plane["layers"][0] < 0 for plane in picture.data["planes"]]


# What each fault's sentence says, of the failing positions and the failing (batch, channel) slices.
CLAIMS = {
    "fault_partial_tile": lambda at, slices: (
        at[:, -1].all() and not at[:, :-3].any() and slices.all()
    ),
    "fault_replicate_border": lambda at, _: (
        at[[0, -1]].all() and at[:, [0, -1]].all() and not at[1:-1, 1:-1].any()
    ),
    "fault_half_sum": lambda at, slices: at.all() and slices.all(),
    "fault_channel_tail": lambda at, slices: (
        at.all() and slices[:, 4:].all() and not slices[:, :4].any()
    ),
    "fault_tile_seam": lambda at, _: at[:, 7::8].all() and at.sum() == at[:, 7::8].size,
    "fault_one_term": lambda at, slices: at.sum() == slices.sum() == 1,
    "fault_row_wrap": lambda at, _: at[:, [0, -1]].all() and not at[:, 1:-1].any(),
    "fault_batch_stride": lambda at, slices: (
        at.all() and slices[-1].all() and not slices[:-1].any()
    ),
    "fault_flipped_kernel": lambda at, slices: at.all() and slices.all(),
}


@pytest.mark.parametrize("seed", range(5))
def test_every_puzzle_fails_with_the_pattern_that_its_answer_describes(seed):
    faults = []
    for puzzle in range(1, 10):
        picture = convlab.view("quiz", seed=seed, puzzle=puzzle)
        text, reply = visible_text(picture), picture.data["replies"][picture.data["right"]]
        faults.append(fault := re.search(r"(?:✕ wrong|≈ imprecise) (fault_\w+)", text)[1])
        assert reply == f"You are right. {PATTERNS[fault]}" and CLAIMS[fault](
            *bad_elements(picture)
        )
        largest, typical = (
            picture.data["panels"][0]["scale"]["over"][1],
            float(re.search(r"±([\d.]+\d)", text)[1]),
        )
        assert (largest < typical / 20) == (fault == "fault_half_sum") or fault == "fault_one_term"
    assert sorted(faults) == sorted(PATTERNS)
