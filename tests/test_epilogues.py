"""Fused scales, residuals and activations: honest kernels pass, and each mistake is named."""

from math import pi, sqrt

import numpy as np
import pytest
import torch
from helpers import judge, judge_text
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import torch_epilogue
from strategies import runs
from torch.nn import functional as F

import convlab
from convlab.backends._load import load
from convlab.diagnose.study import study
from convlab.epilogues.functions import FUNCTIONS, largest_change
from convlab.findings.text import diagnosis_text
from convlab.formats.exports import EXPORTS
from convlab.judge.trial import Trial
from convlab.kernels.source import Source
from convlab.problem.settings import Settings
from convlab.reference.workspace import HOST
from convlab.sweeps.sources import resolve

CASE = (
    "op = conv; batch = 2; channels = 6; out_channels = 4; size = (7, 9); kernel = 3; device = cpu"
)
FUSED = f"{CASE}; bias = true; channel_scale = true; residual = true"
CURVES = ["gelu", "gelu_tanh", "silu", "hardswish", "sigmoid", "tanh"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def sums(case, x, weight):
    padded = F.pad(x.double(), [side for pair in reversed(case.padding) for side in pair])
    convolve = getattr(F, f"conv{case.rank}d")
    return convolve(padded, weight.double(), None, case.stride, 0, case.dilation, case.groups)


def unfused(case, x, weight, bias, scale, residual):
    """Rounds the sum and every later step to the dtype, as separate layers do."""
    if case.pad_mode != "zeros" or min(map(min, case.padding)) < 0:
        raise NotImplementedError
    return torch_epilogue(case, sums(case, x, weight).to(x.dtype), bias, scale, residual)


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=80)
@given(
    runs(ops=["conv"], largest=6).filter(lambda run: run[0].epilogues),
    st.sampled_from(["float32", "float16", "bfloat16", "float64"]),
    st.sampled_from(["uniform", "uniform", "normal", "positive", "ones", "special"]),
)
def test_separate_layers_pass_in_every_dtype_and_direction(device, run, dtype, fill):
    case, direction = run
    case = case.replace(pad_mode="zeros", padding=np.abs(case.padding))
    chosen = Settings(device=device, dtype=dtype, direction=direction, fill=fill)
    assert judge(case, chosen, unfused).passed


