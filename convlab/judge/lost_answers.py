"""Checks for errors so large that the result is no answer, whatever has caused them."""

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.error_sample import ErrorSample, rms
from convlab.judge.further_inputs import LEAST_STALLING_TERMS
from convlab.judge.inquiry import FaultFoundError, Inquiry, Observation
from convlab.judge.recipes import InputSet
from convlab.problem.settings import DTYPES

LOST = 0.1
"""An error above this share of the largest Σ|terms| is no longer an answer."""


def check_lost_answer(inquiry: Inquiry) -> None:
    """An error that is a large share of the terms' sizes is no longer an answer."""
    if (
        inquiry.over_budget
        and inquiry.further.has_sums
        and is_lost(seen := inquiry.seen(inquiry.base))
    ):
        raise FaultFoundError(Finding(Fault.ANSWER_LOST), seen)


def is_lost(seen: Observation) -> bool:
    errors = seen.errors
    if errors is None:
        return False
    return bool(
        (abs(errors.error) - errors.budget).max() > LOST * (abs(errors.want) + errors.norm).max()
    )


def check_stalled_sum(inquiry: Inquiry) -> None:
    """Signed data hides an accumulator that stops growing, and inputs of one sign show it."""
    further = inquiry.further
    if not further.has_sums or inquiry.operator.has_signed_constants:
        return
    outgrows_dtype = further.terms > 2**inquiry.settings.format.bits
    suspect = bool(inquiry.over_budget) and further.terms > LEAST_STALLING_TERMS
    if (outgrows_dtype or suspect) and inquiry.direct:
        inquiry.observe_on(further.ones)
    elif outgrows_dtype and not inquiry.thorough:
        inquiry.observe_on(further.positive)
    for seen in inquiry.over_budget:
        if (
            seen.errors
            and seen.inputs
            and _is_lost_on_one_sign(seen.errors, seen.inputs, inquiry.direct)
        ):
            can_stall = outgrows_dtype or not inquiry.base.stats.passes
            kind = Fault.STALLED_SUM if inquiry.direct else Fault.LOST_ON_ONE_SIGN
            if not can_stall or seen.inputs == further.negative:
                kind = Fault.WRONG_ON_SOME_VALUES
            raise FaultFoundError(Finding(kind), seen)


def _is_lost_on_one_sign(errors: ErrorSample, inputs: InputSet, direct: bool) -> bool:
    if not inputs.is_same_sign:
        return False
    # A norm also covers windows that hold only padding.
    sizes = np.maximum(abs(errors.want), errors.norm / 4)
    beyond = (abs(errors.error) - errors.budget).clip(min=0)
    if direct:
        return bool(beyond.max() > LOST * sizes.max()) or (
            inputs.is_whole and _stops_counting(errors)
        )
    # A transform has a few errors far above its others, and rounds equal values all the same way.
    return not inputs.is_whole and rms(beyond.clip(max=1e100)) > LOST * rms(sizes)


def _stops_counting(errors: ErrorSample) -> bool:
    """Says whether a sum of ones ends just where a format can no longer add one."""
    at = errors.excess(2).argmax()
    counted = errors.got[at] / (errors.want[at] or 1) * errors.terms
    limits = (2**kind.bits for kind in DTYPES.values())
    return errors.excess(2)[at] > 0 and any(abs(counted / limit - 1) < 2**-7 for limit in limits)
