"""Checks that errors do not depend on the values: not on their size, their sign or their pattern."""

from dataclasses import replace
from math import prod, sqrt
from typing import Any

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault, Imprecision
from convlab.judge.check_state import CheckState, FaultFoundError, RunSummary
from convlab.judge.error_sample import ErrorSample, Level
from convlab.judge.evidence import Run
from convlab.judge.input_plan import FLOAT16, FLOAT16_TRANSFORM, Scaling
from convlab.judge.recipes import WIDE_THRESHOLD_MARGIN, InputSet
from convlab.judge.rounding import chance_margin, noise_floor
from convlab.problem.settings import DTYPES

# How many times the base run's error another run may have. Scaling by a power of two leaves a
# rounding error as it is, to the bit. Other data rounds in other ways.
_SCALED_RATIO = 3
_OTHER_DATA_RATIO = 16
# No arithmetic in float16 gives errors below this share of a typical result.
_FINER_THAN_FLOAT16 = 2.0**-14
_GROSS_ERROR = 1 / 8


def _is_multiple(run: Run, other: Run, factor: float) -> bool:
    """Says whether one result is another times a factor, to the bit. It then needs no reference."""
    return bool((run.ws.peek(other.values) * factor == run.ws.peek(run.values)).all())


def _run_in_range(
    state: CheckState, inputs: InputSet, may_overflow: bool, keep: bool = False
) -> Run | None:
    """Runs a kernel, and again on smaller inputs while a float16 intermediate overflows."""
    run = state.evidence.run(inputs, keep)
    for _ in range(4):
        if not (run and may_overflow and run.stats.unexpected_nan):
            break
        is_declared = state.settings.accumulate == "float16"
        if not state.over_budget and not state.imprecision and not is_declared:
            finding = Finding(Imprecision.NARROW_RANGE, element=run.stats.unexpected_nan)
            state.imprecision = finding, state.summary(run)
        largest = max(state.factors, key=lambda name: inputs.recipes[name].scale)
        names = (largest, "bias") if state.is_forward else (largest,)
        inputs = inputs.scaled(f"{inputs.name}-lower", dict.fromkeys(names, 1 / 8))
        run = state.evidence.run(inputs, keep)
    return run


def _excess_level(state: CheckState, errors: ErrorSample, in_float16: bool) -> Level:
    """Returns the error that is well beyond the budget, and beyond any underflow in float16."""
    underflow: Any = DTYPES["float16"].tiniest * 8 * sqrt(errors.terms) if in_float16 else 0
    if underflow and state.degree > 1 and state.is_forward:
        # It is the sum of the powers that underflows, before its root is taken.
        root = abs(errors.want).clip(max=1)
        underflow = (root**state.degree + underflow) ** (1 / state.degree) - root
    return Level.of(errors.excess(4, underflow))


def _exceeds_base(state: CheckState, summary: RunSummary, ratio: float, in_float16: bool) -> bool:
    """Says whether a run's errors are larger than the base run's arithmetic explains."""
    if summary.errors is None or summary.explained_by:
        return False
    level, allowance = _excess_level(state, summary.errors, in_float16), noise_floor(state.format)
    if summary.inputs and summary.inputs.is_same_sign:
        # Errors of one sign add up: over a window, or over a plane in a running sum.
        growth = sqrt(max(summary.errors.terms, prod(state.case.size)))
        ratio, allowance = ratio * growth, allowance + 16 * growth * DTYPES["float32"].roundoff

    def exceeds(base: Level, margin: float = 1) -> bool:
        pairs = zip(level, base, strict=True)
        return any(one > allowance + ratio * margin * other for one, other in pairs)

    errors = state.base_errors
    # These allowances can hold all of the base run's error, and little of another run's.
    is_hidden = state.base.budget.slack or (state.base.budget.running_sum and not state.direct)
    base = Level.of(errors.relative if is_hidden else errors.excess())
    values = errors.count
    if not exceeds(base):
        return False
    if not errors.want.any():
        # An activation has hidden every sum of the base run, so only a gross error proves anything.
        return level.worst > _GROSS_ERROR
    # A few elements can have small errors by chance, so they are rounded again.
    for other in state.rescaled_errors() if values < 256 else ():
        base, values = Level(*map(max, base, Level.of(other.excess()))), values + other.count
    if values < 64:
        at_least = Level(*(max(one, state.format.roundoff / 4) for one in base))
        return exceeds(at_least, float(chance_margin(values, 4)))
    return exceeds(base)


def check_magnitudes(state: CheckState) -> None:
    """Checks that inputs scaled by powers of two keep the base run's relative error."""
    if not state.thorough:
        return
    for scaling in state.plan.below_ceiling():
        _check_scaling(state, scaling, state.may_hold_float16())
    in_float16 = state.may_hold_float16()
    span = state.plan.ranges[0]
    if in_float16:
        span = FLOAT16 if state.direct else FLOAT16_TRANSFORM
    for scaling in state.plan.scalings(span):
        milder = list(scaling.milder()) if state.evidence.runs_any_inputs else []
        try:
            # A kernel that declines one size is tried on the next.
            any(_check_scaling(state, one, in_float16) for one in (scaling, *reversed(milder)))
        except FaultFoundError as error:
            is_small = error.finding.kind is Fault.WRONG_ON_SMALL_VALUES
            are_few = error.summary.stats.over < state.main_run.size / 10
            if is_small and are_few and state.has_float16_range:
                # So few errors may come from values that have underflowed to zero, and not from size.
                raise FaultFoundError(Finding(Fault.WRONG_ON_SOME_VALUES), error.summary) from None
            # The mildest scaling that fails gives the clearest message.
            if state.improves_message and error.summary.inputs != state.base.inputs:
                for one in milder:
                    _check_scaling(state, one, in_float16)
            raise


