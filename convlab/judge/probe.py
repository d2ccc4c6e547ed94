"""The probe: on small integers a sum is exact in any order, so a misplaced term shows whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, log2, sqrt

from convlab import reference
from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.budget import Budget, budget_for
from convlab.judge.evidence import Run
from convlab.judge.recipes import InputSet, Recipe, factor_roles
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.winograd import coefficients
from convlab.reference.workspace import Array

MOST_PARTS = 16
# What a maximum's gradient is routed by, draw after draw.
_MAXIMA = ("negative", "uniform", "rising", "falling")
# Sums of about this size stay exact even in a bfloat16 accumulator, which holds integers to 256.
_TYPICAL_SUM = 32


@dataclass(frozen=True)
class Probe:
    case: Case
    settings: Settings

    @property
    def factors(self) -> tuple[str, ...]:
        """The tensors whose elements are multiplied to make a term. The first can be made sparse."""
        return factor_roles(self.case, self.settings.direction)

    @property
    def whole(self) -> bool:
        """Whether every term is a whole number of units, and not scaled by a fraction."""
        return self.case.is_conv or self.case.is_max

    def _variance(self, direction: str) -> float:
        """Of a sum of random signs, in terms of its smallest term."""
        if self.case.op != "winograd_output":
            return reference.terms(self.case, direction)
        matrix = abs(coefficients(self.case))
        matrix = matrix if direction == "forward" else matrix.T
        return max(float((row @ row) / row[row > 0].min() ** 2) for row in matrix if row.any())

    def _largest(self) -> int:
        variance, power = self._variance(self.settings.direction), len(self.factors)
        fitting = (
            largest
            for largest in range(4 if power == 2 else 16, 1, -1)
            if variance * _mean_square(largest) ** power <= _TYPICAL_SUM**2
        )
        return next(fitting, 1)

    def _scale(self) -> float:
        """Keeps sums mostly below relu6's ceiling, where they can be seen."""
        if self.case.activation != "relu6":
            return 1.0
        square = _mean_square(self._largest()) ** (2 if self.case.is_conv else 1)
        return 2.0 ** -max(ceil(log2(sqrt(self._variance("forward") * square) / 4)), 0)

    @property
    def unit(self) -> float:
        return self._scale() if "weight" in self.factors else 1.0

    @property
    def budget(self) -> Budget:
        kind = self.settings.format
        if not self.whole:
            return budget_for(self.case, self.settings).times(2)
        # Part of a tie's gradient is a fraction, and is rounded.
        exact = 0 if self.case.is_max else self.unit * 2**kind.bits - 4 * self.unit
        return Budget(0, 2 * kind.roundoff, 0.45 * self.unit, exact)

    def is_whole(self, values: Array) -> bool:
        return not (values / self.unit % 1).any()

    def wrong_on_integers(self, run: Run) -> Finding | None:
        """Judges a failed probe that cannot be shrunk: its errors are whole units, or gross."""
        if self.whole:
            # A half-precision accumulator also gives whole errors, once its sums pass 256.
            stats = run.grade(replace(self.budget, per_value=1 / 32, exact_up_to=128 * self.unit))
            proven = self.case.is_max or self.is_whole(run.values)
        else:
            stats, proven = run.grade(Budget(1 / 256, 1 / 32, 2**-20)), True
        return Finding(Fault.WRONG_ON_INTEGERS) if proven and stats.used > 1 else None

    def input_sets(self, draws: int) -> Iterator[InputSet]:
        """Where a dense sum would outgrow the dtype, a draw is several sparse ones that cover it."""
        case, direction = self.case, self.settings.direction
        room = 2.0**self.settings.format.bits / (4 if self.whole else 8)
        parts = min(ceil(self._variance(direction) / room**2), MOST_PARTS)
        largest, scale = self._largest(), self._scale()
        scaled = ("weight" if case.is_conv else "x", "bias")
        for draw in range(1, max(draws // parts, 1) + 1):
            for part in range(parts):
                recipes = {
                    role: Recipe(
                        "probe",
                        draw,
                        largest,
                        scale if role in scaled else 1.0,
                        *((part, parts) if role == self.factors[0] else ()),
                    )
                    for role in case.tensor_shapes(direction)
                }
                if case.is_max:
                    recipes["x"] = Recipe(_MAXIMA[draw % 4], draw)
                yield InputSet(f"probe-{draw}-{part + 1}", recipes)


def _mean_square(largest: int) -> float:
    return (largest + 1) * (2 * largest + 1) / 6
