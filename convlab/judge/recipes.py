"""Describes how the inputs of a run are filled. A recipe is data, so it needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from convlab.findings.finding import Fill
from convlab.problem.case import Case
from convlab.problem.tensors import OPERANDS

INTEGER_FILLS = frozenset(("probe", "integers", "sparse", "outliers", "ones", "zeros"))
"""The fills whose values are small integers, before they are scaled."""
_SAME_SIGN_FILLS = frozenset(("positive", "negative", "ones", "zeros"))
# Near an activation's threshold, rounding decides whether a gradient passes, so dy is set to zero there.
# The margins are shares of a typical sum: for any kernel, a precise one, and a transform.
THRESHOLD_MARGIN = 2.0**-4
NARROW_THRESHOLD_MARGIN = 2.0**-6
WIDE_THRESHOLD_MARGIN = 2.0**-1


# A large tensor repeats one pool of numbers, since copying is far cheaper than drawing on any
# device. The pool's length is prime, so that no stride of a tensor lines up with it.
POOL = 262_139


def pool_length(count: int) -> int:
    """Returns how many numbers are drawn for a tensor of `count` elements."""
    return min(max(1 << count.bit_length(), 4096), POOL)


def generator_for(seed: int, name: str, draw: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, OPERANDS.index(name), draw, stream])


class Recipe(NamedTuple):
    """The fill of one tensor. Its values are rounded to the dtype, then multiplied by `scale`.

    The scale of an integer tensor is 1, or -1 to mirror its values.
    """

    fill: str
    draw: int = 0
    largest: int = 1
    """A probe holds ±1 to ±largest in share `part` of `parts`, and 0 elsewhere."""
    scale: float = 1.0
    part: int = 0
    parts: int = 1


@dataclass(frozen=True)
class InputSet:
    """A recipe for each tensor of a case. The name is that of the set's folder in a dump."""

    name: str
    recipes: Mapping[str, Recipe] = field(hash=False)
    threshold_margin: float = field(default=THRESHOLD_MARGIN, compare=False)
    multiplier: Fill | None = None
    """For a quantized row whose scales do not spread its outputs over their range, what they do."""

    @classmethod
    def filled(cls, case: Case, direction: str, fill: str) -> "InputSet":
        """Returns the set that a `fill` setting stands for."""
        names = case.tensor_shapes(direction)
        if fill != "special":
            return cls(fill, dict.fromkeys(names, Recipe(fill)))
        special = {case.operator_in(direction).special_operand(direction): Recipe(fill)}
        return cls(fill, dict.fromkeys(names, Recipe("uniform")) | special)

    def with_fills(self, name: str, **fills: str) -> "InputSet":
        """Returns a copy with other fills for those of the named tensors that it has."""
        fills = _with_residual(fills)
        recipes = {r: one._replace(fill=fills.get(r, one.fill)) for r, one in self.recipes.items()}
        return replace(self, name=name, recipes=recipes)

    def scaled(self, name: str, factors: Mapping[str, float]) -> "InputSet":
        factors = _with_residual(factors)
        recipes = {
            operand: recipe._replace(scale=recipe.scale * factors.get(operand, 1))
            for operand, recipe in self.recipes.items()
        }
        return replace(self, name=name, recipes=recipes)

    @property
    def fills(self) -> dict[str, Fill]:
        fills = {name: Fill(recipe.fill, recipe.scale) for name, recipe in self.recipes.items()}
        return fills | ({"the multiplier": self.multiplier} if self.multiplier else {})

    @property
    def is_integer(self) -> bool:
        return all(recipe.fill in INTEGER_FILLS for recipe in self.recipes.values())

    @property
    def is_probe(self) -> bool:
        return all(recipe.fill == "probe" for recipe in self.recipes.values())

    @property
    def is_same_sign(self) -> bool:
        return all(recipe.fill in _SAME_SIGN_FILLS for recipe in self.recipes.values())


def _with_residual[T](by_operand: Mapping[str, T]) -> dict[str, T]:
    """Treats the residual as the bias is treated, since both are added to the same sum."""
    return ({"residual": by_operand["bias"]} if "bias" in by_operand else {}) | dict(by_operand)
