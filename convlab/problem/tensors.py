"""The operands and the result of a case: their names, and what a kernel may expect of each."""

from math import nan, prod
from typing import NamedTuple

from convlab.problem.geometry import Shape
from convlab.problem.settings import Format

OPERANDS = ("x", "weight", "bias", "dy")
"""An operand's place here seeds its random values, so a new one goes last."""
RESULT_NAMES = {"forward": "output", "backward_data": "dx", "backward_weight": "dw"}
SHAPED_LIKE = {"forward": "dy", "backward_data": "x", "backward_weight": "weight"}
"""The operand that has the shape of each direction's result."""


class TensorSpec(NamedTuple):
    """One operand or result."""

    name: str
    shape: Shape
    format: Format
    axes: tuple[str, ...]
    """What one place along each axis is called."""
    poison: float = nan
    """The value around a guarded copy, which spoils any result that reads it."""
    has_fixed_layout: bool = False
    """Whether it is in C order whatever the `layout` setting says."""

    @property
    def bytes(self) -> int:
        return prod(self.shape) * self.format.bytes

    def is_channels_last(self, layout: str) -> bool:
        return layout == "channels_last" and len(self.shape) > 2 and not self.has_fixed_layout


def image_axes(shape: Shape) -> tuple[str, ...]:
    """Names the axes of a (batch, channel, *spatial) tensor, or of one with a value per channel."""
    if len(shape) == 1:
        return ("channel",)
    return ("batch element", "channel", *("slice", "row", "column")[2 - len(shape) :])
