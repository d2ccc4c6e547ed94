"""Selects positions along the axes of an array."""

from collections.abc import Callable, Container

import numpy as np

PositionTest = Callable[[np.ndarray, int], np.ndarray]
"""Marks some positions, given them and the size of their axis."""


def in_tail(block: int) -> PositionTest:
    """Returns the test for the positions past the last full block."""
    return lambda i, size: i >= size // block * block


def along_axis(values: np.ndarray, dim: int, ndim: int) -> np.ndarray:
    """Reshapes a vector so that it broadcasts along one of `ndim` axes."""
    return values.reshape(-1, *(1,) * (ndim - 1 - dim))


def project(mask: np.ndarray, dims: Container[int]) -> np.ndarray:
    """Reduces a mask to some of its axes, with `any` over the others."""
    return np.asarray(mask.any(tuple(dim for dim in range(mask.ndim) if dim not in dims)))
