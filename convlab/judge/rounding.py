"""Tests whether the errors of the base run behave as rounding errors do.

Rounding errors do not follow the answer, change when the inputs change a little, touch most
elements alike, and have a size that the format and the number of terms set.
"""

from functools import reduce
from math import prod, sqrt

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.budget import narrowed
from convlab.judge.check_state import CheckState, FaultFoundError
from convlab.judge.error_sample import ErrorSample, Level, rms
from convlab.judge.single_result import misapplied_epilogue, miscounted_part
from convlab.problem.case import Case
from convlab.problem.settings import DTYPES, Format
from convlab.reference.workspace import HOST, Array

# Truncation and rounded constants give errors that lean one way, by up to about three times their
# scatter.
_MOST_BIAS = 4
# How far the worst error may lie above the median. A transform weighs its outputs unevenly.
_MOST_SPREAD = {True: 64, False: 512}
_ENOUGH_VALUES = 200

Sizes = float | np.ndarray


def chance_margin(values: Sizes, digits: int = 5) -> Sizes:
    """Returns how far below its true size an estimate from few values falls once in 10**digits."""
    return 10 ** (digits / np.maximum(values, 0.1))


def noise_floor(kind: Format) -> float:
    """Returns a relative error too small to prove a fault: a few roundings, or those of a sum."""
    return kind.roundoff * (2 if kind.is_half else 64)


def _reciprocal_error(case: Case, kind: Format) -> float:
    """Returns how far off the reciprocal of an average's divisor can be, at once or axis by axis."""
    if not case.operator.averages:
        return 0

    def worst(counts: np.ndarray) -> float:
        held = (narrowed(HOST, 1 / counts, kind, truncated) for truncated in (False, True))
        return max(float(abs(reciprocals * counts - 1).max()) for reciprocals in held)

    each = list(map(np.unique, case.operator.divisors(case)))
    return max(worst(reduce(np.multiply.outer, each).ravel()), sum(map(worst, each)))


