"""Quantized results from nested loops and Python's own integers and fractions."""

from fractions import Fraction
from math import floor, frexp

import numpy as np
from oracles import loops

import convlab


def fixed_point(multiplier):
    fraction, e = frexp(multiplier)
    q = floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    return (q // 2, e + 1) if q == 2**31 else (q, e)


def rounded(total, multiplier, scheme):
    q, e = fixed_point(multiplier)
    if scheme == "float":
        return round(float(np.float32(total) * np.float32(multiplier)))
    if scheme == "single":
        return floor(Fraction(total * q, 2 ** (31 - e)) + Fraction(1, 2))
    if scheme == "double":
        high = floor(Fraction(total * 2 ** max(e, 0) * q, 2**31) + Fraction(1, 2))
        size = floor(Fraction(abs(high), 2 ** max(-e, 0)) + Fraction(1, 2))
        return size if high > 0 else -size
    return round(total * Fraction(multiplier))


def finished(steps, case, quant, dtype):
    """Adds the zero point and clamps."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    low = low if case.activation == "none" else quant.out_zero_point
    if case.activation == "relu6":
        high = min(high, quant.out_zero_point + round(6 / quant.out_scale))
    return np.clip(steps + quant.out_zero_point, low, high).astype(dtype)


def multipliers(quant):
    return [quant.x_scale * float(scale) / quant.out_scale for scale in quant.weight_scale]


def by_loops(case, x, weight, bias, quant, dtype, scheme="any"):
    x = x.astype(float) - quant.x_zero_point
    if weight is None:
        return finished(np.rint(loops(case, x) * multipliers(quant)[0]), case, quant, dtype)
    plain = case.replace(activation="none")
    sums = loops(plain, x, weight.astype(float) - quant.weight_zero_point, bias)
    steps, each = np.zeros(sums.shape), multipliers(quant)
    for at in np.ndindex(sums.shape):
        steps[at] = rounded(int(sums[at]), each[at[1]], "any" if dtype == "int32" else scheme)
    return finished(steps, case, quant, dtype)


def kernel_that(rounds=np.rint, edit=lambda sums: sums):
    """Returns a quick kernel, on convlab's floating-point reference, with its own last steps."""

    @convlab.kernel(arrays="numpy")
    def kernel(case, x, weight, bias, quant, out_dtype):
        centred = {"x": x - np.float64(quant.x_zero_point)}
        if weight is not None:
            centred |= {"weight": weight - np.float64(quant.weight_zero_point), "bias": bias}
        sums = edit(convlab.expected(case.replace(activation="none"), **centred))
        real = sums * np.reshape(multipliers(quant), (-1, *(1,) * case.rank))
        return finished(rounds(real), case, quant, out_dtype)

    return kernel
