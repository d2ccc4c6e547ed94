import _thread
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass

import nbformat
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import runs
from torch.nn import functional as F

import convlab
from convlab import Case, ConvlabError
from convlab.notebook.cells import Cell, lessons, read_notebook, write_notebook
from convlab.notebook.exports import to_jupyter
from convlab.notebook.prose import prose
from convlab.problem.row import Row
from convlab.tiles.coverage import kinds, tile_costs
from convlab.tiles.gemm import Gemm, gemm_of, schedule, tile_in_name
from convlab.tiles.receptive import stacked
from convlab.views.catalog.errors import ErrorParams
from convlab.views.heatmap_data import MOST_CELLS, ReducedPlane
from convlab.views.lab import Lab, Memo, SweepParams
from convlab.views.registry import find, views
from convlab.views.timing import Timing
from convlab.views.uploaded import draw_uploaded


def shown(picture):
    return (
        json.dumps(picture.payload(), allow_nan=False, ensure_ascii=False)
        if hasattr(picture, "payload")
        else picture.to_json()
    )


@pytest.mark.parametrize("name", views())
def test_every_view_draws_with_no_parameters_and_displays_itself(name):
    picture = convlab.view(name)
    assert len(shown(picture)) > 100 and picture._repr_html_()


@settings(max_examples=60)
@given(runs())
def test_any_case_gives_a_picture_or_a_message(run):
    sweep = f"{Row(run[0]).text}; direction = {run[1]}"
    assert all(shown(convlab.view(name, sweep=sweep)) for name in ("shapes", "tiles", "errors"))
    for name in set(views()) - {"shapes", "tiles", "errors", "explain", "compare"}:
        if find(name).page in ("explore", "tiles"):
            with suppress(ConvlabError):
                assert shown(convlab.view(name, sweep=sweep))


def test_shapes_shows_the_cases_own_numbers():
    text = shown(
        convlab.view(
            "shapes", sweep="op = conv; size = 10; kernel = 3; stride = 4; padding = ((1, 0),)"
        )
    )
    assert "⌊(10 + 1 + 0 − 3) / 4⌋ + 1 = <b>3</b>" in text
    (axis,) = Case(op="conv", size=7, kernel=2, stride=3, padding=((1, 0),)).axes
    assert "".join(kind[0] for kind in kinds(axis)) == "piuiiuii"


