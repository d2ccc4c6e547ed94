"""Adds one number to each output channel."""

from math import prod

from convlab.problem.case import Case
from convlab.problem.geometry import Axis, Shape
from convlab.problem.operator import Dependence, Operator
from convlab.reference.block import Block, Blocks, Tensors, after_addition, finite, per_channel
from convlab.reference.windows import boxes, index
from convlab.reference.workspace import Array, Workspace


class Bias:
    field = "bias"

    def operand_shapes(self, case: Case) -> dict[str, Shape]:
        return {"bias": (case.out_channels,)}

    def forward(self, ws: Workspace, case: Case, tensors: Tensors, block: Block) -> Block:
        return after_addition(ws, block, per_channel(ws, tensors["bias"], block.index))

    def gradient(
        self, ws: Workspace, case: Case, tensors: Tensors, dy: Array, inputs: Blocks
    ) -> Array:
        return dy


class BiasGradient(Operator):
    """The sum of dy over each channel, whichever operator the bias belongs to."""

    name, title, fields = "bias_gradient", "the gradient of the bias", ()
    negation_factor = -1

    def terms(self, case: Case, direction: str) -> int:
        return case.batch * prod(case.output_size)

    def dependence(self, case: Case, direction: str) -> Dependence:
        return Dependence(tuple(Axis(size, 1, size) for size in case.output_size), "dy", False)

    def reference(self, ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Blocks:
        sums, sizes = ws.zeros((2, case.out_channels))
        others = (0, *range(2, case.rank + 2))
        for box in boxes(case.output_shape, ws.chunk):
            dy, channels = ws.read(tensors["dy"], index(*box)), index(box[1])
            sums[channels] += dy.sum(others)
            sizes[channels] += finite(ws, abs(dy)).sum(others)
        yield Block(index(range(case.out_channels)), sums, lambda: sizes)
