"""The verdicts on quantized rows."""

from itertools import islice, permutations

import numpy as np
import pytest
import torch
from helpers import judge, judge_text
from hypothesis import given, settings
from hypothesis import strategies as st
from integer_oracle import by_loops, kernel_that, rounded
from strategies import cases

import convlab
from convlab.backends._load import load
from convlab.backends.faults import INTEGER_FAULTS
from convlab.epilogues.requantize import SCHEMES, Sums
from convlab.judge.integers.grading import integer_run
from convlab.judge.integers.values import draw, filled
from convlab.judge.trial import Trial
from convlab.problem.operator import OPERATORS
from convlab.problem.quantization import Quantization
from convlab.problem.row import Row
from convlab.problem.settings import INTEGER_TYPES
from convlab.reference.workspace import Workspace, on_torch
from convlab.sweeps.hunt import random_rows
from convlab.sweeps.sources import resolve

OPS = tuple(name for name, operator in OPERATORS.items() if operator.has_integer_form)
LAYER = "op = conv; channels = 6; out_channels = 5; size = (9, 10); kernel = 3; padding = 1; bias = true"


@st.composite
def rows(draw, ops=OPS):
    case = draw(cases(ops, largest=6))
    values = case.fields() | {"dtype": draw(st.sampled_from(["int8", "uint8"]))}
    low = -128 if values["dtype"] == "int8" else 0
    point = st.just("auto") | st.sampled_from([low, low + 255]) | st.integers(low, low + 255)
    values |= {"zero_point": draw(point), "out_zero_point": draw(point)}
    if case.operator.has_weight:
        values |= {"channel_scale": False, "residual": False}
        values["activation"] = draw(st.sampled_from(["none", "relu", "relu6"]))
        values["weight_zero_point"] = draw(st.sampled_from([0, 0, 7, -128]))
        values["weight_bits"] = draw(st.sampled_from([8, 8, 2]))
        values["requantize"] = draw(st.sampled_from(["any", *SCHEMES]))
        if values["activation"] != "relu6" and draw(st.integers(0, 7)) == 7:
            values["out_dtype"] = "int32"
    return Row.of(values)


@given(rows())
@settings(max_examples=120)
def test_the_reference_and_im2col_agree_with_nested_loops(row):
    case, run = row.case, row.settings
    arrays, quant = draw(case, run, filled(case, "uniform"))
    tensors = [arrays.get(name) for name in ("x", "weight", "bias")]
    want = by_loops(case, *tensors, quant, run.result_format.storage, run.requantize)
    ours = convlab.expected(
        case, *tensors, quant=quant, requantize=run.requantize, out_dtype=want.dtype
    )
    np.testing.assert_array_equal(ours, want, strict=True)
    trial = Trial(case, run, load("im2col"))
    np.testing.assert_array_equal(trial.run(trial.inputs.draw()).values, want)
    assert judge(case, run, load("im2col")).verdict == "exact"


@given(st.integers(-(2**31), 2**31 - 1), st.floats(2**-28, 8, width=32), st.booleans())
def test_each_scheme_equals_its_formula_in_exact_arithmetic(total, multiplier, near_tie):
    total = (
        round((total % 200 - 99.5) / multiplier) if near_tie else total % round(200 / multiplier)
    )
    total = int(np.clip(total, -(2**31), 2**31 - 1))
    quant = Quantization(1, 0, np.float32([multiplier]), 0, 1, 0, INTEGER_TYPES["int8"])
    for name, ways in SCHEMES.items():
        assert ways[0](Sums(np.float64([total]), np.array([0]), quant)) == rounded(
            total, multiplier, name
        )


