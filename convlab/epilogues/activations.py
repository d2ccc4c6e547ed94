"""The activations. Each clamps the output to a range, and passes a gradient only inside it."""

from functools import partial
from math import inf

from convlab.problem.case import Case
from convlab.problem.fields import Field, declare
from convlab.problem.geometry import Shape
from convlab.reference.block import Block, Blocks, Tensors, finite, finite_magnitude
from convlab.reference.workspace import Array, Workspace

ACTIVATION_RANGES = {"none": (-inf, inf), "relu": (0.0, inf), "relu6": (0.0, 6.0)}

declare(Field("activation", "choice", "none", ACTIVATION_RANGES))


def ceiling(case: Case) -> float | None:
    """Returns the largest value that the case's activation gives, if there is one."""
    high = ACTIVATION_RANGES[case.activation][1]
    return high if high < inf else None


class Activation:
    field = "activation"

    def operand_shapes(self, case: Case) -> dict[str, Shape]:
        return {}

    def forward(self, ws: Workspace, case: Case, tensors: Tensors, block: Block) -> Block:
        low, high = ACTIVATION_RANGES[case.activation]
        inner, value = block.nearest, block.value.clip(low, high)
        rounded = block.rounded or partial(finite_magnitude, ws, block, block.value)
        nearest = inner and (lambda got: inner(got).clip(low, high))

        def overshoot() -> Array:
            return finite(ws, abs(block.value - value))

        return Block(block.index, value, block.norm, rounded, nearest, overshoot)

    def gradient(self, ws: Workspace, case: Case, dy: Array, inputs: Blocks) -> Array:
        low, high = ACTIVATION_RANGES[case.activation]
        gated = ws.peek(dy) + 0
        for block in inputs:
            gated[block.index][(block.value <= low) | (block.value >= high)] = 0
        return gated
