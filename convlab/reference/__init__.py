"""Computes the true result in float64, a block at a time. It shares no arithmetic with any backend.

The judge grades each cache-sized block as it comes, so no float64 copy of a large tensor exists.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

import numpy as np

from convlab.problem.case import Case
from convlab.reference.block import Blocks, Tensors
from convlab.reference.workspace import HOST, Array, Workspace


def blocks(case: Case, direction: str, tensors: Tensors, ws: Workspace = HOST) -> Blocks:
    """Yields the result in blocks that cover it once. Use them under `quiet()`."""
    if direction == "forward":
        yield from forward(case, tensors, ws)
    else:
        dy = gradient_of_sums(ws, case, direction, tensors)
        yield from case.operator_in(direction).reference(ws, case, direction, {**tensors, "dy": dy})


def forward(case: Case, tensors: Tensors, ws: Workspace, before: str = "") -> Blocks:
    """Yields the output in blocks, or the values that enter the epilogue of the field `before`."""
    epilogues = list(takewhile(lambda epilogue: epilogue.field != before, case.epilogues))
    for block in case.operator.reference(ws, case, "forward", tensors):
        for epilogue in epilogues:
            block = epilogue.forward(ws, case, tensors, block)
        yield block


def gradient_of_sums(ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Array:
    """Returns `dy` after it has passed back through the epilogues, or as far as the bias."""
    dy = tensors["dy"]
    for epilogue in reversed(case.epilogues):
        if (direction, epilogue.field) == ("backward_bias", "bias"):
            break
        dy = epilogue.gradient(ws, case, tensors, dy, forward(case, tensors, ws, epilogue.field))
    return dy


@contextmanager
def quiet() -> Iterator[None]:
    """Silences NumPy's warnings about NaN and infinity, which are ordinary data here."""
    with np.errstate(all="ignore"):
        # NumPy copies rows shorter than its buffer before it works on them. This is undone on exit.
        np.setbufsize(512)
        yield


def assembled(case: Case, direction: str, tensors: Tensors, ws: Workspace = HOST) -> Array:
    """Returns the whole result as a float64 NumPy array."""
    result = np.empty(case.result_shape(direction))
    with quiet():
        for block in blocks(case, direction, tensors, ws):
            result[block.index] = ws.to_host(block.value)
    return result
