"""Finds a bias or an activation that was misapplied, from a single result.

On inputs with a large mean, such an error is no larger than that of coarse arithmetic. What gives
it away is that the mistake predicts every element to within the ordinary budget.
"""

from collections.abc import Iterator

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.error_sample import ErrorSample

# A bias that is added after the sum was rounded can vanish, at a cost of up to two budgets.
_CLEAR_BUDGETS = 3
_LEAST_CLEAR_ERRORS = 8


def plain_mistake(sample: ErrorSample, bias: np.ndarray | None) -> Finding | None:
    """Returns the mistake that gives this result, if one does. The case has no activation."""
    clear = abs(sample.error) > _CLEAR_BUDGETS * sample.budget
    if clear.sum() < _LEAST_CLEAR_ERRORS:
        return None
    for finding, mistaken in _mistaken_results(sample, bias):
        # A budget grows with its value, and the mistake changes the value.
        growth = abs(mistaken) / np.where(sample.want == 0, np.inf, abs(sample.want))
        if (abs(sample.got - mistaken) <= sample.budget * growth.clip(min=1)).all():
            return finding
    return None


def _mistaken_results(
    sample: ErrorSample, bias: np.ndarray | None
) -> Iterator[tuple[Finding, np.ndarray]]:
    want, channels = sample.want, sample.places[1]
    yield Finding(Fault.UNASKED_RELU), want.clip(min=0)
    yield Finding(Fault.ABSOLUTE_VALUE), abs(want)
    if bias is not None:
        sums = want - bias[channels]
        yield Finding(Fault.MISSING_BIAS, {"channel": None}), sums
        yield Finding(Fault.DOUBLED_BIAS), want + bias[channels]
        for shift in (1, -1):
            yield Finding(Fault.NEIGHBOURS_BIAS), sums + np.roll(bias, shift)[channels]
