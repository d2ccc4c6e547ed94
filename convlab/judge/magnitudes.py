"""Checks that errors do not depend on the values: not on their size, their sign or their pattern."""

from dataclasses import replace
from math import prod, sqrt

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault, Imprecision
from convlab.judge.error_sample import ErrorSample, Level
from convlab.judge.evidence import Run
from convlab.judge.further_inputs import FLOAT16, FLOAT16_TRANSFORM, Scaled
from convlab.judge.inquiry import COSTLY_TERMS, FaultFoundError, Inquiry, Observation
from convlab.judge.recipes import WIDE_THRESHOLD_MARGIN, InputSet
from convlab.judge.rounding import chance_margin, rounding_spare
from convlab.problem.settings import DTYPES

# How many times the base run's error another run may have. Scaling by a power of two leaves an
# honest error as it is, to the bit. Other data rounds in other ways.
_SCALED_RATIO = 3
OTHER_DATA_RATIO = 16
# No arithmetic in float16 gives errors below this share of a typical result.
_FINER_THAN_FLOAT16 = 2.0**-14
_GROSS_ERROR = 1 / 8


def is_multiple(run: Run, other: Run, factor: float) -> bool:
    """Says whether one result is another times a factor, to the bit. That spares a reference."""
    ws = run.grader.ws
    return bool((ws.peek(other.values) * factor == ws.peek(run.values)).all())


def within_range(
    inquiry: Inquiry, inputs: InputSet, may_overflow: bool, keep: bool = False
) -> Run | None:
    """Runs a kernel, and again on smaller inputs while an honest float16 intermediate overflows."""
    run = inquiry.evidence.run(inputs, keep)
    for _ in range(4):
        if not (run and may_overflow and run.stats.stray):
            break
        if not inquiry.over_budget and not inquiry.imprecision:
            finding = Finding(Imprecision.NARROW_RANGE, element=run.stats.stray)
            inquiry.imprecision = finding, inquiry.seen(run)
        recipes = inputs.recipes
        largest = max(inquiry.further.factors, key=lambda role: recipes[role].scale)
        roles = (largest, "bias") if inquiry.settings.direction == "forward" else (largest,)
        inputs = inputs.scaled(f"{inputs.name}-lower", dict.fromkeys(roles, 1 / 8))
        run = inquiry.evidence.run(inputs, keep)
    return run


def _level(inquiry: Inquiry, errors: ErrorSample, in_float16: bool) -> Level:
    """Returns the error that is well beyond the budget, and beyond any underflow in float16."""
    underflow = DTYPES["float16"].tiniest * 8 * sqrt(errors.terms) if in_float16 else 0
    return Level.of(errors.excess(4, underflow ** (1 / inquiry.further.degree)))


def exceeds_base(inquiry: Inquiry, seen: Observation, ratio: float, in_float16: bool) -> bool:
    """Says whether a run's errors are larger than the base run's arithmetic explains."""
    if seen.errors is None:
        return False
    level, spare = _level(inquiry, seen.errors, in_float16), rounding_spare(inquiry.settings.format)
    if seen.inputs and seen.inputs.is_same_sign:
        # Errors of one sign add up: over a window, or over a plane in a running sum.
        growth = sqrt(max(seen.errors.terms, prod(inquiry.case.size)))
        ratio, spare = ratio * growth, spare + 16 * growth * DTYPES["float32"].roundoff

    def exceeds(base: Level, margin: float = 1) -> bool:
        pairs = zip(level, base, strict=True)
        return any(one > spare + ratio * margin * other for one, other in pairs)

    errors = inquiry.base_errors
    base, values = Level.of(errors.excess()), errors.count
    if not exceeds(base):
        return False
    if not errors.want.any():
        # An activation has hidden every sum of the base run, so only a gross error proves anything.
        return level.worst > _GROSS_ERROR
    # A few elements can have small errors by chance, so they are rounded again.
    for other in inquiry.rescaled_errors() if values < 256 else ():
        base, values = Level(*map(max, base, Level.of(other.excess()))), values + other.count
    if values < 64:
        unseen = Level(*(max(one, inquiry.settings.format.roundoff / 4) for one in base))
        return exceeds(unseen, float(chance_margin(values, 4)))
    return exceeds(base)


