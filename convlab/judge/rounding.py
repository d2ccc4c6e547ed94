"""The marks that rounding has and a fault lacks, tested on samples of errors.

Rounding errors do not follow the answer, change when the inputs change a little, touch most
elements alike, and have a size that the format and the number of terms set.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from math import prod, sqrt

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.affine_fit import AffineFit
from convlab.judge.budget import narrowed
from convlab.judge.error_sample import ErrorSample, Level, rms
from convlab.problem.case import Case
from convlab.problem.settings import DTYPES, Format, Settings
from convlab.reference.workspace import HOST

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


def rounding_spare(kind: Format) -> float:
    """Returns a relative error that proves nothing: a few roundings in half precision, or a sum's."""
    return kind.roundoff * (2 if kind.is_half else 64)


def _reciprocal_error(case: Case, kind: Format) -> float:
    """Returns how far off the reciprocal of an average's divisor can be, whole or axis by axis."""
    if not case.operator.averages:
        return 0

    def worst(counts: np.ndarray) -> float:
        held = (narrowed(HOST, 1 / counts, kind, truncated) for truncated in (False, True))
        return max(float(abs(reciprocals * counts - 1).max()) for reciprocals in held)

    each = list(map(np.unique, case.operator.divisors(case)))
    return max(worst(reduce(np.multiply.outer, each).ravel()), sum(map(worst, each)))


