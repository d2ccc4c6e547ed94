"""The one list of checks. Each looks for an error that rounding does not explain.

A check that lacks the runs it needs does nothing, so the list serves `run`, `compare`, dumps and
uploads alike.
"""

from collections.abc import Callable
from dataclasses import replace

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.budget import Budget
from convlab.judge.evidence import Run
from convlab.judge.further_inputs import PROBE_DRAWS
from convlab.judge.inquiry import COSTLY_TERMS, FaultFoundError, Inquiry
from convlab.judge.lost_answers import check_lost_answer, check_stalled_sum, is_lost
from convlab.judge.magnitudes import (
    OTHER_DATA_RATIO,
    check_magnitudes,
    exceeds_base,
    is_multiple,
    within_range,
)
from convlab.judge.miscounted import miscounted_part
from convlab.judge.plain_mistakes import plain_mistake
from convlab.judge.probe import Probe
from convlab.judge.rounding import RoundingTests
from convlab.judge.special_values import spread_specials
from convlab.problem.settings import DTYPES

# Past this many terms, one of them can be smaller than a float32 budget.
_MOST_VISIBLE_TERMS = 4096
_MOST_SHRUNK_PROBES = 4


def check_main_run(inquiry: Inquiry) -> None:
    """Holds the row's own result against its budget."""
    main_run = inquiry.main_run
    # NaN and infinity hide other faults, so a row that has them is first judged without them.
    if not inquiry.has_specials or inquiry.base is main_run:
        inquiry.observe(main_run)
    # On equal values, a maximum is right whichever of them it picks.
    hides_faults = (
        not inquiry.further.has_sums and main_run.inputs is not None and main_run.inputs.is_whole
    )
    if inquiry.thorough or hides_faults:
        _check_maximum(inquiry, inquiry.base, main_run)


def _check_maximum(inquiry: Inquiry, *runs: Run | None) -> None:
    """A maximum has no budget. It is imprecise only if it is the true one in a narrower format."""
    for run in runs if not inquiry.further.has_sums else ():
        if (
            run
            and inquiry.seen(run).errors
            and not (inquiry.emulation and inquiry.emulation.explains(run))
        ):
            raise FaultFoundError(Finding(Fault.NOT_THE_MAXIMUM), inquiry.seen(run))


def run_probes(inquiry: Inquiry) -> None:
    """Runs the kernel on small integers, where a direct sum is exact in any order."""
    if not inquiry.further.has_sums:
        return
    probe = Probe(inquiry.case, inquiry.settings)
    for inputs in probe.input_sets(PROBE_DRAWS):
        draw = inputs.recipes[probe.factors[0]].draw
        if draw > _probe_draws(inquiry) or not (run := inquiry.evidence.run(inputs)):
            break
        stats = run.grade(probe.budget)
        is_exact = stats.exact and stats.passes
        inquiry.exact_on_probes = is_exact and inquiry.exact_on_probes is not False
        if not is_exact:
            inquiry.observe(run)
        if stats.used > 1:
            inquiry.failed_probes.append(inputs)
            if not inquiry.evidence.runs_any_inputs and (found := probe.wrong_on_integers(run)):
                raise FaultFoundError(found, inquiry.seen(run))
    if inquiry.operator.selects and _probe_draws(inquiry):
        inquiry.observe_on(inquiry.further.ties)


def _probe_draws(inquiry: Inquiry) -> int:
    """Says how often to probe. Equal integers hide a misplaced term, so a suspect gets more draws."""
    settings, developing = inquiry.settings, inquiry.evidence.under_development
    budget_is_blind = (
        settings.format.is_half
        or settings.dtype == "tf32"
        or settings.fill in ("ones", "integers")
        or inquiry.further.terms > _MOST_VISIBLE_TERMS
        or inquiry.case.activation != "none"
    )
    if inquiry.over_budget or (developing and (budget_is_blind or inquiry.operator.selects)):
        return PROBE_DRAWS
    return int(developing or budget_is_blind)


def check_zeros(inquiry: Inquiry) -> None:
    """Inputs of zero give zero, or the bias, in any arithmetic."""
    if not inquiry.thorough or not (run := inquiry.evidence.run(inquiry.further.zeros)):
        return
    is_zero = not run.values.any()
    if is_zero and not inquiry.case.bias and not inquiry.operator.selects:
        return
    seen = inquiry.observe(run)
    # The bias itself may be truncated to bfloat16.
    coarse = Budget(
        0, 4 * DTYPES["bfloat16"].roundoff, DTYPES["float16"].tiniest * inquiry.case.bias
    )
    if seen.errors and (stats := run.grade(coarse)).used > 1:
        if inquiry.case.bias:
            # Where the whole sum is skipped, a missing product says more than a missing bias.
            check_single_terms(inquiry)
        kind = Fault.NO_BIAS_ON_ZEROS if is_zero and inquiry.case.bias else Fault.WRONG_ON_ZEROS
        finding = Finding(kind, {"tensor": inquiry.further.factors[0]})
        raise FaultFoundError(finding, replace(seen, stats=stats))


