"""Where a checked row's time goes, in microseconds, in one worker of one thread."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import convlab
from benchmarks.sweeps import best, suites
from convlab import reference
from convlab.problem.row import Row
from convlab.runner.request import Request
from convlab.runner.tasks import check, trial_for
from convlab.workers.job import Task
from convlab.workers.pool import Pool

_MOST_BYTES = 100_000_000


def matmul_flops(side: int) -> float:
    square = np.ones((side, side))
    return 2 * side**3 / best(lambda: square @ square, 0.5)


def stages(row: Row) -> list[float]:
    """Seconds of the kernel, the reference's values, the budget with the comparison, and the rest."""
    request = Request(row.case, row.settings)
    trial = trial_for(request)
    inputs = trial.inputs.draw()
    outcome = trial.run(inputs)

    def values() -> None:
        with reference.quiet():
            for _ in trial.references.blocks(inputs):
                pass

    kernel = min(trial.run(inputs).time_ms or 0 for _ in range(3)) / 1e3
    works = (values, trial.references.as_run(inputs, outcome).grade, partial(check, request))
    wanted, tallied, whole = (best(work, 0.02) for work in works)
    return [kernel, wanted, tallied - wanted, whole - tallied - kernel]


def measure(quick: bool) -> Iterator[str]:
    yield "| Suite | Direction | Kernel | Reference | of which matmul | Budget | Rest |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    worker = Pool(1, threads=1).session()
    rate = worker.call("benchmarks.stages:matmul_flops", Task(1000, 60))
    for name, direction, cells in suites(quick):
        rows = convlab.cases(name, direction=direction, device="cpu")
        rows = [row for row in rows if row.bytes < _MOST_BYTES]
        each = [worker.call("benchmarks.stages:stages", Task(row, 60)) for row in rows]
        kernel, wanted, *others = 1e6 * np.mean(each, 0)
        matmul = (
            1e6 * np.mean([row.case.flops * row.case.operator.has_weight for row in rows]) / rate
        )
        yield cells + "".join(f" {figure:,.0f} |" for figure in (kernel, wanted, matmul, *others))
    worker.close()