@dataclass(frozen=True)
class RoundingTests:
    case: Case
    settings: Settings
    direct: bool
    """Whether the kernel is known to sum its terms directly, and not through a transform."""

    def _constants_error(self, budget: Sizes, value: Sizes, terms: int) -> Sizes:
        """Returns the systematic error that rounded constants and a truncating float32 sum give."""
        # A sum on tensor cores truncates at each step.
        drift = terms * DTYPES["float32"].roundoff / 4 if self.direct else 0
        if self.settings.format.is_half:
            return drift + value * _reciprocal_error(self.case, self.settings.format)
        in_float32 = 2.0**-20 if self.settings.dtype == "float64" else 0
        return drift + budget * (2 if self.direct else 8) + in_float32

    def follows_answer(self, sample: ErrorSample) -> Finding | None:
        """Fits `got = α · want + β`. For rounding, that removes little of the error."""
        fit, kind = AffineFit(sample, 0 * sample.places[0]), self.settings.format
        # The errors of a few rounded weights need not average out.
        few_constants = (
            self.case.operator.has_signed_constants or prod(self.case.weight_shape or (16,)) < 16
        )
        if few_constants or not kind.is_half:
            return self._beyond_rounding(fit, _MOST_BIAS, 1.5, None)
        # One rounding scatters a value by 0.42 of a roundoff, and one truncation lowers it by 0.72.
        one_rounding = 0.42 * kind.roundoff * fit.size_of(sample.want)
        scatters = 2.4 * (fit.scatter / (one_rounding + 1e-150)).clip(1, 10 / 3)
        return self._beyond_rounding(fit, scatters, 0, None)

    def follows_answer_in_a_channel(
        self, sample: ErrorSample, bias: np.ndarray | None
    ) -> Finding | None:
        """Makes the same fit in each channel of the result, or in each filter of a weight."""
        axis = 0 if self.settings.direction == "backward_weight" else 1
        return self._beyond_rounding(AffineFit(sample, sample.places[axis]), _MOST_BIAS, 1.5, bias)

    def _beyond_rounding(
        self, fit: AffineFit, scatters: Sizes, budgets: float, bias: np.ndarray | None
    ) -> Finding | None:
        """Returns the fit of a group in which it explains more than some scatters and budgets."""
        sample = fit.sample
        value, budget = fit.size_of(sample.want), fit.size_of(sample.budget)
        # Where the terms have one sign, their truncation errors add up, and follow the answer.
        same_sign = (value / (fit.size_of(sample.norm) + 1e-150)).clip(max=1)
        scatters = np.maximum(scatters, 3 * sqrt(sample.terms) * same_sign - 1)
        allowed = scatters * fit.scatter * chance_margin(fit.counts - 2, 7) + budgets * budget
        allowed = np.maximum(allowed, 1.2 * budget) + self._constants_error(
            budget, value, sample.terms
        )
        ratios = np.where(fit.counts > 3, fit.explained / (allowed + 1e-150), 0)
        return fit.finding(int(ratios.argmax()), bias) if ratios.max() > 1 else None

    def is_systematic(self, sample: ErrorSample, rescaled: Iterable[ErrorSample]) -> Finding | None:
        """Tests whether the errors past their budget come again on slightly rescaled inputs."""
        off = sample.distinct & (abs(sample.error) > sample.budget)
        errors, budget = [sample.relative[off]], (sample.budget / sample.scale)[off]
        found, value = None, rms((sample.want / sample.scale)[off])
        for other in rescaled if off.any() else ():
            errors.append(other.relative[off])
            values = int(off.sum()) * (len(errors) - 1)
            mean = np.mean(errors, 0)
            changes = (errors - mean) * sqrt(len(errors) / (len(errors) - 1))
            allowed = rms(budget) + self._constants_error(rms(budget), value, sample.terms)
            if self.direct:
                # A half-precision sum that truncates at each step drifts in the same way.
                allowed += 3 * sqrt(sample.terms) * rms((abs(changes) - budget).clip(min=0))
            if rms(mean) <= allowed + _MOST_BIAS * rms(changes):
                return None
            certain = rms(mean) > allowed + _MOST_BIAS * rms(changes) * chance_margin(values)
            found = Finding(Fault.SYSTEMATIC_ERROR) if certain else None
            if found and values >= _ENOUGH_VALUES:
                break
        return found

    def is_a_one_off(self, sample: ErrorSample, rescaled: Iterable[ErrorSample]) -> Finding | None:
        """Tests whether a few large errors vanish on slightly rescaled inputs. Rounding would recur."""
        excess = sample.excess(4)
        off = excess > rounding_spare(self.settings.format)
        if not off.any() or (abs(sample.error) > sample.budget).sum() > sample.count / 100:
            return None
        again = [other.excess()[off].max() for other in rescaled]
        has_vanished = len(again) >= 3 and max(again) < excess.max() / 16
        return Finding(Fault.ISOLATED_ERRORS) if has_vanished else None

    def _coarsest_direct_error(self, terms: int) -> float:
        """Returns the worst relative error of a direct sum that is all in bfloat16."""
        return DTYPES["bfloat16"].roundoff * (4 + sqrt(terms))

    def is_uneven(self, sample: ErrorSample, single_result: bool) -> Finding | None:
        """Tests whether the worst error stands far above the typical one.

        A kernel may use coarser arithmetic on some elements only. Further runs tell that from a
        fault, so with them it counts only if no such arithmetic could give the worst error.
        """
        errors = abs(sample.relative[sample.distinct & (sample.want != 0)])
        worst = Level.of(sample.excess()).worst
        if len(errors) < 16:
            return None
        # Rounding to a format that holds most true values exactly leaves most errors at zero.
        roundoff = max(
            kind.roundoff
            for kind in DTYPES.values()
            if kind is self.settings.format or sample.fits(kind)
        )
        typical = max(float(np.median(errors)), roundoff / 4)
        if single_result and self._breaks_full_precision(sample, float(np.median(errors))):
            return Finding(Fault.ISOLATED_ERRORS)
        too_large = worst > self._coarsest_direct_error(sample.terms)
        if worst > _MOST_SPREAD[self.direct and not single_result] * typical and (
            single_result or too_large
        ):
            return Finding(Fault.ISOLATED_ERRORS)
        return None

    def _breaks_full_precision(self, sample: ErrorSample, median: float) -> bool:
        """Says whether most of a half-precision result is rounded only once, and some is far off."""
        kind = self.settings.format
        if not kind.is_half or sample.count < _ENOUGH_VALUES or median > kind.roundoff / 4:
            return False
        # A transform spreads errors from the largest elements, so those set the measure.
        worst = (abs(sample.error) - sample.budget).max()
        return bool(worst > 4 * kind.roundoff * sample.scale.max())

    def is_too_large(self, sample: ErrorSample, single_result: bool) -> Finding | None:
        """Tests the size of the errors, as far as it is known how the kernel sums."""
        level = Level.of(sample.excess()[sample.distinct])
        if single_result:
            # Factors of 8 bits, a sum in half precision, or a transform of a common size.
            running = "bfloat16" if sample.fits(DTYPES["bfloat16"]) else "float16"
            typical = 2.0**-8 + DTYPES[running].roundoff * sqrt(sample.terms) / 4
            if (
                self.case.operator.averages
                and running == "float16"
                and not sample.fits(DTYPES[running])
            ):
                # An average has no later step that would widen a half-precision result.
                typical = 2.0**-8 + sample.float32_drift / 2
            if self.case.operator.is_often_transformed:
                typical = max(typical, 16 * self.settings.format.roundoff)
            too_large = level.rms > typical * min(chance_margin(sample.count, 2), 4)
            too_large |= level.worst > 12 * typical
        else:
            # The floor leaves room for factors in an 8-bit floating-point format.
            most = max(self._coarsest_direct_error(sample.terms), 1 / 8)
            too_large = self.direct and self.case.operator.has_weight and level.worst > most
        return Finding(Fault.TOO_LARGE_FOR_ROUNDING) if too_large else None