def test_a_sum_just_under_a_tie_is_rounded_up_only_by_double():
    case, quant = convlab.Case("conv", size=1, kernel=1, bias=True), {"x_scale": 1, "out_scale": 1}
    given = {"x": np.int8([[[0]]]), "weight": np.int8([[[0]]]), "bias": np.int32([7984])}
    given["quant"] = quant | {"weight_scale": 1583594044 / 2**40}
    passing = {
        scheme: [
            y
            for y in range(9, 15)
            if convlab.compare(case, np.int8([[[y]]]), **given, requantize=scheme)
        ]
        for scheme in ("any", *SCHEMES)
    }
    assert passing == {"any": [11, 12], "float": [11], "single": [11], "double": [12]}
    given["bias"] = np.int32([7982])
    assert convlab.compare(case, np.int8([[[12]]]), **given).finding_name == "one_step_off"


@pytest.mark.parametrize(
    "workspace",
    [Workspace(chunk=64), on_torch("cpu", 64), pytest.param("cuda", marks=pytest.mark.cuda)],
)
def test_sums_are_exact_in_small_blocks_and_on_a_device(workspace):
    ws = on_torch("cuda") if workspace == "cuda" else workspace
    text = (
        "op = [conv, conv_transpose, max_pool, avg_pool]; batch = 2; channels = 3; "
        "size = (7, 8); kernel = 3; padding = 1"
    )
    for row in convlab.cases(text, dtype="uint8", weight_zero_point=5):
        arrays, quant = draw(row.case, row.settings, filled(row.case, "uniform"))
        got = by_loops(row.case, arrays["x"], arrays.get("weight"), None, quant, "uint8")
        got[1, 2, 6, 7] ^= 64
        tensors = {name: torch.from_numpy(one).to(ws.device) for name, one in arrays.items()}
        stats = integer_run(row.case, row.settings, quant, tensors, (got, None), ws=ws).stats
        assert (stats.over, stats.largest.at, stats.max_abs_error) == (1, (1, 2, 6, 7), 64)


def test_sums_past_the_integers_of_float32_are_exact():
    case = convlab.Case("conv", channels=1031, size=1, kernel=1, out_channels=1)
    x, weight = np.full((1, 1031, 1), 255, "uint8"), np.full((1, 1031, 1), 127, "int8")
    assert convlab.expected(case, x, weight, out_dtype="int32").item() == 1031 * 255 * 127
    assert (
        judge_text(
            "op = conv; channels = 200000; out_channels = 1; size = 1; kernel = 1; dtype = uint8; "
            "zero_point = 0; weight_zero_point = -128"
        ).verdict
        == "unsupported"
    )


@pytest.mark.parametrize("activation", ["none", "relu6"])
def test_default_inputs_fill_their_ranges_and_clamp_a_few_outputs(activation):
    (row,) = convlab.cases(
        f"op = conv; channels = 16; size = (20, 20); kernel = 3; bias = true; activation = {activation}",
        dtype="int8",
    )
    arrays, quant = draw(row.case, row.settings, filled(row.case, "uniform"))
    assert all(len(np.unique(arrays[name])) == 256 for name in ("x", "weight"))
    assert quant.x_zero_point and quant.out_zero_point and len(set(quant.weight_scale)) == 16
    y, (low, high) = convlab.expected(row.case, **arrays, quant=quant), quant.limits(activation)
    assert len(np.unique(y)) > 0.9 * (high - low)
    assert 0.001 < (y == high).mean() < 0.05 and (y == low).mean() > 0.001


def following(scheme):
    @convlab.kernel(arrays="numpy")
    def kernel(case, x, weight, bias, quant, out_dtype):
        return by_loops(case, x, weight, bias, quant, out_dtype, scheme)

    return kernel


@pytest.mark.parametrize(("own", "asked"), list(permutations(SCHEMES, 2)))
def test_schemes_are_told_apart_even_on_a_single_output(own, asked):
    text = (
        "op = conv; size = 1; kernel = 1; bias = [false, true]; activation = [none, relu]; seed = 1"
    )
    for row in convlab.cases(text, dtype="int8", requantize=["any", own, asked]):
        found = judge(row.case, row.settings, following(own))
        assert found.algorithm.endswith(f"rounds as {own}")
        assert found.passed == (row.settings.requantize != asked)
        assert (
            found.passed
            or f"round as {asked} does: next to ties it follows {own}." in found.message
        )


