"""A user's quantized kernel: its arguments, guards, diagnosis, scripts, dumps and tensors."""

import json
import runpy
import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import cli_here, judge_text
from integer_oracle import by_loops, kernel_that
from onnx import helper, numpy_helper

import convlab
from convlab.backends._load import load
from convlab.diagnose.study import study
from convlab.findings.text import diagnosis_text
from convlab.judge.trial import Trial

EXAMPLES = Path(__file__).parents[1] / "examples"
LAYER = "op = conv; channels = 6; out_channels = 5; size = (7, 8); kernel = 3; padding = 1; bias = true; dtype = int8"
POOL = "op = max_pool; channels = 2; size = (4, 6); kernel = 1; dtype = uint8"


def cause_of(text, **settings):
    (row,) = convlab.cases(text, **settings)
    return diagnosis_text(
        study(Trial(row.case, row.settings, load(row.settings.backend)), None).cause
    )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raw_zero_padding", "pads with the integer 0, not with the zero point"),
        ("saturated_pairs", "saturate in pairs"),
        ("narrow_accumulator", "too narrow, and wraps around at 16 bits"),
        ("one_scale", "one scale for all channels"),
        ("truncation", "truncates towards zero"),
        ("short_multiplier", "cut to 8 bits"),
        ("no_clamp", "clamp is missing"),
        ("bias_after_rounding", "adds the bias after it has rounded"),
        ("no_zero_point", "ignores the input's zero point"),
        ("no_weight_zero_point", "ignores the weight's zero point"),
        ("zero_point_after_clamp", "zero point after the clamp"),
        ("relu_at_raw_zero", "ReLU clamps at the integer 0"),
        ("flipped_kernel", "flipped kernel"),
    ],
)
def test_explain_names_each_planted_fault(fault, words):
    text = LAYER + ("; activation = relu" if "relu" in fault else "")
    assert words in cause_of(text, backend=f"fault_{fault}", weight_zero_point=2)


def quantized(values, dtype, zero_point=0):
    return torch._make_per_tensor_quantized_tensor(
        torch.tensor(values, dtype=dtype), 1.0, zero_point
    )


def torch_saturates():
    x, weight = (
        quantized([[[[255]], [[255]]]], torch.uint8, 144),
        quantized([[[[113]], [[113]]]], torch.int8),
    )
    packed = torch.ops.quantized.conv2d_prepack(weight, None, [1, 1], [0, 0], [1, 1], 1)
    return torch.ops.quantized.conv2d(x, packed, 1.0, 0).int_repr().item() != 255


def onnx_runtime_saturates():
    numbers = {"s": np.float32(1), "zx": np.uint8(144), "zw": np.int8(0), "zy": np.uint8(0)}
    numbers["w"] = np.full((1, 2, 1, 1), 113, "int8")
    node = helper.make_node("QLinearConv", ["x", "s", "zx", "w", "s", "zw", "s", "zy"], ["y"])
    x, y = (helper.make_tensor_value_info(name, 2, None) for name in "xy")
    constants = [
        numpy_helper.from_array(np.asarray(value), name) for name, value in numbers.items()
    ]
    model = helper.make_model(
        helper.make_graph([node], "g", [x], [y], constants),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21)],
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": np.full((1, 2, 1, 1), 255, "uint8")})[0].item() != 255


