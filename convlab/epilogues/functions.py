"""The activation functions in float64: their values, their slopes, and where those turn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import inf, pi, sqrt

from convlab.reference.workspace import Array, Workspace

Formula = Callable[[Workspace, Array], Array]

# Past this size every curve below is straight, and a cube or a square would only overflow.
_STRAIGHT = 1000.0
_TANH_FACTOR, _TANH_CUBE = sqrt(2 / pi), 0.044715


@dataclass(frozen=True)
class Function:
    value: Formula
    slope: Formula
    low: float = -inf
    high: float = inf
    """No result lies outside `low` and `high`, whatever its rounding."""
    only_clamps: bool = False
    thresholds: tuple[float, ...] = ()
    """The inputs at which the slope jumps."""
    reach: float | None = None
    """About the size of the inputs within which it bends. None if it looks the same at any size."""
    turns: tuple[float, ...] = ()
    """The inputs at which the value has a minimum."""
    slope_turns: tuple[float, ...] = ()
    """The inputs at which the slope has a minimum or a maximum."""

    @property
    def is_curved(self) -> bool:
        return self.reach is not None and not self.only_clamps


def clamp(low: float, high: float) -> Function:
    return Function(
        lambda _, z: z.clip(low, high),
        lambda ws, z: ws.widened(~((z <= low) | (z >= high))),
        low,
        high,
        only_clamps=True,
        thresholds=tuple(end for end in (low, high) if abs(end) < inf),
        reach=high if high < inf else None,
    )


@lru_cache(maxsize=16)
def leaky_relu(slope: float) -> Function:
    return Function(
        lambda ws, z: ws.xp.where(z < 0, z * slope, z) if slope else z.clip(min=0),
        lambda ws, z: ws.xp.where(z > 0, 1.0, ws.xp.full_like(z, slope)),
        thresholds=(0.0,),
        turns=(0.0,),
    )


def _sigmoid(ws: Workspace, z: Array) -> Array:
    small = ws.xp.exp(-abs(z))
    return ws.xp.where(z < 0, small, 1.0) / (1 + small)


def _sigmoid_slope(ws: Workspace, z: Array) -> Array:
    small = ws.xp.exp(-abs(z))
    return small / (1 + small) ** 2


def _gated(
    gate: Formula,
    gate_slope: Formula,
    turn: float,
    slope_turn: float,
    thresholds: tuple[float, ...] = (),
) -> Function:
    """Returns the function z · gate(z), for a gate that rises from 0 to 1."""

    def value(ws: Workspace, z: Array) -> Array:
        return z.clip(min=-_STRAIGHT) * gate(ws, z.clip(-_STRAIGHT, _STRAIGHT))

    def slope(ws: Workspace, z: Array) -> Array:
        z = z.clip(-_STRAIGHT, _STRAIGHT)
        return gate(ws, z) + z * gate_slope(ws, z)

    turns = {"turns": (turn,), "slope_turns": (-slope_turn, slope_turn)}
    return Function(value, slope, thresholds=thresholds, reach=3.0, **turns)  # type: ignore[arg-type]


def _tanh_argument(z: Array) -> Array:
    """Returns t such that sigmoid(t) is the gate of `gelu_tanh`, with no cancellation in its tail."""
    return 2 * _TANH_FACTOR * z * (1 + _TANH_CUBE * z * z)


def _tanh_gate_slope(ws: Workspace, z: Array) -> Array:
    return _sigmoid_slope(ws, _tanh_argument(z)) * 2 * _TANH_FACTOR * (1 + 3 * _TANH_CUBE * z * z)


FUNCTIONS = {
    "none": clamp(-inf, inf),
    "relu": clamp(0.0, inf),
    "relu6": clamp(0.0, 6.0),
    "leaky_relu": leaky_relu(0.01),
    "gelu": _gated(
        lambda ws, z: ws.normal_cdf(z),
        lambda ws, z: ws.xp.exp(-z * z / 2) / sqrt(2 * pi),
        -0.751792,
        sqrt(2),
    ),
    "gelu_tanh": _gated(
        lambda ws, z: _sigmoid(ws, _tanh_argument(z)), _tanh_gate_slope, -0.752461, 1.418504
    ),
    "silu": _gated(_sigmoid, _sigmoid_slope, -1.278465, 2.399357),
    "hardswish": _gated(
        lambda _, z: (z + 3).clip(0, 6) / 6,
        lambda ws, z: ws.widened(abs(z) < 3) / 6,
        -1.5,
        3 - 2**-50,
        (-3.0, 3.0),
    ),
    "sigmoid": Function(_sigmoid, _sigmoid_slope, 0.0, 1.0, reach=4.0, slope_turns=(0.0,)),
    "tanh": Function(
        lambda ws, z: ws.xp.tanh(z),
        lambda ws, z: 4 * _sigmoid_slope(ws, 2 * z),
        -1.0,
        1.0,
        reach=2.0,
        slope_turns=(0.0,),
    ),
}


def largest_change(
    ws: Workspace, formula: Formula, turns: tuple[float, ...], z: Array, by: Array
) -> Array:
    """Returns the most that a formula changes when z moves by up to `by`. It `turns` only there."""
    xp, middle, low, high = ws.xp, formula(ws, z), z - by, z + by
    change = xp.maximum(abs(formula(ws, low) - middle), abs(formula(ws, high) - middle))
    for turn in turns:
        at_turn = abs(formula(ws, ws.zeros((1,)) + turn) - middle)
        change = xp.where((low < turn) & (turn < high), xp.maximum(change, at_turn), change)
    return change