def in_float32(case, x, weight, bias, quant):
    real_weight = (weight.float() - quant.weight_zero_point) * quant.weight_scale.view(-1, 1, 1, 1)
    real_bias = bias * quant.x_scale * quant.weight_scale
    y = torch.conv2d(
        (x.float() - quant.x_zero_point) * quant.x_scale, real_weight, real_bias, padding=1
    )
    return (
        ((y / quant.out_scale).round() + quant.out_zero_point)
        .clamp(quant.out_min, quant.out_max)
        .to(x.dtype)
    )


@pytest.mark.parametrize(
    ("kernel", "scheme"),
    [
        (in_float32, ""),
        (
            kernel_that(lambda v: np.sign(v) * np.floor(abs(v) + 0.5)),
            "nearest with ties away from zero",
        ),
        (kernel_that(lambda v: np.floor(v + 0.5)), "single"),
    ],
)
def test_other_honest_arithmetic_passes(kernel, scheme):
    for channels in (1, 300):
        found = judge_text(
            LAYER.replace("channels = 6", f"channels = {channels}"), kernel, dtype="uint8"
        )
        assert found.passed and found.algorithm.endswith(scheme), found


@pytest.mark.parametrize("fault", INTEGER_FAULTS)
def test_each_planted_fault_is_wrong_and_harmless_in_floating_point(fault):
    relu = "; activation = relu" if "relu" in fault else ""
    for text in (
        LAYER,
        "op = conv; channels = 3; out_channels = 2; size = 2; kernel = 3; padding = 1; bias = true",
    ):
        for dtype in ("int8", "uint8"):
            assert (
                judge_text(text + relu, backend=fault, dtype=dtype, weight_zero_point=3).verdict
                == "wrong"
            )
    assert judge_text(LAYER, backend=fault).passed


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (
            "op = conv; channels = 512; out_channels = 2; size = (4, 4); kernel = 3; activation = relu",
            "fault_one_term",
        ),
        ("op = max_pool; size = 4; kernel = 2; padding = 1", "fault_zero_padding_max"),
        ("op = avg_pool; size = (9, 9); kernel = 3; padding = 1", "fault_other_divisor"),
        ("op = max_pool; size = (6, 6); kernel = 2; indices = true", "fault_window_index"),
    ],
)
def test_structural_faults_are_found_on_integers(text, fault):
    assert judge_text(text, backend=fault, dtype="int8").verdict == "wrong"
    assert judge_text(text, backend="fault_no_dilation", dtype="int8").passed


def test_one_element_missing_from_a_long_average_is_found():
    def kernel(x, count=3136):
        return (x.flatten(2)[..., :count].sum(2) / 3136).round().to(x.dtype)[..., None, None]

    text = "op = adaptive_avg_pool; size = (56, 56); out_size = 1; dtype = uint8"
    assert judge_text(text, kernel).passed
    assert judge_text(text, lambda x: kernel(x, 3135)).verdict == "wrong"


@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [
        (kernel_that(edit=lambda sums: sums.clip(-(2**23), 2**23)), "up to 2²⁶"),
        (
            kernel_that(lambda v: np.rint(v).astype(np.int64).astype(np.int16)),
            "most outputs are clamped",
        ),
    ],
)
def test_faults_that_ordinary_inputs_hide_are_found(kernel, inputs):
    found = judge_text(LAYER, kernel, dtype="int8")
    assert found.verdict == "wrong" and inputs in found.message


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("direction = backward_data", "no gradients"),
        ("activation = gelu", "no gelu"),
        ("residual = true", "no residual"),
        ("fill = special", "no NaN"),
        ("out_dtype = float32", "--out-dtype int32"),
        ("backend = fft", "fft has no int8"),
    ],
)
def test_what_integers_lack_is_unsupported(more, reason):
    (row,) = convlab.run(f"{LAYER}; dtype = int8; {more}")
    assert row.verdict == "unsupported" and reason in row.message


