"""The operands and the result of a case: their names, and what a kernel may expect of each."""

from math import nan, prod
from typing import NamedTuple

from convlab.problem.geometry import Shape
from convlab.problem.settings import Format, Settings

OPERANDS = ("x", "weight", "bias", "dy", "scale", "residual")
"""An operand's place here seeds its random values, so a new one goes last."""
ADDENDS = ("bias", "residual")
"""The operands that are added to a sum."""
RESULT_NAMES = {
    "forward": "output",
    "backward_data": "dx",
    "backward_weight": "dw",
    "backward_bias": "db",
}
SHAPED_LIKE = {
    "forward": "dy",
    "backward_data": "x",
    "backward_weight": "weight",
    "backward_bias": "bias",
}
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
    is_weight: bool = False
    """Whether `weight_layout` sets its order in memory."""

    @property
    def bytes(self) -> int:
        return prod(self.shape) * self.format.bytes

    def memory_order(self, settings: Settings) -> tuple[int, ...]:
        """Lists the axes as they lie in memory, the outermost first."""
        layout = settings.weight_order if self.is_weight else settings.layout
        return axis_order("channels_first" if self.has_fixed_layout else layout, len(self.shape))


def axis_order(layout: str, count: int) -> tuple[int, ...]:
    """Lists `count` axes as a `layout` or a `weight_layout` orders them, the outermost first."""
    if count < 3 or layout in ("channels_first", "oihw"):
        return tuple(range(count))
    return (*range(2, count), 1, 0) if layout == "hwio" else (0, *range(2, count), 1)


def image_axes(shape: Shape) -> tuple[str, ...]:
    """Names the axes of a (batch, channel, *spatial) tensor, or of one with a value per channel."""
    if len(shape) == 1:
        return ("channel",)
    return ("batch element", "channel", *("slice", "row", "column")[2 - len(shape) :])
