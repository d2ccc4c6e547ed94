"""Where a checked row's time goes, in microseconds, in one worker of one thread."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import convlab
from benchmarks.sweeps import best, suites
from convlab import reference
from convlab.problem.row import Row
from convlab.runner.request import Check
from convlab.runner.runtime import load_runtime
from convlab.runner.tasks import trial_for
from convlab.workers.job import Crash, Task
from convlab.workers.pool import Pool

_MOST_BYTES = 100_000_000


def matmul_flops(side: int) -> float:
    square = np.ones((side, side))
    return 2 * side**3 / best(lambda: square @ square, 0.5)


def stages(row: Row) -> list[float]:
    """Times the kernel, the reference's values, the budget with the comparison, and the rest."""
    request = Check(row.case, row.settings)
    trial = trial_for(request)
    inputs = trial.inputs.draw()
    outcome = trial.run(inputs)

    def values() -> None:
        with reference.quiet():
            for _ in trial.references.blocks(inputs):
                pass

    kernel = min(trial.run(inputs).time_ms or 0 for _ in range(3)) / 1e3
    works = (values, trial.references.as_run(inputs, outcome).grade, request)
    wanted, tallied, whole = (best(work, 0.02) for work in works)
    return [kernel, wanted, tallied - wanted, whole - tallied - kernel]


def measure(quick: bool) -> Iterator[str]:
    yield "| Suite | Direction | Kernel | Reference | of which matmul | Budget | Rest |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    worker = Pool(load_runtime, 1, threads=1).session()

    def call[T](work: Callable[[], T]) -> T:
        answer = worker.call(Task(work, 60))
        assert not isinstance(answer, Crash), answer
        return answer

    rate = call(partial(matmul_flops, 1000))
    for name, direction, cells in suites(quick):
        rows = convlab.cases(name, direction=direction, device="cpu")
        rows = [row for row in rows if row.bytes < _MOST_BYTES]
        each = [call(partial(stages, row)) for row in rows]
        kernel, wanted, *others = 1e6 * np.mean(each, 0)
        matmul = (
            1e6 * np.mean([row.case.flops * row.case.operator.has_weight for row in rows]) / rate
        )
        yield cells + "".join(f" {figure:,.0f} |" for figure in (kernel, wanted, matmul, *others))
    worker.close()
