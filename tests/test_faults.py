import pytest
from helpers import judge

import convlab
from benchmarks.faults import DTYPES, LOSE_BITS, STRUCTURAL, SWEEP, changes_answer


@pytest.mark.parametrize("fault", STRUCTURAL)
def test_a_structural_fault_is_wrong_exactly_where_it_changes_the_answer(fault):
    rows = convlab.cases(SWEEP, backend=fault, device="cpu")
    changed = [changes_answer(row) for row in rows]
    assert any(changed)
    for dtype in DTYPES:
        verdicts = [judge(r.case, r.settings).verdict for r in convlab.cases(rows, dtype=dtype)]
        assert [verdict == "wrong" for verdict in verdicts] == changed, dtype


@pytest.mark.parametrize("fault", LOSE_BITS)
def test_a_fault_that_only_loses_bits_is_imprecise(fault):
    rows = convlab.cases(SWEEP, backend=fault, device="cpu")[:24:3]
    assert {judge(row.case, row.settings).verdict for row in rows} == {"imprecise"}
