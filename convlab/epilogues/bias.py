"""Adds one number to each output channel."""

from functools import partial

from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.reference.block import Block, Blocks, Tensors, finite_magnitude
from convlab.reference.workspace import Array, Workspace


class Bias:
    field = "bias"

    def operand_shapes(self, case: Case) -> dict[str, Shape]:
        return {"bias": (case.out_channels,)}

    def forward(self, ws: Workspace, case: Case, tensors: Tensors, block: Block) -> Block:
        added = ws.read(tensors["bias"], block.index[1:2]).reshape(-1, *(1,) * case.rank)
        value, inner = block.value + added, block.nearest
        nearest = inner and (lambda got: inner(got) + added)
        # The sum may have been rounded before the bias was added.
        rounded = partial(finite_magnitude, ws, block, value, block.value)
        return Block(block.index, value, block.norm, rounded, nearest)

    def gradient(self, ws: Workspace, case: Case, dy: Array, inputs: Blocks) -> Array:
        return dy
