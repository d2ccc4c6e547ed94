import _thread
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
import torch
from helpers import eventually
from hypothesis import given, settings
from strategies import runs
from torch.nn import functional as F
from view_helpers import upload_view, visible_text

import convlab
from convlab import Case, ConvlabError
from convlab.notebook.cells import Cell
from convlab.notebook.jupyter import to_jupyter
from convlab.notebook.prose import prose
from convlab.problem.row import Row
from convlab.tiles.coverage import position_kinds
from convlab.tiles.gemm import Gemm, gemm_of, schedule, tile_in_name
from convlab.tiles.receptive import stack_layers
from convlab.views.lab import Lab, Memo, SweepParams
from convlab.views.markup import Markup, joined, tag
from convlab.views.registry import find, views
from convlab.views.timing import Timing


def shown(picture):
    return json.dumps(json.loads(picture.to_json()), ensure_ascii=False)


# Lavin and Gray's Bᵀ for F(4, 3).
BT = "4 0 −5 0 1 0 0 −4 −4 1 1 0 0 4 −4 −1 1 0 0 −2 −1 2 1 0 0 2 −1 −2 1 0 0 4 0 −5 0 1"
# Explore's default case is a 3×3 conv from 2×4×11×14 to 8 channels, with padding 1 and 2 groups.
# Port's is Keras's "same" for 8×8, kernel 3 and stride 2, which pads by 1 in all, at the end.
# The default sweep has 3 · 2 channel counts, 6 kernels, and 2 paddings, strides and dilations.
DEFAULT_TEXTS = {
    "verdict": ["✓ rounding torch · float32 · forward", "of its budget"],
    "errors": ["reference float64", "result float32", "share of budget"],
    "compare": ["torch · float32 · forward ✓ rounding", " float16 ", " bfloat16 ", "on one scale"],
    "explain": ["✓ rounding There is no failure to explain."],
    "shapes": [
        "weight 8×2×3×3",
        "output 2×8×11×14",
        f"{2 * (2 * 8 * 11 * 14) * (2 * 3 * 3) / 1000:.1f} k FLOPs",
        f"{8 * 2 * 3 * 3} parameters",
    ],
    # 3 · 4 tiles, of which 2 · 3 are full.
    "tiles": [f"12 tiles of 4×4, 6 partial: {11 * 14 / (12 * 16):.0%} of their cells"],
    "walk": ["input 0 input 1 weight 0 weight 1 output"],
    "picture": ["sobel-x -1 0 1 -2 0 2 -1 0 1"],
    # The receptive field is 3, then 3 + 1, 4 + 2 · 2 and 8 + 4 · 2.
    "stack": ["2×8×11×14 3×3 1×1", "2×8×5×7 4×4 2×2", "2×16×5×7 8×8 2×2", "2×16×5×7 16×16 2×2"],
    "code": ["F.conv2d(x, weight, padding=1, groups=2)", "pads=[1, 1, 1, 1]"],
    "equivalents": ["F.pad(x, (0, 1, 0, 1))", "pads=[0, 0, 1, 1]"],
    "solve": ["nn.Conv2d(3, 8, 3, stride=2, padding=1)", "(0, 1) pads the input at the end"],
    "layers": ["padding='same') 1×3×8×8 1×8×4×4"],
    # The sums of 1, 2, … 8 in threes, with a zero at the end and with a zero at the start.
    "pitfalls": ["the same shape, but other values", "6 12 18 15", "3 9 15 21"],
    "quiz": ["Puzzle 1 of 9.", "convlab's report on the kernel"],
    "counts": [f"✓ {3 * 2 * 6 * 2**3} rounding torch · float32 · forward"],
    "rows": ["1 to 50 of 288 rows", "0 ✓ rounding conv 3×3 4 8 1×1 1×1 0 2×8×21×22"],
    "failures": ["210 rows are wrong", "A product is missing."],
    "causes": ["last partial tile along the width", "output width is not a multiple of 4"],
    "diagnosis": ["✓ rounding There is no failure to explain."],
    "heatmap": ["passing, and the worst share of a budget"],
    "sizes": ["output size width height"],
    "speed": ["time (ms) largest error", "torch: "],
    "fastest": ["Fastest passing run of 288 cases: torch 288."],
    # 4 · 3 tiles of 16×4, and each of the 9 taps copies the input.
    "gemm": [
        f"M = {2 * 5 * 6} rows",
        "N = 10 columns",
        f"K = {3 * 3 * 3} terms",
        "9× the input",
        "12 tiles",
    ],
    "waves": [f"{128 * 14 * 14:,}×256: {98 * 2} tiles of 256×128, 2 waves on 108 SMs"],
    "halo": ["times the input is read halo's share of the reads"],
    "matrices": [f"Bᵀ {BT} ", "Aᵀ 1 1 1 1 1 0 0 1 −1 2 −2 0 ", f"{6 * 6} for {4 * 4 * 3 * 3}"],
    "steps": ["1. Input transform of F(4, 3)", f"Bᵀ {BT} "],
    "savings": [f"tile of {m}, up to {(3 * m / (m + 2)) ** 2:.3g}×" for m in (2, 4, 6)],
    "positions": ["each position of a F(4, 3) tile"],
    "growth": ["direct 2 3 4 5 6 7 8", "float32 float16 bfloat16 float64 float32, Barabasz"],
    "audit": ["drift", "No kernel is wrong on these inputs in the 6 layers", "All 15 layers"],
    "features": ["local error", "bits of headroom"],
    "staircase": ["sum × multiplier float single double they part"],
    "ranges": ["x uses 256 of 256 integers; its zero point is 91"],
    "saturation": ["weight_bits outputs that are wrong if pairs saturate"],
    "points": ["3.29e-07 in float32 0, 1, −1, 1/2, −2, ∞", "default 0, 1, −1, 2, −2, ∞"],
}


