"""Adds a tensor of the output's shape, as the skip connection of a residual block does."""

from convlab.problem.case import Case
from convlab.problem.fields import Field, declare
from convlab.problem.geometry import Shape
from convlab.reference.block import Block, Blocks, Tensors, after_addition, per_channel
from convlab.reference.workspace import Array, Workspace

declare(Field("residual", "flag", False))


class Residual:
    field = "residual"

    def operand_shapes(self, case: Case) -> dict[str, Shape]:
        return {"residual": case.output_shape}

    def forward(self, ws: Workspace, case: Case, tensors: Tensors, block: Block) -> Block:
        bias = per_channel(ws, tensors["bias"], block.index) if case.bias else None
        return after_addition(ws, block, ws.read(tensors["residual"], block.index), bias)

    def gradient(
        self, ws: Workspace, case: Case, tensors: Tensors, dy: Array, inputs: Blocks
    ) -> Array:
        return dy