def test_settings_that_contradict_their_type_are_refused():
    for more, reason in (
        ("dtype = int8; zero_point = 200", "outside int8"),
        ("out_dtype = int32", "needs dtype int8"),
        ("weight_bits = 9", "at most 8"),
    ):
        with pytest.raises(convlab.ConvlabError, match=reason):
            convlab.cases(f"{LAYER}; {more}")


def test_a_new_dtype_takes_the_zero_points_along():
    text = f"{LAYER}; dtype = uint8; zero_point = 200; out_dtype = int32"
    signed, real = (row.settings for row in convlab.cases(text, dtype=["int8", "float32"]))
    assert (signed.zero_point, signed.out_dtype, real.out_dtype) == (72, "int32", "auto")


def test_integer_rows_survive_files_and_links(tmp_path):
    text = f"{LAYER}; dtype = int8; zero_point = [auto, -5]; requantize = double; weight_bits = 4; backend = im2col"
    want = [(row.case, row.settings) for row in convlab.cases(text)]
    for name in ("out.csv", "out.jsonl"):
        assert convlab.run(text, out=tmp_path / name).counts == {"exact": 2}
    for stored in (tmp_path / "out.csv", tmp_path / "out.jsonl", convlab.link(text)):
        assert [(row.case, row.settings) for row in convlab.cases(stored)] == want
    (row,) = convlab.cases("op = conv; weight_bits = 16; size = weight_bits; kernel = 3")
    assert row.case.size == (16,) and row.vars == {"weight_bits_": 16}


@pytest.mark.parametrize("count", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_litert_follows_its_schemes_to_the_bit_on_random_rows(count):
    pytest.importorskip("ai_edge_litert")
    sweep = (
        "op = [conv, conv, conv, max_pool, avg_pool]; dtype = [int8, uint8]; "
        "activation = [none, relu, relu6]; weight_scales = [per_channel, per_tensor]"
    )
    drawn = (row for row in random_rows(resolve(sweep), 5, rank=2) if row.case.terms < 2e6)
    chosen = list(
        islice(
            (
                r
                for r in drawn
                if r.case.operator.has_weight
                or (max(r.case.dilation) == 1 and r.case.count_pad and not r.case.ceil)
            ),
            count,
        )
    )
    for backend, scheme in (("litert_reference", "double"), ("litert", "float")):
        results = convlab.run(chosen, backend=backend, requantize=scheme)
        assert results.counts == {"exact": count}, results
    assert convlab.run(chosen[:20], backend="litert_reference", requantize="float").counts["wrong"]


def test_litert_runs_float32():
    pytest.importorskip("ai_edge_litert")
    text = (
        f"{LAYER}; activation = relu6; "
        "pad_mode = [zeros, reflect]\n---\nop = [conv, conv_transpose, max_pool, avg_pool]; "
        "channels = 3; size = [(9,), (6, 7)]; kernel = 3; stride = 2; "
        "padding = [0, same]\n---\nop = conv; channels = 2; size = (4, 5, 6); kernel = 2"
    )
    assert set(convlab.run(text, backend=["litert", "litert_reference"]).counts) <= {
        "exact",
        "rounding",
    }


@pytest.mark.parametrize("backend", ["torch", "torch_qnnpack", "onnxruntime"])
def test_libraries_pass_the_edge_cases_with_weights_that_cannot_saturate(backend):
    chosen = [
        row
        for row in convlab.cases("edge-cases-int8")
        if row.case.count_pad or "qnnpack" not in backend
    ][::3]
    counts = convlab.run(chosen, backend=backend, weight_bits=7).counts
    assert counts.keys() <= {"exact", "rounding", "unsupported"} and counts["exact"] > 40
