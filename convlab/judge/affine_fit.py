"""Fits a result as `got = α · want + β`, overall or in each of some groups of elements."""

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.error_sample import ErrorSample


class AffineFit:
    """A least-squares fit. Arrays have one value per group; sizes are relative to `sample.scale`."""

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
