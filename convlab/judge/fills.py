"""Seeded inputs that are the same on every device."""

from functools import lru_cache
from math import inf, nan, prod

import numpy as np
import torch
from torch import Tensor

from convlab.judge.recipes import Recipe
from convlab.kernels.layout import strides, torch_dtype
from convlab.problem.tensors import OPERANDS, TensorSpec

# A large tensor repeats one pool of numbers, since copying is far cheaper than drawing on any
# device. The pool's length is prime, so that no stride of a tensor lines up with it.
POOL = 262_139


def _generator(seed: int, role: str, draw: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, OPERANDS.index(role), draw, stream])


@lru_cache(maxsize=192)
def _pool(
    recipe: Recipe, seed: int, role: str, length: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """A shorter pool is the start of a longer one."""
    generator = _generator(seed, role, recipe.draw, 0)
    if recipe.fill == "normal":
        values = generator.standard_normal(length)
    else:
        unit = generator.random(length)
        values = _shaped(recipe, unit, torch.finfo(dtype).eps)
    if recipe.parts > 1:
        shares = _generator(seed, role, recipe.draw, 1).random(length) * recipe.parts
        values = np.where(shares.astype(int) == recipe.part, values, 0.0)
    return torch.from_numpy(values).to(dtype).to(device)


def _shaped(recipe: Recipe, unit: np.ndarray, step: float) -> np.ndarray:
    """Turns numbers from 0 to 1 into a fill. `step` is the dtype's spacing just above 1."""
    match recipe.fill:
        case "positive":
            return 1 - unit
        case "negative":
            return unit - 1
        case "far_negative":
            return -(1 + unit) / 2
        case "rising" | "falling":
            # Saw teeth of prime length, whose steps even bfloat16 holds.
            return (np.arange(len(unit)) % 251 + 1) * (1 if recipe.fill == "rising" else -1) / 256
        case "ones":
            return np.ones_like(unit)
        case "zeros":
            return np.zeros_like(unit)
        case "close":
            return 1 + np.floor(unit * 32) * step
        case "sparse":
            # Two in five are zero, and the rest are ±1 to ±3.
            steps = np.floor(unit * 10) - 3
            return np.where(steps > 3, 0, steps)
        case "outliers":
            # Four in five are zero, and one in twenty-five is from 17 to 32 in size. The rest are ±1.
            steps = np.floor(unit * 800)
            sizes = np.where(steps < 32, 17 + steps // 2, steps < 160)
            return sizes * (1 - 2 * (steps % 2)) + 0.0
        case "integers":
            return np.floor(unit * 7) - 3
        case "probe":
            steps = np.floor(unit * 2 * recipe.largest) - recipe.largest
            return np.where(steps < 0, steps, steps + 1)
    return 2 * unit - 1


def drawn(recipe: Recipe, seed: int, spec: TensorSpec, device: torch.device) -> Tensor:
    """Returns a filled tensor. It must not be written to, since a small one is a view of its pool."""
    role, shape, count, dtype = spec.name, spec.shape, prod(spec.shape), torch_dtype(spec)
    length = min(max(1 << count.bit_length(), 4096), POOL)
    if recipe.scale == 1:
        pool = _pool(recipe, seed, role, length, dtype, device)
    else:
        pool = _pool(recipe._replace(scale=1.0), seed, role, length, dtype, device)
        pool = pool[:count] * recipe.scale
    if count <= POOL and recipe.fill not in ("special", "sparse", "large_first"):
        return pool.as_strided(shape, strides(shape))
    flat, whole = torch.empty(count, dtype=dtype, device=device), count // POOL * POOL
    if whole:
        flat[:whole].view(-1, POOL).copy_(pool)
    flat[whole:] = pool[: count - whole]
    if recipe.fill == "special":
        places = _generator(seed, role, 0, 2).choice(count, min(1 + count // 16, 6), replace=False)
        for place, value in zip(places, (nan, inf, -inf) * 2, strict=False):
            flat[place] = value
    tensor = flat.view(shape)
    if recipe.fill == "sparse":
        _clear_slices(tensor, role)
    if recipe.fill == "large_first":
        filters = tensor.movedim(spec.axes.index("output channel"), 0)
        filters[0] *= 64
        filters[1:] /= 64
    return tensor


def _clear_slices(tensor: Tensor, role: str) -> None:
    """Sets whole channels, rows and filters to zero, as ReLU and pruning do in real networks."""
    # The weight loses other channels than x and dy do, so that one zero does not hide another.
    for dim, first in ((0, 2), (1, 2)) if role == "weight" else ((1, 1), (2, 2)):
        if dim < tensor.ndim:
            tensor.movedim(dim, 0)[first::5] = 0
