import pytest
import torch
from torch.nn import functional as F

import convlab
from convlab.judge.verdict import PASSING

SMALL = ["megengine-group-conv", "megengine-chanwise-conv3d", "megengine-pooling"]


def under(name, size):
    return [row for row in convlab.cases(name) if row.bytes < size]


@pytest.mark.parametrize("name", [*SMALL, "miopen-pooling3d", "acl-winograd-output"])
def test_a_suite_passes_in_float32_and_is_not_wrong_in_half_precision(name):
    """The largest rows take a minute, and are left to the benchmarks."""
    rows = under(name, 4e6)
    assert set(convlab.run(rows, direction="forward,backward_data").counts) <= set(PASSING)
    assert set(convlab.run(rows, dtype="float16,bfloat16").counts) <= {*PASSING, "imprecise"}


@pytest.mark.parametrize("name", SMALL[:2])
def test_weight_gradients_pass(name):
    assert set(convlab.run(name, direction="backward_weight").counts) <= set(PASSING)


def test_known_faults_are_found_while_the_library_has_them():
    rows = convlab.run("known-faults")
    for row in rows:
        assert row["verdict"] in (
            row["label"].partition(":")[0],
            "unsupported",
            "imprecise",
            *PASSING,
        )
    ones = torch.ones(1, 1, 32, 16, 16, dtype=torch.bfloat16)
    assert (rows[0]["verdict"] == "wrong") == bool(
        F.adaptive_avg_pool3d(ones, (2, 1, 1)).min() < 0.9
    )
    x = torch.ones(1, 1, 61, 61, dtype=torch.bfloat16, requires_grad=True)
    F.avg_pool2d(x, 31, 1).sum().backward()
    assert (rows[1]["verdict"] == "wrong") == bool(x.grad[0, 0, 30, 30] < 0.9)
