"""`explain` names what it has measured, and says less where it has not."""

import time
from string import Formatter
from unittest import mock

import pytest
import torch
from torch.nn import functional as F

import convlab
from convlab.diagnose.study import study
from convlab.findings.kinds import BrokenRule, Failure, Fault, Imprecision, Remark
from convlab.findings.patterns import Cause, When, Where
from convlab.findings.text import _FORMAT_SPECS
from convlab.judge.trial import Trial
from convlab.kernels.call import Kernel

CONV = "op = conv; batch = 2; channels = 8; out_channels = 4; size = (11, 14); kernel = 3; device = cpu"


def edited(edit):
    return lambda x, weight, bias: edit(F.conv2d(x, weight, bias))


def relu_per_block(x, weight):
    y = 0
    for c in range(0, x.shape[1], 4):
        y = (y + F.conv2d(x[:, c : c + 4], weight[:, c : c + 4])).relu()
    return y


def reads_the_next_channel(case, x, weight):
    (top, bottom), sides = case.padding
    batch, channels, height, width = x.shape
    flat = F.pad(x.flatten(), (0, bottom * width))
    rows = flat.as_strided((batch, channels, height + bottom, width), x.contiguous().stride())
    return F.conv2d(F.pad(rows, (*sides, top, 0)), weight, stride=case.stride)


def skips_the_gemm_tail(y):
    rows = y.movedim(1, -1).flatten(0, -2).clone()
    rows[len(rows) // 32 * 32 :] = 0
    return rows.view(y.movedim(1, -1).shape).movedim(-1, 1)


@pytest.mark.parametrize(
    ("more", "kernel", "cause"),
    [
        ("", edited(lambda y: y * 1.05), "Its result is the true one times 1.05:"),
        ("dtype = bfloat16", edited(lambda y: y * 1.05), "Its result is the true one times 1.05:"),
        ("", edited(lambda y: y + 0.01), "Its result is the true one plus 0.01:"),
        ("", edited(lambda y: y * 0.97 - 0.2), "Its result is the true one times 0.97, minus 0.2:"),
        ("", edited(lambda y: y.clamp(-16, 16)), "It clamps its result to ±16:"),
        ("", edited(lambda y: y.clamp(max=3)), "It clamps its result to at most 3:"),
        ("", "fault_clamped_input", "It clamps x to the range from -128 to 127:"),
        (
            "",
            "fault_flushed_weight",
            "It takes values of weight that are smaller than about 0.0001",
        ),
        (
            "activation = relu",
            relu_per_block,
            "It applies relu after each block of 4 input channels",
        ),
        ("activation = relu6", "fault_relu_for_relu6", "It applies relu, not relu6:"),
        (
            "bias = true",
            lambda x, weight, bias: F.conv2d(x, weight * 1.1, bias),
            "Before the bias, its sum is the true one times 1.1:",
        ),
        ("padding = 1", reads_the_next_channel, "its padding reads the neighbouring channel"),
        ("", "fault_negative_input_skipped", "On some inputs, it gives zeros"),
    ],
)
def test_a_cause_is_named_with_its_values(more, kernel, cause):
    assert cause in convlab.explain(f"{CONV}; {more}", backend=kernel).cause


def test_a_maximum_that_pads_with_a_finite_number_is_not_said_to_clamp():
    def pads_with_minus_100(case, x):
        return F.max_pool1d(F.pad(x, case.padding[0], value=-100), case.kernel, case.stride)

    sweep = "op = max_pool; channels = 3; size = 20; kernel = 3; padding = 1"
    found = convlab.explain(sweep, backend=pads_with_minus_100)
    assert found.cause.startswith("It pads with -100, not with -inf")


def test_the_tail_of_a_flattened_gemm_is_named_as_that():
    found = convlab.explain(CONV, backend=edited(skips_the_gemm_tail))
    assert "(N·P·Q), past the last full block of 32" in found.where and "zeros" in found.cause


def test_an_index_is_that_of_the_example():
    sweep = "op = conv; size = (5, 700); kernel = 3; padding = 1"
    found = convlab.explain(sweep, backend="fault_one_term")
    assert "size = (5, 700)" in found.example
    assert found.findings["where"].kind is Where.SINGLE_ELEMENT
    assert found.findings["cause"].kind is Cause.LEAVES_OUT
    assert "output[0, 0, 2, 350] lacks the term of x[0, 0, 2, 350]" in found.cause


@pytest.mark.parametrize(
    ("sweep", "kernel", "rule"),
    [
        (
            "op = conv; size = [16, 64, 700]; kernel = 1",
            lambda x, weight: F.conv1d(x, weight) * (torch.arange(x.shape[2]) < 200),
            "the output width > 200",
        ),
        (
            "op = conv; channels = [8, 32, 64, 128]; out_channels = 2; size = 6; kernel = 3",
            lambda x, weight: F.conv1d(x[:, :48], weight[:, :48]),
            "channels > 48",
        ),
    ],
)
def test_a_threshold_is_bisected_to_the_true_one(sweep, kernel, rule):
    found = convlab.explain(sweep, backend=kernel).findings["when"]
    assert (found.kind, found.numbers["rule"]) == (When.EXACTLY, rule)


def test_a_single_failing_shape_gives_no_rule():
    def fails_on_one_shape(x, weight):
        return F.conv1d(x, weight) * (x.shape != (1, 3, 13))

    sweep = "op = conv; channels = 3; size = [8, 13, 20]; kernel = 3"
    assert convlab.explain(sweep, backend=fails_on_one_shape).when is None


def test_the_explanation_does_not_depend_on_the_clock():
    sweep = "op = avg_pool; channels = 3; size = [(20, 31), (33, 40)]; kernel = 3; stride = [1, 2]"
    normal = convlab.explain(sweep, backend="fault_odd_stride")
    clock = time.monotonic
    with mock.patch("time.monotonic", lambda: 1000 * clock()):
        fast_clock = convlab.explain(sweep, backend="fault_odd_stride")
    assert normal.when and fast_clock.record() == normal.record()


def test_a_bias_mistake_is_tried_on_a_row_that_has_no_bias():
    def kernel(call):
        if call.case.bias:
            return F.conv1d(call.x, call.weight, 2 * call.tensors["bias"])
        return 1.5 * F.conv1d(call.x, call.weight)

    first, other = convlab.cases(
        "op = conv; channels = 3; size = 20; kernel = 3; bias = [true, false]"
    )
    cause = study(Trial(first.case, first.settings, Kernel(kernel)), [other.case]).cause
    assert cause.numbers["mistake"] == "It adds the bias twice"


@pytest.mark.parametrize(
    "kinds", [BrokenRule, Failure, Fault, Imprecision, Remark, Where, When, Cause]
)
def test_every_sentence_uses_only_formats_that_exist(kinds):
    texts = ("".join(kind.value) for kind in kinds)
    specs = {spec for text in texts for _, _, spec, _ in Formatter().parse(text) if spec}
    assert all(format(1, spec) for spec in specs - _FORMAT_SPECS.keys())