def check_magnitudes(inquiry: Inquiry) -> None:
    """Scaling the inputs by a power of two scales an honest result by it, short of overflow."""
    if not inquiry.thorough:
        return
    for scaling in inquiry.further.below_ceiling():
        _check_scaling(inquiry, scaling, inquiry.may_hold_float16())
    in_float16 = inquiry.may_hold_float16()
    span = inquiry.further.ranges[0]
    if in_float16:
        span = FLOAT16 if inquiry.direct else FLOAT16_TRANSFORM
    for scaling in inquiry.further.scalings(span):
        milder = list(scaling.milder()) if inquiry.evidence.runs_any_inputs else []
        try:
            # A kernel that declines one size is tried on the next.
            any(_check_scaling(inquiry, one, in_float16) for one in (scaling, *reversed(milder)))
        except FaultFoundError as error:
            is_small = error.finding.kind is Fault.WRONG_ON_SMALL_VALUES
            if (
                is_small
                and inquiry.settings.dtype == "float16"
                and error.seen.stats.over < error.seen.size / 10
            ):
                # So few errors may come from values that have underflowed to zero, and not from size.
                raise FaultFoundError(Finding(Fault.WRONG_ON_SOME_VALUES), error.seen) from None
            # The mildest scaling that fails gives the most telling message.
            if inquiry.case.terms <= COSTLY_TERMS and error.seen.inputs != inquiry.base.inputs:
                for one in milder:
                    _check_scaling(inquiry, one, in_float16)
            raise


def _check_scaling(inquiry: Inquiry, scaling: Scaled, in_float16: bool) -> bool:
    """Holds one scaled run against the base run. Returns False if there can be no such run."""
    case, settings, base, further = inquiry.case, inquiry.settings, inquiry.base, inquiry.further
    is_large, factor = scaling.is_large, 2.0 ** sum(scaling.powers)
    may_overflow = in_float16
    if settings.dtype == "float16":
        # An average may sum before it divides. Few elements may hide a float16 sum by chance.
        sum_overflows = case.operator.averages and further.terms * factor > settings.format.largest
        may_overflow |= sum_overflows or base.size < 16
    inputs = further.scaled(scaling)
    if in_float16 and not inquiry.direct:
        inputs = replace(inputs, threshold_margin=WIDE_THRESHOLD_MARGIN)
    if not (run := within_range(inquiry, inputs, is_large and may_overflow and further.has_sums)):
        return False
    homogeneous = not further.ceiling and base.inputs == further.base
    comparable = homogeneous and settings.dtype != "float16" and not case.operator.selects
    if comparable and is_multiple(run, base, factor):
        return True
    seen = inquiry.observe(run)
    kinds = (Fault.WRONG_ON_SMALL_VALUES, Fault.WRONG_ON_LARGE_VALUES)
    if len({recipe.scale > 1 for recipe in inputs.recipes.values() if recipe.scale != 1}) > 1:
        kinds = (Fault.WRONG_ON_OTHER_SIZES, Fault.WRONG_ON_OTHER_SIZES)
    if scaling.fill != "uniform":
        kinds = (Fault.WRONG_ON_SOME_VALUES, Fault.WRONG_ON_SOME_VALUES)
    ratio = _SCALED_RATIO if homogeneous and scaling.fill == "uniform" else OTHER_DATA_RATIO
    if not further.has_sums:
        if seen.errors and not (inquiry.emulation and inquiry.emulation.explains(run)):
            raise FaultFoundError(Finding(kinds[is_large]), seen)
    elif exceeds_base(inquiry, seen, ratio, in_float16):
        raise FaultFoundError(Finding(kinds[is_large]), seen)
    elif _is_far_better_than_base(inquiry, run, scaling, in_float16):
        raise FaultFoundError(Finding(kinds[not is_large]), inquiry.seen(base))
    return True


def _is_far_better_than_base(inquiry: Inquiry, run: Run, scaling: Scaled, in_float16: bool) -> bool:
    """Says whether the base run's error all but vanishes at another magnitude."""
    case, base = inquiry.case, inquiry.base
    # A few errors can vanish by chance, and another check looks at those.
    if (
        case.operator.selects
        or base.stats.over <= max(base.size / 100, 3)
        or base.inputs != inquiry.further.base
    ):
        return False
    # Under a ceiling, large sums are nearly all clamped, and so show no error.
    if scaling.fill != "uniform" or (scaling.is_large and inquiry.further.ceiling):
        return False
    errors = inquiry.seen(run).errors or ErrorSample.of(run)
    # Among the subnormal numbers of float16, the budget would hide honest errors too.
    is_subnormal = inquiry.settings.dtype == "float16" and sum(scaling.powers) < -8
    level = Level.of(errors.relative if is_subnormal else errors.excess()).worst
    # A transform in float16 may underflow less on larger values, but it stays in float16.
    if errors.count < 16 or (not inquiry.direct and level > _FINER_THAN_FLOAT16):
        return False
    worst = _level(inquiry, inquiry.base_errors, in_float16).worst
    return worst > rounding_spare(inquiry.settings.format) + OTHER_DATA_RATIO * level