@pytest.mark.parametrize("name", views())
def test_every_view_shows_its_facts_with_no_parameters_and_displays_itself(name):
    needs_fault = name in ("failures", "causes")
    picture = convlab.view(name, **{"backend": "fault_partial_tile"} if needs_fault else {})
    text = visible_text(picture)
    assert DEFAULT_TEXTS[name] and [fact for fact in DEFAULT_TEXTS[name] if fact not in text] == []
    assert re.search(r"<iframe srcdoc=.*mount\(|Plotly\.newPlot", picture._repr_html_(), re.DOTALL)


def test_the_default_planes_hold_the_right_numbers():
    used, want, got = convlab.view("errors").data["planes"][0]["layers"]
    assert want.shape == (11, 14) and want.std() > 0.5 and 0 < used.max() <= 1
    assert got == pytest.approx(want, abs=1e-5)
    x, y = (
        torch.tensor(plane["values"]).float() for plane in convlab.view("picture").data["planes"]
    )
    sobel = torch.tensor([[[[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]]])
    assert x.std() > 0 and torch.allclose(F.conv2d(x[None], sobel, padding=1)[0], y, atol=1e-5)


def test_the_default_sweep_plots_hold_the_right_numbers():
    widths, heights = set(), set()
    for fh, wider, padded, stride, dilation in product((3, 5, 7), (0, 1), (0, 1), (1, 2), (1, 2)):
        fw = fh + wider
        x, weight = torch.zeros(1, 23, 24), torch.zeros(1, 1, fh, fw)
        y = F.conv2d(x, weight, None, stride, fw // 2 if padded else 0, dilation)
        heights.add(y.shape[1])
        widths.add(y.shape[2])
    assert [set(trace.y) for trace in convlab.view("sizes").data] == [widths, heights]
    heatmap = convlab.view("heatmap").data
    (used,), (rows, columns) = heatmap["planes"][0]["layers"], heatmap["panels"][0]["axes"]
    assert used.shape == (3, 6) and ((used > 0) & (used < 1)).all()
    assert rows == ("channels", ["4", "8", "16"])
    assert columns == ("kernel", ["3×3", "3×4", "5×5", "5×6", "7×7", "7×8"])
    rows = [row for trace in convlab.view("speed").data for row in trace.customdata]
    assert sorted(rows) == list(range(288))


def test_the_default_tile_plots_hold_the_right_numbers():
    # An output of 5 needs two tiles of 6 multiplications on each axis.
    assert convlab.view("savings").data[2].y[3:5] == (4, (5 * 3 / 12) ** 2)
    numbers = re.findall(r"-?\d+", visible_text(convlab.view("steps")).replace("−", "-"))
    bt, d, v = np.array(numbers[-3 * 36 :], int).reshape(3, 6, 6)
    assert d.any() and (bt @ d @ bt.T == v).all()
    # The last row of Aᵀ has the largest entries, so the last output has the largest error.
    errors = convlab.view("positions").data["planes"][0]["layers"][0]
    assert errors.shape == (4, 4) and 1e-7 < errors[3, 3] == errors.max() < 1e-5
    # Barabasz et al. give 4.63e-8 for direct convolution, and float16 has 13 fewer bits.
    single, half = (float(t.hovertext[0].split()[-1]) for t in convlab.view("growth").data[:2])
    assert (single, half) == pytest.approx((4.63e-8, 4.63e-8 * 2**13), rel=0.05)


@settings(max_examples=60)
@given(runs())
def test_any_case_gives_a_picture_or_a_message(run):
    sweep = f"{Row(run[0]).text}; direction = {run[1]}"
    shape = "×".join(map(str, run[0].output_shape))
    assert f"output {shape}" in visible_text(convlab.view("shapes", sweep=sweep))
    # `shown` raises if a view's data is not valid JSON.
    for name in ("shapes", "tiles", "errors"):
        shown(convlab.view(name, sweep=sweep))
    for name in set(views()) - {"shapes", "tiles", "errors", "explain", "compare"}:
        if find(name).page in ("explore", "tiles"):
            with suppress(ConvlabError):
                shown(convlab.view(name, sweep=sweep))


def test_shapes_shows_the_cases_own_numbers():
    text = shown(
        convlab.view(
            "shapes", sweep="op = conv; size = 10; kernel = 3; stride = 4; padding = ((1, 0),)"
        )
    )
    assert "⌊(10 + 1 + 0 − 3) / 4⌋ + 1 = <b>3</b>" in text
    (axis,) = Case(op="conv", size=7, kernel=2, stride=3, padding=((1, 0),)).axes
    assert "".join(kind[0] for kind in position_kinds(axis)) == "piuiiuii"


def test_runs_of_one_case_are_compared():
    sweep = {"sweep": "op = conv; size = [8, 9]; kernel = 3; backend = [im2col, fault_last_tap]"}
    assert "Fastest passing run of 2 cases: im2col 2." in shown(convlab.view("fastest", **sweep))
    assert [trace.name.partition(":")[0] for trace in convlab.view("speed", **sweep).data] == [
        "fault_last_tap",
        "im2col",
    ]
    panels = convlab.view("compare", against="float16,fft/float64").data["panels"]
    assert len(panels) == 3 and len({panel["scale"]["within"] for panel in panels}) == 1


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
    *_, last = stack_layers(Case(op="conv", size=60, kernel=5, stride=2), rest)
    x = torch.ones(1, 1, 60, requires_grad=True)
    y = F.conv1d(
        F.avg_pool1d(F.conv1d(x, torch.ones(1, 1, 5), stride=2), 2), torch.ones(1, 1, 3), dilation=3
    )
    y[0, 0, 0].backward()
    assert (last.field, last.case.output_shape) == ((int(x.grad.nonzero().max()) + 1,), y.shape)


def test_markup_escapes_text_once_and_attributes_always():
    inner = tag("b", "<&>", None, [1, ["'"]], title=Markup('"'))
    assert inner == '<b title="&#34;">&lt;&amp;&gt;1&#39;</b>'
    assert joined(["<", tag("p.a.b", inner)]) == f'&lt;<p class="a b">{inner}</p>'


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
    assert "An index is wrong" in upload_view("verdict", row.text, arrays).body
    errors = upload_view("errors", row.text, arrays).data["planes"][0]["layers"][0]
    assert errors.tolist() == [[0, -np.inf]]


def test_an_interrupt_stops_the_sweep_that_a_view_waits_for():
    lab, params = Lab(), SweepParams("op = conv; size = range(9000, 40000); kernel = 3")
    table = lab.sweep_table(params.read())

    def interrupt():
        eventually(lambda: table.done)
        _thread.interrupt_main()

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        lab.results(params)
    assert table.job.cancelled
