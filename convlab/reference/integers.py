"""The exact sums of a quantized row, before its bias and its requantization."""

from dataclasses import replace
from math import prod

import numpy as np

from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.reference.block import Blocks, Tensors
from convlab.reference.workspace import FOR_SMALL_INTEGERS, HOST, Array, Centred, Workspace


def weight_zero_points(case: Case, quant: Quantization) -> Array:
    """Returns the weight's zero point, or those of its filters in a shape that broadcasts over it."""
    if np.ndim(zero := quant.weight_zero_point) == 0:
        return zero
    taps = (1,) * case.rank
    if case.operator.windows != "transposed":
        return zero.reshape(-1, 1, *taps)
    return zero.reshape(case.groups, -1, *taps).repeat(case.channels // case.groups, 0)


def centred(case: Case, tensors: Tensors, quant: Quantization) -> dict[str, Array]:
    """Returns the factors of a sum, each less its zero point."""
    factors = {"x": Centred(tensors["x"], quant.x_zero_point)}
    if case.operator.has_weight:
        weight, zero = tensors["weight"], weight_zero_points(case, quant)
        if np.ndim(zero):
            return factors | {"weight": HOST.read(weight) - zero}
        factors["weight"] = Centred(weight, zero) if zero else weight
    return factors


def largest_term(case: Case, tensors: Tensors, quant: Quantization) -> int:
    """Returns a bound on the size of one term of a sum."""
    zeros = {"x": quant.x_zero_point, "weight": quant.weight_zero_point}

    def largest(name: str) -> int:
        low, high = int(tensors[name].min()), int(tensors[name].max())
        return max(high - int(np.min(zeros[name])), int(np.max(zeros[name])) - low)

    return prod(map(largest, case.operator.factors("forward")))


def sums(case: Case, factors: Tensors, term_bound: int, ws: Workspace = HOST) -> Blocks:
    """Yields Σ(x - zx)(w - zw), or a window's mean or maximum of x - zx, in blocks on the host.

    Floating point holds these integers exactly: in float32 up to 2²⁴, and else in float64.
    """
    if ws is HOST and case.operator.has_weight:
        # Every tap counts here, since windows of a transposed convolution may hold more than usual.
        most_terms = case.channels // case.groups * prod(case.kernel)
        ws = FOR_SMALL_INTEGERS if most_terms * term_bound <= 2**24 else ws
    for block in case.operator.reference(ws, case, "forward", factors):
        yield replace(block, value=ws.to_host(block.value), norm=None)
