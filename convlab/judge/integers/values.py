"""Draws the tensors and the scales of a quantized row, with NumPy alone."""

from dataclasses import replace
from functools import lru_cache
from math import floor, hypot, prod, sqrt
from typing import NamedTuple

import numpy as np

from convlab.epilogues.requantize import first_rounding
from convlab.judge.recipes import InputSet, Recipe, generator_for, pool_length
from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.settings import Settings
from convlab.problem.support import zero_points
from convlab.reference import integers

TIE_MULTIPLIER = 1 / 4
"""Under it a quarter of all sums are exact ties, and `double` rounds another quarter differently."""
_FILLS = {
    **{"uniform": "whole_range", "normal": "bell", "positive": "above_zero_point"},
    **{"ones": "one_step", "integers": "near_zero_point", "extremes": "extremes"},
}
# The farther limit of the output lies this many deviations from its zero point.
_DEVIATIONS = 2.6
# Enough to take the outputs past 16 bits.
_CLAMPING_FACTOR = 600
# XNNPACK and QNNPACK refuse a multiplier of 256 or more.
_MOST_MULTIPLIER = 100
_LARGE_BIAS = 2**26
_SIDES_OF_A_TIE = {"above_tie": 1, "below_tie": -1}
# The distance from such a tie, as a share of the output. It is a little more than a scale is nudged by.
_NEAREST_SHARE = 2**-12
# This scale has 8 bits and a weight's has 16, so that their product is exact in float32.
_X_SCALE, _OUT_SCALE = 173 / 8192, float(np.float32(0.0471))


class Drawn(NamedTuple):
    arrays: dict[str, np.ndarray]
    quant: Quantization


def filled(case: Case, fill: str) -> InputSet:
    """Returns the set that a `fill` setting stands for."""
    recipes = dict.fromkeys(case.tensor_shapes(), Recipe(_FILLS[fill]))
    return InputSet(fill, recipes | ({"bias": Recipe("like_sums")} if case.bias else {}))


def _pattern(recipe: Recipe, unit: np.ndarray, values: range, zero: int) -> np.ndarray:
    """Turns random numbers from 0 to 1 into integers, which may lie outside the range."""
    low, high = values[0], values[-1]
    match recipe.fill:
        case "whole_range":
            return low + np.floor(unit * len(values))
        case "bell":
            angles = 2 * np.pi * (unit * 2**20 % 1)
            return zero + np.rint(np.sqrt(-2 * np.log1p(-unit)) * np.cos(angles) * len(values) / 8)
        case "above_zero_point":
            return zero + np.ceil(unit * (high - zero))
        case "extremes":
            return np.where(unit < 1 / 2, low, high)
        case "near_zero_point":
            steps = np.floor(unit * 2 * recipe.largest) - recipe.largest
            steps += steps >= 0
            return zero + np.where((zero + steps < low) | (zero + steps > high), -steps, steps)
        case "two_steps":
            return high - 2 - recipe.draw + (unit < 1 / 2)
        case "rising":
            return low + np.arange(len(unit)) % 251
    constants = {"highest": high, "lowest": low, "zero_point": zero, "one_step": zero + 1}
    return np.full(len(unit), constants[recipe.fill])


class _Pool(NamedTuple):
    """The numbers that a tensor repeats, and their moments about the zero point."""

    values: np.ndarray
    mean: float
    mean_square: float


@lru_cache(maxsize=192)
def _pool(recipe: Recipe, seed: int, name: str, length: int, values: range, zero: int) -> _Pool:
    numbers = _pattern(
        recipe, generator_for(seed, name, recipe.draw, 0).random(length), values, zero
    )
    if recipe.scale < 0:
        is_about_zero = recipe.fill == "near_zero_point"
        numbers = (2 * zero if is_about_zero else values[0] + values[-1]) - numbers
    if recipe.parts > 1:
        shares = generator_for(seed, name, recipe.draw, 1).random(length) * recipe.parts
        numbers = np.where(shares.astype(int) == recipe.part, numbers, zero)
    numbers = numbers.clip(values[0], values[-1])
    steps = numbers.astype(np.float64) - zero
    kind = np.int8 if values[0] < 0 else np.uint8
    return _Pool(numbers.astype(kind), float(steps.mean()), float(steps @ steps) / length)


