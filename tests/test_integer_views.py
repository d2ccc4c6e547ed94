"""The pictures of quantized rows, and the claims of their lesson."""

import re

import numpy as np
import pytest
from integer_oracle import by_loops, rounded
from test_lessons import drawn, says
from view_helpers import upload_view, visible_text

import convlab
from convlab.judge.integers.values import draw, filled

LAYER = "op = conv; channels = 2; out_channels = 1; size = (12, 13); kernel = 3; dtype = int8"


def tensors_of(text):
    (row,) = convlab.cases(text)
    return row.case, *draw(row.case, row.settings, filled(row.case, "uniform"))


def test_errors_are_in_steps_and_mark_ties_and_clamps():
    text = f"{LAYER}; weight_bits = 3; backend = im2col; requantize = double"
    case, arrays, quant = tensors_of(text)
    results = [
        by_loops(case, *arrays.values(), None, quant, "int8", s)[0, 0] for s in ("any", "double")
    ]
    picture = convlab.view("errors", sweep=text)
    errors, _, got, marks = picture.data["planes"][0]["layers"]
    assert (
        "error in steps" in visible_text(picture) and not errors.any() and (got == results[1]).all()
    )
    differs = results[0] != results[1]
    assert differs.any() and (marks[differs] == 1).all() and (marks == 1).mean() < 0.3
    assert (marks == 2).any() and set(got[marks == 2]) <= {-128, 127}


def test_an_upload_brings_its_own_scales():
    case, arrays, quant = tensors_of(LAYER)
    out = by_loops(case, *arrays.values(), None, quant, "int8")
    numbers = {
        n: getattr(quant, n)
        for n in ("x_scale", "x_zero_point", "weight_scale", "out_scale", "out_zero_point")
    }
    assert "exact" in visible_text(upload_view("verdict", LAYER, arrays | numbers | {"out": out}))
    assert f"uses {len(np.unique(out))} of 256" in visible_text(
        upload_view("ranges", LAYER, arrays | numbers | {"out": out})
    )
    out[0, 0, 3, 4] ^= 8
    assert "8 steps" in visible_text(upload_view("verdict", LAYER, arrays | numbers | {"out": out}))


@pytest.mark.parametrize(
    "more", ["bias = true; activation = relu", "requantize = double; weight_bits = 2"]
)
def test_walk_spells_out_true_numbers(more):
    text = f"op = conv; size = (4, 5); kernel = 2; padding = 1; dtype = uint8; {more}"
    (case, arrays, quant), data = tensors_of(text), convlab.view("walk", sweep=text).data
    scheme = "double" if "double" in more else "any"
    want = by_loops(case, arrays["x"], arrays["weight"], arrays.get("bias"), quant, "uint8", scheme)
    assert data["output"] == want.ravel().tolist()
    assert [int(ending.split()[-1]) for ending in data["endings"]] == data["output"]


def test_a_finer_output_scale_clamps_more():
    def clamped(scale):
        text = visible_text(convlab.view("ranges", sweep=LAYER, out_scale=scale))
        return sum(map(float, re.findall(r"([\d.]+)%", text)[:2]))

    case, arrays, quant = tensors_of(LAYER)
    sums = convlab.expected(case, **arrays, quant=quant, out_dtype="int32")
    real = np.rint(sums * quant.real_multiplier[0] * 4) + quant.out_zero_point
    assert clamped("1/4") == pytest.approx(100 * ((real < -128) | (real > 127)).mean(), abs=0.11)
    assert clamped("8") == 0


def test_the_lesson_on_int8_is_true():
    assert drawn("From integers to a step", zero_point=100).data["zero_points"]["x"] == 100
    stairs = {
        trace.name: dict(zip(trace.x, trace.y, strict=True))
        for trace in drawn("Three honest schemes").data
    }
    for name in ("float", "single", "double"):
        assert stairs[name] == {total: rounded(total, 1 / 4, name) for total in range(-12, 13)}
    assert [stairs[name][total] for total in (2, 1) for name in ("float", "single", "double")] == [
        0,
        1,
        1,
        0,
        0,
        1,
    ]
    assert (
        0
        < len(drawn("Three honest schemes", multiplier="0.0137", reach=200).data[-1].x)
        < 0.02 * 401
    )
    errors, want, got, marks = drawn("One step off, for two reasons").data["planes"][0]["layers"]
    assert (
        abs(errors).max() == 1
        and 0.4 < (errors < 0).mean() < 0.6
        and (marks[errors < 0] == 1).mean() < 0.05
    )
    assert (abs(got - 14) <= abs(want - 14)).all() and says(
        "One step off, for two reasons", "about half"
    )
    model, measured = drawn("Products that saturate in pairs", backend="torch_qnnpack").data
    assert not any(model.y[:-1]) and model.y[-1] > 0.5 and not any(measured.y)
