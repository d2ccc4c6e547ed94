"""Lists the checks. Each looks for an error that rounding does not explain.

A check that lacks the runs it needs does nothing, so the list serves `run`, `compare`, dumps and
uploads alike.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.check_state import CheckState, FaultFoundError, RunSummary
from convlab.judge.error_sample import ErrorSample, rms
from convlab.judge.input_plan import LEAST_STALLING_TERMS, PROBE_DRAWS
from convlab.judge.magnitudes import check_magnitudes, check_other_runs, run_patterns
from convlab.judge.other_epilogues import check_other_epilogues
from convlab.judge.probe import Probe
from convlab.judge.rounding import check_rounding, check_scale_and_offset
from convlab.judge.special_values import judge_specials
from convlab.problem.settings import DTYPES

# Past this many terms, one of them can be smaller than a float32 budget.
_MOST_VISIBLE_TERMS = 4096
_MOST_SHRUNK_PROBES = 4
# An error above this share of the largest Σ|terms| is no longer an answer.
_LOST = 0.1


def check_main_run(state: CheckState) -> None:
    """Records the run on the row's own inputs, and checks a maximum."""
    main_run = state.main_run
    # NaN and infinity hide other faults, so a row that has them is first judged without them.
    if not state.has_specials or state.base is main_run:
        state.record(main_run)
    # On equal values, a maximum is right whichever of them it picks.
    hides_faults = not state.has_sums and main_run.inputs and main_run.inputs.is_integer
    if state.thorough or hides_faults:
        for run in (state.base, main_run):
            state.check_maximum(run)


def run_probes(state: CheckState) -> None:
    """Runs the kernel on small integers, where a direct sum is exact in any order."""
    if not state.has_sums or not _probe_draws(state):
        return
    probe = Probe(state.case, state.settings)
    for inputs in probe.input_sets(PROBE_DRAWS):
        draw = inputs.recipes[probe.factors[0]].draw
        if draw > _probe_draws(state) or not (run := state.evidence.run(inputs)):
            break
        stats = probe.grade(run)
        # Other activations round their results, so there a direct sum shows by staying in budget.
        is_exact = stats.passes and (
            stats.exact if state.activation.only_clamps else run.stats.passes
        )
        state.exact_on_probes = is_exact and state.exact_on_probes is not False
        if not is_exact:
            state.record(run)
        if stats.used > 1:
            state.failed_probes.append(inputs)
            if not state.evidence.runs_any_inputs:
                state.fail_on(probe.wrong_on_integers(run), run)
    if state.operator.selects_largest:
        state.run_and_record(state.plan.ties)


def _probe_draws(state: CheckState) -> int:
    """Says how often to probe. Equal integers hide a misplaced term, so a suspect gets more draws."""
    under_development = state.evidence.under_development
    budget_can_hide_a_term = (
        state.coarsest.is_half
        or state.settings.format.is_half
        or state.settings.dtype == "tf32"
        or state.settings.fill in ("ones", "integers")
        or state.terms > _MOST_VISIBLE_TERMS
        or state.case.activation != "none"
    )
    if state.over_budget or (
        under_development and (budget_can_hide_a_term or state.operator.selects_largest)
    ):
        return PROBE_DRAWS
    return int(under_development or budget_can_hide_a_term)


def check_zeros(state: CheckState) -> None:
    """Checks that inputs of zero give zero, or the bias, as they do in any arithmetic."""
    if not state.thorough or not (run := state.evidence.run(state.plan.zeros)):
        return
    is_zero, bias = not run.values.any(), state.case.bias
    adds = bias or state.case.residual or state.activation.is_curved
    if is_zero and not adds and not state.operator.selects_largest:
        return
    state.record(run)
    # The bias itself may be truncated to bfloat16.
    coarse = run.budget.coarse(
        0, 4 * DTYPES["bfloat16"].roundoff, DTYPES["float16"].tiniest if adds else 0
    )
    if not run.stats.passes and (stats := run.grade(coarse)).used > 1:
        if bias and state.evidence.wants_best_message:
            # Where the whole sum is skipped, a missing product says more than a missing bias.
            check_single_terms(state, probes=1)
        kind = Fault.NO_BIAS_ON_ZEROS if is_zero and bias else Fault.WRONG_ON_ZEROS
        finding = Finding(
            kind, {"tensor": state.factors[0], "even": "" if state.base.stats.passes else " even"}
        )
        # The row reports its error in ordinary budgets, as its heatmap does.
        stats = replace(stats, used=run.stats.used)
        raise FaultFoundError(finding, replace(state.summary(run), stats=stats))


def check_single_terms(state: CheckState, probes: int = _MOST_SHRUNK_PROBES) -> None:
    """Shrinks failed probes to one term. A rounding error shrinks too, and a fault's does not."""
    if state.failed_probes and _answer_is_lost(state) and state.is_costly:
        return
    for inputs in state.failed_probes[:probes]:
        if (shrinker := state.shrinker(inputs)) and (found := shrinker.single_term_fault()):
            raise FaultFoundError(found, state.summary_on(inputs))


def check_few_terms(state: CheckState) -> None:
    """Shrinks a failed probe to a few integers, if the result is too small for statistics."""
    # In bfloat16, a transform of small integers can be off by integers.
    if (
        state.failed_probes
        and state.base_errors.count < 64
        and state.coarsest.storage != "bfloat16"
    ):
        inputs = state.failed_probes[0]
        if (shrinker := state.shrinker(inputs)) and (found := shrinker.few_terms_fault()):
            raise FaultFoundError(found, state.summary_on(inputs))


def check_special_values(state: CheckState) -> None:
    """Checks that NaN and infinity reach the outputs whose windows hold them, and few others."""
    if not state.has_specials:
        return
    main_run = state.main_run
    found = judge_specials(main_run, None if state.base is main_run else state.base)
    if found and isinstance(found.kind, Fault):
        state.fail_on(found, main_run)
    if found:
        state.imprecision = found, state.summary(main_run)
    elif state.base is not main_run:
        state.record(main_run)
        state.check_maximum(main_run)


def check_lost_answer(state: CheckState) -> None:
    if state.over_budget and state.has_sums and _answer_is_lost(state):
        state.fail_on(Finding(Fault.ANSWER_LOST), state.base)


def _answer_is_lost(state: CheckState) -> bool:
    """Says whether an error of the base run is a large share of its largest Σ|terms|."""
    if (errors := state.summary(state.base).errors) is None:
        return False
    beyond = (abs(errors.error) - errors.budget).max()
    return bool(beyond > _LOST * (abs(errors.want) + errors.norm).max())


def check_stalled_sum(state: CheckState) -> None:
    """Looks for an accumulator that stops growing, on inputs of one sign. Signed data hides it."""
    if not state.has_sums or state.operator.has_signed_constants:
        return
    outgrows_dtype = state.terms > 2 ** min(state.format.bits, state.settings.format.bits)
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


CHECKS: tuple[Callable[[CheckState], None], ...] = (
    check_main_run,
    check_other_epilogues,
    run_probes,
    check_scale_and_offset,
    check_zeros,
    run_patterns,
    check_magnitudes,
    check_single_terms,
    check_rounding,
    check_lost_answer,
    check_stalled_sum,
    check_special_values,
    check_other_runs,
    check_few_terms,
)
"""Of two checks that would both find a fault, the earlier names it more exactly."""
