"""Says how far a gradient may be off because it has passed back through a scale or an activation.

The activation's slope depends on the sums of the forward pass, which have errors of their own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from math import inf

from convlab import reference
from convlab.epilogues.activations import activation_of
from convlab.epilogues.functions import largest_change
from convlab.judge.budget import Budget, budget_for, ulp
from convlab.judge.recipes import InputSet
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.block import Tensors, finite, per_channel
from convlab.reference.workspace import Array, Index, Workspace

# Independent errors, each within its bound, add up to less than this many times their root sum square.
_ROOT_SUM_SQUARES = 3


def forward_budget(case: Case, settings: Settings, inputs: InputSet | None = None) -> Budget:
    """Returns the budget of the sums from which a gradient's slopes are taken."""
    return budget_for(case, replace(settings, direction="forward", out_dtype="auto"), inputs)


def near_thresholds(
    case: Case, tensors: Tensors, ws: Workspace, margin: Budget
) -> Iterator[tuple[Index, Array]]:
    """Yields, by block, a mask of the sums that lie within `margin` of an activation's threshold."""
    with reference.quiet():
        for block in reference.forward(case, tensors, ws, before="activation"):
            # Libraries do not agree on whether a gradient passes at NaN.
            distance, near = margin.of(block, block.value), ~ws.xp.isfinite(block.value)
            for threshold in activation_of(case).thresholds:
                near |= abs(block.value - threshold) <= distance
            yield block.index, near


def with_gating(
    budget: Budget,
    case: Case,
    settings: Settings,
    ws: Workspace,
    tensors: Tensors,
    inputs: InputSet | None,
    at_thresholds: bool = False,
) -> Budget:
    """Adds the slack that a gradient needs. Only a user's own `dy` has values `at_thresholds`."""
    if settings.direction == "forward":
        return budget
    function, gradient = activation_of(case), _Gradient(case, settings, ws, tensors, inputs)
    parts: list[Callable[[float], Array]] = []
    if at_thresholds and function.thresholds:
        parts.append(lambda _: gradient.threshold_slack())
    is_multiplied = case.channel_scale or not function.only_clamps
    if function.is_curved or (
        is_multiplied and (settings.format.is_half or settings.accumulator.is_half)
    ):
        parts.append(gradient.rounding_slack)
    if not parts:
        return budget
    return replace(budget, slack=cache(lambda per_step: sum(part(per_step) for part in parts)))


@dataclass(frozen=True, eq=False)
class _Gradient:
    case: Case
    settings: Settings
    ws: Workspace
    tensors: Tensors
    inputs: InputSet | None

    def threshold_slack(self) -> Array:
        """Returns, for each element, the sum of the gradients that rounding may let pass or stop."""
        case, ws = self.case, self.ws
        sizes = {name: abs(ws.read(tensor)) for name, tensor in self.tensors.items()}
        for where, near in near_thresholds(
            case, self.tensors, ws, forward_budget(case, self.settings)
        ):
            sizes["dy"][where] *= near
        jump = max(abs(1 - case.leaky_slope), 1) if case.activation == "leaky_relu" else 1
        sizes["dy"] *= jump * self._scale_sizes()
        return finite(ws, self._summed(sizes))

    def rounding_slack(self, per_step: float) -> Array:
        """Returns what the errors of the multiplied dy add up to, in each element of the result."""
        ws, xp, direction = self.ws, self.ws.xp, self.settings.direction
        gated = ws.read(reference.gradient_of_sums(ws, self.case, direction, self.tensors))
        errors, operator = self._errors(gated, per_step), self.case.operator_in(direction)
        others = {
            name: finite(ws, ws.read(self.tensors[name]))
            for name in operator.factors(direction)[1:]
        }
        if operator.has_signed_constants:
            slack = self._summed({"dy": errors})
        else:
            squares = {name: tensor**2 for name, tensor in (others | {"dy": errors}).items()}
            slack = _ROOT_SUM_SQUARES * xp.sqrt(self._summed(squares))
            # On equal values every error leans the same way.
            slack += abs(self._summed(others | {"dy": xp.where(gated < 0, -errors, errors)}))
        return xp.where(xp.isnan(slack), inf, slack)

    def _errors(self, gated: Array, per_step: float) -> Array:
        """Bounds the error of each element of `gated`, which is dy times the slope and the scale."""
        case, ws, function = self.case, self.ws, activation_of(self.case)
        sizes = abs(ws.read(self.tensors["dy"]))
        # Frameworks hold the result of each step in the dtype.
        kind = min(self.settings.format, self.settings.accumulator, key=lambda one: one.bits)
        steps = case.channel_scale + (not function.only_clamps)
        errors = finite(
            ws, steps * (abs(gated) * kind.roundoff + ws.widened(sizes > 0) * kind.tiniest)
        )
        is_infinite, sizes = ws.xp.isinf(sizes), finite(ws, sizes * self._scale_sizes())
        of_sums = forward_budget(case, self.settings, self.inputs)
        for block in (
            reference.forward(case, self.tensors, ws, "activation") if function.is_curved else ()
        ):
            sums, moved = block.value, of_sums.of(block, block.value)
            slope = largest_change(ws, function.slope, function.slope_turns, sums, moved)
            slope += per_step * (1 + abs(sums).clip(max=16))
            if function.high < inf:
                # The slopes of sigmoid and tanh are usually taken from their rounded results.
                results = function.value(ws, sums)
                slope += (
                    abs(function.low + function.high - 2 * results) * ulp(ws, results, kind) / 2
                )
            # Libraries do not agree on the slope at an infinite sum. An infinite dy may meet a slope of 0.
            may_vanish = is_infinite[block.index] & (abs(function.slope(ws, sums)) <= slope)
            is_known = ws.xp.isfinite(sums) & ~may_vanish
            errors[block.index] += ws.xp.where(is_known, sizes[block.index] * slope, inf)
        return errors

    def _summed(self, tensors: Tensors) -> Array:
        """Returns a gradient with no epilogue. Where it has signed constants, their sizes stand in."""
        case, direction = self.case, self.settings.direction
        operator, total = case.operator_in(direction), self.ws.empty(case.result_shape(direction))
        for block in operator.reference(self.ws, case, direction, tensors):
            total[block.index] = block.value
            if block.norm and operator.has_signed_constants:
                # The norm leaves NaN and infinity out, which the product with zero brings back.
                total[block.index] = block.norm() + 0 * block.value
        return total

    def _scale_sizes(self) -> Array:
        if not self.case.channel_scale or self.settings.direction == "backward_bias":
            return 1.0
        return abs(
            per_channel(self.ws, self.tensors["scale"], (slice(None),) * (self.case.rank + 2))
        )
