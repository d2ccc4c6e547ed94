"""How much error honest arithmetic can explain, element by element."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import sqrt

from convlab import reference
from convlab.case import Case
from convlab.reference.block import Block
from convlab.reference.workspace import Array, Workspace
from convlab.settings import DTYPES, Format, Settings

_EXPONENT_BITS = 0x7FF << 52


@dataclass(frozen=True)
class Budget:
    """per_norm · the terms' norm + per_value · |value| + floor."""

    per_norm: float
    per_value: float
    floor: float
    exact_up_to: float = 0.0
    """Values up to this size need no rounding, and get nothing by `per_value`."""
    slack: Array = None
    """More for each element of the result."""

    def of(self, block: Block, value: Array) -> Array:
        size = block.magnitude(value)
        if self.exact_up_to:
            size *= size > self.exact_up_to
        size *= self.per_value
        if self.per_norm and block.norm:
            size += block.norm() * self.per_norm
        size += self.floor if self.slack is None else self.slack[block.index] + self.floor
        return size

    def times(self, factor: float) -> "Budget":
        return replace(self, per_norm=self.per_norm * factor, per_value=self.per_value * factor)


def budget_for(case: Case, settings: Settings) -> Budget:
    return _budget(reference.terms(case, settings.direction), settings.dtype, settings.fill)


@lru_cache(maxsize=256)
def _budget(terms: int, dtype: str, fill: str) -> Budget:
    kind = DTYPES[dtype]
    per_norm, per_value = 6.0, 3 * sqrt(terms)
    if kind.is_half or dtype == "tf32":
        # Tensor cores truncate, so their errors all lean one way and add up.
        per_norm, per_value = per_norm + sqrt(terms) / 4, per_value + terms / 4
    if fill in ("ones", "integers"):
        # So do the errors of adding the same fraction over and over.
        per_value += terms / 2
    # Under float64 the reference's own sum is no better than the kernel's.
    accumulator = 2 * kind.roundoff if dtype == "float64" else DTYPES["float32"].roundoff
    budget = Budget(accumulator * per_norm, accumulator * per_value + kind.roundoff, kind.tiniest)
    return with_operands_in(budget, 11, terms) if dtype == "tf32" else budget


def with_operands_in(budget: Budget, bits: int, terms: int) -> Budget:
    """With room for factors that were rounded to fewer bits before they were multiplied."""
    return replace(
        budget,
        per_norm=budget.per_norm + 2.0**-bits * 6 / sqrt(terms),
        per_value=budget.per_value + 2.0**-bits * 2,
    )


def ulp(ws: Workspace, values: Array, kind: Format) -> Array:
    """The step between neighbouring numbers of a format, at each value."""
    powers = (ws.widened(values).view(ws.xp.int64) & _EXPONENT_BITS).view(ws.xp.float64)
    return (powers * (2 * kind.roundoff)).clip(min=kind.tiniest)


def rounded(ws: Workspace, values: Array, kind: Format) -> Array:
    """Finite values as a format holds them."""
    if kind.storage == "float64":
        return values
    step = ulp(ws, values, kind)
    return ws.xp.round(values / step) * step
