"""Plans the probe: small integers, whose sums are exact in any order, so that a misplaced term shows."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, log2, sqrt

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.budget import Budget, budget_for
from convlab.judge.computation import Computation
from convlab.judge.evidence import Run
from convlab.judge.recipes import InputSet, Recipe
from convlab.reference.workspace import Array

_MOST_PARTS = 16
# Sums of about this size stay exact even in a bfloat16 accumulator, which holds integers to 256.
_TYPICAL_SUM = 32


class Probe(Computation):
    @property
    def has_integer_terms(self) -> bool:
        """Whether every term is a multiple of `unit`, and not scaled by a fraction."""
        return self.operator.has_weight or self.operator.selects_largest

    def _largest(self) -> int:
        """Returns the largest integer to draw, such that typical sums stay exact."""
        variance, power = self.operator.probe_variance(self.case, self.direction), len(self.factors)
        for largest in range(4 if power * self.degree > 1 else 16, 1, -1):
            if variance * _mean_square(largest) ** power <= _TYPICAL_SUM**2:
                return largest
        return 1

    def _scale(self) -> float:
        """Returns a factor that keeps most sums below the activation's ceiling, where they show."""
        if not self.ceiling:
            return 1.0
        square = _mean_square(self._largest()) ** len(self.factors)
        deviation = sqrt(self.operator.probe_variance(self.case, "forward") * square)
        return 2.0 ** -max(ceil(log2(deviation / (2 * self.ceiling / 3))), 0)

    @property
    def unit(self) -> float:
        return self._scale() if "weight" in self.factors else 1.0

    @property
    def budget(self) -> Budget:
        if not self.has_integer_terms:
            return budget_for(self.case, self.settings).times(2)
        # Part of a tie's gradient is a fraction, and is rounded.
        exact = (
            0 if self.operator.selects_largest else self.unit * 2**self.format.bits - 4 * self.unit
        )
        return Budget(0, 2 * self.format.roundoff, 0.45 * self.unit, exact)

    def is_integer(self, values: Array) -> bool:
        return not (values / self.unit % 1).any()

    def wrong_on_integers(self, run: Run) -> Finding | None:
        """Returns the fault of a failed probe that cannot be shrunk, if its errors are integers or gross."""
        if self.has_integer_terms:
            # A half-precision accumulator also gives integer errors, once its sums pass 256.
            stats = run.grade(replace(self.budget, per_value=1 / 32, exact_up_to=128 * self.unit))
            proven = self.operator.selects_largest or self.is_integer(run.values)
        else:
            stats, proven = run.grade(Budget(1 / 256, 1 / 32, 2**-20)), True
        return Finding(Fault.WRONG_ON_INTEGERS) if proven and stats.used > 1 else None

    def input_sets(self, draws: int) -> Iterator[InputSet]:
        """Yields the probes. Where a dense sum would outgrow the dtype, a draw is several sparse ones."""
        limit = 2.0**self.format.bits / (4 if self.has_integer_terms else 8)
        variance = self.operator.probe_variance(self.case, self.direction)
        parts = min(ceil(variance / limit**2), _MOST_PARTS)
        largest = self._largest()
        scales = dict.fromkeys((self.scaled_operand, "bias"), self._scale())
        for draw in range(1, max(draws // parts, 1) + 1):
            for part in range(parts):
                recipes = {}
                for name in self.case.tensor_shapes(self.direction):
                    share = (part, parts) if name == self.factors[0] else ()
                    recipes[name] = Recipe("probe", draw, largest, scales.get(name, 1.0), *share)
                for name, fill in self.operator.probe_fills(draw).items():
                    recipes[name] = Recipe(fill, draw)
                yield InputSet(f"probe-{draw}-{part + 1}", recipes)


def _mean_square(largest: int) -> float:
    return (largest + 1) * (2 * largest + 1) / 6