def erf_by_polynomial(z):
    """Abramowitz and Stegun's formula 7.1.26, which is good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * z.abs())
    series = t * (
        0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))
    )
    return z.sign() * (1 - series * (-z * z).exp())


USUAL_FORMULAS = {
    "gelu": lambda z: z / 2 * (1 + erf_by_polynomial(z / sqrt(2))),
    "gelu_tanh": lambda z: z / 2 * (1 + (sqrt(2 / pi) * (z + 0.044715 * z**3)).tanh()),
    "silu": lambda z: z / (1 + (-z).exp()),
    "hardswish": lambda z: z * (z / 6 + 0.5).clamp(0, 1),
    "sigmoid": lambda z: (1 + (z / 2).tanh()) / 2,
    "tanh": lambda z: 2 / (1 + (-2 * z).exp()) - 1,
}


@pytest.mark.parametrize("activation", CURVES)
def test_the_usual_formulas_pass_and_coarse_ones_are_imprecise(activation):
    def kernel(narrow):
        return lambda case, x, weight: USUAL_FORMULAS[case.activation](
            narrow(sums(case, x, weight).float())
        )

    def with_11_bits(z):
        return ((z.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)

    text = f"{CASE}; activation = {activation}"
    assert judge_text(text, kernel(lambda z: z)).passed
    assert judge_text(text, kernel(with_11_bits)).verdict == "imprecise"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_largest_change_is_that_on_a_fine_grid(name):
    function, rng = FUNCTIONS[name], np.random.default_rng(0)
    z, by = rng.uniform(-5, 5, 200), rng.uniform(0, 3, 200)
    grid = z[:, None] + by[:, None] * np.linspace(-1, 1, 4001)
    formulas = [(function.value, function.turns), (function.slope, function.slope_turns)]
    for formula, turns in formulas[: 1 + function.is_curved]:
        want = abs(formula(HOST, grid) - formula(HOST, z)[:, None]).max(1)
        np.testing.assert_allclose(largest_change(HOST, formula, turns, z, by), want, atol=2e-3)


def cause(text, kernel):
    (row,) = convlab.cases(text)
    loaded = load(kernel if isinstance(kernel, str) else Source.of(kernel))
    return diagnosis_text(study(Trial(row.case, row.settings, loaded), None).cause)


def channelwise(values):
    return values[:, None, None]


@pytest.mark.parametrize(
    ("more", "kernel", "words"),
    [
        ("", "fault_no_scale", "It ignores the scale"),
        ("activation = silu; direction = backward_data", "fault_no_scale", "It ignores the scale"),
        (
            "activation = relu",
            "fault_scale_after_bias",
            "adds the bias before it applies the scale",
        ),
        ("activation = tanh", "fault_no_residual", "It ignores the residual"),
        (
            "activation = gelu",
            "fault_residual_after_activation",
            "adds the residual after the activation",
        ),
        (
            "activation = hardswish",
            "fault_bias_after_activation",
            "adds the bias after the activation",
        ),
        ("activation = gelu", "fault_other_gelu", "the other GELU, gelu_tanh, not gelu"),
        (
            "activation = gelu_tanh; dtype = float16",
            "fault_other_gelu",
            "the other GELU, gelu, not gelu_tanh",
        ),
        (
            "activation = leaky_relu; leaky_slope = 1/4",
            "fault_default_slope",
            "a slope of 0.01, not 0.25",
        ),
        (
            "direction = backward_bias",
            "fault_first_image_bias_gradient",
            "only the first batch element",
        ),
        ("weight_layout = hwio", "fault_oihw_weight", "reads its hwio weight as oihw"),
        (
            "activation = relu",
            lambda case, x, weight, bias, scale, residual: (
                (F.conv2d(x, weight, bias) + residual).relu() * channelwise(scale)
            ),
            "applies the scale after the activation",
        ),
        (
            "activation = silu",
            lambda case, x, weight, bias, scale, residual: (
                F.conv2d(x, weight) * channelwise(scale) + channelwise(bias) + residual
            ),
            "It ignores the activation",
        ),
    ],
)
def test_explain_names_the_mistake(more, kernel, words):
    assert words in cause(f"{FUSED}; {more}", kernel)


def test_explain_names_indices_that_count_from_an_adaptive_window():
    text = "op = adaptive_max_pool; channels = 3; size = (9, 13); out_size = (2, 3); indices = true"
    assert judge_text(text).verdict == "exact"
    assert "from the first element of the window" in cause(text, "fault_adaptive_window_index")


def test_a_kernel_without_a_parameter_declines_and_one_with_a_default_keeps_it():
    def older(x, weight, scale=2.0):
        return F.conv2d(x * scale, weight) / 2

    assert judge_text(CASE, older).passed
    declined = judge_text(f"{CASE}; residual = true", older)
    assert (declined.verdict, declined.message) == (
        "unsupported",
        "the kernel has no parameter residual",
    )


@pytest.mark.parametrize("backend", ["im2col", "fft", "winograd", "onnxruntime", "jax"])
def test_every_backend_applies_the_epilogue(backend):
    for row in convlab.cases(
        f"{FUSED}; activation = [leaky_relu, {', '.join(CURVES)}]", backend=backend
    ):
        assert judge(row.case, row.settings).passed, row.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op = conv; size = 5; kernel = 3; direction = backward_bias", "needs bias = true"),
        ("op = avg_pool; size = 5; kernel = 3; direction = backward_bias", "avg_pool has none"),
        ("op = max_pool; size = 5; kernel = 3; residual = true", "max_pool has no residual"),
        ("op = conv; size = 5; kernel = 3; leaky_slope = steep", "a fraction such as 1/10"),
        ("op = conv; size = 5; kernel = 3; activation = swish", "Did you mean silu"),
        ("op = conv; size = 5; kernel = 3; leaky_slope = 100", "from 0.0001 to 4"),
    ],
)
def test_a_clash_is_named(text, message):
    with pytest.raises(convlab.ConvlabError, match=message):
        convlab.cases(text)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_result_file_has_an_optional_name_only_if_the_sweep_sets_it(name, tmp_path):
    convlab.run("op = [conv, conv_transpose]; size = 5; kernel = 3", out=tmp_path / name)
    assert not any(
        word in (tmp_path / name).read_text() for word in ("residual", "buffers", "slope")
    )
    text = "op = conv; size = 5; kernel = 3; activation = leaky_relu; leaky_slope = [1/3, 1.125]"
    text += "; residual = [false, true]; buffers = [dense, strided]"
    results = convlab.run(text, out=tmp_path / name)
    assert [row["residual"] for row in results] == [False, False, True, True] * 2
    assert [row.text for row in convlab.cases(tmp_path / name)] == [
        row.text for row in convlab.cases(text)
    ]


BENCHDNN = "--conv --dir=FWD_D {} mb1ic4oc4ih8oh6kh3"
LOG = (
    "onednn_verbose,exec,cpu,convolution,jit:avx2,forward_inference,src_f32::blocked:abcd:f0 "
    "wei_f32::blocked:abcd:f0 dst_f32::blocked:abcd:f0,attr-post-ops:{} ,alg:convolution_direct,"
    "mb1_ic4oc4_ih8oh6kh3sh1dh0ph0_iw8ow6kw3sw1dw0pw0,0.1"
)
HLO = (
    "%c = (f32[1,4,6,6]{{3,2,1,0}}, u8[0]{{0}}) custom-call(f32[1,4,8,8]{{3,2,1,0}} %x, f32[4,4,3,3]{{3,2,1,0}} %w, "
    "f32[4]{{0}} %b, f32[1,4,6,6]{{3,2,1,0}} %r), window={{size=3x3}}, dim_labels=bf01_oi01->bf01, "
    'custom_call_target="__cudnn$convBiasActivationForward", backend_config={{{}}}'
)


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        (
            BENCHDNN.format("--attr-post-ops=sum+relu:0.25"),
            "residual = true; activation = leaky_relu; leaky_slope = 1/4",
        ),
        (BENCHDNN.format("--attr-post-ops=gelu_erf"), "activation = gelu"),
        (BENCHDNN.format("--attr-post-ops=relu+sum"), ""),
        (BENCHDNN.format("--attr-post-ops=sum:0.5"), ""),
        (
            BENCHDNN.format("--dt=bf16:bf16:f32 --wtag=hwio"),
            "dtype = bfloat16; out_dtype = float32; weight_layout = hwio",
        ),
        (LOG.format("eltwise_relu:0:1"), "activation = relu"),
        (LOG.format("sum+eltwise_swish:1"), "residual = true; activation = silu"),
        (
            HLO.format('"side_input_scale":1,"activation_mode":"kLeakyRelu","leakyrelu_alpha":0.2'),
            "bias = true; residual = true; activation = leaky_relu; leaky_slope = 1/5",
        ),
    ],
)
def test_an_import_keeps_its_epilogue(line, fields):
    (row,) = convlab.cases(f"op = conv; channels = 4; size = (8, 8); kernel = 3; {fields}")
    assert [read.text for read in resolve(line).rows()] == [row.text]


def test_benchdnn_gets_the_post_ops_in_order():
    (row,) = convlab.cases(f"{CASE}; residual = true; activation = hardswish")
    assert "--attr-post-ops=sum+hardswish:0.16666667:0.5 " in EXPORTS["benchdnn"][1](row)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_gelu_in_half_precision_steps_is_imprecise_and_not_wrong(dtype):
    def kernel(case, x, weight, bias):
        z = sums(case, x, weight).to(x.dtype) + channelwise(bias)
        return 0.5 * z * (1 + (z * 0.70710678).erf())

    text = "op = conv; batch = 2; channels = 34; out_channels = 30; groups = 2; size = (6, 31); kernel = 3"
    text += (
        f"; stride = 2; padding = 1; bias = true; activation = gelu; device = cpu; dtype = {dtype}"
    )
    assert judge_text(text, kernel).finding_name == "narrow_activation"


def test_explain_says_where_an_activation_leaves_its_curve():
    def unclamped(x, weight, bias):
        z = F.conv2d(x, weight, bias)
        return z * (z + 3).relu() / 6

    assert "its activation is not hardswish for sums from" in cause(
        f"{CASE}; bias = true; activation = hardswish", unclamped
    )
