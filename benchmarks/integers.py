"""Quantized rows: planted faults and honest schemes beside "within ±1", and the time of a check."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median

from threadpoolctl import threadpool_limits

import convlab
from benchmarks.sweeps import once
from convlab.backends._load import load
from convlab.backends.faults import INTEGER_FAULTS
from convlab.judge.decide import decide
from convlab.judge.integers.plan import IntegerPlan
from convlab.judge.trial import Trial
from convlab.kernels.call import Call, KernelOutput
from convlab.problem.row import Row

SWEEP = "edge-cases-int8"
HONEST = {
    **{f"im2col, {name}": ("im2col", name) for name in ("float", "single", "double")},
    **{name: (name, "any") for name in ("litert", "litert_reference")},
}
_ROUNDS = 15


def _trial(row: Row, backend: str, requantize: str = "any") -> Trial:
    """Returns a trial under `any` whose kernel follows a scheme, and gets every set of inputs."""
    kernel = load(backend).for_settings(row.settings)

    def run(call: Call) -> KernelOutput:
        return kernel.run(replace(call, settings=replace(call.settings, requantize=requantize)))

    return Trial(row.case, row.settings, replace(kernel, run=run, guarded=True))


def largest_differences(trial: Trial, row: Row) -> Iterator[int]:
    """Yields how far a kernel is from im2col, first on the row's own inputs and then on all others."""
    right = _trial(row, "im2col")
    for source in (None, *IntegerPlan(row.case, row.settings).all_sets()):
        inputs = trial.inputs.draw(source)
        yield int((trial.run(inputs).values.long() - right.run(inputs).values).abs().max())


def alarms(backend: str, requantize: str = "any") -> Counter[str]:
    """Counts the rows that are run, those whose result differs at all, and those that each test fails."""
    counts = Counter[str]()
    for row in convlab.cases(SWEEP, device="cpu"):
        try:
            trial = _trial(row, backend, requantize)
            differences = list(largest_differences(trial, row))
        except NotImplementedError:
            continue
        counts["rows"] += 1
        counts["differs"] += any(differences)
        counts["convlab"] += not decide(trial).passed
        counts["±1"] += differences[0] > 1
        counts["equality"] += differences[0] > 0
    return counts


def measure(quick: bool) -> Iterator[str]:
    with threadpool_limits(1):
        yield "| Fault | Rows that it changes | Missed by convlab | Missed by ±1 |\n|---|--:|--:|--:|"
        for fault in INTEGER_FAULTS:
            found = alarms(fault)
            missed = (found["differs"] - found[test] for test in ("convlab", "±1"))
            yield f"| `{fault}` | {found['differs']} | {' | '.join(map(str, missed))} |"
        yield "\n| Honest kernel | Rows | Failed by convlab | By ±1 | By equality |\n|---|--:|--:|--:|--:|"
        for name, kernel in HONEST.items():
            found = alarms(*kernel)
            yield f"| {name} | {' | '.join(str(found[n]) for n in ('rows', 'convlab', '±1', 'equality'))} |"
    yield "\n| Backend | `mobilenet` (s) | `mobilenet-int8` (s) |\n|---|--:|--:|"
    for backend in ("torch", "onnxruntime", "litert"):
        # The two take turns, so that a busy moment slows both.
        rounds = [
            [
                once(partial(convlab.run, name, backend=backend, device="cpu"))
                for name in ("mobilenet", "mobilenet-int8")
            ]
            for _ in range(_ROUNDS)
        ]
        yield f"| `{backend}` | {' | '.join(f'{median(times):.3f}' for times in zip(*rounds, strict=True))} |"
