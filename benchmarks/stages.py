"""Where a checked row's time goes, on one thread and with no other process in the way."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import convlab
from benchmarks.sweeps import best, suites
from convlab import reference
from convlab.row import Row
from convlab.runner.request import Request
from convlab.runner.tasks import check, trial_for

_MOST_BYTES = 100_000_000


def _matmul_flops() -> float:
    square = np.ones((1000, 1000))
    return 2e9 / best(lambda: square @ square, 0.5)


def _stages(row: Row) -> list[float]:
    """Seconds of the kernel, the reference's values, the budget with the comparison, and the rest."""
    request = Request(row.case, row.settings)
    trial = trial_for(request)
    inputs = trial.draw(row.settings.fill)
    outcome = trial.run(inputs)

    def values() -> None:
        with reference.quiet():
            for _ in trial.blocks(inputs):
                pass

    kernel = min(trial.run(inputs).time_ms or 0 for _ in range(3)) / 1e3
    works = (values, partial(trial.tally, inputs, outcome), partial(check, request))
    wanted, tallied, whole = (best(work, 0.02) for work in works)
    return [kernel, wanted, tallied - wanted, whole - tallied - kernel]


def measure(quick: bool) -> Iterator[str]:
    yield "| Suite | Direction | Kernel | Reference | of which matmul | Budget | Rest |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        rate = _matmul_flops()
        for name, direction, cells in suites(quick):
            rows = convlab.cases(name, direction=direction, device="cpu")
            rows = [row for row in rows if row.bytes < _MOST_BYTES]
            kernel, *others = 1e6 * np.mean(list(map(_stages, rows)), 0)
            matmul = 1e6 * np.mean([row.case.flops * row.case.is_conv for row in rows]) / rate
            figures = (kernel, others[0], matmul, *others[1:])
            yield cells + "".join(f" {figure:,.0f} |" for figure in figures)
    torch.set_num_threads(threads)
