"""Faults missed and false alarms: convlab beside `assert_close` and `allclose(1e-2)`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import convlab
from convlab.backends.faults import FAULTS
from convlab.backends.protocol.load import load
from convlab.judge.decide import decide
from convlab.judge.inputs import Recipe
from convlab.judge.trial import Trial
from convlab.row import Row

DTYPES = ("float32", "float16", "bfloat16")
LOSE_BITS = ("fault_half_sum", "fault_tf32_inputs")
STRUCTURAL = tuple(name for name in FAULTS if name not in LOSE_BITS)
RIGHT = ("torch", "torch_native", "im2col", "winograd", "fft")
SWEEP = """
op = conv; batch = 2; channels, out_channels, groups = [(3, 5, 1), (8, 8, 2), (256, 4, 1)]
size = (9, 12); kernel, dilation = [(3, 1), ((2, 3), 2)]; stride = [1, 2]; padding = [0, same]
---
op = conv; channels = 6; size = (7, 9); kernel = 3; padding = 1; bias = true; activation = [none, relu]
---
op = conv; batch = 2; channels = 4; size = (8, 10); kernel = 3; stride = 2; padding = same; groups = 2
direction = [backward_data, backward_weight]
---
op = conv_transpose; channels = 4; size = (5, 6); kernel = 3; stride = 2; padding = [0, same]
---
op = [max_pool, avg_pool]; batch = 2; channels = 5; size = (10, 12); kernel = 3; stride = [1, 2]
padding = [0, 1]; ceil = true; indices = true
---
op = [max_pool, avg_pool]; channels = 4; size = (9, 9); kernel = 2; direction = backward_data
---
op = winograd_output; batch = 2; channels = 6; size = (9, 12); kernel = 3; tile = [2, 4]; bias = true
"""


def changes_answer(row: Row) -> bool:
    """Whether a faulty kernel differs from torch's in float64, on any of several inputs."""
    settings = replace(row.settings, dtype="float64", device="cpu")
    faulty, right = (Trial(row.case, settings, load(name)) for name in (settings.backend, "torch"))
    for fill in ("uniform", "negative", "rising", "falling", "ones"):
        recipes = dict.fromkeys(row.case.tensor_shapes(settings.direction), Recipe("uniform"))
        inputs = right.draw(recipes | {"x": Recipe(fill)})
        a, b = faulty.run(inputs), right.run(inputs)
        if not torch.allclose(a.values, b.values, rtol=1e-9, atol=1e-9):
            return True
        if fill == "uniform" and b.indices is not None and not np.array_equal(a.indices, b.indices):  # type: ignore[arg-type]
            return True
    return False


def alarms(row: Row) -> dict[str, bool] | None:
    """Which of the three checks call a run wrong. None if the backend declines."""
    settings = replace(row.settings, device="cpu")
    trial = Trial(row.case, settings, load(settings.backend))
    inputs = trial.draw(settings.fill)
    try:
        got = trial.run(inputs)
    except NotImplementedError:
        return None
    wide = Trial(row.case, replace(settings, dtype="float64"), load("torch"))
    want = wide.run(wide.placed({name: t.double() for name, t in inputs.tensors.items()}))
    values = want.values.to(got.values.dtype)
    indices = want.indices is not None and not np.array_equal(got.indices, want.indices)  # type: ignore[arg-type]
    try:
        torch.testing.assert_close(got.values, values)
        close = True
    except AssertionError:
        close = False
    return {
        "convlab": decide(trial).verdict == "wrong",
        "`assert_close`": indices or not close,
        "`allclose`, 1e-2": indices or not torch.allclose(got.values, values, 1e-2, 1e-2),
    }


def measure(quick: bool) -> Iterator[str]:
    # On cases this small, torch's threads and NumPy's only get in each other's way.
    with threadpool_limits(1):
        yield from _table()


def _table() -> Iterator[str]:
    yield "| Runs | dtype | Count | convlab | `assert_close` | `allclose`, 1e-2 |\n|---|---|--:|--:|--:|--:|"
    for title, faulty in (("Faulty, missed", True), ("Right, called wrong", False)):
        for dtype in DTYPES:
            errors, count = Counter[str](), 0
            for row in convlab.cases(SWEEP, backend=STRUCTURAL if faulty else RIGHT, dtype=dtype):
                if (not faulty or changes_answer(row)) and (found := alarms(row)):
                    count += 1
                    errors.update({name: int(alarm != faulty) for name, alarm in found.items()})
            yield f"| {title} | {dtype} | {count} | {' | '.join(map(str, errors.values()))} |"