def differs_from_float(engine, pool, shape):
    x, before = (
        quantized(np.arange(90, 90 + np.prod(shape))[::-1].reshape(shape).tolist(), torch.uint8),
        torch.backends.quantized.engine,
    )
    torch.backends.quantized.engine = engine or before
    try:
        return bool((pool(x).dequantize() - pool(x.dequantize())).abs().max() > 0.5)
    finally:
        torch.backends.quantized.engine = before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_integer_faults_of_libraries_are_found_and_explained_where_they_exist():
    nn, saturation = torch.nn, "saturate in pairs"
    present = [
        (torch_saturates(), saturation),
        (onnx_runtime_saturates(), saturation),
        (
            differs_from_float(
                "qnnpack", nn.AvgPool2d(3, 1, 1, count_include_pad=False), (1, 1, 3, 3)
            ),
            "other divisor, which counts the padding",
        ),
        (
            differs_from_float("qnnpack", nn.MaxPool2d(3, 1, 1, 2), (1, 1, 5, 5)),
            "repeats the border",
        ),
        (differs_from_float(None, nn.AdaptiveAvgPool2d(2), (1, 3, 1, 1)), "channels-last"),
    ]
    rows = [row for row in convlab.cases("known-faults") if row.settings.is_quantized]
    for row, result, (has_fault, words) in zip(rows, convlab.run(rows), present, strict=True):
        assert (result.verdict == "wrong") == has_fault, row.label
        assert not has_fault or words in convlab.explain(row).cause, row.label


def test_a_kernel_gets_plain_integers_and_its_quantization():
    def kernel(x, weight, bias, quant, requantize):
        assert (x.dtype, weight.dtype, bias.dtype) == (torch.uint8, torch.int8, torch.int32)
        assert (requantize, quant.x_zero_point, quant.out_min, quant.out_max) == (
            "single",
            3,
            0,
            255,
        )
        real = quant.x_scale * quant.weight_scale.double() / quant.out_scale
        fixed = quant.multiplier * 2.0 ** (quant.shift.double() - 31)
        torch.testing.assert_close(fixed, real, rtol=2**-30, atol=0)
        assert quant.multiplier.min() >= 2**30 and quant.multiplier.max() < 2**31
        raise NotImplementedError("all is as promised")

    found = judge_text(LAYER, kernel, dtype="uint8", zero_point=3, requantize="single")
    assert found.message == "all is as promised"


def test_a_kernel_without_quant_declines_the_rows_that_need_it():
    def kernel(x, weight, bias):
        return torch.conv2d(x.double(), weight.double(), bias.double(), padding=1).int()

    assert "no parameter quant" in judge_text(LAYER, kernel).message
    assert judge_text(LAYER, kernel, out_dtype="int32", zero_point=0).verdict == "exact"
    assert judge_text(POOL, lambda x: x + 0).verdict == "exact"


def beyond(tensor, places):
    return tensor.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() + places)


def writes_all_but_one(x, out):
    out.view(-1)[:-1] = x.view(-1)[:-1]


def writes_past_the_end(x, out):
    beyond(out, 1).fill_(0x5B)
    out.copy_(x)


def reads_past_the_end(x):
    y = x.clone()
    y.view(-1)[-1] = beyond(x, 1).reshape(-1)[-1]
    return y


@pytest.mark.parametrize(
    ("kernel", "finding"),
    [
        (lambda x, out: out.copy_(x), ""),
        (writes_all_but_one, "left_unwritten"),
        (writes_past_the_end, "wrote_past_out"),
        (reads_past_the_end, "reads_outside"),
        (lambda x: x.zero_(), "modified_input"),
        (lambda x: torch.randint_like(x, 256), "not_repeatable"),
        (lambda x: x.int(), "wrong_dtype"),
    ],
)
def test_guards_hold_on_integers(kernel, finding):
    for buffers in ("dense", "misaligned"):
        assert judge_text(POOL, kernel, buffers=buffers).finding_name == finding


def test_the_examples_follow_their_schemes():
    backends = {f"{EXAMPLES / 'int8_kernel.py'}:conv": "single"}
    backends |= {f"{EXAMPLES / 'int8_conv.c'}:conv": "double"} if shutil.which("cc") else {}
    for backend, scheme in backends.items():
        results = convlab.run(
            f"{LAYER}; activation = relu6; buffers = [dense, strided]",
            backend=backend,
            requantize=[scheme, "float"],
            weight_zero_point=4,
        )
        assert [row.verdict for row in results] == ["exact", "wrong"] * 2, results


