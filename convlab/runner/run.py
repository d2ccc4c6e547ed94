"""Runs a plan on a pool or a cluster, into a summary and a result file."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from convlab.runner.plan import Options, Plan, ResultRecord
from convlab.runner.result_files.safe_writing import is_one_of
from convlab.runner.result_files.writing import ResultWriter
from convlab.runner.results import Summary
from convlab.runner.runtime import load_runtime
from convlab.runner.versions import why_outdated
from convlab.text.errors import ConvlabError, plural
from convlab.text.values import whole
from convlab.workers.cluster import Cluster
from convlab.workers.pool import Pool, cores, shared_pool

Deliver = Callable[[ResultRecord], None]
Warn = Callable[[str], None]
Out = str | os.PathLike[str] | None
Runner = Pool | Cluster


def runner_for(workers: int | None, cluster: str | None) -> Runner:
    if cluster and workers:
        raise ConvlabError("a cluster has its own workers: leave out --workers")
    return Cluster(load_runtime, cluster) if cluster else pool_of(workers)


def pool_of(workers: int | None) -> Pool:
    # Each worker costs a fork and memory, so a large machine gives each more threads instead.
    size = min(cores(), 8) if workers is None else whole("workers", workers)
    return shared_pool(load_runtime, size)


@contextmanager
def recording(
    plan: Plan,
    on_record: Deliver,
    out: Out,
    resumed: Options | None = None,
    warn: Warn = lambda _: None,
) -> Iterator[tuple[Deliver, set[int]]]:
    """Yields a function that records a row, and the numbers of the rows that `out` holds already.

    `on_record` gets old and new rows. `resumed` is the options of a run that resumes.
    """
    if out is None:
        if resumed:
            raise ConvlabError("there is nothing to resume without a result file: give --out")
        yield on_record, set()
        return
    with ResultWriter(out, plan) as file:

        def deliver(record: ResultRecord) -> None:
            file.append(record)
            on_record(record)

        done, outdated = set(), Counter[str]()
        for record in file.resume() if resumed else ():
            kernel_version = plan.kernel_versions.get(record["backend"], {})
            reason = why_outdated(record["versions"], kernel_version)
            if reason is None:
                done.add(record["row"])
                on_record(record)
            elif resumed and record["row"] in plan.numbers(resumed):
                outdated[reason] += 1
        for reason, count in outdated.items():
            warn(f"Running {plural(count, 'row')} of {out} again: {reason}.")
        yield deliver, done


def run_plan(
    plan: Plan,
    pool: Runner,
    summary: Summary,
    out: Out = None,
    resume: bool = False,
    each: Deliver = lambda _: None,
    warn: Warn = lambda _: None,
) -> None:
    """Fills `summary` as rows finish, so that it is of use after an interrupt too."""
    summary.unread = plan.sweep.unread
    if out and summary.baseline and is_one_of(Path(out), [summary.baseline.path]):
        raise ConvlabError(
            f"--out would overwrite the baseline {out}, and so accept every new failure"
        )

    def on_record(record: ResultRecord) -> None:
        summary.add(record)
        each(record)

    resumed = summary.options if resume else None
    with recording(plan, on_record, out, resumed, warn) as (deliver, done):
        pool.submit(plan.job(deliver, summary.options, done)).wait()
