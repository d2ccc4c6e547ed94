"""The probe: on small integers a sum is exact in any order, so a misplaced term shows whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, log2, sqrt

from convlab.epilogues.activations import ceiling
from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.budget import Budget, budget_for
from convlab.judge.evidence import Run
from convlab.judge.recipes import InputSet, Recipe
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.workspace import Array

MOST_PARTS = 16
# Sums of about this size stay exact even in a bfloat16 accumulator, which holds integers to 256.
_TYPICAL_SUM = 32


@dataclass(frozen=True)
class Probe:
    case: Case
    settings: Settings

    @property
    def factors(self) -> tuple[str, ...]:
        """The tensors whose elements are multiplied to make a term. The first can be made sparse."""
        return self.case.operator.factors(self.settings.direction)

    @property
    def whole(self) -> bool:
        """Whether every term is a whole number of units, and not scaled by a fraction."""
        return self.case.operator.has_weight or self.case.operator.selects

    def _largest(self) -> int:
        variance, power = (
            self.case.operator.probe_variance(self.case, self.settings.direction),
            len(self.factors),
        )
        most = 4 if power * self.case.operator.degree(self.case) > 1 else 16
        fitting = (
            largest
            for largest in range(most, 1, -1)
            if variance * _mean_square(largest) ** power <= _TYPICAL_SUM**2
        )
        return next(fitting, 1)

    def _scale(self) -> float:
        """Returns a factor that keeps most sums below the activation's ceiling, where they show."""
        case, top = self.case, ceiling(self.case)
        if not top:
            return 1.0
        square = _mean_square(self._largest()) ** len(self.factors)
        deviation = sqrt(case.operator.probe_variance(case, "forward") * square)
        return 2.0 ** -max(ceil(log2(deviation / (2 * top / 3))), 0)

    @property
    def unit(self) -> float:
        return self._scale() if "weight" in self.factors else 1.0

    @property
    def budget(self) -> Budget:
        kind = self.settings.format
        if not self.whole:
            return budget_for(self.case, self.settings).times(2)
        # Part of a tie's gradient is a fraction, and is rounded.
        exact = 0 if self.case.operator.selects else self.unit * 2**kind.bits - 4 * self.unit
        return Budget(0, 2 * kind.roundoff, 0.45 * self.unit, exact)

    def is_whole(self, values: Array) -> bool:
        return not (values / self.unit % 1).any()

    def wrong_on_integers(self, run: Run) -> Finding | None:
        """Judges a failed probe that cannot be shrunk: its errors are whole units, or gross."""
        if self.whole:
            # A half-precision accumulator also gives whole errors, once its sums pass 256.
            stats = run.grade(replace(self.budget, per_value=1 / 32, exact_up_to=128 * self.unit))
            proven = self.case.operator.selects or self.is_whole(run.values)
        else:
            stats, proven = run.grade(Budget(1 / 256, 1 / 32, 2**-20)), True
        return Finding(Fault.WRONG_ON_INTEGERS) if proven and stats.used > 1 else None

    def input_sets(self, draws: int) -> Iterator[InputSet]:
        """Where a dense sum would outgrow the dtype, a draw is several sparse ones that cover it."""
        case, direction = self.case, self.settings.direction
        room = 2.0**self.settings.format.bits / (4 if self.whole else 8)
        parts = min(
            ceil(self.case.operator.probe_variance(self.case, direction) / room**2), MOST_PARTS
        )
        largest, scale = self._largest(), self._scale()
        scaled = (case.operator.factors("forward")[-1], "bias")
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
                for role, fill in case.operator.probe_fills(draw).items():
                    recipes[role] = Recipe(fill, draw)
                yield InputSet(f"probe-{draw}-{part + 1}", recipes)


def _mean_square(largest: int) -> float:
    return (largest + 1) * (2 * largest + 1) / 6
