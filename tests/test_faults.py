import random
from math import prod

import pytest
from helpers import judge, judge_text

import convlab
from benchmarks.faults import DTYPES, FEATURE_SWEEPS, SWEEP, VALUE_SWEEPS, changes_answer
from convlab.backends.faults import (
    FEATURE_FAULTS,
    PRECISION_FAULTS,
    STRUCTURAL_FAULTS,
    VALUE_FAULTS,
)


def in_turns(rows, dtypes):
    """Gives each row one of the dtypes. `python -m benchmarks faults` runs each row in several."""
    assert len(rows) >= len(dtypes)
    # A shuffled order keeps a dtype from always meeting the same value of the sweep's last axis.
    turns = [dtypes[place % len(dtypes)] for place in range(len(rows))]
    random.Random(0).shuffle(turns)
    return [convlab.cases(row, dtype=dtype)[0] for row, dtype in zip(rows, turns, strict=True)]


@pytest.mark.parametrize("fault", STRUCTURAL_FAULTS)
def test_a_structural_fault_is_wrong_exactly_where_it_changes_the_answer(fault):
    rows = convlab.cases(SWEEP, backend=fault, device="cpu")
    changed = [changes_answer(row) for row in rows]
    assert any(changed)
    verdicts = [judge(row.case, row.settings).verdict for row in in_turns(rows, DTYPES)]
    assert [verdict == "wrong" for verdict in verdicts] == changed


@pytest.mark.parametrize("fault", VALUE_FAULTS)
def test_a_fault_that_depends_on_values_is_wrong_in_every_dtype(fault):
    rows = convlab.cases(VALUE_SWEEPS[fault], backend=fault, device="cpu")
    for row in in_turns(rows, [*DTYPES, "float64", "tf32"]):
        assert judge(row.case, row.settings).verdict == "wrong", row.text


@pytest.mark.parametrize("fault", FEATURE_SWEEPS)
def test_a_fault_of_an_epilogue_or_of_memory_is_wrong_in_every_dtype(fault):
    for row in in_turns(convlab.cases(FEATURE_SWEEPS[fault], backend=fault, device="cpu"), DTYPES):
        assert judge(row.case, row.settings).verdict == "wrong", row.text


@pytest.mark.parametrize("fault", FEATURE_FAULTS)
def test_such_a_fault_is_right_without_its_feature(fault):
    text = "op = conv; batch = 2; channels = 3; size = (5, 6); kernel = 3; bias = true; activation = relu"
    assert judge_text(text, backend=fault, device="cpu").passed


@pytest.mark.parametrize("fault", PRECISION_FAULTS)
def test_a_fault_that_only_loses_bits_is_imprecise_until_its_sum_stalls(fault):
    for row in convlab.cases(SWEEP, backend=fault, device="cpu")[:24:3]:
        # float16 cannot add 1 to 2,048.
        stalls = fault == "fault_half_sum" and row.case.terms / prod(row.case.output_shape) > 2048
        assert judge(row.case, row.settings).verdict == ("wrong" if stalls else "imprecise")


def test_the_one_missing_term_never_lies_on_padding():
    text = "op = conv; size = [1, 2, (1, 700), (700, 1)]; kernel = [2, 3]; padding = [1, 4]"
    for row in convlab.cases(text, backend="fault_one_term"):
        assert judge_text(row.text).finding_name == "missing_term", row.text


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        "channels = 2; size = 7; kernel = 2; stride = 2",
        "channels = 4; size = (5, 3); kernel = 3; stride = (2, 1); dilation = (2, 1)",
    ],
)
def test_zeros_in_a_small_dy_do_not_hide_a_gradient_that_depends_on_x(shape, dtype):
    text = f"op = avg_pool; {shape}; direction = backward_data; device = cpu; dtype = {dtype}"
    (row,) = convlab.cases(text, backend="fault_zeros_not_counted")
    assert judge(row.case, row.settings).verdict == "wrong"
