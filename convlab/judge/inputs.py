"""Makes the tensors that a kernel is called on. They are seeded, and the same on every device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, nan, prod, sqrt

import numpy as np
import torch
from torch import Tensor

from convlab.epilogues.activations import activation_of
from convlab.judge.budget import Budget
from convlab.judge.gating import forward_budget, near_thresholds
from convlab.judge.integers import values as integer_values
from convlab.judge.recipes import (
    POOL,
    THRESHOLD_MARGIN,
    InputSet,
    Recipe,
    generator_for,
    pool_length,
)
from convlab.kernels.layout import in_layout, strides, torch_dtype
from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.settings import Settings
from convlab.problem.tensors import TensorSpec
from convlab.reference.workspace import Workspace

# The fills whose values also depend on their place in the tensor, which `_filled_tensor` sets.
_PLACED_FILLS = ("special", "sparse", "large_first")


@dataclass(frozen=True)
class Inputs:
    tensors: dict[str, Tensor]
    drawn_from: InputSet | None = None
    quant: Quantization | None = None


class InputMaker:
    def __init__(self, case: Case, settings: Settings, device: torch.device, ws: Workspace) -> None:
        self._case, self._settings, self._device, self._ws = case, settings, device, ws
        self.specs = case.operands(settings)
        self.main = InputSet.filled(case, settings.direction, settings.fill)
        if settings.is_quantized:
            self.main = integer_values.filled(case, settings.fill)
        """The inputs that the row itself names. The checks ask for others."""

    def draw(self, source: InputSet | None = None) -> Inputs:
        """Returns seeded tensors for a set of recipes, or else the row's main inputs."""
        source, seed = source or self.main, self._settings.seed
        if self._settings.is_quantized:
            arrays, quant = integer_values.draw(self._case, self._settings, source)
            tensors = {name: torch.from_numpy(one).to(self._device) for name, one in arrays.items()}
            return replace(self.prepare(tensors, source), quant=quant)
        tensors = {
            name: _filled_tensor(source.recipes[name], seed, spec, self._device)
            for name, spec in self.specs.items()
        }
        return self.prepare(tensors, source)

    def is_main(self, inputs: Inputs) -> bool:
        return inputs.drawn_from == self.main

    def prepare(self, tensors: Mapping[str, Tensor], source: InputSet | None = None) -> Inputs:
        """Lays tensors out, and clears `dy` where rounding decides whether it passes the activation."""
        case, settings, tensors = self._case, self._settings, dict(tensors)
        if "dy" in tensors and activation_of(case).thresholds:
            underflow = 2**-20 if settings.has_float16_range else 0
            share = source.threshold_margin if source else THRESHOLD_MARGIN
            margin = Budget(share / sqrt(case.terms_per_element("forward")), 2**-7, underflow)
            if not (source and source.is_probe):
                margin = replace(margin, running_sum=forward_budget(case, settings).running_sum)
            dy = tensors["dy"] = tensors["dy"].clone()
            for where, near in near_thresholds(case, tensors, self._ws, margin):
                dy[where].masked_fill_(torch.as_tensor(near, device=self._device), 0)
        if (settings.layout, settings.weight_order) != ("channels_first", "oihw"):
            tensors = {
                name: in_layout(tensors[name], spec, settings) for name, spec in self.specs.items()
            }
        return Inputs(tensors, source)


@lru_cache(maxsize=192)
def _repeated_values(
    recipe: Recipe, seed: int, name: str, length: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Returns the numbers that a tensor repeats. A shorter pool is the start of a longer one."""
    generator = generator_for(seed, name, recipe.draw, 0)
    if recipe.fill == "normal":
        values = generator.standard_normal(length)
    else:
        values = _fill_values(recipe, generator.random(length), torch.finfo(dtype).eps)
    if recipe.parts > 1:
        shares = generator_for(seed, name, recipe.draw, 1).random(length) * recipe.parts
        values = np.where(shares.astype(int) == recipe.part, values, 0.0)
    return torch.from_numpy(values).to(dtype).to(device)


def _fill_values(recipe: Recipe, unit: np.ndarray, step: float) -> np.ndarray:
    """Turns numbers from 0 to 1 into a fill. `step` is the dtype's spacing just above 1."""
    match recipe.fill:
        case "positive":
            return 1 - unit
        case "negative":
            return unit - 1
        case "far_negative":
            return -(1 + unit) / 2
        case "away_from_zero":
            return np.where(unit < 1 / 2, unit - 1, unit)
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
        case fill if fill == "uniform" or fill in _PLACED_FILLS:
            return 2 * unit - 1
    raise KeyError(recipe.fill)


def _filled_tensor(recipe: Recipe, seed: int, spec: TensorSpec, device: torch.device) -> Tensor:
    """Returns a filled tensor. It must not be written to, since a small one is a view of its pool."""
    name, shape, count, dtype = spec.name, spec.shape, prod(spec.shape), torch_dtype(spec)
    length = pool_length(count)
    unscaled = recipe if recipe.scale == 1 else recipe._replace(scale=1.0)
    pool = _repeated_values(unscaled, seed, name, length, dtype, device)
    if recipe.scale != 1:
        pool = pool[:count] * recipe.scale
    if count <= POOL and recipe.fill not in _PLACED_FILLS:
        return pool.as_strided(shape, strides(shape))
    flat, repeated = torch.empty(count, dtype=dtype, device=device), count // POOL * POOL
    if repeated:
        flat[:repeated].view(-1, POOL).copy_(pool)
    flat[repeated:] = pool[: count - repeated]
    if recipe.fill == "special":
        places = generator_for(seed, name, 0, 2).choice(
            count, min(1 + count // 16, 6), replace=False
        )
        for place, value in zip(places, (nan, inf, -inf) * 2, strict=False):
            flat[place] = value
    tensor = flat.view(shape)
    if recipe.fill == "sparse":
        _clear_slices(tensor, name)
    if recipe.fill == "large_first":
        filters = tensor.movedim(spec.axes.index("output channel"), 0)
        filters[0] *= 64
        filters[1:] /= 64
    return tensor


def _clear_slices(tensor: Tensor, name: str) -> None:
    """Sets whole channels, rows and filters to zero, as ReLU and pruning do in real networks."""
    # The weight loses other channels than x and dy do, so that one zero does not hide another.
    for dim, first in ((0, 2), (1, 2)) if name == "weight" else ((1, 1), (2, 2)):
        if dim < tensor.ndim:
            tensor.movedim(dim, 0)[first::5] = 0
