import shutil
from importlib.util import find_spec
from itertools import combinations, product

import pytest
import torch
from torch.nn import functional as F

import convlab
from convlab.judge.verdict import PASSING
from convlab.problem.fields import FIELDS

SMALL = ["megengine-group-conv", "megengine-chanwise-conv3d", "megengine-pooling"]


def under(name, size):
    return [row for row in convlab.cases(name) if row.bytes < size]


def verdicts(sweep, count, **settings):
    """Returns the verdicts of a run that must have `count` rows, since no rows would pass too."""
    results = convlab.run(sweep, **settings)
    assert len(results) == count > 0
    return set(results.counts)


@pytest.mark.parametrize("name", [*SMALL, "miopen-pooling3d", "acl-winograd-output"])
def test_a_suite_passes_in_float32_and_is_not_wrong_in_half_precision(name):
    """The largest rows take a minute, and are left to the benchmarks."""
    rows = under(name, 4e6)
    assert verdicts(rows, 2 * len(rows), direction="forward,backward_data") <= set(PASSING)
    assert verdicts(rows, 2 * len(rows), dtype="float16,bfloat16") <= {*PASSING, "imprecise"}


@pytest.mark.parametrize(("name", "count"), [(SMALL[0], 288), (SMALL[1], 12)])
def test_weight_gradients_pass(name, count):
    assert verdicts(name, count, direction="backward_weight") <= set(PASSING)


def sum_stalls():
    ones = torch.ones(1, 1, 32, 16, 16, dtype=torch.bfloat16)
    return F.adaptive_avg_pool3d(ones, (2, 1, 1)).min() < 0.9


def gradient_stalls():
    x = torch.ones(1, 1, 61, 61, dtype=torch.bfloat16, requires_grad=True)
    F.avg_pool2d(x, 31, 1).sum().backward()
    return x.grad[0, 0, 30, 30] < 0.9


def auto_pad_verdicts():
    if not find_spec("onnxruntime"):
        return {"unsupported"}
    from onnxruntime import __version__

    # Another version may have mended it, and a maximum involves no rounding.
    return {"wrong"} if __version__.startswith("1.32.") else {"wrong", "exact"}


def segmentation_fault_verdicts():
    # oneDNN picks its kernel by the processor. The crash is known only for this pairing.
    is_known_version = torch.__version__.startswith(("2.11.", "2.13."))
    is_known = is_known_version and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return {"crashed"} if is_known else {"crashed", *PASSING}


def compiled_gradient_verdicts():
    if not shutil.which("g++"):
        return {"unsupported", "wrong"}
    return {"wrong"} if torch.__version__.startswith("2.16.") else {"wrong", *PASSING}


def cuda_verdicts(fault):
    # These faults depend on the GPU and on cuDNN's version, and docs/faults.md has not measured them.
    return {fault, *PASSING} if torch.cuda.is_available() else {"unsupported"}


def test_known_faults_are_found_while_the_library_has_them():
    accepted = [
        # For the first two rows, torch itself shows whether this version has the fault.
        {"wrong"} if sum_stalls() else set(PASSING),
        {"wrong"} if gradient_stalls() else set(PASSING),
        auto_pad_verdicts(),
        segmentation_fault_verdicts(),
        cuda_verdicts("wrong"),
        cuda_verdicts("imprecise"),
    ]
    for row, allowed in zip(convlab.run(convlab.cases("known-faults")[:6]), accepted, strict=True):
        assert row["verdict"] in allowed, row["label"]


@pytest.mark.slow
def test_the_fault_of_torch_compile_is_found_while_torch_has_it():
    (row,) = convlab.run(convlab.cases("known-faults")[6])
    assert row["backend"] == "torch_compile" and row["verdict"] in compiled_gradient_verdicts()


def features(case):
    """Returns a case's value of each feature that a kernel usually has a branch for."""
    values = {
        "batch": case.batch > 1,
        "stride": max(case.stride) > 1,
        "dilation": max(case.dilation) > 1,
        "padding": "uneven"
        if not case.even_padding and case.pad_mode == "zeros"
        else any(map(any, case.padding)),
    }
    names = (
        "bias",
        "activation",
        "channel_scale",
        "residual",
        "pad_mode",
        "ceil",
        "count_pad",
        "indices",
    )
    values |= {name: getattr(case, name) for name in names if name in case.operator.fields}
    if case.operator.has_weight:
        values["groups"] = (
            "one" if case.groups == 1 else "depthwise" if case.groups == case.channels else "some"
        )
    return values


@pytest.mark.parametrize("name", ["conv", "conv-transpose", "max-pool", "avg-pool", "lp-pool"])
def test_the_edge_cases_have_every_pair_of_features(name):
    cases = [row.case for row in convlab.cases(f"edge-cases-{name}")]
    rows = [set(features(case).items()) for case in cases]
    values = set().union(*rows)
    assert {value for n, value in values if n == "activation"} in (
        set(),
        set(FIELDS["activation"].choices),
    )
    for a, b in combinations(values, 2):
        # A padding mode needs padding, and its sides are not told apart here.
        if a[0] != b[0] and {a[0], b[0]} != {"padding", "pad_mode"}:
            assert any({a, b} <= row for row in rows), (a, b)
    plain = {
        one
        for one in values
        if one[0] not in ("activation", "channel_scale", "residual", "pad_mode")
    }
    for size, feature in product((7, 8, 9, 15, 16, 17, 31, 32, 33), plain):
        having = [case for case, row in zip(cases, rows, strict=True) if feature in row]
        assert any(size in (case.channels, case.channels // case.groups) for case in having), (
            size,
            feature,
        )
        assert name == "conv-transpose" or any(case.output_size[-1] == size for case in having), (
            size,
            feature,
        )
