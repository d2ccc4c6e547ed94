"""Plans the probe: small integers, whose sums are exact in any order, so that a misplaced term shows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import ceil, log2, sqrt

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.budget import Budget, budget_for
from convlab.judge.computation import Computation
from convlab.judge.evidence import Run
from convlab.judge.grading import ErrorStats
from convlab.judge.recipes import InputSet, Recipe
from convlab.problem.tensors import ADDENDS
from convlab.reference.workspace import Array

_MOST_PARTS = 16
# Sums of about this size stay exact even in a bfloat16 accumulator, which holds integers to 256.
_TYPICAL_SUM = 32


class Probe(Computation):
    @property
    def has_integer_terms(self) -> bool:
        """Whether every term is a multiple of `unit`, and not scaled by a fraction."""
        operator = self.operator
        is_integer = (
            operator.has_weight or operator.selects_largest or self.direction == "backward_bias"
        )
        return is_integer and (self.is_forward or self.activation.only_clamps)

    @property
    def is_exact(self) -> bool:
        """Whether its sums need no rounding, even in the accumulator that the row declares."""
        return self.has_integer_terms and self._parts_needed() <= _MOST_PARTS

    def _typical_sum(self) -> float:
        """Returns the deviation that a sum may have, for its format to hold every term of it."""
        share = 4 if self.has_integer_terms else 8
        if self.settings.accumulator.is_half:
            # Every partial sum must be exact, and not only most results.
            share *= 2
        bits = self.coarsest.bits
        if not self.is_forward and not self.activation.only_clamps:
            # Each term has been rounded to the dtype, and together those errors could hide one.
            bits, share = min(bits, self.settings.format.bits), 64
        return 2.0**bits / share

    def _parts_needed(self) -> int:
        return ceil(
            self.operator.probe_variance(self.case, self.direction) / self._typical_sum() ** 2
        )

    def _largest(self) -> int:
        """Returns the largest integer to draw, such that typical sums stay exact."""
        variance, power = self.operator.probe_variance(self.case, self.direction), len(self.factors)
        for largest in range(4 if power * self.degree > 1 else 16, 1, -1):
            if (
                variance * _mean_square(largest) ** power
                <= min(_TYPICAL_SUM, self._typical_sum()) ** 2
            ):
                return largest
        return 1

    def _scale(self) -> float:
        """Returns a factor that keeps most sums below the activation's ceiling, where they show."""
        if not self.ceiling:
            return 1.0
        operator = self.case.operator
        square = _mean_square(self._largest()) ** len(operator.factors("forward"))
        deviation = sqrt(operator.probe_variance(self.case, "forward") * square)
        return 2.0 ** -max(ceil(log2(deviation / (2 * self.ceiling / 3))), 0)

    @property
    def unit(self) -> float:
        return self._scale() if "weight" in self.factors else 1.0

    def grade(self, run: Run) -> ErrorStats:
        """Grades a run by a budget that one misplaced term exceeds."""
        return run.grade(self._budget(run))

    def _budget(self, run: Run) -> Budget:
        if not self.has_integer_terms:
            return replace(budget_for(self.case, self.settings), slack=run.budget.slack).times(2)
        # Part of a tie's gradient is a fraction, and is rounded.
        exact = 0 if self.operator.selects_largest else self.unit * (2**self.coarsest.bits - 4)
        of_activation = {"per_step": run.budget.per_step, "result_floor": run.budget.result_floor}
        return Budget(0, 2 * self.coarsest.roundoff, 0.45 * self.unit, exact, **of_activation)  # type: ignore[arg-type]

    def is_integer(self, values: Array) -> bool:
        return not (values / self.unit % 1).any()

    def wrong_on_integers(self, run: Run) -> Finding | None:
        """Returns the fault of a failed probe that cannot be shrunk, if its errors are integers or gross."""
        if self.has_integer_terms:
            # A half-precision accumulator also gives integer errors, once its sums pass 256.
            stats = run.grade(
                replace(self._budget(run), per_value=1 / 32, exact_up_to=128 * self.unit)
            )
            proven = self.operator.selects_largest or self.is_integer(run.values)
        else:
            stats, proven = run.grade(run.budget.coarse(1 / 256, 1 / 32, 2**-20)), True
        return Finding(Fault.WRONG_ON_INTEGERS) if proven and stats.used > 1 else None

    def input_sets(self, draws: int) -> Iterator[InputSet]:
        """Yields the probes. Where a dense sum would outgrow the dtype, a draw is several sparse ones."""
        parts, largest = min(self._parts_needed(), _MOST_PARTS), self._largest()
        scales = dict.fromkeys((self.scaled_operand, *ADDENDS), self._scale())
        # Under a half-precision sum only the probes show a term, so no activation may hide it in all.
        is_mirrored = self.settings.accumulator.is_half and self.case.activation != "none"
        for draw in range(1, max(draws // parts, 1) + 1):
            for part, sign in product(range(parts), (1, -1) if is_mirrored else (1,)):
                recipes = {}
                for name in self.case.tensor_shapes(self.direction):
                    share = (part, parts) if name == self.factors[0] else ()
                    scale = scales.get(name, 1.0) * (sign if name in scales else 1)
                    recipes[name] = Recipe("probe", draw, largest, scale, *share)
                if self.case.channel_scale:
                    # Multiplying by ±1 or ±2 needs no rounding.
                    recipes["scale"] = Recipe("probe", draw, 2)
                for name, fill in self.operator.probe_fills(draw).items():
                    recipes[name] = Recipe(fill, draw)
                yield InputSet(f"probe-{draw}-{part + 1}{'' if sign > 0 else '-negated'}", recipes)


def _mean_square(largest: int) -> float:
    return (largest + 1) * (2 * largest + 1) / 6
