"""Computes how much error correct arithmetic can explain, element by element."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, sqrt

from convlab.judge.recipes import INTEGER_FILLS, InputSet
from convlab.problem.case import Case
from convlab.problem.settings import DTYPES, Format, Settings
from convlab.reference.block import Block
from convlab.reference.workspace import Array, Workspace

_EXPONENT_BITS = 0x7FF << 52
# The largest value of the fill `outliers`, over its root mean square.
_OUTLIER_OVER_TYPICAL = 6.4


@dataclass(frozen=True)
class RunningSum:
    """A sum of `terms` that is rounded to half precision at every step."""

    roundoff: float
    terms: int

    def error(self, norm: Array, size: Array) -> Array:
        # Terms of one sign make a sum nearly as large as its norm. Their errors then add up.
        one_sign = (2 * (size / norm.clip(min=1e-300)).clip(max=1) ** 2).clip(max=1)
        error = self.roundoff * (2 * norm + (2 * sqrt(self.terms) + self.terms * one_sign) * size)
        # No addition loses more than its whole term.
        return error - (error - norm).clip(min=0)


@dataclass(frozen=True)
class Budget:
    """An element's allowed error: per_norm · the norm of its terms + per_value · |value| + floor."""

    per_norm: float
    per_value: float
    floor: float
    exact_up_to: float = 0.0
    """Values up to this size need no rounding, and get nothing by `per_value`."""
    slack: Callable[[float], Array] | None = None
    """Gives an extra allowance for each element of the result, from `per_step`."""
    in_float32: bool = False
    """Whether terms may underflow as they do in float32."""
    running_sum: RunningSum | None = None
    per_step: float = 0.0
    """The relative error of the steps within an activation, such as exp and erf."""
    result_floor: float = 0.0
    """The floor after an activation that does more than clamp."""

    def of(self, block: Block, value: Array) -> Array:
        size, running = block.magnitude(value), None
        if self.running_sum and block.norm:
            running = self.running_sum.error(block.norm(), size)
        if self.exact_up_to:
            size *= size > self.exact_up_to
        size *= self.per_value
        if self.per_norm and block.norm:
            size += block.norm() * self.per_norm
        if block.underflow and self.in_float32:
            size += block.underflow()
        if running is not None:
            size += running
        if self.slack:
            size += self.slack(self.per_step)[block.index]
        size += self.floor
        if block.activated_error:
            size = block.activated_error(size, self.per_step)
            size += abs(value) * self.per_value + self.result_floor
        return size

    def left_after_activation(self, block: Block, value: Array) -> Array:
        """Returns how far a result may be off. Where the sum is clearly clamped, that is 0."""
        size = self.of(block, value)
        return size if block.overshoot is None else (size - block.overshoot()).clip(min=0)

    def times(self, factor: float) -> "Budget":
        running = self.running_sum
        return replace(
            self,
            per_norm=self.per_norm * factor,
            per_value=self.per_value * factor,
            per_step=self.per_step * factor,
            running_sum=running and replace(running, roundoff=running.roundoff * factor),
        )

    def coarse(self, per_norm: float, per_value: float, floor: float) -> "Budget":
        """Returns a budget for coarser arithmetic, which an activation's steps may have too."""
        limits = {"per_norm": per_norm, "per_value": per_value, "floor": floor}
        return replace(self, per_step=max(per_value, self.per_step), in_float32=False, **limits)  # type: ignore[arg-type]

    def before_rounding(self, kind: Format) -> "Budget":
        """Returns the budget of the sum itself, before it is rounded to its format."""
        return replace(self, per_value=self.per_value - kind.roundoff, floor=0.0)


def budget_for(case: Case, settings: Settings, inputs: InputSet | None = None) -> Budget:
    """Returns the budget for some inputs, or else for those that the settings name."""
    terms = case.terms_per_element(settings.direction)
    is_integer = inputs.is_integer if inputs else settings.fill in INTEGER_FILLS
    budget = _budget(
        terms, settings.dtype, settings.accumulator, settings.result_format, is_integer
    )
    if case.channel_scale or case.residual:
        # Each of their steps may be rounded among the subnormal numbers, and then be scaled.
        budget = replace(budget, floor=4 * budget.floor)
    if inputs is None:
        return budget
    if any(recipe.fill == "outliers" for recipe in inputs.recipes.values()):
        # A transform spreads the rounding of an outlier over its tile, past the windows that hold it.
        budget = replace(budget, per_norm=budget.per_norm * _OUTLIER_OVER_TYPICAL)
    if settings.has_float16_range and any(
        abs(one.scale) < 1 / 2 for one in inputs.recipes.values()
    ):
        # Among subnormal numbers, each term may be rounded by half a step.
        return replace(budget, floor=budget.floor * (1 + 2 * sqrt(terms)))
    return budget


@lru_cache(maxsize=256)
def _budget(
    terms: int, dtype: str, accumulator: Format, result: Format, integer_inputs: bool
) -> Budget:
    per_norm, per_value = 6.0, 3 * sqrt(terms)
    if DTYPES[dtype].is_half or dtype == "tf32":
        # Tensor cores truncate, so their errors all lean one way and add up.
        per_norm, per_value = per_norm + sqrt(terms) / 4, per_value + terms / 4
    if integer_inputs:
        # So do the errors of adding the same fraction over and over.
        per_value += terms / 2
    # Under float64 the reference's own sum is no better than the kernel's.
    is_double = accumulator.storage == "float64"
    roundoff = 2 * accumulator.roundoff if is_double else DTYPES["float32"].roundoff
    per_value = roundoff * per_value + result.roundoff
    per_norm *= roundoff
    if dtype == "tf32":
        # Its factors are rounded to 11 bits before they are multiplied.
        per_norm, per_value = per_norm + 2.0**-11 * 6 / sqrt(terms), per_value + 2.0**-11 * 2
    per_step = 16 * max(roundoff, min(result.roundoff, DTYPES["float32"].roundoff))
    floor = max(result.tiniest, accumulator.tiniest)
    budget = Budget(
        per_norm,
        per_value,
        floor,
        in_float32=not is_double or dtype != "float64",
        per_step=per_step,
        result_floor=floor,
    )
    if not accumulator.is_half:
        return budget
    # Such a kernel may do its other steps in the accumulator's format too.
    return replace(
        budget,
        per_value=per_value - result.roundoff + max(result.roundoff, accumulator.roundoff),
        running_sum=RunningSum(accumulator.roundoff, terms),
        per_step=4 * accumulator.roundoff,
    )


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


def stored(ws: Workspace, values: Array, kind: Format) -> Array:
    """Rounds values to a format, in which those beyond its range become infinite."""
    held = narrowed(ws, values, kind)
    return ws.xp.where(abs(held) > kind.largest, held * inf, held)