class _AffineFit:
    """A fit of `got = α · want + β`. Arrays have a value per group, relative to `sample.scale`."""

    def __init__(self, sample: ErrorSample, groups: np.ndarray) -> None:
        """`groups` holds the group of each element of the sample."""
        self.sample, self.groups = sample, groups
        self._included = sample.distinct & ((sample.want != 0) | (sample.got != 0))
        self.counts = np.bincount(groups[self._included], minlength=1)
        self._solutions = self._solve()
        self.scatter = self._residual(*self._solutions[:2])
        """The error that the fit leaves."""
        self.explained = np.sqrt((self._mean(sample.relative**2) - self.scatter**2).clip(min=0))
        """The error that the fit removes."""

    def _mean(self, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.groups[self._included], values[self._included], 1)
        return sums / np.maximum(self.counts, 1)

    def group_rms(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(self._mean((values / self.sample.scale) ** 2))

    def _solve(self) -> np.ndarray:
        """Returns α - 1 and β of the joint fit, and then each as fitted without the other."""
        sample, unit = self.sample, self.sample.scale.mean()
        want, one, error = sample.want / sample.scale, unit / sample.scale, sample.relative
        products = (want**2, want * one, one**2, want * error, one * error)
        ww, wo, oo, we, oe = map(self._mean, products)
        with np.errstate(all="ignore"):
            slope, offset = np.array([we * oo - oe * wo, oe * ww - we * wo]) / (ww * oo - wo**2)
            solutions = [slope, offset * unit, we / ww, oe / oo * unit]
        return np.nan_to_num(solutions, posinf=0, neginf=0)

    def _residual(self, slope: np.ndarray, offset: np.ndarray) -> np.ndarray:
        sample, groups = self.sample, np.minimum(self.groups, len(slope) - 1)
        fitted = (slope[groups] * sample.want + offset[groups]) / sample.scale
        return np.sqrt(self._mean((sample.relative - fitted) ** 2))

    def finding(self, group: int, bias: np.ndarray | None) -> Finding:
        """Names a group's scale or its offset, if either is enough alone, or else both."""
        slope, offset, only_slope, only_offset = self._solutions
        numbers = {"channel": group if self.groups.any() else None}
        enough = 2 * self.scatter[group] + self.explained[group] / 100
        if self._residual(only_slope, 0 * slope)[group] <= enough:
            factor = round(1 + only_slope[group], 12)
            return Finding(Fault.SCALED if factor else Fault.ZERO, numbers | {"scale": factor})
        if self._residual(0 * slope, only_offset)[group] > enough:
            both = {"scale": round(1 + slope[group], 12), "offset": offset[group]}
            return Finding(Fault.SCALED_AND_SHIFTED, numbers | both)
        shift = only_offset[group]
        if bias is not None and abs(shift + bias[group]) < abs(shift) / 10:
            return Finding(Fault.MISSING_BIAS, numbers)
        return Finding(Fault.SHIFTED, numbers | {"offset": shift})


def _needs_testing(state: CheckState) -> bool:
    """Says whether the base run has errors that no emulation gives."""
    return bool(state.over_budget) and not state.base.stats.passes and not state.emulation


def _check_probes_scale(state: CheckState) -> None:
    """Fits the probes, since the budget of a half-precision sum can hide a scale in other runs."""
    for summary in state.over_budget:
        if summary.errors and summary.inputs and summary.inputs.is_probe:
            fit = _AffineFit(summary.errors, 0 * summary.errors.places[0])
            allowed = _MOST_BIAS * fit.scatter * chance_margin(fit.counts - 2, 7)
            if fit.explained > allowed + 2 * fit.group_rms(fit.sample.budget):
                raise FaultFoundError(fit.finding(0, None), summary)


def check_scale_and_offset(state: CheckState) -> None:
    """Fails if fitting `got = α · want + β` removes more of the error than it would of rounding."""
    if state.settings.accumulator.is_half:
        _check_probes_scale(state)
    if not _needs_testing(state):
        return
    sample = state.base_errors
    fit = _AffineFit(sample, 0 * sample.places[0])
    # The errors of a few rounded weights need not average out.
    few_weights = prod(state.case.weight_shape or (16,)) < 16
    if few_weights or state.operator.has_signed_constants or not state.format.is_half:
        _check_fit(state, fit, _MOST_BIAS, 1.5)
    else:
        # One rounding scatters a value by 0.42 of a roundoff, and one truncation lowers it by 0.72.
        one_rounding = 0.42 * state.format.roundoff * fit.group_rms(sample.want)
        _check_fit(state, fit, 2.4 * (fit.scatter / (one_rounding + 1e-150)).clip(1, 10 / 3), 0)


def check_rounding(state: CheckState) -> None:
    """Fits a scale and an offset in each channel or filter, and then makes the remaining tests."""
    if not _needs_testing(state):
        return
    base, sample, ws = state.base, state.base_errors, state.base.ws
    bias = (
        ws.to_host(ws.read(base.tensors["bias"])) if "bias" in state.factors_and_addends else None
    )
    channels = sample.places[0] if state.direction == "backward_weight" else sample.channels
    if state.direction != "backward_weight" or not state.activation.is_curved:
        # Otherwise the whole of a filter's gradient shares the errors of a few slopes.
        _check_fit(state, _AffineFit(sample, channels), _MOST_BIAS, 1.5, bias)
    if _errors_recur(state):
        state.fail_on(Finding(Fault.SYSTEMATIC_ERROR), base)
    if _large_errors_vanish(state):
        state.fail_on(Finding(Fault.ISOLATED_ERRORS), base)
    single_result = next(state.rescaled_errors(), None) is None
    if single_result:
        if state.case.activation == "none":
            state.fail_on(misapplied_epilogue(sample, bias), base)
        state.fail_on(miscounted_part(base), base)
    if _is_uneven(state, single_result):
        state.fail_on(Finding(Fault.ISOLATED_ERRORS), base)
    if _is_too_large(state, single_result and state.exact_on_probes is None):
        state.fail_on(Finding(Fault.TOO_LARGE_FOR_ROUNDING), base)


def _constants_error(state: CheckState, budget: Sizes, value: Sizes) -> Sizes:
    """Returns the systematic error that rounded constants and a truncating float32 sum give."""
    # A sum on tensor cores truncates at each step.
    drift = state.terms * DTYPES["float32"].roundoff / 4 if state.direct else 0
    # A kernel that works in a narrower format rounds its scale or slope, and the product again.
    if steps := state.case.channel_scale + (not state.activation.only_clamps):
        held_in = (
            kind
            for kind in DTYPES.values()
            if kind != state.format and state.base_errors.fits(kind)
        )
        drift += 2 * steps * value * max((kind.roundoff for kind in held_in), default=0)
    if state.format.is_half:
        return drift + value * _reciprocal_error(state.case, state.format)
    in_float32 = 2.0**-20 if state.format.storage == "float64" else 0
    return drift + budget * (2 if state.direct else 8) + in_float32


def _check_fit(
    state: CheckState, fit: _AffineFit, scatters: Sizes, budgets: float, bias: Array = None
) -> None:
    """Fails if, in some group, the fit explains more than these multiples of scatter and budget."""
    value, budget = fit.group_rms(fit.sample.want), fit.group_rms(fit.sample.budget)
    # Where the terms have one sign, their truncation errors add up, and follow the answer.
    same_sign = (value / (fit.group_rms(fit.sample.norm) + 1e-150)).clip(max=1)
    scatters = np.maximum(scatters, 3 * sqrt(state.terms) * same_sign - 1)
    allowed = scatters * fit.scatter * chance_margin(fit.counts - 2, 7) + budgets * budget
    allowed = np.maximum(allowed, 1.2 * budget) + _constants_error(state, budget, value)
    ratios = np.where(fit.counts > 3, fit.explained / (allowed + 1e-150), 0)
    if ratios.max() > 1:
        state.fail_on(fit.finding(int(ratios.argmax()), bias), state.base)


def _errors_recur(state: CheckState) -> bool:
    """Says whether the errors past their budget come again on slightly rescaled inputs."""
    sample = state.base_errors
    off = sample.distinct & (abs(sample.error) > sample.budget)
    errors, budget = [sample.relative[off]], (sample.budget / sample.scale)[off]
    certain, value = False, rms((sample.want / sample.scale)[off])
    for other in state.rescaled_errors() if off.any() else ():
        errors.append(other.relative[off])
        values = int(off.sum()) * (len(errors) - 1)
        mean = np.mean(errors, 0)
        changes = (errors - mean) * sqrt(len(errors) / (len(errors) - 1))
        allowed = rms(budget) + _constants_error(state, rms(budget), value)
        if state.direct:
            # A half-precision sum that truncates at each step drifts in the same way.
            allowed += 3 * sqrt(state.terms) * rms((abs(changes) - budget).clip(min=0))
        if rms(mean) <= allowed + _MOST_BIAS * rms(changes):
            return False
        certain = bool(rms(mean) > allowed + _MOST_BIAS * rms(changes) * chance_margin(values))
        if certain and values >= _ENOUGH_VALUES:
            break
    return certain


def _large_errors_vanish(state: CheckState) -> bool:
    """Says whether a few large errors vanish on slightly rescaled inputs. Rounding would recur."""
    sample = state.base_errors
    excess = sample.excess(4)
    off = excess > noise_floor(state.format)
    if not off.any() or (abs(sample.error) > sample.budget).sum() > sample.count / 100:
        return False
    again = [other.excess()[off].max() for other in state.rescaled_errors()]
    return len(again) >= 3 and max(again) < excess.max() / 16


def _bfloat16_sum_error(terms: int) -> float:
    """Returns the worst relative error of a direct sum that is all in bfloat16."""
    return DTYPES["bfloat16"].roundoff * (4 + sqrt(terms))


def _is_uneven(state: CheckState, single_result: bool) -> bool:
    """Says whether the worst error stands far above the typical one.

    A kernel may use coarser arithmetic on some elements only. Other runs tell that from a fault,
    so with them it counts only if no such arithmetic could give the worst error.
    """
    sample, own = state.base_errors, state.format
    errors = abs(sample.relative[sample.distinct & (sample.want != 0)])
    if len(errors) < 16:
        return False
    median, worst = float(np.median(errors)), Level.of(sample.excess()).worst
    mostly_rounded_once = sample.count >= _ENOUGH_VALUES and median <= own.roundoff / 4
    if single_result and own.is_half and mostly_rounded_once:
        # A transform spreads errors from the largest elements, so those set the measure.
        limit = 4 * own.roundoff * sample.scale.max()
        if (abs(sample.error) - sample.budget).max() > limit:
            return True
    # Rounding to a format that holds most true values exactly leaves most errors at zero.
    roundoff = max(kind.roundoff for kind in DTYPES.values() if kind is own or sample.fits(kind))
    spread = _MOST_SPREAD[state.direct and not single_result]
    stands_out = worst > spread * max(median, roundoff / 4)
    return stands_out and (single_result or worst > _bfloat16_sum_error(state.terms))


def _is_too_large(state: CheckState, single_result: bool) -> bool:
    """Says whether the errors exceed those of any common format, given how the kernel sums."""
    sample, operator = state.base_errors, state.operator
    level = Level.of(sample.excess()[sample.distinct])
    if not single_result:
        # The floor allows for factors in an 8-bit floating-point format.
        most = max(_bfloat16_sum_error(state.terms), 1 / 8)
        return state.direct and operator.has_weight and level.worst > most
    # Factors of 8 bits, a sum in half precision, or a transform of a common size.
    running = "bfloat16" if sample.fits(DTYPES["bfloat16"]) else "float16"
    typical = 2.0**-8 + DTYPES[running].roundoff * sqrt(state.terms) / 4
    if operator.averages and not sample.fits(DTYPES[running]):
        # An average has no later step that would widen a half-precision result.
        typical = 2.0**-8 + sample.float32_drift / 2
    if operator.is_often_transformed:
        typical = max(typical, 16 * state.format.roundoff)
    margin = min(chance_margin(sample.count, 2), 4)
    return bool(level.rms > typical * margin) or level.worst > 12 * typical
