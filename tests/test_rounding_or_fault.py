"""`imprecise` must be earned, and a pass must hold on every run: by `run`, `compare` and dumps."""

import runpy
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import judge, judge_text
from honest_kernels import HONEST
from torch.nn import functional as F
from view_helpers import upload_view

import convlab
from convlab import Case
from convlab.backends._load import load
from convlab.findings.kinds import BrokenRule, Fault, Imprecision, Remark
from convlab.judge.offline import DumpedKernel
from convlab.judge.trial import Trial
from convlab.kernels.call import Kernel
from convlab.sweeps.hunt import random_rows
from convlab.sweeps.sweep import Sweep

CONV = "op = conv; batch = 2; channels = 8; size = (12, 14); kernel = 3; device = cpu"
DTYPES = ["float32", "float16", "bfloat16"]
TRANSFORMS = {
    "winograd": (
        load("winograd").run,
        "op = conv; stride = 1; dilation = 1; kernel = 3; tile = [2, 4]",
    ),
    "fft": (load("fft").run, "op = conv"),
}
HALF_INSIDE = ("float16 sum", "truncating float16 sum", "DFT in float16")


def exact_conv(x, weight, bias=None):
    return F.conv2d(x.double(), weight.double(), None if bias is None else bias.double())


def edited(edit):
    """A kernel that edits the exact result, and then rounds it once."""
    return lambda x, weight, bias: edit(exact_conv(x, weight, bias)).to(x.dtype)


@pytest.mark.parametrize("name", [*HONEST, *TRANSFORMS])
def test_an_honest_kernel_is_never_wrong(name):
    kernel, text = (HONEST | TRANSFORMS)[name]
    # In bfloat16, a kernel with float16 inside overflows on values that its dtype holds.
    dtypes = "float64, float32, float16" + ("" if name in HALF_INSIDE else ", bfloat16")
    text += (
        "" if "activation" in text or "conv" not in text else "; activation = [none, relu, relu6]"
    )
    text += f"; dtype = [{dtypes}]; direction = [forward, forward, backward_data, backward_weight]"
    rows = random_rows(
        Sweep(text + "; device = cpu; fill = [uniform, uniform, positive, ones]"), 0, 2
    )

    def is_modest(row):
        terms = (row.case.terms_per_element(way) for way in ("forward", row.settings.direction))
        return row.case.terms < 100_000 and max(terms) <= 256

    for row in islice(filter(is_modest, rows), 60):
        found = judge(row.case, row.settings, Kernel(kernel, guarded=True))
        assert found.verdict not in ("wrong", "crashed"), (row.text, found)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("relu_per_block", "channels = 32; out_channels = 16; size = (8, 8); activation = relu"),
        (
            "relu_for_relu6",
            "channels = 32; groups = 32; size = (14, 14); activation = relu6; direction = backward_data",
        ),
        ("saturating", "channels = 8; size = (14, 14)"),
        ("scaled", "channels = 8; size = (14, 14)"),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_public_examples_are_wrong(name, text, dtype, shared):
    kernel = runpy.run_path(str(shared / "failing" / "kernels.py"))[name]
    found = judge_text(f"op = conv; kernel = 3; padding = 1; {text}", kernel, dtype=dtype)
    assert found.verdict == "wrong"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        (lambda y: y * 1.01, Fault.SCALED),
        (lambda y: y + 0.25, Fault.SHIFTED),
        (lambda y: y + 1e-4, Fault.WRONG_ON_ZEROS),
        (lambda y: y.clamp(max=9000), Fault.WRONG_ON_LARGE_VALUES),
        (lambda y: y * (y.abs() > 1e-4), Fault.WRONG_ON_SMALL_VALUES),
        (lambda y: (y * 100).round() / 100, Fault.WRONG_ON_SMALL_VALUES),
        (lambda y: y + y.roll(1, 0) / 32, Fault.SYSTEMATIC_ERROR),
    ],
)
def test_a_small_fault_is_not_taken_for_rounding(edit, kind, dtype):
    found = judge_text(CONV, edited(edit), dtype=dtype)
    assert found.verdict == "wrong"
    # In float32 the fit alone finds the smallest offset, and in float16 a threshold may be met
    # while one factor is large and the other small.
    others = (Fault.SHIFTED, Fault.WRONG_ON_OTHER_SIZES, Fault.EXTRA_TERM, Fault.WRONG_TERM)
    assert found.findings[0].kind in (kind, *(others if kind is not Fault.SCALED else ()))


