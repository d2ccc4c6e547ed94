"""Traces a result back to one factor: which of its elements feed which elements of the result."""

import numpy as np

from convlab import reference
from convlab.problem.case import Case
from convlab.problem.tensors import SHAPED_LIKE
from convlab.reference.block import Tensors
from convlab.reference.workspace import Array


def factor_gradient(
    case: Case, direction: str, operand: str, tensors: Tensors, coefficients: Array
) -> Array:
    """Returns the gradient of Σ coefficients · result by one factor, before any activation.

    A convolution is linear in each of x, the weight and dy, so this is another of its directions.
    The same holds for any operator that `is_linear`.
    """
    if direction == "backward_bias":
        return np.broadcast_to(coefficients.reshape(-1, *(1,) * case.rank), case.output_shape)
    other = next(name for name, like in SHAPED_LIKE.items() if like == operand)
    return reference.assembled(
        case.linear_part, other, {**tensors, SHAPED_LIKE[direction]: coefficients}
    )
