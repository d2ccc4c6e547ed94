"""Gathers the properties of a row by which the judge chooses inputs and tolerances."""

from convlab.epilogues.activations import activation_of, ceiling
from convlab.problem.case import Case
from convlab.problem.settings import Format, Settings
from convlab.problem.tensors import ADDENDS


class Computation:
    """A case in one direction and dtype. `Operator` explains the attributes."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self.case, self.settings = case, settings
        self.direction, self.is_forward = settings.direction, settings.direction == "forward"
        self.operator, self.format = case.operator_in(self.direction), settings.result_format
        self.has_float16_range = settings.has_float16_range
        self.factors = self.operator.factors(self.direction)
        self.terms = self.operator.terms(case, self.direction)
        self.has_sums = self.operator.has_sums(self.direction)
        self.degree, self.activation = self.operator.degree(case), activation_of(case)
        self.ceiling = ceiling(case)
        """The sum past which the result no longer shows how large the sum is."""
        if self.activation.is_curved and not self.is_forward:
            self.ceiling = self.activation.reach

    @property
    def coarsest(self) -> Format:
        """The format with the fewest bits among those that a sum passes through."""
        return min(self.format, self.settings.accumulator, key=lambda kind: kind.bits)

    @property
    def factors_and_addends(self) -> tuple[str, ...]:
        """The operands that make up a sum. Others only scale it, or decide where a gradient goes."""
        addends = (name for name in ADDENDS if self.is_forward and getattr(self.case, name))
        return (*self.factors, *addends)

    @property
    def scaled_operand(self) -> str:
        """The operand that is scaled, with the bias, to move the sums before an activation."""
        return self.case.operator.factors("forward")[-1]
