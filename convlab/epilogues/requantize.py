"""The schemes by which libraries round an integer sum to a step of the output."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from convlab.problem.quantization import Quantization, fixed_point

# No 8-bit output lies this many steps from its zero point, and int64 holds every product up to here.
_MOST_STEPS = 1024


class Sums(NamedTuple):
    """Some sums, each with the channel that it belongs to. An average also has its divisor."""

    total: np.ndarray
    channel: np.ndarray
    quant: Quantization
    divisor: np.ndarray | int = 1

    @staticmethod
    def joined(parts: Sequence["Sums"]) -> "Sums":
        """Joins sums that have the same quantization."""
        total = np.concatenate([part.total for part in parts])
        channel = np.concatenate([part.channel for part in parts])
        divisor = np.concatenate(
            [np.broadcast_to(part.divisor, part.total.shape) for part in parts]
        )
        return Sums(total, channel, parts[0].quant, divisor)

    def at(self, chosen: np.ndarray) -> "Sums":
        divisor = self.divisor if isinstance(self.divisor, int) else self.divisor[chosen]
        return Sums(self.total[chosen], self.channel[chosen], self.quant, divisor)

    @property
    def multiplier(self) -> np.ndarray:
        return self.quant.real_multiplier[self.channel] / self.divisor

    @property
    def real(self) -> np.ndarray:
        """The true outputs in steps from the zero point, before they are rounded and clamped."""
        return self.total / self.divisor * self.quant.real_multiplier[self.channel]


Rounding = Callable[[Sums], np.ndarray]
"""Gives steps from the output's zero point, before they are clamped."""


def _float_product(sums: Sums, by_reciprocal: bool = False) -> np.ndarray:
    """Libraries divide by the output's scale, or multiply by its reciprocal. The last bit can differ."""
    quant = sums.quant
    product = np.float32(quant.x_scale) * quant.weight_scale[sums.channel]
    divisor = np.float32(quant.out_scale)
    multiplier = product * (1 / divisor) if by_reciprocal else product / divisor
    return sums.total.astype(np.float32) * (multiplier / np.float32(sums.divisor))


def _zero_point_first(sums: Sums) -> np.ndarray:
    zero = sums.quant.out_zero_point
    return np.rint(_float_product(sums) + np.float32(zero)) - zero


def _integers(sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns A, q and e as int64."""
    most = np.ceil(_MOST_STEPS / sums.multiplier)
    q, e = fixed_point(sums.multiplier)
    return np.rint(sums.total.clip(-most, most)).astype(np.int64), q, e.clip(-31, 30)


def power_of_two_in(divisor: np.ndarray | int) -> np.ndarray:
    """Returns the largest power of two that is not above a divisor.

    LiteRT's MEAN takes that from its shift, and the rest of the divisor from q.
    """
    return np.asarray(1 << np.frexp(divisor)[1].astype(np.int64) - 1)


def _single(sums: Sums) -> np.ndarray:
    total, q, e = _integers(sums)
    return (total * q + (1 << 30 - e)) >> 31 - e


def _double(sums: Sums, ties_up: bool = False, divides_q: bool = False) -> np.ndarray:
    total, q, e = _integers(sums)
    if divides_q:
        power = power_of_two_in(sums.divisor)
        q, e = fixed_point(sums.quant.real_multiplier[sums.channel] / power)
        q, e = q * power // sums.divisor, e.clip(-31, 30)
    high, right = ((total << e.clip(min=0)) * q + (1 << 30)) >> 31, (-e).clip(min=0)
    half = (1 << right) >> 1
    return (high + half) >> right if ties_up else np.sign(high) * ((abs(high) + half) >> right)


def _ties_away(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.floor(abs(values) + 0.5)


def _ties_away_with_zero_point(sums: Sums) -> np.ndarray:
    return _ties_away(sums.real + sums.quant.out_zero_point) - sums.quant.out_zero_point


Schemes = Mapping[str, tuple[Rounding, ...]]
"""Each scheme's name, and the ways in which it is written. Most have one."""

SCHEMES: Schemes = {
    "float": (
        lambda sums: np.rint(_float_product(sums)),
        lambda sums: np.rint(_float_product(sums, by_reciprocal=True)),
    ),
    "single": (_single,),
    "double": (_double,),
}
"""The values of the setting `requantize`."""
VARIANTS: Schemes = {
    "float with the zero point added first": (_zero_point_first,),
    "double with ties up": (lambda sums: _double(sums, ties_up=True),),
    "double with the divisor folded into q": (lambda sums: _double(sums, divides_q=True),),
    "nearest with ties to even": (lambda sums: np.rint(sums.real),),
    "nearest with ties away from zero": (lambda sums: _ties_away(sums.real),),
    "nearest with ties away from the integer 0": (_ties_away_with_zero_point,),
}
"""Other honest ways to round, which a kernel is said to follow if it follows none of `SCHEMES`."""
AVERAGE_RULES = (
    "nearest with ties away from the integer 0",
    "float with the zero point added first",
    "float",
)
"""How the averages of LiteRT, of torch and ONNX Runtime, and of QNNPACK round."""


def first_rounding(multiplier: np.ndarray) -> np.ndarray:
    """Returns by how many steps the first of the two roundings of `double` can move an output."""
    # A fraction that rounds up to 1 raises the exponent.
    e = np.frexp(multiplier * (1 + 2.0**-32))[1]
    return np.ldexp(0.5 * (e < 0), e)
