"""Fits a result as `got = α · want + β`, overall or in each of some groups of elements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.error_sample import ErrorSample


@dataclass(frozen=True)
class AffineFit:
    """Each array has one value for each group. Sizes are relative to the sample's `scale`."""

    sample: ErrorSample
    groups: np.ndarray
    """The group of each element of the sample."""

    @cached_property
    def _kept(self) -> np.ndarray:
        sample = self.sample
        return np.asarray(sample.distinct & ((sample.want != 0) | (sample.got != 0)))

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.groups[self._kept], minlength=1)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.groups[self._kept], values[self._kept], 1)
        return np.asarray(sums / np.maximum(self.counts, 1))

    def size_of(self, values: np.ndarray) -> np.ndarray:
        """Returns the root mean square of some values, one for each element of the sample."""
        return np.sqrt(self._mean((values / self.sample.scale) ** 2))

    @cached_property
    def _solutions(self) -> np.ndarray:
        """α - 1 and β of the whole fit, and then each as fitted without the other."""
        sample, unit = self.sample, self.sample.scale.mean()
        want, one, error = sample.want / sample.scale, unit / sample.scale, sample.relative
        ww, wo, oo, we, oe = map(
            self._mean, (want**2, want * one, one**2, want * error, one * error)
        )
        with np.errstate(all="ignore"):
            slope, offset = np.array([we * oo - oe * wo, oe * ww - we * wo]) / (ww * oo - wo**2)
            solutions = [slope, offset * unit, we / ww, oe / oo * unit]
        return np.nan_to_num(solutions, posinf=0, neginf=0)

    def _left(self, slope: np.ndarray, offset: np.ndarray) -> np.ndarray:
        sample, groups = self.sample, np.minimum(self.groups, len(slope) - 1)
        fitted = (slope[groups] * sample.want + offset[groups]) / sample.scale
        return np.sqrt(self._mean((sample.relative - fitted) ** 2))

    @cached_property
    def scatter(self) -> np.ndarray:
        """The error that the fit leaves."""
        return self._left(*self._solutions[:2])

    @cached_property
    def explained(self) -> np.ndarray:
        """The error that the fit removes."""
        return np.sqrt((self._mean(self.sample.relative**2) - self.scatter**2).clip(min=0))

    def finding(self, group: int, bias: np.ndarray | None) -> Finding:
        """Names a group's scale or its offset, if either is enough alone, or else both."""
        slope, offset, only_slope, only_offset = self._solutions
        numbers = {"channel": group if self.groups.any() else None}
        enough = 2 * self.scatter[group] + self.explained[group] / 100
        if self._left(only_slope, 0 * slope)[group] <= enough:
            factor = round(1 + only_slope[group], 12)
            return Finding(Fault.SCALED if factor else Fault.ZERO, numbers | {"scale": factor})
        if self._left(0 * slope, only_offset)[group] > enough:
            both = {"scale": round(1 + slope[group], 12), "offset": offset[group]}
            return Finding(Fault.SCALED_AND_SHIFTED, numbers | both)
        shift = only_offset[group]
        if bias is not None and abs(shift + bias[group]) < abs(shift) / 10:
            return Finding(Fault.MISSING_BIAS, numbers)
        return Finding(Fault.SHIFTED, numbers | {"offset": shift})
