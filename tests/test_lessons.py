"""Each lesson's claims hold in its own cells, at values that its controls offer."""

import re
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from view_helpers import visible_text

import convlab
from convlab.backends._load import load
from convlab.judge.trial import Trial
from convlab.notebook.captions import description
from convlab.notebook.cells import lessons, read_notebook, title_of
from convlab.notebook.controls import all_controls, check_cell, controls_of, with_value
from convlab.problem.settings import Settings
from convlab.views.catalog.network import audit_of
from convlab.views.catalog.quiz import PATTERNS
from convlab.views.lab import python_lab
from convlab.views.registry import find

CELLS = {name: read_notebook(text) for name, text in lessons().items()}
VIEW_CELLS = {cell.title: cell for cells in CELLS.values() for cell in cells if cell.view}


def moved(title, **controls):
    """Returns a lesson's cell after its controls have been set, in order, to values that they offer."""
    cell = VIEW_CELLS[title]
    for name, value in controls.items():
        assert str(value) in {control.name: control.options for control in controls_of(cell)}[name]
        cell = with_value(cell, name, str(value))
    return cell


def drawn(title, **controls):
    cell = moved(title, **controls)
    return find(cell.view).draw(cell.params, python_lab())


def case_of(title, **controls):
    return convlab.cases(moved(title, **controls).params["sweep"])[0].case


def says(title, *parts):
    return all(part in VIEW_CELLS[title].answer for part in parts)


def test_lessons_are_numbered_and_every_question_has_an_answer():
    assert [title_of(cells).partition(".")[0] for cells in CELLS.values()] == list(
        map(str, range(1, 12))
    )
    for cell in VIEW_CELLS.values():
        check_cell(cell)
        assert cell.view == "quiz" or ("?" in cell.question and cell.answer)
    assert not any(
        "?" in cell.text.partition("\n")[2] for cells in CELLS.values() for cell in cells
    )


@pytest.mark.parametrize("title", VIEW_CELLS)
def test_every_control_is_small_and_draws_at_both_its_ends(title):
    controls = all_controls(VIEW_CELLS[title])
    assert all(control.options[1:] for control in controls)
    assert len(list(product(*(control.options for control in controls)))) <= 128
    for control in controls_of(VIEW_CELLS[title]):
        first, last = (
            drawn(title, **{control.name: control.options[end]}).to_json() for end in (0, -1)
        )
        assert first != last


@pytest.mark.parametrize(
    "term",
    [
        "kernel",
        "window",
        "tap",
        "stride",
        "padding",
        "batch",
        "channels",
        "span",
        "FLOP",
        "dilation",
        "tile",
        "halo",
        "layers",
        "network",
        "case",
        "jump",
        "groups",
        "depthwise",
        "pooling",
        "fault",
        "backend",
        "reference",
        "budget",
        "slice",
        "GEMM",
        "im2col",
        "GPU",
        "pixel",
        "SMs",
        "waves",
        "dtype",
        "probe",
        "verdict",
        "seed",
    ],
)
def test_a_term_is_defined_in_the_cell_that_first_uses_it(term):
    texts = (
        f"{c.text.partition(chr(10))[2] if c.text.startswith('#') else c.text} {c.question} {c.answer}"
        for cells in CELLS.values()
        for c in cells
    )
    ahead = {
        "dilation": "until lesson 2 adds dilation",
        "groups": "groups is 1 until lesson 3",
    }.get(term, "\0")
    first = next(text for text in texts if re.search(rf"\b{term}\b", text.replace(ahead, ""), re.I))
    assert re.search(rf"\*\*{term}( element)?\*\*", first, re.I)


def test_output_size():
    title = "One window at a time"
    assert (case_of(title).output_size, case_of(title, padding=0).output_size) == ((5, 6), (3, 4))
    assert says(title, "3×4", "5×6") and "cut down" not in visible_text(drawn(title))
    title = "The formula, with numbers"
    assert [case_of(title, width=width).output_size[1] for width in (8, 9, 10)] == [3, 4, 4]
    assert case_of(title, width=10, padding="same").padding[1] == (0, 1)
    assert "5 windows. They cover (5 − 1) · 2 + 3 = 11" in visible_text(
        drawn(title, width=10, padding="same")
    )
    assert set(np.bincount(drawn("Output size against input size", stride=4).data[0].y)[1:-1]) == {
        4
    }