def _check_scaling(state: CheckState, scaling: Scaling, in_float16: bool) -> bool:
    """Compares one scaled run with the base run. Returns False if there can be no such run."""
    base, is_large, factor = state.base, scaling.is_large, 2.0 ** sum(scaling.powers)
    may_overflow = in_float16
    if state.has_float16_range:
        # An average may sum before it divides. Few elements may hide a float16 sum by chance.
        sum_overflows = state.operator.averages and state.terms * factor > DTYPES["float16"].largest
        may_overflow |= sum_overflows or base.size < 16
    inputs = state.plan.scaled(scaling)
    if in_float16 and not state.direct:
        inputs = replace(inputs, threshold_margin=WIDE_THRESHOLD_MARGIN)
    if not (run := _run_in_range(state, inputs, is_large and may_overflow and state.has_sums)):
        return False
    homogeneous = not state.activation.reach and base.inputs == state.plan.base
    comparable = homogeneous and not state.has_float16_range and not state.operator.selects_largest
    if comparable and _is_multiple(run, base, factor):
        return True
    state.record(run)
    kinds = (Fault.WRONG_ON_SMALL_VALUES, Fault.WRONG_ON_LARGE_VALUES)
    if len({recipe.scale > 1 for recipe in inputs.recipes.values() if recipe.scale != 1}) > 1:
        kinds = (Fault.WRONG_ON_OTHER_SIZES, Fault.WRONG_ON_OTHER_SIZES)
    if scaling.fill != "uniform":
        kinds = (Fault.WRONG_ON_SOME_VALUES, Fault.WRONG_ON_SOME_VALUES)
    ratio = _SCALED_RATIO if homogeneous and scaling.fill == "uniform" else _OTHER_DATA_RATIO
    if not state.has_sums:
        if state.has_unexplained_errors(run):
            state.fail_on(Finding(kinds[is_large]), run)
    elif _exceeds_base(state, state.summary(run), ratio, in_float16):
        state.fail_on(Finding(kinds[is_large]), run)
    elif _error_vanishes(state, run, scaling, in_float16):
        state.fail_on(Finding(kinds[not is_large]), base)
    return True


def _error_vanishes(state: CheckState, run: Run, scaling: Scaling, in_float16: bool) -> bool:
    """Says whether the base run's error all but vanishes at another magnitude."""
    # A few errors can vanish by chance, and another check looks at those.
    are_few = state.base.stats.over <= max(state.base.size / 100, 3)
    if state.operator.selects_largest or are_few or state.base.inputs != state.plan.base:
        return False
    # Large sums are nearly all clamped by a ceiling, and a curve is straight at other sizes.
    if (
        scaling.fill != "uniform"
        or (scaling.is_large and state.ceiling)
        or state.activation.is_curved
    ):
        return False
    errors = state.summary(run).errors or ErrorSample.of(run)
    # Among the subnormal numbers of float16, the budget would hide rounding errors too.
    is_subnormal = state.has_float16_range and sum(scaling.powers) < -8
    level = Level.of(errors.relative if is_subnormal else errors.excess()).worst
    # A transform in float16 may underflow less on larger values, but it stays in float16.
    if errors.count < 16 or (not state.direct and level > _FINER_THAN_FLOAT16):
        return False
    worst = _excess_level(state, state.base_errors, in_float16).worst
    return worst > noise_floor(state.format) + _OTHER_DATA_RATIO * level


def run_patterns(state: CheckState) -> None:
    """Runs the kernel on inputs of one sign, with exact zeros, equal values and outliers."""
    if not state.thorough:
        return
    may_overflow = (not state.direct or state.degree > 1) and state.may_hold_float16()
    positive = _run_in_range(state, state.plan.positive, may_overflow, keep=True)
    if positive and positive.inputs != state.main_run.inputs:
        state.record(positive)
    state.check_maximum(positive)
    for inputs in (state.plan.negative, *state.plan.patterns()):
        if not (run := _run_in_range(state, inputs, may_overflow)):
            continue
        # If the negative run only mirrors the positive one, it needs no reference.
        factor = state.operator.negation_factor if inputs == state.plan.negative else None
        if not (factor and positive and _is_multiple(run, positive, factor)):
            state.record(run)
            state.check_maximum(run)
    for inputs in () if state.over_budget else state.plan.for_precise_kernels():
        state.run_and_record(inputs)


def check_other_runs(state: CheckState) -> None:
    """Checks that no run has far larger errors than the base run."""
    is_gated = state.case.activation != "none" and not state.is_forward
    for summary in list(state.over_budget) if state.has_sums else ():
        if summary.stats is state.main_run.stats and state.has_specials and is_gated:
            # A transform spreads a NaN over its tile of sums, and so changes where gradients pass.
            continue
        if summary.inputs == state.plan.saturated:
            # There a coarse sum changes a slope by far more than it does in the base run.
            continue
        is_base, in_float16 = summary.stats is state.base.stats, state.may_hold_float16()
        if not is_base and _exceeds_base(state, summary, _OTHER_DATA_RATIO, in_float16):
            raise FaultFoundError(Finding(Fault.WRONG_ON_SOME_VALUES), summary)
