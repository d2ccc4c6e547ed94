"""Computes how much error correct arithmetic can explain, element by element."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import sqrt

from convlab import reference
from convlab.epilogues.activations import ACTIVATION_RANGES
from convlab.judge.recipes import INTEGER_FILLS, InputSet
from convlab.problem.case import Case
from convlab.problem.settings import DTYPES, Format, Settings
from convlab.reference.block import Block, Tensors
from convlab.reference.workspace import Array, Index, Workspace

_EXPONENT_BITS = 0x7FF << 52
# The largest value of the fill `outliers`, over its root mean square.
_OUTLIER_OVER_TYPICAL = 6.4


@dataclass(frozen=True)
class Budget:
    """An element's allowed error: per_norm · the norm of its terms + per_value · |value| + floor."""

    per_norm: float
    per_value: float
    floor: float
    exact_up_to: float = 0.0
    """Values up to this size need no rounding, and get nothing by `per_value`."""
    slack: Array = None
    """An extra allowance for each element of the result."""
    in_float32: bool = False
    """Whether terms may underflow as they do in float32."""

    def of(self, block: Block, value: Array) -> Array:
        size = block.magnitude(value)
        if self.exact_up_to:
            size *= size > self.exact_up_to
        size *= self.per_value
        if self.per_norm and block.norm:
            size += block.norm() * self.per_norm
        if block.underflow and self.in_float32:
            size += block.underflow()
        size += self.floor if self.slack is None else self.slack[block.index] + self.floor
        return size

    def left_after_activation(self, block: Block, value: Array) -> Array:
        """Returns how far a result may be off. Where the sum is clearly clamped, that is 0."""
        size = self.of(block, value)
        return size if block.overshoot is None else (size - block.overshoot()).clip(min=0)

    def times(self, factor: float) -> "Budget":
        return replace(self, per_norm=self.per_norm * factor, per_value=self.per_value * factor)

    def before_rounding(self, kind: Format) -> "Budget":
        """Returns the budget of the sum itself, before it is rounded to its format."""
        return replace(self, per_value=self.per_value - kind.roundoff, floor=0.0)


def budget_for(case: Case, settings: Settings, inputs: InputSet | None = None) -> Budget:
    """Returns the budget for some inputs, or else for those that the settings name."""
    terms = case.terms_per_element(settings.direction)
    if inputs is None:
        return _budget(terms, settings.dtype, settings.fill in INTEGER_FILLS)
    budget = _budget(terms, settings.dtype, inputs.is_integer)
    if any(recipe.fill == "outliers" for recipe in inputs.recipes.values()):
        # A transform spreads the rounding of an outlier over its tile, past the windows that hold it.
        budget = replace(budget, per_norm=budget.per_norm * _OUTLIER_OVER_TYPICAL)
    if settings.dtype == "float16" and any(one.scale < 1 / 2 for one in inputs.recipes.values()):
        # Among subnormal numbers, each term may be rounded by half a step.
        return replace(budget, floor=budget.floor * (1 + 2 * sqrt(terms)))
    return budget


@lru_cache(maxsize=256)
def _budget(terms: int, dtype: str, integer_inputs: bool) -> Budget:
    kind = DTYPES[dtype]
    per_norm, per_value = 6.0, 3 * sqrt(terms)
    if kind.is_half or dtype == "tf32":
        # Tensor cores truncate, so their errors all lean one way and add up.
        per_norm, per_value = per_norm + sqrt(terms) / 4, per_value + terms / 4
    if integer_inputs:
        # So do the errors of adding the same fraction over and over.
        per_value += terms / 2
    # Under float64 the reference's own sum is no better than the kernel's.
    accumulator = 2 * kind.roundoff if dtype == "float64" else DTYPES["float32"].roundoff
    per_value = accumulator * per_value + kind.roundoff
    per_norm *= accumulator
    if dtype == "tf32":
        # Its factors are rounded to 11 bits before they are multiplied.
        per_norm, per_value = per_norm + 2.0**-11 * 6 / sqrt(terms), per_value + 2.0**-11 * 2
    return Budget(per_norm, per_value, kind.tiniest, in_float32=dtype != "float64")


def ulp(ws: Workspace, values: Array, kind: Format) -> Array:
    """Returns the step between neighbouring numbers of a format, at each value."""
    powers = (ws.widened(values).view(ws.xp.int64) & _EXPONENT_BITS).view(ws.xp.float64)
    return (powers * (2 * kind.roundoff)).clip(min=kind.tiniest)


def rounded(ws: Workspace, values: Array, kind: Format) -> Array:
    """Rounds finite values to a format. It is faster than `narrowed`."""
    if kind.storage == "float64":
        return values
    step = ulp(ws, values, kind)
    return ws.xp.round(values / step) * step


def narrowed(ws: Workspace, values: Array, kind: Format, truncated: bool = False) -> Array:
    """Rounds or truncates values to a format, and keeps NaN and infinity."""
    step = ulp(ws, values, kind)
    steps = ws.xp.trunc(values / step) if truncated else ws.xp.round(values / step)
    return ws.xp.where(ws.xp.isfinite(values), steps * step, values)


def near_thresholds(
    case: Case, tensors: Tensors, ws: Workspace, margin: Budget
) -> Iterator[tuple[Index, Array]]:
    """Yields, by block, a mask of the sums that lie within `margin` of an activation's threshold."""
    low, high = ACTIVATION_RANGES[case.activation]
    with reference.quiet():
        for block in reference.forward(case, tensors, ws, before="activation"):
            distance = margin.of(block, block.value)
            near = (abs(block.value - low) <= distance) | (abs(block.value - high) <= distance)
            # Libraries do not agree on whether a gradient passes at NaN.
            yield block.index, near | ~ws.xp.isfinite(block.value)
