import re
import subprocess
import sys
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import judge, judge_text
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import cases, corrupts_torch, runs, tensors_for
from torch.nn import functional as F

import convlab
from convlab import Case, ConvlabError
from convlab.backends import backend_names
from convlab.backends._load import load
from convlab.backends._steps import pad_with_overhang
from convlab.backends.torch import forward
from convlab.judge.budget import rounded
from convlab.judge.decide import decide
from convlab.judge.probe import Probe
from convlab.judge.references import ReferenceCache
from convlab.judge.trial import Trial
from convlab.judge.verdict import PASSING
from convlab.kernels.call import Kernel
from convlab.problem.settings import DTYPES, SETTING_CHOICES, Settings
from convlab.reference.workspace import HOST, on_torch

CONV = (
    "op = conv; batch = 2; channels = 8; out_channels = 4; size = (9, 10); kernel = 3; padding = 1"
)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def widened(call):
    """A right kernel whatever the library's own faults: float64, channels first, rounded once."""
    wide = {
        n: t.double().clone(memory_format=torch.contiguous_format) for n, t in call.tensors.items()
    }
    if corrupts_torch(call.case, call.settings.direction):
        wide["x"] = pad_with_overhang(wide["x"], call.case, -torch.inf, -torch.inf)
        call = call.with_fields(size=tuple(wide["x"].shape[2:]), padding=0, ceil=False)
    answer = forward(call.with_tensors(**wide))
    return (
        (answer[0].to(call.x.dtype), answer[1])
        if isinstance(answer, tuple)
        else answer.to(call.x.dtype)
    )


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=500)
@given(
    runs(),
    st.sampled_from([name for name in SETTING_CHOICES["dtype"] if "int" not in name]),
    st.sampled_from(SETTING_CHOICES["layout"]),
    st.sampled_from([name for name in SETTING_CHOICES["fill"] if name != "extremes"]),
)
def test_a_right_kernel_passes_with_every_guard_on(device, run, dtype, layout, fill):
    case, direction = run
    found = judge(
        case,
        Settings("torch", device, dtype, layout, direction, fill),
        Kernel(widened, guarded=True),
    )
    assert found.passed, found


def test_a_window_of_only_padding_may_drop_its_gradient():
    case = Case(op="max_pool", channels=2, size=1, kernel=2, padding=1, dilation=2)
    chosen = Settings(device="cpu", direction="backward_data")
    assert corrupts_torch(case, chosen.direction)
    assert judge(case, chosen, Kernel(widened, guarded=True)).passed


@pytest.mark.parametrize("backend", ["torch_native", "im2col", "winograd", "fft", "onnxruntime"])
@settings(max_examples=150)
@given(
    runs(ops=["conv", "conv", "conv_transpose", "avg_pool", "winograd_output"]),
    st.sampled_from(["float32", "float64", "float16"]),
)
def test_other_orders_of_summing_are_never_wrong(backend, run, dtype):
    case, direction = run
    if backend == "winograd" and case.op == "conv":
        case = case.replace(stride=1, dilation=1, tile=2, size=[n + 4 for n in case.size])
    found = judge(case, Settings(backend, "cpu", dtype, direction=direction))
    assert found.verdict != "wrong", found


@pytest.mark.parametrize(
    "backend", ["im2col", "winograd", "fft", "onnxruntime", "onnxruntime_auto"]
)
def test_each_backend_takes_a_plain_convolution_and_names_itself(backend):
    found = judge_text(CONV + "; groups = 2; bias = true", backend=backend, device="cpu")
    assert found.verdict == "rounding"
    assert "Mkldnn" not in found.algorithm and "Slow" not in found.algorithm and found.algorithm


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CONV + "; stride = 2; backend = winograd", "needs stride 1"),
        (CONV + "; dtype = bfloat16; backend = fft", "no FFT"),
        (CONV + "; backend = torch_tuned; device = cpu", "needs a CUDA device"),
        (CONV + '; device = "cuda:63"', "no cuda:63 device"),
        (CONV + "; direction = backward_data; backend = onnxruntime", "no gradients"),
        ("op = max_pool; size = 8; kernel = 2; backend = im2col", "not max_pool"),
        (
            "op = conv; size = 8; kernel = 3; padding = 2; backend = onnxruntime_auto",
            "auto_pad can say",
        ),
    ],
)
def test_a_backend_declines_with_its_reason(text, reason):
    found = judge_text(text)
    assert found.verdict == "unsupported" and reason in found.message