def draw(case: Case, settings: Settings, source: InputSet) -> Drawn:
    """Returns seeded tensors, and scales that spread the outputs over their range."""
    zeros, shapes = zero_points(case, settings), case.tensor_shapes()
    ranges = {
        "x": (settings.format.integers, zeros.x),
        "weight": (settings.weight_values, zeros.weight),
    }
    pools = {
        name: _pool(
            source.recipes[name],
            settings.seed,
            name,
            pool_length(prod(shapes[name])),
            *ranges[name],
        )
        for name in case.operator.factors("forward")
    }
    arrays = {name: np.resize(pool.values, shapes[name]) for name, pool in pools.items()}
    ones, kind = np.ones(case.out_channels, np.float32), settings.result_format
    if not case.operator.has_weight:
        # An average that gets a zero point of its own gets a finer scale too, as a calibrated one does.
        is_own = zeros.out - kind.integers[0] != zeros.x - settings.format.integers[0]
        rescales = is_own and case.operator.averages and source.recipes["x"].fill != "two_steps"
        out_scale = _X_SCALE * (25 / 32 if rescales else 1)
        return Drawn(arrays, Quantization(_X_SCALE, zeros.x, ones, 0, out_scale, zeros.out, kind))
    terms = case.terms_per_element("forward")
    mean = prod(pool.mean for pool in pools.values())
    mean_square = prod(pool.mean_square for pool in pools.values())
    offset, spread = terms * mean, sqrt(terms * max(mean_square - mean**2, 0))
    if abs(offset) + 8 * spread + 2 * _LARGE_BIAS > 2**31:
        raise NotImplementedError(f"sums of {terms:,} such terms do not fit in int32")
    if case.bias:
        arrays["bias"], offset, spread = _bias(
            case, settings, source.recipes["bias"], offset, spread
        )
    if settings.has_raw_sums:
        return Drawn(arrays, Quantization(1.0, zeros.x, ones, zeros.weight, 1.0, 0, kind))
    x_scale, weight_scale, out_scale = _scales(case, settings, source, hypot(offset, spread))
    drawn = Drawn(
        arrays,
        Quantization(x_scale, zeros.x, weight_scale, zeros.weight, out_scale, zeros.out, kind),
    )
    side = source.multiplier and _SIDES_OF_A_TIE.get(source.multiplier.pattern)
    return _next_to_a_tie(case, settings, drawn, side) if side else drawn


def exact_sums(case: Case, drawn: Drawn) -> np.ndarray:
    """Returns a small convolution's accumulators, bias included."""
    factors, total = integers.centred(case, *drawn), np.empty(case.output_shape)
    for block in integers.sums(case, factors, 255**2):
        total[block.index] = block.value
    return total + (drawn.arrays["bias"].reshape(-1, *(1,) * case.rank) if case.bias else 0)


def _next_to_a_tie(case: Case, settings: Settings, drawn: Drawn, side: int) -> Drawn:
    """Chooses scales that put each channel's largest sum on one side of a tie, as near as leaves no choice.

    A multiplier that is slightly off then moves it across, which few random outputs would show.
    """
    quant = drawn.quant
    low, high = (limit - quant.out_zero_point for limit in quant.limits(case.activation))
    sign, tie = (1 if high >= -low else -1), max(high, -low) - 1.5
    largest = (sign * exact_sums(case, drawn)).swapaxes(0, 1).reshape(case.out_channels, -1).max(1)
    if settings.weight_scales == "per_tensor":
        largest = np.full_like(largest, largest.max())
    # A small sum would need a multiplier so large that `double` itself blurs the tie.
    is_usable = (largest > 16 * tie) & (tie > 0)
    multiplier = max(tie, 1) / largest.clip(min=1)
    multiplier *= 1 + side * (_NEAREST_SHARE + first_rounding(multiplier) / max(tie, 1))
    scales = _unambiguous(multiplier * quant.out_scale / quant.x_scale, quant.out_scale)
    return drawn._replace(
        quant=replace(quant, weight_scale=np.where(is_usable, scales, quant.weight_scale))
    )