def run_patterns(inquiry: Inquiry) -> None:
    """Runs the kernel on inputs of one sign, with exact zeros, equal values and outliers."""
    if not inquiry.thorough:
        return
    further = inquiry.further
    grows = not inquiry.direct or further.degree > 1
    may_overflow = grows and inquiry.may_hold_float16()
    positive = within_range(inquiry, further.positive, may_overflow, keep=True)
    if positive and positive.inputs != inquiry.main_run.inputs:
        inquiry.observe(positive)
    _check_maximum(inquiry, positive)
    for inputs in (further.negative, *further.patterns()):
        if not (run := within_range(inquiry, inputs, may_overflow)):
            continue
        # If the negative run only mirrors the positive one, it needs no reference.
        factor = inquiry.operator.negation_factor if inputs == further.negative else None
        if not (factor and positive and is_multiple(run, positive, factor)):
            inquiry.observe(run)
            _check_maximum(inquiry, run)
    for inputs in () if inquiry.over_budget else further.near_thresholds():
        inquiry.observe_on(inputs)


def check_single_terms(inquiry: Inquiry) -> None:
    """Shrinks failed probes. Rounding shrinks with the operands, and a misplaced term does not."""
    base = inquiry.seen(inquiry.base) if inquiry.failed_probes else None
    if base and inquiry.case.terms > COSTLY_TERMS and is_lost(base):
        return
    for inputs in inquiry.failed_probes[:_MOST_SHRUNK_PROBES]:
        if (shrinker := inquiry.shrinker(inputs)) and (found := shrinker.single_term_fault()):
            raise FaultFoundError(found, inquiry.seen_on(inputs))


def check_few_terms(inquiry: Inquiry) -> None:
    """A result with too few elements for statistics is tested on a few integers instead."""
    # In bfloat16, a transform of small integers can be off by whole numbers.
    if (
        inquiry.failed_probes
        and inquiry.base_errors.count < 64
        and inquiry.settings.dtype != "bfloat16"
    ):
        inputs = inquiry.failed_probes[0]
        if (shrinker := inquiry.shrinker(inputs)) and (found := shrinker.few_terms_fault()):
            raise FaultFoundError(found, inquiry.seen_on(inputs))


def _rounding_tests(inquiry: Inquiry) -> RoundingTests | None:
    """Returns None if the base run has no errors, or an emulation gives them exactly."""
    if not inquiry.over_budget or inquiry.base.stats.passes or inquiry.emulation:
        return None
    return RoundingTests(inquiry.case, inquiry.settings, inquiry.direct)


def check_scale_and_offset(inquiry: Inquiry) -> None:
    """Rounding errors do not follow the answer, so a scale and an offset remove little of them."""
    if (tests := _rounding_tests(inquiry)) and (found := tests.follows_answer(inquiry.base_errors)):
        raise FaultFoundError(found, inquiry.seen(inquiry.base))


def check_marks_of_rounding(inquiry: Inquiry) -> None:
    """Tests whether the base run's errors behave as rounding errors do."""
    if not (tests := _rounding_tests(inquiry)):
        return
    base, errors, ws = inquiry.base, inquiry.base_errors, inquiry.base.grader.ws
    has_bias = inquiry.case.adds_bias(inquiry.settings.direction)
    bias = ws.to_host(ws.read(base.tensors["bias"])) if has_bias else None
    found = tests.follows_answer_in_a_channel(errors, bias)
    found = found or tests.is_systematic(errors, inquiry.rescaled_errors())
    found = found or tests.is_a_one_off(errors, inquiry.rescaled_errors())
    if not found:
        single = next(inquiry.rescaled_errors(), None) is None
        if single and inquiry.case.activation == "none":
            found = plain_mistake(errors, bias)
        found = found or (miscounted_part(base) if single else None)
        found = found or tests.is_uneven(errors, single)
        found = found or tests.is_too_large(errors, single and inquiry.exact_on_probes is None)
    if found:
        raise FaultFoundError(found, inquiry.seen(base))


def check_other_runs(inquiry: Inquiry) -> None:
    """No run may have errors that are far larger than the base run's."""
    is_gated = inquiry.case.activation != "none" and inquiry.settings.direction != "forward"
    for seen in list(inquiry.over_budget) if inquiry.further.has_sums else ():
        if seen.stats is inquiry.main_run.stats and inquiry.has_specials and is_gated:
            # A transform spreads a NaN over its tile of sums, and so changes where gradients pass.
            continue
        is_base, in_float16 = seen.stats is inquiry.base.stats, inquiry.may_hold_float16()
        if not is_base and exceeds_base(inquiry, seen, OTHER_DATA_RATIO, in_float16):
            raise FaultFoundError(Finding(Fault.WRONG_ON_SOME_VALUES), seen)


def check_special_values(inquiry: Inquiry) -> None:
    """NaN and infinity must reach the outputs whose windows hold them, and few others."""
    if not inquiry.has_specials:
        return
    main_run = inquiry.main_run
    found = spread_specials(main_run, None if inquiry.base is main_run else inquiry.base)
    if found and isinstance(found.kind, Fault):
        raise FaultFoundError(found, inquiry.seen(main_run))
    if found:
        inquiry.imprecision = found, inquiry.seen(main_run)
    elif inquiry.base is not main_run:
        inquiry.observe(main_run)
        _check_maximum(inquiry, main_run)


CHECKS: tuple[Callable[[Inquiry], None], ...] = (
    check_main_run,
    run_probes,
    check_scale_and_offset,
    check_zeros,
    run_patterns,
    check_magnitudes,
    check_single_terms,
    check_marks_of_rounding,
    check_lost_answer,
    check_stalled_sum,
    check_special_values,
    check_other_runs,
    check_few_terms,
)
"""Of two checks that would both find a fault, the earlier names it more exactly."""