def test_a_scale_is_found_down_to_the_precision_of_float32():
    (finding,) = judge_text(CONV, edited(lambda y: y * 1.0001)).findings
    assert finding.numbers["scale"] == pytest.approx(1.0001, abs=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_relu_that_leaks_is_wrong_however_little(dtype):
    leaky = edited(lambda y: F.leaky_relu(y, 1e-3))
    found = judge_text(CONV + "; activation = relu; bias = true", leaky, dtype=dtype)
    assert found.findings[0].kind is Fault.OUTSIDE_ACTIVATION


def test_a_gradient_mask_that_ends_a_little_past_6_is_wrong():
    def late(x, weight):
        y = F.conv2d(x, weight)
        return y.clamp(0, 6.25) + (y.clamp(0, 6) - y.clamp(0, 6.25)).detach()

    assert judge_text(CONV + "; activation = relu6", late).passed
    assert (
        judge_text(CONV + "; activation = relu6", late, direction="backward_data").verdict
        == "wrong"
    )


def test_a_cast_that_loses_a_carry_in_a_few_elements_is_wrong():
    def cast(x, weight):
        y = exact_conv(x, weight)
        half = y.half()
        return torch.where(half.frexp().exponent > y.frexp().exponent, half / 2, half)

    text = CONV.replace("(12, 14)", "(30, 30)") + "; dtype = float16"
    assert {judge_text(text, cast, seed=seed).verdict for seed in range(4)} == {"wrong"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_kernel_that_clips_outliers_is_wrong(dtype):
    def clips(x, weight):
        limit = 8 * x.double().abs().mean()
        return exact_conv(x.double().clamp(-limit, limit), weight).to(x.dtype)

    (finding,) = judge_text(CONV, clips, dtype=dtype).findings
    assert (finding.kind, finding.inputs["x"].pattern) == (Fault.WRONG_ON_SOME_VALUES, "outliers")


def test_a_proof_holds_the_few_values_that_a_misplaced_activation_needs():
    def per_channel(x, weight):
        return sum(F.conv2d(x[:, [c]], weight[:, [c]]).relu() for c in range(x.shape[1]))

    (finding,) = judge_text(CONV + "; activation = relu", per_channel).findings
    (row,) = convlab.cases(CONV + "; activation = relu")
    given = {name: torch.zeros(shape) for name, shape in row.case.tensor_shapes().items()}
    for name, at, value in finding.proof.values:
        given[name][at] = value
    element = finding.proof.element
    assert 3 <= len(finding.proof.values) <= 4 and element.got != element.want
    assert per_channel(**given)[element.at] == element.got
    assert F.conv2d(given["x"], given["weight"]).relu()[element.at] == element.want


@pytest.mark.parametrize(
    ("name", "dtype", "kind", "format_name"),
    [
        ("bfloat16 factors", "float32", Imprecision.NARROW_INPUTS, "bfloat16"),
        ("truncates its result", "float16", Imprecision.TRUNCATED_RESULT, "float16"),
        ("float16 sum", "float32", Imprecision.NARROW_SUM, "float16"),
        ("float16 sum", "bfloat16", Imprecision.NARROW_SUM_OR_STEPS, "float16"),
        ("winograd", "float16", Imprecision.AMPLIFIED_ROUNDING, "float16"),
    ],
)
def test_imprecise_says_which_arithmetic(name, dtype, kind, format_name):
    kernel = Kernel((HONEST | TRANSFORMS)[name][0], guarded=True)
    (finding,) = judge_text(CONV + "; tile = 4", kernel, dtype=dtype).findings
    assert (finding.kind, finding.numbers["format"]) == (kind, format_name)


@pytest.mark.parametrize(("size", "verdict"), [(256, "imprecise"), (264, "wrong"), (400, "wrong")])
def test_a_sum_is_wrong_from_where_ones_stall_it(size, verdict):
    def in_bfloat16(x, weight):
        return sum((x * weight).unbind(-1))[..., None]

    text = f"op = conv; batch = 40; size = {size}; kernel = {size}; dtype = bfloat16"
    found = judge_text(text, in_bfloat16)
    assert (found.verdict, found.finding_name == "stalled_sum") == (verdict, verdict == "wrong")


def test_a_pass_that_overflowed_says_so():
    text = "op = conv; channels = 70000; out_channels = 1; size = 1; kernel = 1; dtype = float16"
    results = convlab.run(
        text,
        fill=["ones", "uniform"],
        backend=lambda x, weight: F.conv1d(x.float(), weight.float()).half(),
    )
    assert results.passed and [row.finding for row in results] == ["overflow", ""]
    assert "1 overflowed to infinity" in repr(results)


def test_a_kernel_may_decline_values_beyond_its_range_but_not_get_them_wrong():
    def limited(limit, x, weight):
        if max(x.abs().max(), weight.abs().max()) > 2000:
            raise NotImplementedError("too large")
        return F.conv2d(x, weight).clamp(max=limit)

    right = judge_text(CONV, lambda x, weight: limited(1e30, x, weight))
    assert right.passed and right.findings[0].kind is Remark.DECLINED_INPUTS
    assert judge_text(CONV, lambda x, weight: limited(5000, x, weight)).verdict == "wrong"


def test_a_crash_on_further_inputs_names_them():
    (row,) = convlab.run(
        CONV, backend=lambda x, weight: F.conv2d(x, weight) * (1 / float(x.any()) > 0)
    )
    assert row.finding == "ZeroDivisionError" and "Inputs: x all 0" in row.message


def test_torch_is_not_steered_round_a_window_that_holds_only_padding():
    text = (
        "op = max_pool; channels = 4; size = 1; kernel = 2; padding = 1; dilation = 2; device = cpu"
    )
    assert "padded explicitly" not in convlab.run(text)[0].algorithm
    x = torch.zeros(1, 4, 1)
    points_outside = F.max_pool1d(x, 2, 1, 1, 2, return_indices=True)[1].max() >= 1
    (row,) = convlab.run(text, direction="backward_data")
    assert (row.verdict in ("wrong", "crashed")) == bool(points_outside)


@pytest.fixture(scope="module")
def layer():
    torch.manual_seed(0)
    case = Case(op="conv", channels=256, out_channels=16, size=(14, 14), kernel=3, bias=True)
    module = torch.nn.Conv2d(256, 16, 3).requires_grad_(False)
    return case, {"x": torch.randn(1, 256, 14, 14), "weight": module.weight, "bias": module.bias}


def without(tensor, *index):
    tensor = tensor.clone()
    tensor[index] = 0
    return tensor


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kernel", "kind", "numbers"),
    [
        (lambda x, weight, bias: exact_conv(x, weight), Fault.MISSING_BIAS, {}),
        (
            lambda x, weight, bias: exact_conv(without(x, 0, 17), weight, bias),
            Fault.MISSING_PART,
            {"part": ":, 17, :, :"},
        ),
        (
            lambda x, weight, bias: exact_conv(x, without(weight, slice(None), 5, 2, 2), bias),
            Fault.MISSING_PART,
            {"part": ":, 5, 2, 2"},
        ),
        (lambda x, weight, bias: exact_conv(x, weight, bias) * 1.02, Fault.SCALED, {}),
    ],
)
def test_compare_finds_faults_no_larger_than_coarse_rounding(kernel, kind, numbers, dtype, layer):
    case, given = layer
    given = {name: tensor.to(getattr(torch, dtype)) for name, tensor in given.items()}
    found = convlab.compare(case, kernel(**given).to(given["x"].dtype), **given)
    assert (found.verdict, found.findings[0].kind) == ("wrong", kind)
    assert numbers.items() <= found.findings[0].numbers.items()


@pytest.mark.parametrize("fill", ["normal", "positive"])
@pytest.mark.parametrize(
    "name", ["bfloat16 factors", "truncates everything", *HALF_INSIDE, "winograd"]
)
def test_compare_calls_honest_coarse_arithmetic_imprecise(name, fill):
    dtype = "float16" if name == "winograd" else "float32"
    (row,) = convlab.cases(CONV + "; bias = true; tile = 4", dtype=dtype, fill=fill)
    trial = Trial(row.case, row.settings, Kernel((HONEST | TRANSFORMS)[name][0]))
    inputs = trial.inputs.draw()
    assert (
        convlab.compare(row.case, trial.run(inputs).values, **inputs.tensors).verdict == "imprecise"
    )


def test_compare_and_uploads_want_the_indices_that_the_case_has():
    (row,) = convlab.cases("op = max_pool; size = 9; kernel = 3; indices = true")
    x = torch.rand(1, 1, 9, generator=torch.Generator().manual_seed(0))
    values, indices = F.max_pool1d(x, 3, 1, return_indices=True)
    assert convlab.compare(row.case, (values, indices), x=x).verdict == "exact"
    assert convlab.compare(row.case, values, x=x).findings[0].kind is BrokenRule.MISSING_INDICES
    assert "indices are missing" in upload_view("verdict", row.text, {"x": x, "out": values}).body


def test_compare_takes_a_spread_nan_as_run_does():
    (row,) = convlab.cases(CONV, backend="winograd", fill="special")
    trial = Trial(row.case, row.settings, load("winograd"))
    inputs = trial.inputs.draw()
    found = convlab.compare(row.case, trial.run(inputs).values, **inputs.tensors)
    assert (
        found.findings[0].kind is judge_text(row.text).findings[0].kind is Imprecision.SPREADS_NAN
    )


def answered_dump(row, folder, kernel, sets="*"):
    recorded = DumpedKernel(row.case, row.settings, folder)
    recorded.dump()
    dtype = getattr(torch, row.settings.format.storage)
    for place in folder.glob(sets):
        given = {p.stem: torch.from_numpy(np.load(p)).to(dtype) for p in place.glob("*.npy")}
        trial = Trial(row.case, row.settings, kernel)
        values = trial.run(trial.inputs.prepare(given)).values
        np.save(place / "out.npy", (values.float() if dtype == torch.bfloat16 else values).numpy())
    return recorded.judge()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "backend",
    [
        *("torch", "winograd", "fault_half_sum", "fault_tf32_inputs", "fault_scaled"),
        *("fault_clamped_result", "fault_flushed_input", "fault_activation_per_block"),
        *("fault_relu6_for_relu", "fault_one_term", "fault_no_bias"),
    ],
)
def test_a_dump_gets_the_verdict_of_a_run(backend, dtype, tmp_path):
    (row,) = convlab.cases(CONV + "; bias = true; activation = relu; tile = 4", dtype=dtype)
    kernel = Kernel(load(backend).run, guarded=True)
    assert (
        answered_dump(row, tmp_path, kernel).verdict
        == judge(row.case, row.settings, kernel).verdict
    )