def _bias(
    case: Case, settings: Settings, recipe: Recipe, offset: float, spread: float
) -> tuple[np.ndarray, float, float]:
    """Returns the bias, and the mean and the deviation that the sums have with it."""
    size = (
        _LARGE_BIAS if recipe.fill == "large_bias" else max(0.6 * spread, abs(offset) / 64) or 1000
    )
    unit = generator_for(settings.seed, "bias", recipe.draw, 0).uniform(-1, 1, case.out_channels)
    # Zero points far from the middle give all sums one sign. A trained layer's bias takes that out.
    removed = offset if spread else 0
    bias = np.sign(unit * recipe.scale) * np.ceil(abs(unit) * size) - round(removed)
    return bias.astype(np.int32), offset - removed, hypot(spread, size / sqrt(3))


def _scales(
    case: Case, settings: Settings, source: InputSet, typical_sum: float
) -> tuple[float, np.ndarray, float]:
    """Returns the scales of x, of each filter and of the output."""
    count, wanted = case.out_channels, source.multiplier
    if wanted and wanted.scale == TIE_MULTIPLIER:
        return 2**-5, np.full(count, 2 * TIE_MULTIPLIER, np.float32), 2**-4
    values, zero = settings.result_format.integers, zero_points(case, settings).out
    room, out_scale = values[-1] - zero, _OUT_SCALE
    if case.activation == "relu6":
        # The clamp at 6 lies inside the range, and between two steps.
        room = floor(0.8 * room)
        out_scale = float(np.float32(6 / (room + 0.7)))
    elif case.activation == "none":
        room = max(room, zero - values[0])
    multiplier, least, most = max(room, 8) / _DEVIATIONS / max(typical_sum, 1), 0.6, 1.3
    if wanted and wanted.pattern == "clamping":
        multiplier *= _CLAMPING_FACTOR
    elif wanted and wanted.pattern == "fixed_multiplier":
        multiplier, least, most = wanted.scale, 0.95, 0.99
    distinct = count if settings.weight_scales == "per_channel" else 1
    # Steps of the golden ratio keep neighbouring channels, and those a block apart, well apart.
    places = (np.arange(distinct) * 0.618034 + settings.seed % 97 / 97 + 0.5) % 1
    multipliers = min(multiplier, _MOST_MULTIPLIER) * (least + (most - least) * places)
    scales = _unambiguous(multipliers * out_scale / _X_SCALE, out_scale)
    return _X_SCALE, np.resize(scales, count), out_scale


def _unambiguous(scales: np.ndarray, out_scale: float) -> np.ndarray:
    """Nudges each weight scale to the next one whose multiplier is the same float32 in every order."""
    (fraction, exponent), choices = np.frexp(scales), _unambiguous_fractions(out_scale)
    chosen = choices[
        np.searchsorted(choices, fraction.astype(np.float32)).clip(max=len(choices) - 1)
    ]
    return np.ldexp(chosen, exponent)


@lru_cache
def _unambiguous_fractions(out_scale: float) -> np.ndarray:
    """Libraries compute x_scale · weight_scale / out_scale in several orders, and `float` must name one result."""
    sx, sy = np.float32(_X_SCALE), np.float32(out_scale)
    sw = np.arange(2**15, 2**16, dtype=np.float32) / 2**16
    others = np.array([sx * sw * (1 / sy), sw * (sx / sy), sx * (sw / sy)])
    return sw[(others == sx * sw / sy).all(0)]
