"""The reference alone, beside torch in float64, each on one thread."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits

import convlab
from benchmarks import baseline
from benchmarks.sweeps import best

_DENSE = "op = conv; batch = 8; channels = 96; size = (30, 30); kernel = 3; padding = 1"
_POOL = "batch = 2; channels = 16; size = (50, 50, 50); kernel = 3; padding = 1"
CASES = {
    "Dense 3×3": _DENSE,
    "Pointwise": "op = conv; batch = 8; channels = 192; size = (30, 30); kernel = 1",
    "Depthwise": f"{_DENSE}; groups = 96",
    "3-D": "op = conv; batch = 2; channels = 12; size = (20, 30, 30); kernel = 3; padding = 1",
    "Data gradient": f"{_DENSE}; direction = backward_data",
    "Weight gradient": f"{_DENSE}; direction = backward_weight",
    "Large max pooling": f"op = max_pool; {_POOL}",
    "Large average pooling": f"op = avg_pool; {_POOL}",
}


def measure(quick: bool) -> Iterator[str]:
    yield "| Case | torch float64 (ms) | Reference (ms) | Ratio |\n|---|--:|--:|--:|"
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for name, text in CASES.items():
        (row,) = convlab.cases(text)
        tensors: dict[str, Any] = baseline.draw(row)
        wide = {role: tensor.double() for role, tensor in tensors.items()}
        with threadpool_limits(1):
            ours = best(
                partial(convlab.expected, row.case, direction=row.settings.direction, **tensors), 1
            )
            theirs = best(partial(baseline.compute, row, wide), 1)
        yield f"| {name} | {1e3 * theirs:.3g} | {1e3 * ours:.3g} | {theirs / ours:.1f}× |"
    torch.set_num_threads(threads)
