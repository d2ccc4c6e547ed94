"""What the reference hands out: the answer, a block at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from convlab.reference.workspace import Array, Index, Workspace

Tensors = Mapping[str, Array]
"""`x`, `weight`, `bias` and `dy`, as far as the case has them."""


@dataclass
class Block:
    index: Index
    """Where in the result it lies."""
    value: Array
    norm: Array = None
    """For each element, about the sum of its terms' sizes. None where nothing is summed."""
    magnitude: Array = None
    """The sizes that were rounded on the way, where those are not just the value's."""
    nearest: Callable[[Array], Array] | None = None
    """Where several answers are right: from a kernel's answer to the right one nearest to it."""


def finite(ws: Workspace, values: Array) -> Array:
    """NaN and infinity as zero, so that they cannot spoil the budgets of their neighbours."""
    if ws.xp.isfinite(values.sum()):
        return values
    return ws.xp.where(ws.xp.isfinite(values), values, 0.0)