def test_a_dump_with_only_its_main_inputs_answered_is_judged_on_those(tmp_path):
    (row,) = convlab.cases(CONV)
    right = answered_dump(row, tmp_path / "right", load("torch"), "main")
    assert right.passed and right.findings[0].kind is Remark.MISSING_RESULTS
    assert answered_dump(row, tmp_path / "scaled", load("fault_scaled"), "main").verdict == "wrong"


def test_a_message_says_what_is_wrong_and_then_one_fact_to_a_line():
    lines = judge_text(CONV, backend="fault_one_term").message.split("\n")
    assert lines[0] == "A product is missing. 1 of 1,920 outputs is wrong."
    assert [line.split()[0] for line in lines[1:]] == ["Worst:", "Proof:"]
    assert ", all else zero, give output[0, 0, 5, 0] = 0, expected " in lines[2]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["conv", "conv_transpose"])
def test_a_kernel_that_prunes_relatively_small_weights_is_wrong(op, dtype):
    def prunes(x, weight):
        kept = weight * (weight.abs() >= weight.abs().max() / 1000)
        convolve = F.conv2d if op == "conv" else F.conv_transpose2d
        return convolve(x.double(), kept.double()).to(x.dtype)

    text = f"op = {op}; channels = 2; size = (8, 9); kernel = 3; device = cpu"
    assert judge_text(text, prunes, dtype=dtype).verdict == "wrong"


@pytest.mark.parametrize("activation", ["relu", "relu6"])
def test_a_nan_that_a_transform_spreads_before_an_activation_is_no_fault(activation):
    text = (
        "op = conv; channels = 31; size = (26, 16); kernel = 2; padding = 1; out_channels = 4; "
        f"bias = true; activation = {activation}; tile = 2; backend = winograd; dtype = float16; "
        "direction = backward_weight; fill = special; device = cpu"
    )
    assert convlab.run(text).counts == {"imprecise": 1}
