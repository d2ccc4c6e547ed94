"""Gathers the properties of a row by which the judge chooses inputs and tolerances."""

from convlab.epilogues.activations import ceiling
from convlab.problem.case import Case
from convlab.problem.settings import Settings


class Computation:
    """A case in one direction and dtype. `Operator` explains the attributes."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self.case, self.settings, self.operator = case, settings, case.operator
        self.dtype, self.format = settings.dtype, settings.format
        self.direction, self.is_forward = settings.direction, settings.direction == "forward"
        self.factors = self.operator.factors(self.direction)
        self.terms = self.operator.terms(case, self.direction)
        self.has_sums = self.operator.has_sums(self.direction)
        self.degree, self.ceiling = self.operator.degree(case), ceiling(case)

    @property
    def factors_and_bias(self) -> tuple[str, ...]:
        """The operands whose values enter the result. Others only decide where a gradient goes."""
        return (*self.factors, "bias") if self.case.adds_bias(self.direction) else self.factors

    @property
    def scaled_operand(self) -> str:
        """The operand that is scaled, with the bias, to move the sums before an activation."""
        return self.operator.factors("forward")[-1]