def test_receptive_field():
    x = torch.ones(1, 1, 11, 15, requires_grad=True)
    case = case_of("What one output reads", stride=2)
    F.conv2d(
        x, torch.ones(1, 1, *case.kernel), None, case.stride, 0, case.dilation
    ).sum().backward()
    assert (
        x.shape[2:] == case.size and x.grad.count_nonzero() == x.grad[..., ::2, ::2].numel() == 48
    )
    assert says("What one output reads", "48 of the 165")
    for controls, last in (
        ({}, "1×1×64×64 9×9"),
        ({"dilation": 2}, "1×1×64×64 17×17"),
        ({"stride": 2}, "1×1×4×4 31×31"),
    ):
        assert (
            re.findall(
                r"1×1×\S+ \d+×\d+", visible_text(drawn("A stack of equal layers", **controls))
            )[-1]
            == last
        )
    assert says("A stack of equal layers", "17×17", "64×64", "31×31", "4×4")


def test_groups():
    plain, depthwise = (visible_text(drawn("Groups", groups=groups)) for groups in (1, 8))
    assert (
        "19.3 FLOPs a byte 1,152 parameters" in plain
        and "2.91 FLOPs a byte 144 parameters" in depthwise
    )
    assert (
        says("Groups", "1,152 to 144", "19.3 to 2.91")
        and case_of("Groups").flops == 8 * case_of("Groups", groups=8).flops
    )
    title = "Depthwise, and then pointwise"
    assert re.findall(r"[\d.]+ [kM]", visible_text(drawn(title))) == ["903 k", "6.42 M"]
    assert "57.8 M" in visible_text(drawn(title, groups=1)) and says(
        title, "903 k", "6.42 M", "7.3 M", "57.8 M"
    )
    assert round(2 * 64 * 28**2 * (9 + 64) / 1e6, 1) == 7.3 and round(57.8 / 7.3) == 8


def test_transposed():
    def is_even(kernel):
        case = case_of("How many stamps overlap", kernel=kernel)
        stamps = F.conv_transpose2d(
            torch.ones(1, 1, *case.size), torch.ones(1, 1, kernel, kernel), None, case.stride
        )
        return (
            len(stamps[0, 0, kernel - 2 : 2 * case.size[0], kernel - 2 : 2 * case.size[1]].unique())
            == 1
        )

    assert list(filter(is_even, range(2, 7))) == [2, 4, 6]
    title = "Enlarging a picture"
    for name, ratios in (("box", [1 / 9, 2 / 9, 2 / 9, 4 / 9]), ("bilinear", [1] * 4)):
        x, y = (plane["values"] for plane in drawn(title, filter=name).data["planes"])
        # The picture's disc is flat around (12, 12).
        assert x.shape == (40, 40) and sorted(y[24:26, 24:26].ravel() / x[12, 12]) == pytest.approx(
            ratios
        )
    assert (
        description(VIEW_CELLS[title], python_lab())
        == "transposed convolution · stride 2 · padding 1"
    )


def test_pooling():
    for count_pad, divisor in (("true", 9), ("false", 4)):
        data = drawn("The divisor of an average", count_pad=count_pad).data
        assert data["output"][0] == pytest.approx(
            np.reshape(data["x"], (4, 5))[:2, :2].sum() / divisor
        )
    title = "Rounding up"
    assert (case_of(title).output_size, case_of(title, ceil="false").output_size) == (
        (3, 4),
        (2, 3),
    )
    assert [axis.overrun for axis in case_of(title, ceil="false").axes] == [-1, -1]
    last = case_of(title, width=5, kernel=2, padding=1).axes[1]
    assert (last.out, last.window(0).start, last.window(2).stop, last.window(3).start) == (
        3,
        -1,
        5,
        5,
    )
    small, large = (drawn("A maximum that pads with zero", kernel=kernel) for kernel in (2, 6))
    for picture, is_whole in ((small, False), (large, True)):
        bad = picture.data["planes"][0]["layers"][0] < 0
        assert bad.any() and not bad[1:-1, 1:-1].any()
        assert (
            (bad[[0, -1]].all() and bad[:, [0, -1]].all())
            == is_whole
            == ("other inputs than the case's own" in visible_text(picture))
        )
    assert (large.data["planes"][0]["layers"][1] < 0).all()


