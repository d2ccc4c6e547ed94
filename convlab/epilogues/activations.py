"""Applies an activation to the sums, and says what becomes of their errors."""

from dataclasses import replace
from functools import partial
from math import inf, isfinite

from convlab.epilogues.functions import FUNCTIONS, Function, largest_change, leaky_relu
from convlab.problem.case import Case
from convlab.problem.fields import Field, declare
from convlab.problem.geometry import Shape
from convlab.reference.block import Block, Blocks, Tensors, finite, finite_magnitude
from convlab.reference.workspace import Array, Workspace

declare(
    Field("activation", "choice", "none", FUNCTIONS),
    Field("leaky_slope", "number", 0.01, most=4, samples=(0.01, 0.1, 0.2, 0.3)),
)


def activation_of(case: Case) -> Function:
    is_leaky = case.activation == "leaky_relu"
    return leaky_relu(case.leaky_slope) if is_leaky else FUNCTIONS[case.activation]


def ceiling(case: Case) -> float | None:
    """Returns about the sum past which the case's activation rises no more, if there is one."""
    function = activation_of(case)
    return function.reach if function.high < inf else None


class Activation:
    field = "activation"

    def operand_shapes(self, case: Case) -> dict[str, Shape]:
        return {}

    def forward(self, ws: Workspace, case: Case, tensors: Tensors, block: Block) -> Block:
        function, sums = activation_of(case), block.value
        result = block.mapped(partial(function.value, ws))
        result.rounded = block.rounded or partial(finite_magnitude, ws, block, sums)
        if function.only_clamps:
            return replace(result, overshoot=lambda: finite(ws, abs(sums - result.value)))
        if block.nearest:
            # Where either NaN or a number is right, the number needs a budget.
            sums = block.nearest(ws.xp.zeros_like(sums))

        def nearest(got: Array) -> Array:
            """For an infinite sum, kernels give the limit, or that sum times a gate of 0 or nearly 0."""
            value = result.nearest(got) if result.nearest else result.value
            return ws.xp.where(ws.xp.isinf(sums) & (ws.xp.isnan(got) | (got == sums)), got, value)

        choice = result.nearest if isfinite(sums.sum()) or function.high < inf else nearest
        return replace(result, nearest=choice, activated_error=partial(_error, ws, function, sums))

    def gradient(
        self, ws: Workspace, case: Case, tensors: Tensors, dy: Array, inputs: Blocks
    ) -> Array:
        function = activation_of(case)
        gated = ws.peek(dy) + 0 if function.only_clamps else ws.read(dy)
        for block in inputs:
            slopes = function.slope(ws, block.value)
            if function.only_clamps:
                gated[block.index][slopes == 0] = 0
            else:
                gated[block.index] *= slopes
        return gated


def _error(
    ws: Workspace, function: Function, sums: Array, of_sums: Array, per_step: float
) -> Array:
    sums = ws.widened(sums)
    error = largest_change(ws, function.value, function.turns, sums, of_sums)
    if function.is_curved:
        # An honest exp or erf is off by a share of 1, and not of its value: 1 + erf(z) cancels.
        error += per_step * (1 if function.high < inf else abs(sums))
    return finite(ws, error)