@pytest.mark.parametrize(
    ("text", "verdict", "finding"),
    [
        (CONV + "; fill = integers", "exact", ""),
        (CONV + "; backend = fault_half_sum", "imprecise", "narrow_sum"),
        (CONV + "; backend = fault_tf32_inputs", "imprecise", "narrow_inputs"),
        (CONV + "; backend = fault_tf32_inputs; dtype = tf32", "rounding", ""),
        (CONV + "; backend = fault_flipped_kernel; fill = ones", "wrong", "missing_term"),
        (CONV + "; backend = fault_flipped_kernel; fill = special", "wrong", "missing_term"),
        (CONV + "; backend = winograd; fill = special", "imprecise", "spreads_nan"),
        (
            CONV + "; backend = winograd; tile = 4; dtype = float16",
            "imprecise",
            "amplified_rounding",
        ),
        (CONV + "; backend = winograd; tile = 8; dtype = bfloat16", "wrong", "wrong_term"),
        (
            "op = conv; channels = 9000; out_channels = 2; size = 2; kernel = 1; backend = fault_half_sum",
            "wrong",
            "stalled_sum",
        ),
        (
            "op = conv; channels = 2000; out_channels = 2; size = 5; kernel = 3; "
            "dtype = bfloat16; backend = fault_one_term",
            "wrong",
            "missing_term",
        ),
        (
            "op = avg_pool; size = 300; kernel = 200; padding = 1; backend = fault_other_divisor",
            "wrong",
            "wrong_term",
        ),
        (
            "op = max_pool; size = (40, 40); kernel = 15; padding = 1; backend = fault_zero_padding_max",
            "wrong",
            "not_the_maximum",
        ),
        (
            "op = max_pool; size = 9; kernel = 2; direction = backward_data; backend = fault_gradient_to_ties",
            "wrong",
            "ties_not_shared",
        ),
    ],
)
def test_verdicts(text, verdict, finding):
    found = judge_text(text, device="cpu")
    assert (found.verdict, found.finding_name) == (verdict, finding), found


def last_maximum(x):
    values, indices = F.max_pool1d(x.flip(-1), 3, 1, return_indices=True)
    return values.flip(-1), x.shape[-1] - 1 - indices.flip(-1)