def test_gemm():
    case = case_of("im2col and its tiles")
    copies = F.conv_transpose2d(
        torch.ones(1, 1, *case.output_size), torch.ones(1, 1, *case.kernel), padding=1
    )[0, 0]
    assert (copies[2, 2], copies[0, 0]) == (9, 4) and "9× the input" in visible_text(
        drawn("im2col and its tiles")
    )
    for batch, words, share in (
        (70, "108 tiles of 256×128, 1 wave on 108", 99),
        (71, "110 tiles of 256×128, 2 waves", 50),
    ):
        figure = drawn("Waves", batch=batch)
        assert (
            words in figure.layout.title.text
            and round(figure.data[0].y[figure.data[0].x.index(batch)]) == share
        )
    assert says("Waves", "108 tiles", "110", "99% to 50%")
    assert [round(drawn("The cost of halos", kernel=k).data[0].y[8 - 1], 1) for k in (3, 7)] == [
        1.4,
        2.4,
    ]
    assert says("The cost of halos", "1.4 times", "2.4 times")


def test_winograd():
    title = "One tile, step by step"
    for m, words in (
        (2, "16 multiplications, where direct convolution takes 36"),
        (4, "36 multiplications, where direct convolution takes 144"),
    ):
        assert words in visible_text(drawn(title, step=3, m=m))
    largest = [
        max(map(float, re.findall(r'"lit">−?([\d.]+)', drawn(title, step=4, m=m).body)))
        for m in (2, 4)
    ]
    assert largest[0] < largest[1]
    at_8 = {
        trace.name[:9]: trace.y[8 - 1]
        for trace in drawn("The saving, by the size of the output").data
        if trace.name
    }
    assert at_8 == {"tile of 4": 4, "tile of 2": 2.25, "tile of 6": 2.25}
    single = drawn("The error, by the size of the tile").data[0]
    assert single.name == "float32" and (single.y[3], single.y[5]) == pytest.approx(
        (9, 21), rel=0.07
    )
    (points,) = controls_of(VIEW_CELLS["Choosing the points"])
    texts = (visible_text(drawn("Choosing the points", points=one)) for one in points.options)
    errors = [float(re.search(r"yours .*?∞ (\S+)", text)[1]) for text in texts]
    assert errors == sorted(errors, reverse=True) and "3/2" in points.options[-1]
    assert f"best found 0, 1/2, −1/2, 3/2, −3/2, ∞ {errors[-1]:.3g}" in visible_text(
        drawn("Choosing the points")
    )


def test_bug_or_rounding():
    def largest(dtype, measure):
        scale = drawn("Honest rounding", dtype=dtype, measure=measure).data["panels"][0]["scale"]
        assert "over" not in scale
        return scale["within"][1]

    assert 2000 < largest("bfloat16", "absolute") / largest("float32", "absolute") < 20_000
    assert largest("float32", "budget") < 1 / 3 and 0.85 < largest("bfloat16", "budget") <= 1
    for fault, verdict, least, most in (
        ("fault_half_sum", "imprecise", 0.9 * 14 * 18, 14 * 18),
        ("fault_one_term", "wrong", 1, 1),
    ):
        picture = drawn("Two ways to be over budget", against=fault)
        assert least <= (picture.data["planes"][1]["layers"][0] < 0).sum() <= most
        assert re.search(f"{fault} · float32 · forward . {verdict}", visible_text(picture))
    trial = Trial(
        case_of("Two ways to be over budget"),
        Settings(device="cpu", fill="integers"),
        load("fault_half_sum"),
    )
    inputs = trial.inputs.draw()
    assert torch.equal(trial.run(inputs).values, F.conv2d(*inputs.tensors.values()))


def test_find_the_fault():
    title = "convlab's own diagnosis"
    assert convlab.cases(VIEW_CELLS[title].params["sweep"])[0].settings.backend not in PATTERNS
    for width in range(17, 21):
        picture = drawn(title, width=width)
        bad = picture.data["planes"][0]["layers"][0] < 0
        assert (~bad.any(0)).nonzero()[0].tolist() == [width - 1]
        assert "last tap along the width" in visible_text(picture) and "lit strong" in picture.body


def test_where_a_network_loses_its_bits():
    def audit(title, **controls):
        return audit_of(find("audit").read(moved(title, **controls).params), python_lab())

    coarse, fine = (audit("A healthy network", dtype=one) for one in ("bfloat16", "float16"))
    assert coarse.error > 5 * fine.error and min(one.headroom for one in coarse.layers) > 120
    assert {round(one.headroom) for one in fine.layers} == {13, 14, 15, 16}
    assert audit("Overflow").blame == "conv2" and not audit("Overflow").passed
    assert audit("Overflow", dtype="bfloat16").passed
    assert audit("Cancellation").keep == ("norm3",) and audit("Cancellation").passed
    assert audit("A faulty kernel").blamed.verdict == "wrong"