def test_a_large_plane_keeps_its_worst_element():
    sheet, scores = ReducedPlane((901, 1403), companions=1), np.zeros((901, 1403))
    scores[677, 1402] = 5
    for start in range(0, 901, 113):
        sheet.add(
            (slice(start, None), slice(0, None)),
            scores[start : start + 113],
            -scores[start : start + 113],
        )
    at = (677 // sheet.step[0], 1402 // sheet.step[1])
    assert sheet.layers[0].size <= MOST_CELLS and sheet.layers[:, *at].tolist() == [5, -5]


def test_runs_of_one_case_are_compared():
    sweep = {"sweep": "op = conv; size = [8, 9]; kernel = 3; backend = [im2col, fault_last_tap]"}
    assert "Fastest passing run of 2 cases: im2col 2." in shown(convlab.view("fastest", **sweep))
    assert [trace.name.partition(":")[0] for trace in convlab.view("speed", **sweep).data] == [
        "fault_last_tap",
        "im2col",
    ]
    maps = convlab.view("compare", against="float16,fft/float64").data["maps"]
    assert len(maps) == 3 and len({m["scale"]["top"] for m in maps}) == 1


def test_a_cache_is_bounded_and_computes_once():
    memo, calls = Memo(2, lambda _: 1), []
    for key in "aabca":
        memo.fetch(key, lambda key=key: calls.append(key))
    assert calls == list("abca")


def test_gemm_sizes_and_waves():
    case = Case(op="conv", batch=2, channels=6, out_channels=8, groups=2, size=(7, 7), kernel=3)
    sizes = [gemm_of(case, d) for d in ("forward", "backward_data", "backward_weight")]
    assert sizes == [Gemm(50, 4, 27, 2), Gemm(98, 3, 36, 2), Gemm(27, 4, 50, 2)]
    plans = [schedule(Gemm(side, side, 1), (256, 128), 108) for side in (1792, 1793)]
    assert [(plan.tiles, plan.waves) for plan in plans] == [(98, 1), (120, 2)]
    assert tile_in_name("sm90_xmma_fprop_implicit_gemm_f16f16_tilesize128x64x32_stage4") == (
        128,
        64,
    )
    assert tile_costs(Case(op="conv", size=10, kernel=3), 4) == (12 / 10, 1 - 4 / 6, 10)


def test_waves_take_the_tile_of_the_kernel_that_ran():
    @dataclass(frozen=True)
    class Canned(Lab):
        def ask(self, request, runs=3):
            return Timing(132, "Cudnn, implicit_gemm_tilesize64x32x64", request.case.batch / 10)

    figure = find("waves").draw({"gpu": "this device"}, Canned())
    assert "tiles of 64×32" in figure.layout.title.text and figure.data[-1].name == "measured"


@pytest.mark.cuda
def test_waves_are_measured_on_cuda():
    assert min(convlab.view("waves", gpu="this device").data[-1].y) > 0


def test_the_receptive_field_is_what_a_gradient_reaches():
    rest = [
        {"op": "avg_pool", "kernel": 2, "stride": 2},
        {"op": "conv", "kernel": 3, "dilation": 3},
    ]
    *_, last = stacked(Case(op="conv", size=60, kernel=5, stride=2), rest)
    x = torch.ones(1, 1, 60, requires_grad=True)
    y = F.conv1d(
        F.avg_pool1d(F.conv1d(x, torch.ones(1, 1, 5), stride=2), 2), torch.ones(1, 1, 3), dilation=3
    )
    y[0, 0, 0].backward()
    assert (last.field, last.case.output_shape) == ((int(x.grad.nonzero().max()) + 1,), y.shape)


texts = st.text("ab %\\\n:#", max_size=30)
cells = st.builds(Cell, text=texts.map(lambda text: text.strip("\n"))) | st.builds(
    Cell, st.just("tiles"), st.dictionaries(st.sampled_from(["sweep", "tile"]), texts)
)


@given(st.lists(cells, max_size=5))
def test_a_notebook_survives_its_file(cells):
    text = write_notebook(cells)
    assert read_notebook(text) == read_notebook(text.replace("\n", "\r\n")) == cells


@pytest.mark.parametrize("name", lessons())
def test_a_lesson_has_something_to_try_and_runs_in_jupyter(name):
    book = nbformat.reads(to_jupyter(read_notebook(lessons()[name])), 4)
    nbformat.validate(book)
    first, *code = (cell.source for cell in book.cells if cell.cell_type == "code")
    exec(first, names := {})
    assert (
        "**Try:**" in lessons()[name]
        and code
        and all(shown(eval(source, names)) for source in code)
    )


def test_text_from_a_link_stays_text():
    hostile = (
        "![a](http://a.example/x) <script>1</script> <img src=x> [b](javascript:alert(1)) "
        r"$\text{<img src=x onerror=1>}$ $\href{javascript:1}{c}$ $\frac{1}{2}$ $\frac{$"
    )
    body = prose(hostile).body
    assert "<mfrac>" in body and not re.search(r"<(img|script)|<[^>]*(javascript|onerror)", body)
    book = json.loads(to_jupyter([Cell(text=hostile), Cell("x')\nimport os#", {"sweep": "'"})]))
    assert not re.search(r"!\[|<img", "".join(book["cells"][1]["source"]))
    with pytest.raises(ConvlabError, match="there is no view"):
        exec("".join(book["cells"][2]["source"]), {"convlab": convlab})


def test_uploaded_tensors_with_a_wrong_index_are_drawn():
    (row,) = convlab.cases("op = max_pool; size = (2, 4); kernel = 2; stride = 2; indices = true")
    x = np.arange(8.0).reshape(1, 1, 2, 4)
    arrays = {"x": x, "out": x[..., 1:, 1::2], "indices": np.array([[[[5, 0]]]])}
    picture = draw_uploaded(row, ErrorParams(), arrays)
    assert "An index is wrong" in picture.body and picture.script == "heatmaps"


def test_an_interrupt_stops_the_sweep_that_a_view_waits_for():
    lab, params = Lab(), SweepParams("op = conv; size = range(9000, 40000); kernel = 3")
    sweep_table = lab.sweep_table(params.read())
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        lab.results(params)
    assert sweep_table.job.cancelled
