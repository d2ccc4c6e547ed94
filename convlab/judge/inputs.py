"""Seeded inputs that are the same on every device."""

from functools import lru_cache
from math import inf, nan, prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from convlab.backends.protocol.steps import strides
from convlab.case import Case
from convlab.spatial import Shape

# A large tensor repeats one pool of numbers. Its length is prime, so that no stride of a tensor
# lines up with it.
POOL = 262_139
_ROLES = ("x", "weight", "bias", "dy")


class Recipe(NamedTuple):
    """How to fill one tensor: with one of the `fill` setting's, `negative`, `rising`, `falling` or `probe`."""

    fill: str
    draw: int = 0
    largest: int = 1
    """A probe holds ±1 to ±largest, times `scale`, in share `part` of `parts`, and 0 elsewhere."""
    scale: float = 1.0
    part: int = 0
    parts: int = 1


def _generator(seed: int, role: str, draw: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, _ROLES.index(role), draw, stream])


@lru_cache(maxsize=96)
def _pool(
    recipe: Recipe, seed: int, role: str, length: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """A shorter pool is the start of a longer one."""
    generator = _generator(seed, role, recipe.draw, 0)
    if recipe.fill == "normal":
        values = generator.standard_normal(length)
    else:
        unit = generator.random(length)
        values = _shaped(recipe, unit)
    if recipe.parts > 1:
        shares = _generator(seed, role, recipe.draw, 1).random(length) * recipe.parts
        values = np.where(shares.astype(int) == recipe.part, values, 0.0)
    return torch.from_numpy(values).to(dtype).to(device)


def _shaped(recipe: Recipe, unit: np.ndarray) -> np.ndarray:
    match recipe.fill:
        case "positive":
            return 1 - unit
        case "negative":
            return unit - 1
        case "rising" | "falling":
            # Saw teeth of prime length, whose steps even bfloat16 holds.
            return (np.arange(len(unit)) % 251 + 1) * (1 if recipe.fill == "rising" else -1) / 256
        case "ones":
            return np.ones_like(unit)
        case "integers":
            return np.floor(unit * 7) - 3
        case "probe":
            steps = np.floor(unit * 2 * recipe.largest) - recipe.largest
            return np.where(steps < 0, steps, steps + 1) * recipe.scale
    return 2 * unit - 1


def drawn(
    recipe: Recipe, seed: int, role: str, shape: Shape, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Not to be written to: a small tensor is a view of its pool."""
    count = prod(shape)
    pool = _pool(recipe, seed, role, min(max(1 << count.bit_length(), 4096), POOL), dtype, device)
    if count <= POOL and recipe.fill != "special":
        return pool.as_strided(shape, strides(shape, "channels_first"))
    flat, whole = torch.empty(count, dtype=dtype, device=device), count // POOL * POOL
    if whole:
        flat[:whole].view(-1, POOL).copy_(pool)
    flat[whole:] = pool[: count - whole]
    if recipe.fill == "special":
        places = _generator(seed, role, 0, 2).choice(count, min(1 + count // 16, 6), replace=False)
        for place, value in zip(places, (nan, inf, -inf) * 2, strict=False):
            flat[place] = value
    return flat.view(shape)


def special_role(case: Case, direction: str) -> str:
    """The tensor that gets NaN and infinity: one that is never multiplied by a padding zero."""
    if direction == "forward" or (direction == "backward_weight" and case.op == "conv"):
        return "x"
    return "dy"


def recipes_for(case: Case, direction: str, fill: str) -> dict[str, Recipe]:
    roles = case.tensor_shapes(direction)
    if fill != "special":
        return dict.fromkeys(roles, Recipe(fill))
    return dict.fromkeys(roles, Recipe("uniform")) | {special_role(case, direction): Recipe(fill)}
