"""Multiplies each output channel by a factor, as a folded batch normalisation does."""

from dataclasses import replace

from convlab.problem.case import Case
from convlab.problem.fields import Field, declare
from convlab.problem.geometry import Shape
from convlab.reference.block import Block, Blocks, Tensors, finite, finite_magnitude, per_channel
from convlab.reference.workspace import Array, Workspace

declare(Field("channel_scale", "flag", False))


class ChannelScale:
    field = "channel_scale"

    def operand_shapes(self, case: Case) -> dict[str, Shape]:
        return {"scale": (case.out_channels,)}

    def forward(self, ws: Workspace, case: Case, tensors: Tensors, block: Block) -> Block:
        scale, norm = per_channel(ws, tensors["scale"], block.index), block.norm
        scaled = block.mapped(lambda values: values * scale)
        scaled.norm, value = norm and (lambda: norm() * finite(ws, abs(scale))), scaled.value
        # The sum may have been rounded before it was scaled.
        return replace(scaled, rounded=lambda: finite_magnitude(ws, scaled, value, value))

    def gradient(
        self, ws: Workspace, case: Case, tensors: Tensors, dy: Array, inputs: Blocks
    ) -> Array:
        return ws.read(dy) * per_channel(ws, tensors["scale"], (slice(None),) * dy.ndim)
