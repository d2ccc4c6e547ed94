"""The marks that rounding has and a fault lacks, tested on samples of errors.

Rounding errors do not follow the answer, change when the inputs change a little, touch most
elements alike, and have a size that the format and the number of terms set.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt

import numpy as np

from convlab.case import Case
from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.error_sample import ErrorSample, Level, rms
from convlab.settings import DTYPES, Settings

# Truncation and rounded constants give errors that lean one way, by up to about three times their
# scatter.
_MOST_BIAS = 4
# How far the worst error may lie above the median. A transform weighs its outputs unevenly.
_MOST_SPREAD = {True: 64, False: 512}
_ENOUGH_VALUES = 200


def chance_margin(values: float | np.ndarray, digits: int = 5) -> float | np.ndarray:
    """Returns how far below its true size an estimate from few values falls once in 10**digits."""
    return 10 ** (digits / np.maximum(values, 0.1))


@dataclass(frozen=True)
class RoundingTests:
    case: Case
    settings: Settings
    direct: bool
    """Whether the kernel is known to sum its terms directly, and not through a transform."""

    def _least_fault(self, budget: float | np.ndarray) -> float | np.ndarray:
        """Returns the largest systematic error that rounded constants and truncation explain."""
        if self.settings.format.is_half:
            # An average may multiply by a truncated reciprocal, and truncate the product.
            return budget * (3.5 if self.case.is_average else 1.5)
        in_float32 = 2.0**-20 if self.settings.dtype == "float64" else 0
        return budget * (2 if self.direct else 8) + in_float32

    def _truncation_drift(self, terms: int) -> float:
        """Returns how far a float32 sum drifts if each step truncates, as on tensor cores."""
        return terms * DTYPES["float32"].roundoff / 4 if self.direct else 0

    def follows_answer(self, sample: ErrorSample) -> Finding | None:
        """Fits `got = α · want + β`. For rounding, that removes little of the error."""
        return self._fitted(sample, 0 * sample.places[0], None)

    def follows_answer_in_a_channel(
        self, sample: ErrorSample, bias: np.ndarray | None
    ) -> Finding | None:
        """Makes the same fit in each channel of the result, or in each filter of a weight."""
        axis = 0 if self.settings.direction == "backward_weight" else 1
        return self._fitted(sample, sample.places[axis], bias)

    def _fitted(
        self, sample: ErrorSample, groups: np.ndarray, bias: np.ndarray | None
    ) -> Finding | None:
        kept = sample.distinct & ((sample.want != 0) | (sample.got != 0))
        if not kept.any():
            return None
        by_channel, groups, scale = groups.any(), groups[kept], sample.scale[kept]
        unit = scale.mean()
        error, want, one = sample.relative[kept], sample.want[kept] / scale, unit / scale
        counts = np.bincount(groups)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.asarray(np.bincount(groups, values) / np.maximum(counts, 1))

        def left(slope: np.ndarray, offset: np.ndarray) -> np.ndarray:
            return np.sqrt(mean((error - slope[groups] * want - offset[groups] * one) ** 2))

        ww, wo, oo, we, oe = map(mean, (want**2, want * one, one**2, want * error, one * error))
        with np.errstate(all="ignore"):
            determinant = ww * oo - wo**2
            slope, offset, only_slope, only_offset = np.nan_to_num(
                [
                    (we * oo - oe * wo) / determinant,
                    (oe * ww - we * wo) / determinant,
                    we / ww,
                    oe / oo,
                ],
                posinf=0,
                neginf=0,
            )
        scatter = left(slope, offset)
        fitted = np.sqrt((mean(error**2) - scatter**2).clip(min=0))
        # Where the terms have one sign, their truncation errors add up, and follow the answer.
        same_sign = np.sqrt(ww / mean((sample.norm[kept] / scale) ** 2).clip(min=1e-300)).clip(
            max=1
        )
        bias_ratio = np.maximum(_MOST_BIAS, 3 * sqrt(sample.terms) * same_sign)
        allowed = bias_ratio * scatter * chance_margin(counts - 2, 7)
        allowed += self._least_fault(np.sqrt(mean((sample.budget[kept] / scale) ** 2)))
        allowed += self._truncation_drift(sample.terms)
        ratios = np.where(counts > 3, fitted / allowed.clip(min=1e-300), 0)
        group = int(ratios.argmax())
        if ratios[group] <= 1:
            return None
        numbers = {"channel": group if by_channel else None}
        enough = 2 * scatter[group] + fitted[group] / 100
        if left(only_slope, 0 * slope)[group] <= enough:
            factor = round(1 + only_slope[group], 12)
            return Finding(Fault.SCALED if factor else Fault.ZERO, numbers | {"scale": factor})
        if left(0 * slope, only_offset)[group] > enough:
            both = {"scale": round(1 + slope[group], 12), "offset": offset[group] * unit}
            return Finding(Fault.SCALED_AND_SHIFTED, numbers | both)
        shift = only_offset[group] * unit
        if bias is not None and abs(shift + bias[group]) < abs(shift) / 10:
            return Finding(Fault.MISSING_BIAS, numbers)
        return Finding(Fault.SHIFTED, numbers | {"offset": shift})

    def is_systematic(self, sample: ErrorSample, rescaled: Iterable[ErrorSample]) -> Finding | None:
        """Tests whether the errors past their budget come again on slightly rescaled inputs."""
        off = sample.distinct & (abs(sample.error) > sample.budget)
        errors, budget = [sample.relative[off]], (sample.budget / sample.scale)[off]
        found = None
        for other in rescaled if off.any() else ():
            errors.append(other.relative[off])
            values = int(off.sum()) * (len(errors) - 1)
            mean = np.mean(errors, 0)
            changes = (errors - mean) * sqrt(len(errors) / (len(errors) - 1))
            allowed = self._least_fault(rms(budget)) + self._truncation_drift(sample.terms)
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
        too_large = worst > self._coarsest_direct_error(sample.terms)
        if worst > _MOST_SPREAD[self.direct] * typical and (single_result or too_large):
            return Finding(Fault.ISOLATED_ERRORS)
        return None

    def is_too_large(self, sample: ErrorSample, single_result: bool) -> Finding | None:
        """Tests the size of the errors, as far as it is known how the kernel sums."""
        level = Level.of(sample.excess()[sample.distinct])
        if single_result:
            # Factors of 8 bits, a sum in half precision, or a transform of a common size.
            running = "bfloat16" if sample.fits(DTYPES["bfloat16"]) else "float16"
            typical = 2.0**-8 + DTYPES[running].roundoff * sqrt(sample.terms) / 4
            if self.case.op == "conv":
                typical = max(typical, 16 * self.settings.format.roundoff)
            too_large = level.rms > typical * min(chance_margin(sample.count, 2), 4)
            too_large |= level.worst > 12 * typical
        else:
            # The floor leaves room for factors in an 8-bit floating-point format.
            most = max(self._coarsest_direct_error(sample.terms), 1 / 8)
            too_large = self.direct and self.case.is_conv and level.worst > most
        return Finding(Fault.TOO_LARGE_FOR_ROUNDING) if too_large else None
