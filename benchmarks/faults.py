"""Faults missed and false alarms: convlab beside `assert_close` and `allclose(1e-2)`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import convlab
from convlab.backends._load import load
from convlab.backends.faults import STRUCTURAL_FAULTS
from convlab.judge.decide import decide
from convlab.judge.trial import Trial
from convlab.problem.row import Row

DTYPES = ("float32", "float16", "bfloat16")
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
_CONV = "op = conv; batch = 2; channels = [6, 40]; out_channels = 5; size = (7, 9); kernel = [1, 3]"
_EVERY_WAY = "direction = [forward, backward_data, backward_weight]"
_BOTH_WAYS = "direction = [forward, backward_data]"
_WINDOWS = "channels = 3; size = (8, 10); kernel = [2, 3]; stride = [1, 2]"
_EVERY_OP = f"{_CONV}\n---\nop = [conv_transpose, max_pool, avg_pool]; {_WINDOWS}"
VALUE_SWEEPS = {
    "fault_clamped_result": f"{_CONV}; {_EVERY_WAY}\n---\nop = [max_pool, avg_pool]; {_WINDOWS}; {_BOTH_WAYS}",
    "fault_clamped_input": _EVERY_OP,
    "fault_wrapped_result": _EVERY_OP,
    "fault_flushed_input": _EVERY_OP,
    "fault_flushed_weight": f"{_CONV}; {_EVERY_WAY}",
    "fault_fixed_point": _EVERY_OP,
    "fault_activation_per_block": f"{_CONV}; activation = [relu, relu6]; {_EVERY_WAY}",
    "fault_relu_for_relu6": f"{_CONV}; activation = relu6; {_EVERY_WAY}",
    "fault_relu6_for_relu": f"{_CONV}; activation = relu; {_EVERY_WAY}",
    "fault_finite_minimum": f"op = max_pool; {_WINDOWS}; {_BOTH_WAYS}",
    "fault_zeros_not_counted": f"op = avg_pool; {_WINDOWS}; {_BOTH_WAYS}",
    "fault_negative_input_skipped": _EVERY_OP,
    "fault_no_bias_on_zeros": f"{_CONV}; bias = true; activation = [none, relu]",
}
"""For each fault that depends on values, rows on which some inputs bring it out."""


_FUSED = "op = [conv, conv_transpose]; batch = 2; channels = 6; out_channels = 5; size = (7, 9); kernel = 3"
FEATURE_SWEEPS = {
    "fault_no_scale": f"{_FUSED}; channel_scale = true; activation = [none, silu]; {_EVERY_WAY}",
    "fault_scale_after_bias": f"{_FUSED}; channel_scale = true; bias = true; activation = [none, relu, tanh]",
    "fault_no_residual": f"{_FUSED}; residual = true; activation = [none, relu6, sigmoid]",
    "fault_residual_after_activation": f"{_FUSED}; residual = true; activation = [relu, gelu, hardswish]",
    "fault_other_gelu": f"{_CONV}; activation = [gelu, gelu_tanh]",
    "fault_default_slope": f"{_FUSED}; activation = leaky_relu; leaky_slope = 1/10; {_EVERY_WAY}",
    "fault_overflowing_tanh": f"{_FUSED}; activation = tanh; {_EVERY_WAY}",
    "fault_first_image_bias_gradient": f"{_FUSED}; bias = true; activation = [none, relu, gelu]; "
    "direction = backward_bias",
    "fault_adaptive_window_index": "op = adaptive_max_pool; channels = 3; size = [(9, 13), (8, 8)]; "
    "out_size = [2, (3, 4)]; indices = true",
    "fault_oihw_weight": f"{_FUSED}; weight_layout = [ohwi, hwio]; {_BOTH_WAYS}",
    "fault_dense_input": f"{_FUSED}; buffers = strided; layout = [channels_first, channels_last]",
    "fault_aligned_loads": f"{_FUSED}; buffers = misaligned; layout = [channels_first, channels_last]",
}
"""The same for the faults that need a field or a setting."""


def changes_answer(row: Row) -> bool:
    """Whether a faulty kernel differs from torch's in float64, on any of several inputs."""
    settings = replace(row.settings, dtype="float64", device="cpu", fill="uniform")
    faulty, right = (Trial(row.case, settings, load(name)) for name in (settings.backend, "torch"))
    for fill in ("uniform", "negative", "rising", "falling", "ones"):
        inputs = right.inputs.draw(right.inputs.main.with_fills(fill, x=fill))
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
    inputs = trial.inputs.draw()
    try:
        got = trial.run(inputs)
    except NotImplementedError:
        return None
    wide = Trial(row.case, replace(settings, dtype="float64"), load("torch"))
    want = wide.run(wide.inputs.prepare({name: t.double() for name, t in inputs.tensors.items()}))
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
    for title, rows_for in (
        ("Structural faults, missed", _structural),
        ("Faults that depend on values, missed", partial(_on_own_rows, VALUE_SWEEPS)),
        ("Faults of epilogues and memory, missed", partial(_on_own_rows, FEATURE_SWEEPS)),
        ("Right, called wrong", _right),
    ):
        for dtype in DTYPES:
            errors, count, faulty = Counter[str](), 0, rows_for is not _right
            for found in filter(None, map(alarms, rows_for(dtype))):
                count += 1
                errors.update({name: int(alarm != faulty) for name, alarm in found.items()})
            yield f"| {title} | {dtype} | {count} | {' | '.join(map(str, errors.values()))} |"


def _structural(dtype: str) -> Iterable[Row]:
    rows = convlab.cases(SWEEP, backend=list(STRUCTURAL_FAULTS), dtype=dtype)
    return filter(changes_answer, rows)


def _on_own_rows(sweeps: dict[str, str], dtype: str) -> Iterable[Row]:
    for fault, sweep in sweeps.items():
        yield from convlab.cases(sweep, backend=fault, dtype=dtype)


def _right(dtype: str) -> Iterable[Row]:
    return convlab.cases(SWEEP, backend=RIGHT, dtype=dtype)
