"""Says which integers a kernel may give for an exact sum."""

from functools import cached_property
from math import floor, sqrt
from typing import NamedTuple

import numpy as np

from convlab.epilogues.requantize import SCHEMES, Sums, first_rounding, power_of_two_in
from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.settings import Settings
from convlab.reference.block import Block, Tensors
from convlab.reference.integers import largest_term
from convlab.reference.workspace import HOST, Array

_FLOAT32_ROUNDOFF = 2.0**-24
_WIDEST_FLOAT_ERROR = 1 / 8


class Allowed(NamedTuple):
    """For each of some sums: the output that is expected, and the range of those that pass."""

    want: Array
    low: Array
    high: Array


class Steps:
    """The requantization of one run."""

    def __init__(
        self, case: Case, settings: Settings, quant: Quantization, tensors: Tensors
    ) -> None:
        self.case, self.quant, operator = case, quant, case.operator
        self.limits = quant.real_limits(case.activation)
        self.bias = HOST.read(tensors["bias"]) if case.bias else np.zeros(case.out_channels)
        self.term_bound = largest_term(case, tensors, quant)
        rescales = quant.x_scale != quant.out_scale
        self.rounds = not settings.has_raw_sums and (operator.has_sums("forward") or rescales)
        # A plain average divides. One that rescales or spans a plane may go through a multiplier.
        self._may_round_twice = operator.has_weight or rescales or operator.windows == "adaptive"
        is_named = self.rounds and operator.has_weight and settings.requantize != "any"
        self.scheme = settings.requantize if is_named else None
        """The scheme that outputs must match to the bit, if there is one."""

    @cached_property
    def float_error(self) -> Array:
        """For each channel, the steps by which float32 can move an output, even if it holds the sum."""
        root = sqrt(self.case.terms_per_element("forward"))
        terms = self.term_bound * (root if self.case.operator.has_weight else 1)
        size = 256 + self.quant.real_multiplier * (terms + abs(self.bias))
        return (_FLOAT32_ROUNDOFF * size * (4 + root / 2)).clip(max=_WIDEST_FLOAT_ERROR)

    @cached_property
    def _divisors(self) -> list[Array]:
        return self.case.operator.divisors(self.case)

    @cached_property
    def widest_tie(self) -> Array:
        """For each channel, the distance from a tie beyond which all schemes agree."""
        fewest = np.prod([counts.min() for counts in self._divisors])
        twice = first_rounding(self.quant.real_multiplier / power_of_two_in(fewest))
        # With a larger divisor than the fewest, the first rounding can move an output by up to 1/4.
        twice = np.where((twice == 0) & bool(self._divisors), 1 / 4, twice)
        return self.rounds * (self.float_error + self._may_round_twice * twice)

    def real(self, block: Block, kind: type = np.float64) -> Array:
        """Returns a block's true outputs, before they are rounded and clamped."""
        channels, shape = block.index[1], (-1, *(1,) * self.case.rank)
        multiplier = self.quant.real_multiplier[channels]
        added = self.bias[channels] * multiplier + self.quant.out_zero_point
        real = np.multiply(block.value, multiplier.astype(kind).reshape(shape), dtype=kind)
        real += added.astype(kind).reshape(shape)
        return real

    def sums(self, block: Block, places: tuple[Array, ...]) -> Sums:
        """Returns the sums, with their bias, at some places of a block."""
        at = [place + part.start for place, part in zip(places, block.index, strict=True)]
        total, divisor = block.value[places] + self.bias[at[1]], 1
        for counts, positions in zip(self._divisors, at[2:], strict=False):
            divisor = divisor * counts[positions]
        return Sums(
            np.rint(total * divisor) if self._divisors else total, at[1], self.quant, divisor
        )

    @cached_property
    def _integer_limits(self) -> tuple[int, int]:
        return self.quant.limits(self.case.activation)

    def output(self, steps: Array) -> Array:
        """Adds the zero point to rounded steps, and clamps them."""
        low, high = self._integer_limits
        return np.minimum(np.maximum(steps + self.quant.out_zero_point, low), high)

    def honest(self, sums: Sums) -> Allowed:
        """Returns what any honest scheme can give. A second integer is possible only next to a tie."""
        real, zero = sums.real, self.quant.out_zero_point
        nearest = self.output(np.rint(real))
        if not self.rounds:
            return Allowed(nearest, nearest, nearest)
        error = self.float_error[sums.channel]
        multiplier = self.quant.real_multiplier[sums.channel] / power_of_two_in(sums.divisor)
        twice = self._may_round_twice * first_rounding(multiplier)
        # The first of two roundings can carry a value onto a tie. That then goes up, or away from zero.
        low = np.ceil(real - error - twice * (real < 0) - 0.5)
        high = np.floor(real + error + twice + 0.5)
        # The clamp of relu6 may itself be a tie.
        least, top = self.limits
        low = (low + zero).clip(least, -floor(0.5 - top + 256 * _FLOAT32_ROUNDOFF))
        high = (high + zero).clip(least, floor(top + 0.5 + 256 * _FLOAT32_ROUNDOFF))
        return Allowed(nearest, low, high)

    def allowed(self, sums: Sums) -> Allowed:
        """Returns what passes under the row's `requantize`."""
        if self.scheme is None:
            return self.honest(sums)
        results = [self.output(rounding(sums)) for rounding in SCHEMES[self.scheme]]
        return Allowed(results[0], np.min(results, 0), np.max(results, 0))

    def allowed_in(self, block: Block) -> Allowed:
        shape = block.value.shape
        allowed = self.allowed(self.sums(block, tuple(np.indices(shape).reshape(len(shape), -1))))
        return Allowed(*(values.reshape(shape) for values in allowed))
