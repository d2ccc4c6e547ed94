"""Plans the inputs that a kernel gets beside a row's own: other signs, patterns and magnitudes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import floor, log2, sqrt
from typing import NamedTuple

from convlab.judge.computation import Computation
from convlab.judge.probe import Probe
from convlab.judge.recipes import NARROW_THRESHOLD_MARGIN, InputSet

PROBE_DRAWS = 4
LEAST_STALLING_TERMS = 256
"""bfloat16 counts ones up to this number, and every other format counts further."""
# Factors for the two operands of a product. They are near 1, so that a fault acts as before, and
# they are no powers of two, so that every value is rounded anew.
_RESCALINGS = (
    *((0.9113, 1.0571), (0.9437, 0.9689), (0.8779, 1.0283), (0.9653, 1.0793)),
    *((0.9277, 0.9551), (0.8951, 1.0937), (0.9781, 0.9041)),
)
_DUMPED_RESCALINGS = 3
# A little inside the exponents of float32.
_FLOAT32_POWER = 120


class Range(NamedTuple):
    """The powers of two by which inputs may be scaled without overflow or underflow."""

    name: str
    least: int
    most: int
    most_for_result: int


WIDE = Range("", -40, 40, 80)
"""The range within which no correct algorithm nears the limits of float32 or bfloat16."""
FLOAT16 = Range("-float16", -14, 15, 15)
"""The range for a kernel, of any dtype, that may hold its values in float16."""
FLOAT16_TRANSFORM = Range("-transform", 0, 6, 11)
"""The range for a transform in float16, which scales values up and down by unknown factors."""


class Scaling(NamedTuple):
    """The base inputs, with each factor of a term multiplied by a power of two."""

    name: str
    is_large: bool
    powers: tuple[int, ...]
    fill: str = "uniform"
    extra_x_power: int = 0
    """In a gradient, the power by which x exceeds dy."""

    def milder(self) -> Iterator["Scaling"]:
        """Yields scalings in the same direction that stay nearer to 1, the nearest first."""
        shares = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
        # A factor that was made small to allow for a large one can then stay as it is.
        powers = [max(power, 0) for power in self.powers] if self.is_large else self.powers
        choices = (tuple(round(power * share) for power in powers) for share in shares)
        yield from (self._replace(powers=less) for less in dict.fromkeys(choices) if any(less))


class InputPlan(Computation):
    def filled(self, fill: str) -> InputSet:
        return InputSet.filled(self.case, self.direction, fill)

    @cached_property
    def base(self) -> InputSet:
        """Signed random inputs that reach every branch of the activation."""
        uniform = self.filled("uniform")
        if not self.activation.reach:
            return uniform
        # A larger bias would push whole channels out of the range between the thresholds.
        power = self._power_to_span_activation
        factors = {self.scaled_operand: 2.0**power, "bias": 2.0 ** min(power, 1)}
        return uniform.scaled("branches", factors)

    def rescaled(self) -> Iterator[InputSet]:
        """Yields the base inputs times factors near 1. These change only rounding errors."""
        for number, pair in enumerate(_RESCALINGS, 1):
            factors = dict(zip(self.factors, pair, strict=False))
            if self.is_forward:
                factors["bias"] = pair[0] * (pair[1] if self.operator.has_weight else 1)
            elif self.activation.is_curved:
                # The sums before the activation are rounded anew too, and their slopes with them.
                factors |= {self._gating_operand: 1 / pair[0], "bias": pair[1]}
            elif self.operator.has_weight:
                # The sums before the activation stay, and with them where the gradient passes.
                factors[self._gating_operand] = 1 / pair[1]
            yield self.base.scaled(f"rescaled-{number}", factors)

    @property
    def zeros(self) -> InputSet:
        return self.base.with_fills("zeros", **{self.factors[0]: "zeros"})

    @property
    def positive(self) -> InputSet:
        return self._under_ceiling(self.filled("positive"))

    @property
    def negative(self) -> InputSet:
        """Negative factors and a positive bias. A convolution gets the products of `positive`."""
        negative = self._under_ceiling(self.filled("negative"))
        return negative.with_fills("negative", bias="positive", scale="positive")

    @property
    def ones(self) -> InputSet:
        return self._under_ceiling(self.filled("ones").with_fills("ones", bias="zeros"))

    @property
    def saturated(self) -> InputSet:
        """Inputs with sums past 88, at which exp overflows."""
        return self.base.scaled("saturated", {self.scaled_operand: 32, "bias": 32})

    def for_precise_kernels(self) -> Iterator[InputSet]:
        """Yields inputs on which the gradient is too sensitive to be asked of coarse arithmetic."""
        if self.is_forward or not self.ceiling:
            return
        if self.activation.thresholds:
            yield replace(self.base, name="near-kinks", threshold_margin=NARROW_THRESHOLD_MARGIN)
        if self.activation.is_curved:
            yield self.saturated

    def patterns(self) -> Iterator[InputSet]:
        """Yields inputs with exact zeros, equal values and outliers, and then the operator's own."""
        yield self._under_ceiling(self.filled("sparse"))
        outliers = self.filled("integers").with_fills("outliers", **{self.factors[0]: "outliers"})
        yield self._under_ceiling(outliers)
        if "x" not in self.factors and not self.case.is_gated(self.direction):
            # This gradient must not depend on x, and zeros in dy could hide that it does.
            yield self.base.with_fills("sparse-x", x="sparse")
        for name, fills in () if self.ceiling else self.operator.patterns(self.direction).items():
            yield self.base.with_fills(name, **fills)
        if self.factors_and_addends != self.factors and self.format.storage == "bfloat16":
            # The budget for rounding a bias to 8 bits would hide a sum that is kept in float16.
            yield self.base.with_fills("no-bias", bias="zeros")

    @property
    def ties(self) -> InputSet:
        """Inputs on which all the elements of a window are tied maxima."""
        return self.filled("positive").with_fills("ones-positive", x="ones")

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The ranges that a kernel of this dtype may be tried in, the widest first."""
        transform = (FLOAT16_TRANSFORM,) if self.operator.multiplies else ()
        # Powers of float16 values are usually taken in float32.
        has_wide_powers = self.operator.takes_powers and self.settings.accumulate != "float16"
        is_wide = not self.has_float16_range or has_wide_powers
        return (*((WIDE,) if is_wide else ()), FLOAT16, *transform)

    def below_ceiling(self) -> Iterator[Scaling]:
        """Yields a scaling under which no sum reaches the activation's ceiling, if it has one."""
        if self.ceiling:
            powers = (0, self._power_to_span_activation - 3)[-len(self.factors) :]
            yield Scaling(f"below-{self.ceiling:g}", False, powers)

    def scalings(self, span: Range) -> Iterator[Scaling]:
        """Yields scalings that make each operand, and the result, as small and as large as is safe."""
        if self.operator.takes_powers:
            yield from self._power_scalings(span)
            return
        large, small = f"large{span.name}", f"small{span.name}"
        top, count = self._result_power(span, self.direction), len(self.factors)
        if self.activation.is_curved and not self.is_forward and span is not WIDE:
            # To keep the sums before the activation, float16 has no room to scale another operand.
            yield Scaling(small, False, (span.least // 2, 0)[:count])
            yield Scaling(large, True, (min(top, span.most), 0)[:count])
            return
        if span is WIDE:
            yield Scaling(small, False, (2 * span.least // count,) * count)
        for name in self.factors if span is FLOAT16 else ():
            powers = tuple(span.least if one == name else 0 for one in self.factors)
            yield Scaling(f"{small}-{name}", False, powers)
        if span is FLOAT16 and self.operator.averages and self.terms > 16:
            # The mean of many signed values that small would underflow.
            power = min(span.least + self.terms.bit_length() - 3, -6)
            yield Scaling(f"{small}-positive", False, (power,), "positive")
        if self.operator.selects_largest:
            # A finite number that stands in for -inf wins only over a whole window below it.
            more = span.most_for_result - top
            yield Scaling(f"{large}-negative", True, (top,), "far_negative", more)
        if count == 1:
            yield Scaling(large, True, (top,))
        elif span is not FLOAT16 and top > span.most:
            yield Scaling(large, True, (top - top // 2, top // 2))
        else:
            rest = max(top - span.most, span.least)
            yield Scaling(f"{large}-{self.factors[0]}", True, (top - rest, rest))
            yield Scaling(f"{large}-{self.factors[1]}", True, (rest, top - rest))

    def _power_scalings(self, span: Range) -> Iterator[Scaling]:
        """Yields scalings that take the powers of x to both ends of the range."""
        of_x = self._power_limits(span, self.degree)
        of_dy = self._power_limits(span, 1 if span is WIDE else max(self.degree, 2))
        for is_large, x, dy in zip((False, True), of_x, of_dy, strict=True):
            name = f"{'large' if is_large else 'small'}{span.name}"
            if self.is_forward:
                yield Scaling(name, is_large, (x,))
            else:
                # A gradient divides by a power, so no window may be far smaller than the rest.
                yield Scaling(f"{name}-x", is_large, (0,), "away_from_zero", x)
                yield Scaling(f"{name}-dy", is_large, (dy,), "away_from_zero", -dy)

    def _power_limits(self, span: Range, degree: int) -> tuple[int, int]:
        """Returns the least and the greatest power of two whose power `degree` stays in range."""
        stored = FLOAT16 if self.has_float16_range else span
        top = self._result_power(stored, self.direction)
        if span is FLOAT16:
            return -(-span.least // degree), top // degree
        least = 2 * WIDE.least if stored is WIDE else stored.least + 1
        room = _FLOAT32_POWER - self.case.terms_per_element("forward").bit_length()
        return max(1 - _FLOAT32_POWER // degree, least), min(room // degree, top)

    def scaled(self, scaling: Scaling) -> InputSet:
        powers = dict(zip(self.factors, scaling.powers, strict=True))
        if (
            scaling.is_large
            and self.case.activation == "leaky_relu"
            and abs(self.case.leaky_slope) > 1
        ):
            powers[self.factors[0]] -= 2
        if self.is_forward:
            powers["bias"] = sum(powers.values())
        elif self.activation.is_curved:
            # At other sizes a curve is a step, at which rounding would decide the gradient.
            last = scaling.powers[-1] if self.operator.has_weight else 0
            powers[self._gating_operand] = self._power_to_span_activation - last
            powers["bias"] = min(self._power_to_span_activation, 1)
        elif self.case.activation != "none":
            # The sums before the activation follow the last factor, within the range of float16:
            # a kernel may keep them in that format for its gradient.
            last, most = scaling.powers[-1], self._result_power(FLOAT16_TRANSFORM, "forward")
            powers["bias"] = max(min(last, most), FLOAT16.least)
            from_last = last if self.operator.has_weight else 0
            powers[self._gating_operand] = powers["bias"] - from_last
        elif not self.case.operator.has_weight:
            powers["x"] = powers["dy"] + scaling.extra_x_power
        factors = {name: 2.0**power for name, power in powers.items()}
        return self._unscaled(scaling.fill).scaled(scaling.name, factors)

    def _unscaled(self, fill: str) -> InputSet:
        """Returns a fill, or a probe where the budget of a bfloat16 sum could hide a clamp."""
        is_coarse = self.settings.accumulate == "bfloat16" and not self.has_float16_range
        if (
            is_coarse
            and fill == "uniform"
            and not self.ceiling
            and (probe := Probe(self.case, self.settings)).is_exact
        ):
            return next(probe.input_sets(1))
        return self.filled(fill)

    def all_sets(self) -> Iterator[InputSet]:
        """Yields the sets that a dump holds: all that the checks plan in advance."""
        yield from (self.base, self.zeros, self.positive, self.negative, *self.patterns())
        yield from (*self.for_precise_kernels(), *map(self.scaled, self.below_ceiling()))
        for span in self.ranges:
            yield from map(self.scaled, self.scalings(span))
        if self.has_sums:
            yield from Probe(self.case, self.settings).input_sets(PROBE_DRAWS)
            yield from list(self.rescaled())[:_DUMPED_RESCALINGS]
            if self.operator.selects_largest:
                yield self.ties
            if self.terms > LEAST_STALLING_TERMS:
                yield self.ones

    def _result_power(self, span: Range, direction: str) -> int:
        """Returns the largest power of two by which the result of uniform inputs may be scaled."""
        top = span.most_for_result
        if span is not WIDE:
            peak = self.case.operator_in(direction).peak(self.case, direction)
            if self.operator.averages and self.settings.accumulate == "float16":
                # An average may sum before it divides.
                peak = self.terms
            top -= max(floor(log2(peak) + 0.5), 0)
        if self.ceiling and direction == "forward":
            # Far beyond the ceiling, every budget would be larger than it.
            return min(top, self._power_to_span_activation + 5)
        return top

    @cached_property
    def _power_to_span_activation(self) -> int:
        """The power of two at which the sums of uniform inputs reach all of the activation."""
        return round(log2((self.activation.reach or 1) / self.case.operator.deviation(self.case)))

    def _under_ceiling(self, inputs: InputSet) -> InputSet:
        """Scales inputs so that the activation's ceiling does not hide a sum of same-sign terms."""
        if not self.ceiling:
            return inputs
        terms = self.case.terms_per_element("forward")
        limit = 2 * self.ceiling / 3 / (terms if inputs.is_same_sign else sqrt(terms))
        factor = 2.0 ** max(min(floor(log2(limit)), 0), -14)
        return inputs.scaled(inputs.name, {self.scaled_operand: factor, "bias": factor})

    @property
    def _gating_operand(self) -> str:
        """The input that a gradient depends on only through the activation."""
        return "weight" if self.direction == "backward_weight" else "x"
