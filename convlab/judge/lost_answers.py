"""Checks for errors so large that the result is no answer, whatever has caused them."""

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.check_state import CheckState, FaultFoundError, RunSummary
from convlab.judge.error_sample import ErrorSample, rms
from convlab.judge.further_inputs import LEAST_STALLING_TERMS
from convlab.problem.settings import DTYPES

_LOST = 0.1
"""An error above this share of the largest Σ|terms| is no longer an answer."""


def check_lost_answer(state: CheckState) -> None:
    if state.over_budget and state.has_sums and answer_is_lost(state):
        state.fail_on(Finding(Fault.ANSWER_LOST), state.base)


def answer_is_lost(state: CheckState) -> bool:
    """Says whether an error of the base run is a large share of its largest Σ|terms|."""
    if (errors := state.summary(state.base).errors) is None:
        return False
    beyond = (abs(errors.error) - errors.budget).max()
    return bool(beyond > _LOST * (abs(errors.want) + errors.norm).max())


def check_stalled_sum(state: CheckState) -> None:
    """Looks for an accumulator that stops growing, on inputs of one sign. Signed data hides it."""
    if not state.has_sums or state.operator.has_signed_constants:
        return
    outgrows_dtype = state.terms > 2**state.format.bits
    suspect = bool(state.over_budget) and state.terms > LEAST_STALLING_TERMS
    if (outgrows_dtype or suspect) and state.direct:
        state.run_and_record(state.plan.ones)
    elif outgrows_dtype and not state.thorough:
        state.run_and_record(state.plan.positive)
    for summary in state.over_budget:
        if _is_lost_on_one_sign(summary, state.direct):
            can_stall = outgrows_dtype or not state.base.stats.passes
            kind = Fault.STALLED_SUM if state.direct else Fault.LOST_ON_ONE_SIGN
            if not can_stall or summary.inputs == state.plan.negative:
                kind = Fault.WRONG_ON_SOME_VALUES
            raise FaultFoundError(Finding(kind), summary)


def _is_lost_on_one_sign(summary: RunSummary, direct: bool) -> bool:
    errors, inputs = summary.errors, summary.inputs
    if not (errors and inputs and inputs.is_same_sign):
        return False
    # A norm also covers windows that hold only padding.
    sizes = np.maximum(abs(errors.want), errors.norm / 4)
    beyond = (abs(errors.error) - errors.budget).clip(min=0)
    if direct:
        return beyond.max() > _LOST * sizes.max() or (inputs.is_integer and _stops_counting(errors))
    # A transform has a few errors far above its others, and rounds equal values all the same way.
    return not inputs.is_integer and rms(beyond.clip(max=1e100)) > _LOST * rms(sizes)


def _stops_counting(errors: ErrorSample) -> bool:
    """Says whether a sum of ones ends just where a format can no longer add one."""
    at = errors.excess(2).argmax()
    counted = errors.got[at] / (errors.want[at] or 1) * errors.terms
    limits = (2**kind.bits for kind in DTYPES.values())
    return errors.excess(2)[at] > 0 and any(abs(counted / limit - 1) < 2**-7 for limit in limits)
