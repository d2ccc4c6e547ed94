"""Where a sum lies so near an activation's threshold that rounding decides whether a gradient passes."""

from collections.abc import Iterator

from convlab import reference
from convlab.epilogues.activations import ACTIVATION_RANGES
from convlab.judge.budget import Budget
from convlab.problem.case import Case
from convlab.reference.block import Tensors
from convlab.reference.workspace import Array, Index, Workspace


def near_thresholds(
    case: Case, tensors: Tensors, ws: Workspace, margin: Budget
) -> Iterator[tuple[Index, Array]]:
    low, high = ACTIVATION_RANGES[case.activation]
    with reference.quiet():
        for block in reference.forward(case, tensors, ws, before="activation"):
            room = margin.of(block, block.value)
            near = (abs(block.value - low) <= room) | (abs(block.value - high) <= room)
            # Libraries do not agree on whether a gradient passes at NaN.
            yield block.index, near | ~ws.xp.isfinite(block.value)