@pytest.mark.parametrize("backend", ["fault_raw_zero_padding", "own"])
def test_a_failure_shrinks_to_a_script_that_fails_until_it_is_mended(backend, tmp_path):
    source = (EXAMPLES / "int8_kernel.py").read_text()
    (mine := tmp_path / "mine.py").write_text(source.replace(" + (1 << right - 1)", ""))
    found = convlab.explain(LAYER, backend=f"{mine}:conv" if backend == "own" else backend)
    assert found.smallest["size"] == [1, 1] and found.smallest["channels"] == 1
    assert ("truncates downwards" if backend == "own" else "integer 0") in found.cause
    (script := tmp_path / "smallest.py").write_text(found.script)
    with pytest.raises(AssertionError, match=r"is .*, not "):
        runpy.run_path(script)["test_kernel"]()
    mine.write_text(source)
    script.write_text(found.script.replace(repr(backend), "'im2col'"))
    runpy.run_path(script)["test_kernel"]()


def test_a_dump_is_judged_and_explained(tmp_path, capsys):
    folder = tmp_path / "dump"
    assert cli_here(capsys, "dump", LAYER, folder)[0] == 0
    (row,) = convlab.cases(LAYER)

    def answer(kernel):
        for place in folder.glob("0000/*"):
            tensors = [np.load(place / f"{name}.npy") for name in ("x", "weight", "bias")]
            quant = SimpleNamespace(**json.loads((place / "quant.json").read_text()))
            np.save(place / "out.npy", kernel(row.case, *tensors, quant, "int8"))

    answer(kernel_that(lambda v: np.floor(v + 0.5)))
    assert cli_here(capsys, "compare", folder, "--out", tmp_path / "out.csv")[0] == 0
    assert "rounds as single" in (tmp_path / "out.csv").read_text()
    answer(kernel_that(np.trunc))
    status, out, _ = cli_here(capsys, "explain", folder)
    assert status == 1 and "truncates towards zero" in out


def test_compare_and_trace_take_torchs_quantized_tensors_and_modules():
    with warnings.catch_warnings(action="ignore"):
        layer = torch.ao.nn.quantized.Conv2d(3, 4, 3, padding=1)
        generator = torch.Generator().manual_seed(0)
        weight, x, bias = (
            torch.rand(shape, generator=generator) - 0.5
            for shape in ((4, 3, 3, 3), (2, 3, 8, 9), (4,))
        )
        scales = torch.tensor([0.008, 0.009, 0.01, 0.02]).double()
        layer.set_weight_bias(
            torch.quantize_per_channel(weight, scales, torch.zeros(4).long(), 0, torch.qint8), bias
        )
        layer.scale, layer.zero_point = 0.01, 120
        x = torch.quantize_per_tensor(x, 0.004, 131, torch.quint8)
        y, rows = layer(x), convlab.trace(torch.nn.Sequential(layer, torch.nn.AvgPool2d(2)), x)
        assert [row.text for row in rows] == [
            "op = conv; batch = 2; channels = 3; size = (8, 9); kernel = 3; padding = 1; "
            "out_channels = 4; bias = true; dtype = uint8; zero_point = 131; "
            "out_zero_point = 120; weight_bits = 7",
            "op = avg_pool; batch = 2; channels = 4; size = (8, 9); kernel = 2; stride = 2; "
            "dtype = uint8; layout = channels_last; zero_point = 120",
        ]
        assert convlab.compare(rows[0].case, y, x, layer)
        assert convlab.compare(rows[0].case, y, x, layer.weight(), layer.bias())
        assert convlab.compare(rows[1].case, torch.nn.functional.avg_pool2d(y, 2), y)
        assert not convlab.compare(rows[0].case, y, x, layer.weight(), layer.bias() + 0.004)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quant": {"x_scale": 1}}, "lacks weight_scale"),
        ({"quant": {"x_scal": 1}}, "Did you mean x_scale"),
        ({"quant": {"x_scale": 1, "weight_scale": [1, 2, 3], "out_scale": 1}}, "has 3 values"),
        ({"quant": {"x_scale": 0, "weight_scale": 1, "out_scale": 1}}, "must be positive"),
        (
            {"quant": {"x_scale": 1, "weight_scale": 1, "out_scale": 1, "x_zero_point": 200}},
            "within int8",
        ),
        ({"quant": 3}, "must be a dict"),
        ({"weight": np.full((2, 2, 1), 0.5)}, "weight must hold int8"),
    ],
)
def test_bad_quantization_gets_one_message(change, message):
    case, ones = convlab.Case("conv", channels=2, size=1, kernel=1), np.ones((1, 2, 1), "int8")
    with pytest.raises(convlab.ConvlabError, match=message):
        convlab.compare(case, ones, **{"x": ones, "weight": np.ones((2, 2, 1), "int8")} | change)


