"""`Block`: one part of the reference's result, with what its budget is computed from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import isfinite

from convlab.reference.workspace import Array, Index, Workspace

Tensors = Mapping[str, Array]
"""The operands by name, as far as the case has them."""


@dataclass
class Block:
    index: Index
    """Where in the result the block lies."""
    value: Array
    norm: Callable[[], Array] | None = None
    """Gives, for each element, about the sum of its terms' sizes. None where nothing is summed.

    It costs about as much as the value, and a block with no error in it needs none.
    """
    rounded: Callable[[], Array] | None = None
    """Gives the sizes that were rounded on the way, where those are not just the value's."""
    nearest: Callable[[Array], Array] | None = None
    """Where several results are right, maps a kernel's result to the nearest right one."""
    overshoot: Callable[[], Array] | None = None
    """Gives how far each sum lies outside the range of the activation that has clamped it."""
    underflow: Callable[[], Array] | None = None
    """Gives how far each value may be off because its terms underflow in float32."""
    activated_error: Callable[[Array, float], Array] | None = None
    """For an activation that does more than clamp, gives how far each value may be off.

    It takes how far the sums may be off, and the relative error of the activation's own steps.
    `norm` and `rounded` then describe the sums.
    """

    def magnitude(self, value: Array) -> Array:
        """Returns a new array of the sizes that were rounded on the way to `value`."""
        return abs(value) if self.rounded is None else self.rounded()

    def mapped(self, step: Callable[[Array], Array]) -> "Block":
        """Returns the block after an elementwise step on its value, and on any other that is right."""
        inner = self.nearest
        return replace(
            self, value=step(self.value), nearest=inner and (lambda got: step(inner(got)))
        )

    def materialize(self) -> "Block":
        """Evaluates the lazy norms and releases the inputs."""
        if self.norm is None:
            return self
        norm, rounded = _evaluated(self.norm), self.rounded and self.rounded()
        return replace(
            self,
            norm=norm,
            rounded=None if rounded is None else lambda: rounded + 0,  # Callers write into it.
            overshoot=_evaluated(self.overshoot),
            underflow=_evaluated(self.underflow),
        )


def _evaluated(compute: Callable[[], Array] | None) -> Callable[[], Array] | None:
    """Calls a function now, and returns one that gives its result without holding its inputs."""
    if compute is None:
        return None
    result = compute()
    return lambda: result


Blocks = Iterator[Block]


def finite(ws: Workspace, values: Array) -> Array:
    """Replaces NaN and infinity by zero, so that they cannot spoil their neighbours' budgets."""
    if isfinite(values.sum()):
        return values
    return ws.xp.where(ws.xp.isfinite(values), values, 0.0)


def finite_magnitude(ws: Workspace, block: Block, *values: Array) -> Array:
    """Sums the values' sizes, and puts the norm in place of NaN or infinity, which a clamp may remove."""
    size = abs(values[0])
    for value in values[1:]:
        size += abs(value)
    if block.norm is None or isfinite(size.sum()):
        return size
    return ws.xp.where(ws.xp.isfinite(size), size, len(values) * (block.norm() + 1))


def after_addition(ws: Workspace, block: Block, added: Array, other: Array = None) -> Block:
    """Returns a block with something added. A kernel may have rounded the sums on the way.

    `other` was added earlier, but a kernel is free to add it last.
    """
    result = block.mapped(lambda values: values + added)

    def rounded() -> Array:
        value = result.value
        reordered = () if other is None else (value - other,)
        return finite_magnitude(ws, block, value, block.magnitude(block.value), *reordered)

    return replace(result, rounded=rounded)


def per_channel(ws: Workspace, values: Array, where: Index) -> Array:
    """Reads one value for each channel of a part of the output, shaped to broadcast over it."""
    return ws.read(values, where[1:2]).reshape(-1, *(1,) * (len(where) - 2))
