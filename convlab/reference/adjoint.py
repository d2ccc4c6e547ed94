"""Traces a result back to one factor: which of its elements feed which elements of the result."""

from convlab import reference
from convlab.problem.case import Case
from convlab.reference.block import Tensors
from convlab.reference.workspace import Array

# The tensor that has the shape of each direction's result.
SHAPED_LIKE = {"forward": "dy", "backward_data": "x", "backward_weight": "weight"}


def factor_gradient(
    case: Case, direction: str, role: str, tensors: Tensors, coefficients: Array
) -> Array:
    """Returns the gradient of Σ coefficients · result by one factor, before any activation.

    A convolution is linear in each of x, the weight and dy, so this is another of its directions.
    That holds for an average and for Winograd's transform too, but not for a maximum.
    """
    plain = case.replace(bias=False, activation="none")
    other = next(name for name, like in SHAPED_LIKE.items() if like == role)
    return reference.assembled(plain, other, {**tensors, SHAPED_LIKE[direction]: coefficients})
