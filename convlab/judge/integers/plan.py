"""Plans the inputs that a quantized kernel gets beside a row's own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from convlab.findings.finding import Fill
from convlab.judge.integers.values import TIE_MULTIPLIER, draw, exact_sums, filled
from convlab.judge.recipes import InputSet, Recipe
from convlab.problem.case import Case
from convlab.problem.settings import Settings

# The variance of a sum, in steps, up to which few outputs are clamped.
_MOST_VARIANCE = 1600
# The mean square of the integers ±1 to ±n.
_MEAN_SQUARES = {3: 14 / 3, 2: 5 / 2, 1: 1}
_MOST_PARTS = 16
_MOST_TIE_DRAWS = 128
# Among this many outputs, every kind of tie is sure to occur.
_MANY_OUTPUTS = 4096
# The remainders by 8, with the sum's sign, of the sums that schemes round differently.
_TELLING = frozenset((2, 6, -2, -6, 1))


@dataclass(frozen=True)
class IntegerPlan:
    case: Case
    settings: Settings

    @property
    def base(self) -> InputSet:
        return filled(self.case, "uniform")

    def all_sets(self) -> Iterator[InputSet]:
        """Yields every set, those first that a reader can follow best."""
        base, operator = self.base, self.case.operator
        # A clamp or an activation hides outputs. Their mirror images show them.
        yield from (base, self._mirrored(base), filled(self.case, "extremes"))
        for end in ("highest", "lowest"):
            ends = base.with_fills(end, x=end, weight="highest", bias="like_sums")
            yield from (ends, self._mirrored(ends)) if operator.has_weight else (ends,)
        yield base.with_fills("zeros", x="zero_point")
        if operator.has_weight:
            yield from self._convolution_sets()
        elif operator.averages:
            yield from self.ties()
        else:
            rising = base.with_fills("rising", x="rising")
            yield from (rising, self._mirrored(rising))

    def _convolution_sets(self) -> Iterator[InputSet]:
        # Just under a multiplier of 1, a missing or misplaced term moves its output by a step.
        for number in range(2):
            for probe in self._small(f"probe-{number + 1}", 1, number):
                yield from (probe, self._mirrored(probe))
        if self.case.bias:
            yield self.base.with_fills("large-bias", bias="large_bias")
        if not self.settings.has_raw_sums:
            yield from self.ties()
            for side in (
                ("above_tie", "below_tie") if prod(self.case.output_shape) < _MANY_OUTPUTS else ()
            ):
                near = replace(
                    filled(self.case, "extremes"),
                    name=side.replace("_", "-"),
                    multiplier=Fill(side),
                )
                yield from (near, self._mirrored(near))
            large = next(self._small("large-multiplier", 3, 0))
            clamping = replace(self.base, name="clamped", multiplier=Fill("clamping"))
            yield from (large, self._mirrored(large), clamping, self._mirrored(clamping))

    def _mirrored(self, inputs: InputSet) -> InputSet:
        """Returns inputs whose sums have the other sign."""
        names = ("weight", "bias") if self.case.operator.has_weight else ("x",)
        return inputs.scaled(f"{inputs.name}-mirrored", dict.fromkeys(names, -1))

    def _small(self, name: str, multiplier: float, number: int) -> Iterator[InputSet]:
        """Yields sets of values near the zero points. Long sums are shared out among several."""
        variance = self.case.terms_per_element("forward") * multiplier**2
        fitting = (
            n for n, square in _MEAN_SQUARES.items() if variance * square**2 <= _MOST_VARIANCE
        )
        small = Recipe("near_zero_point", number, next(fitting, 1))
        parts = min(int(variance // _MOST_VARIANCE) + 1, _MOST_PARTS)
        for part in range(parts):
            recipes = {"x": small._replace(part=part, parts=parts), "weight": small}
            recipes |= {"bias": Recipe("like_sums", number)} if self.case.bias else {}
            suffix = f"-part-{part + 1}" if parts > 1 else ""
            fixed = None if self.settings.has_raw_sums else Fill("fixed_multiplier", multiplier)
            yield InputSet(name + suffix, recipes, multiplier=fixed)

    def ties(self) -> Iterator[InputSet]:
        """Yields sets whose outputs lie on and next to ties, if the row rounds."""
        if self.case.operator.has_weight and not self.settings.has_raw_sums:
            yield from self._tied_sums()
        # Next to a tie, one term also moves even a long window's mean by a step.
        for number in range(4) if self.case.operator.averages else ():
            ties = InputSet(f"ties-{number + 1}", {"x": Recipe("two_steps", number)})
            yield from (ties, self._mirrored(ties))

    def _tied_sums(self) -> Iterator[InputSet]:
        """Yields sets that together hold every kind of sum that schemes round differently."""
        outputs, first = prod(self.case.output_shape), next(self._small("", TIE_MULTIPLIER, 0))
        quant = draw(self.case, self.settings, first).quant
        low, high = (limit - quant.out_zero_point for limit in quant.limits(self.case.activation))
        free = range(int(low / TIE_MULTIPLIER) + 1, int(high / TIE_MULTIPLIER))
        missing = {remainder for remainder in _TELLING if remainder in free}
        for number in range(min(-(-_MANY_OUTPUTS // outputs), _MOST_TIE_DRAWS)):
            inputs = next(self._small(f"ties-{number + 1}", TIE_MULTIPLIER, number))
            if found := missing & (
                self._remainders(inputs, free) if outputs < _MANY_OUTPUTS else missing
            ):
                yield inputs
            if not (missing := missing - found):
                return

    def _remainders(self, inputs: InputSet, free: range) -> set[int]:
        """Returns the signed remainders by 8 of those sums that are `free` of the clamp."""
        total = exact_sums(self.case, draw(self.case, self.settings, inputs))
        return set(
            np.fmod(total[(total >= free.start) & (total < free.stop)], 8).astype(int).tolist()
        )
