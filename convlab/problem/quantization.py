"""The scales and zero points of a quantized row. A value is `scale · (integer - zero_point)`."""

from dataclasses import dataclass
from functools import cached_property
from math import floor
from typing import Any

import numpy as np

from convlab.problem.settings import Format

GIVEN = (
    *("x_scale", "x_zero_point", "weight_scale", "weight_zero_point"),
    *("out_scale", "out_zero_point"),
)
"""The numbers from which all the others follow."""


@dataclass(frozen=True, eq=False)
class Quantization:
    x_scale: float
    x_zero_point: int
    weight_scale: np.ndarray
    """A float32 for each output channel. Pooling has ones."""
    weight_zero_point: Any
    """An integer. A user's own tensors may have one for each output channel."""
    out_scale: float
    out_zero_point: int
    out_format: Format

    @cached_property
    def real_multiplier(self) -> np.ndarray:
        """The output steps that one unit of a sum is worth, for each output channel."""
        return self.x_scale * self.weight_scale.astype(np.float64) / self.out_scale

    def real_limits(self, activation: str) -> tuple[float, float]:
        """Returns the range of the output. The upper end of `relu6` lies between two integers."""
        low, high = self.out_format.integers[0], self.out_format.largest
        if activation == "relu6":
            high = min(high, self.out_zero_point + 6 / self.out_scale)
        return (low if activation == "none" else max(low, self.out_zero_point)), high

    def limits(self, activation: str) -> tuple[int, int]:
        low, high = self.real_limits(activation)
        return int(low), floor(high + 0.5)

    def for_kernel(self, activation: str) -> dict[str, Any]:
        """Returns the attributes of a kernel's argument `quant`."""
        derived = (*fixed_point(self.real_multiplier), *self.limits(activation))
        names = ("multiplier", "shift", "out_min", "out_max")
        return {name: getattr(self, name) for name in GIVEN} | dict(
            zip(names, derived, strict=True)
        )


def fixed_point(multiplier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns q and e, with 2³⁰ ≤ q < 2³¹, for which q · 2^(e - 31) is nearest to each multiplier."""
    fraction, exponent = np.frexp(multiplier)
    q = np.floor(fraction * 2.0**31 + 0.5).astype(np.int64)
    carry = q >> 31
    return q >> carry, exponent + carry