@pytest.mark.parametrize("fill", ["ones", "integers"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_any_way_to_settle_a_tie_is_right(fill, dtype):
    text = f"op = max_pool; channels = 3; size = 30; kernel = 3; fill = {fill}; dtype = {dtype}"
    assert judge_text(text + "; indices = true", last_maximum).verdict == "exact"
    for kernel in (
        lambda x: last_maximum(x.float())[0].to(x.dtype),
        lambda x: x.float().unfold(2, 3, 1).amax(3).to(x.dtype),
    ):
        assert judge_text(text, kernel, direction="backward_data").passed


def test_an_index_of_an_equal_value_outside_the_window_is_wrong():
    found = judge_text(
        "op = max_pool; size = 6; kernel = 3; indices = true; fill = ones",
        lambda x: (F.max_pool1d(x, 3, 1), torch.zeros(1, 1, 4, dtype=torch.int64, device=x.device)),
    )
    assert found.verdict == "wrong" and "indices[0, 0, 1] = 0" in found.message


def test_a_nan_must_be_neither_lost_nor_leaked():
    text = "op = avg_pool; channels = 16; size = 30; kernel = 3; fill = special"
    lost = judge_text(text, lambda x: F.avg_pool1d(x.nan_to_num(0, 0, 0), 3, 1))
    leaked = judge_text(text, lambda x: F.avg_pool1d(x + 0 * x.sum(), 3, 1))
    assert (lost.verdict, "is lost" in lost.message) == ("wrong", True)
    assert (leaked.verdict, "stray NaN" in leaked.message) == ("wrong", True)


def test_runs_with_the_same_inputs_share_a_reference():
    (row,), shared = convlab.cases(CONV, device="cpu"), ReferenceCache()
    trials = [Trial(row.case, row.settings, load(name), shared) for name in ("torch", "fft")]
    first, second = (trial.references.blocks(trial.inputs.draw()) for trial in trials)
    assert first is second


@settings(max_examples=150)
@given(
    runs().filter(lambda run: not corrupts_torch(*run)),
    st.sampled_from(["float32", "bfloat16"]),
    st.sampled_from(["uniform", "special"]),
    st.sampled_from(["torch", "fault_partial_tile"]),
)
def test_the_judge_gives_the_same_verdict_with_its_reference_on_a_torch_device(
    run, dtype, fill, backend
):
    """The path that CUDA takes, on CPU tensors that are as strict about devices as CUDA's."""
    chosen = Settings(backend, "cpu", dtype, direction=run[1], fill=fill)
    host = Trial(run[0], chosen, load(backend))
    with mock.patch("convlab.judge.trial.workspace_for", return_value=on_torch("cpu", chunk=50)):
        device = Trial(run[0], chosen, load(backend))
    theirs = decide(host)
    # A tensor made with no device lands on another one, and NumPy cannot read any unasked.
    with torch.device("meta"), mock.patch.object(torch.Tensor, "__array__", side_effect=TypeError):
        ours = decide(device)
    assert ours.verdict == theirs.verdict
    assert (ours.budget_used or 0) == pytest.approx(theirs.budget_used or 0, rel=1e-3, abs=1e-3)


@pytest.mark.cuda
def test_cuda_has_the_same_inputs_names_its_kernel_and_keeps_tf32_off():
    text = "op = conv; batch = 8; channels = 64; size = (32, 32); kernel = 3"
    cpu, cuda = (
        Trial(r.case, r.settings, load("torch")).inputs.draw()
        for r in convlab.cases(text, device="cpu,cuda", fill="normal")
    )
    assert torch.equal(cpu.tensors["x"], cuda.tensors["x"].cpu())
    plain, tf32 = convlab.run(text, device="cuda", dtype="float32,tf32")
    assert plain["verdict"] in PASSING and tf32["verdict"] in PASSING
    assert plain["algorithm"].startswith("Cudnn, ")


CASE = Case(op="conv", channels=16, out_channels=4, size=(12, 12), kernel=3)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_compare_on_own_tensors(dtype):
    kind = getattr(torch, dtype)
    x, weight = (torch.tensor(t).to(kind) for t in tensors_for(CASE).values())
    got = F.conv2d(x, weight)
    found = convlab.compare(CASE, got, x=x, weight=weight)
    assert found.passed and "one result" in found.message
    assert convlab.compare(CASE, got[..., 1:], x=x, weight=weight).verdict == "wrong"
    got[0, 1, 2, 3] += 16 if DTYPES[dtype].is_half else 0.01
    assert "output[0, 1, 2, 3]" in convlab.compare(CASE, got, x=x, weight=weight).message
    assert convlab.compare(CASE, got, x=x, weight=weight).verdict == "wrong"


def test_compare_tells_coarse_arithmetic_and_allows_overflow():
    x, weight = (torch.tensor(t).float() for t in tensors_for(CASE).values())
    coarse = F.conv2d(x.bfloat16(), weight.bfloat16()).float()
    assert convlab.compare(CASE, coarse, x=x, weight=weight).verdict == "imprecise"
    x, weight = (x * 50).half(), (weight * 50).half()
    got = F.conv2d(x.float(), weight.float()).half()
    assert got.isinf().any() and convlab.compare(CASE, got, x=x, weight=weight).passed


def test_compare_lets_a_gradient_pass_or_not_at_a_kink():
    case = Case(op="conv", size=2, kernel=1, activation="relu")
    given = {
        "x": [[[0.0, 1.0]]],
        "weight": [[[2.0]]],
        "dy": [[[3.0, 3.0]]],
        "direction": "backward_data",
    }
    verdicts = [
        convlab.compare(case, np.array([[dx]]), **given).passed
        for dx in ([0.0, 6], [6.0, 6], [0.0, 0])
    ]
    assert verdicts == [True, True, False]


def test_expected_names_what_is_missing():
    with pytest.raises(ConvlabError, match=r"needs weight, of shape \(4, 16, 3, 3\)"):
        convlab.expected(CASE, x=np.zeros(CASE.input_shape))


def test_the_reference_and_the_sweeps_need_no_torch():
    code = (
        "import sys, convlab; case = convlab.cases('op = conv; size = 3; kernel = 2')[0].case; "
        "print(convlab.expected(case, x=[[[1, 2, 3]]], weight=[[[1, 10]]]).tolist(), "
        "{'torch', 'streamlit'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True)
        == "[[[21.0, 32.0]]] set()\n"
    )


def test_an_infinite_sum_does_not_make_a_budget_infinite():
    case = Case(op="conv", size=2, kernel=1, activation="relu6")
    given = {"x": [[[np.inf, 1.0]]], "weight": [[[2.0]]]}
    assert convlab.compare(case, [[[6.0, 2.0]]], **given)
    assert not convlab.compare(case, [[[0.0, 2.0]]], **given)


def test_a_nan_that_a_transform_may_skip_hides_no_other_error():
    case = Case(op="winograd_output", size=6, kernel=3, bias=True)
    x = np.ones(case.input_shape)
    x[0, 0, 0, 0] = np.nan
    assert convlab.compare(case, [[[np.nan, 0.0, 4.0, 0.0]]], x=x, bias=[1.0])
    assert not convlab.compare(case, [[[np.nan, 0.0, 5.0, 0.0]]], x=x, bias=[1.0])


def test_narrowed_values_do_not_excuse_wrong_indices():
    def narrowed(shift, call):
        values, indices = F.max_pool1d(call.x.half(), 3, 1, return_indices=True)
        return values.float(), indices + shift

    text = "op = max_pool; size = 30; kernel = 3; indices = true"
    verdicts = [judge_text(text, Kernel(partial(narrowed, shift))).verdict for shift in (0, 1)]
    assert verdicts == ["imprecise", "wrong"]


@settings(max_examples=150)
@given(runs(ops=["conv", "conv_transpose"]), st.sampled_from(["float32", "bfloat16"]))
def test_a_probes_reference_equals_float64_to_the_bit(run, dtype):
    case, direction = run
    trial = Trial(case, Settings(device="cpu", dtype=dtype, direction=direction), load("torch"))
    inputs = trial.inputs.draw(next(Probe(case, trial.settings).input_sets(1)))
    want = convlab.expected(case, direction=direction, **inputs.tensors)
    for block in trial.references.blocks(inputs):
        np.testing.assert_array_equal(block.value, want[block.index], strict=True)


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=150)
@given(
    cases(ops=["conv", "conv_transpose"]),
    st.sampled_from(["backward_data", "backward_weight"]),
    st.sampled_from(SETTING_CHOICES["layout"]),
)
def test_torchs_gradient_without_a_forward_pass_is_autograds(device, case, direction, layout):
    plain = case.replace(activation="none", pad_mode="zeros", padding=5 * (case.op == "conv"))
    run = Settings(
        device=device, dtype="float64", layout=layout, direction=direction, fill="integers"
    )
    trials = [Trial(plain, run, kernel) for kernel in (load("torch"), Kernel(forward))]
    direct, autograd = (trial.run(trial.inputs.draw()) for trial in trials)
    assert direct.algorithm == autograd.algorithm
    assert torch.equal(direct.values, autograd.values)


@pytest.mark.parametrize("fill", ["uniform", "special"])
def test_no_backend_changes_the_inputs_of_later_rows(fill):
    (row,) = convlab.cases(CONV)
    trial = Trial(row.case, row.settings, load("torch"))
    before = {role: tensor.clone() for role, tensor in trial.inputs.draw().tensors.items()}
    # Compiling takes a good part of a minute, and the known faults do it once.
    for backend in set(backend_names()) - {"torch_compile"}:
        judge_text(CONV, backend=backend, fill=fill)
    assert (
        judge_text(CONV, lambda x, weight: F.conv2d(x.mul_(2), weight), fill=fill).verdict
        == "wrong"
    )
    assert all(torch.equal(before[role], t) for role, t in trial.inputs.draw().tensors.items())


def test_infinities_that_meet_before_an_activation_raise_no_warning():
    case = Case(op="conv", size=4, kernel=2, activation="relu")
    x, weight, dy = np.array([[[np.inf, -np.inf, 1, 1]]]), np.ones((1, 1, 2)), np.ones((1, 1, 3))
    tensors = {"x": x, "weight": weight, "dy": dy, "direction": "backward_data"}
    assert convlab.compare(case, convlab.expected(case, **tensors), **tensors).passed


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("on_tensors", [False, True])
def test_rounding_to_a_format_equals_numpys(dtype, on_tensors):
    kind, rng = DTYPES[dtype], np.random.default_rng(0)
    powers = 2.0 ** np.arange(np.log2(kind.tiniest) - 2, np.log2(kind.largest) - 1)
    near = [1, -1, 1 - 2**-53, 1 + kind.roundoff, 1 + 3 * kind.roundoff, 0, *rng.uniform(-2, 2, 50)]
    values = np.outer(powers, near)
    ws, given = (on_torch("cpu"), torch.tensor(values)) if on_tensors else (HOST, values)
    np.testing.assert_array_equal(rounded(ws, given, kind), values.astype(dtype))


def test_expected_refuses_a_result_that_would_not_fit_in_memory():
    with pytest.raises(ConvlabError, match="the result needs 16 TB"):
        convlab.expected(
            Case(op="avg_pool", size=4, kernel=1, padding=10**12), x=np.ones((1, 1, 4))
        )


def test_torchs_algorithm_has_a_name_for_a_transposed_convolution():
    sweep = "op = conv_transpose; batch = 2; channels = 4; size = (7, 8); kernel = 4; groups = 2"
    assert re.fullmatch(r"\w+Transpose\w*", convlab.run(sweep, device="cpu").rows[0]["algorithm"])