def test_channels_last_integers_are_compared():
    case, rng = convlab.Case("conv", channels=3, size=(4, 5), kernel=2), np.random.default_rng(0)
    x, weight = (rng.integers(-128, 128, s, "int8") for s in (case.input_shape, case.weight_shape))
    quant = SimpleNamespace(
        x_scale=0.5,
        x_zero_point=9,
        weight_scale=[0.25] * 3,
        weight_zero_point=0,
        out_scale=32.0,
        out_zero_point=-3,
    )
    y, x, weight = (
        np.moveaxis(one, 1, -1)
        for one in (by_loops(case, x, weight, None, quant, "int8"), x, weight)
    )
    assert (
        convlab.compare(case, y, x, weight, quant=quant, layout="channels_last").verdict == "exact"
    )
    assert (
        "No quant was given" in convlab.compare(case, y, x, weight, layout="channels_last").message
    )


def test_a_mean_that_folds_its_divisor_into_q_passes_and_one_more_step_does_not():
    """LiteRT's MEAN over 49 elements has q = 2³⁰ · 32 / 49 and e = -4, and rounds twice."""
    x = np.random.default_rng(0).integers(-128, 128, (1, 1280, 7, 7), dtype=np.int8)
    high = (x.sum((2, 3), np.int64, keepdims=True) * ((1 << 35) // 49) + (1 << 30)) >> 31
    got = (np.sign(high) * ((abs(high) + 8) >> 4)).astype(np.int8)
    mean = x.mean((2, 3), keepdims=True)
    assert abs(got - mean).max() > 0.53
    case = convlab.Case(op="adaptive_avg_pool", channels=1280, size=(7, 7), out_size=1)
    assert convlab.compare(case, got, x).passed
    assert not convlab.compare(case, np.floor(mean + 0.56).astype(np.int8), x).passed


def test_derived_numbers_in_quant_must_agree_with_the_case():
    case, x = convlab.Case(op="conv", size=2, kernel=1), np.int8([[[-5, 5]]])
    quant = {"x_scale": 1, "weight_scale": 1, "out_scale": 1, "out_min": 0}
    with pytest.raises(convlab.ConvlabError, match="out_min does not agree with the case's activ"):
        convlab.compare(case, x, x, np.int8([[[1]]]), quant=quant)
    want = convlab.expected(case.replace(activation="relu"), x, np.int8([[[1]]]), quant=quant)
    assert want.tolist() == [[[0, 5]]]
    with pytest.raises(convlab.ConvlabError, match="Did you mean out_scale"):
        convlab.expected(case, x, np.int8([[[1]]]), quant={"y_scale": 1})


def test_a_maximum_is_never_said_to_round():
    found = convlab.explain(POOL, backend=lambda x: x.clamp(min=-127), dtype="int8")
    assert "clamps at -127" in found.cause
