"""A whole run: the plan on a pool, into a summary and a result file."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convlab.runner.plan import Options, Plan, ResultRecord
from convlab.runner.result_files.writing import ResultWriter
from convlab.runner.results import Results, Summary
from convlab.runner.versions import why_outdated
from convlab.text.errors import ConvlabError, plural
from convlab.text.values import whole
from convlab.workers.cluster import Cluster
from convlab.workers.job import Runner
from convlab.workers.pool import Pool, default_workers, shared_pool

Deliver = Callable[[ResultRecord], None]
Tell = Callable[[str], None]


def runner_for(workers: int | None, cluster: str | None) -> Pool | Cluster:
    if cluster and workers:
        raise ConvlabError("a cluster has its own workers: leave out --workers")
    return Cluster(cluster) if cluster else pool_of(workers)


def pool_of(workers: int | None) -> Pool:
    return shared_pool(default_workers() if workers is None else whole("workers", workers))


@contextmanager
def recording(
    plan: Plan,
    seen: Deliver,
    out: str | os.PathLike[str] | None,
    resumed: Options | None = None,
    tell: Tell = lambda _: None,
) -> Iterator[tuple[Deliver, set[int]]]:
    """Where to deliver each row, and the rows that `out` holds already. `seen` gets both kinds.

    `resumed` holds the options of a run that resumes. `tell` is told which rows are run again.
    """
    if out is None:
        if resumed:
            raise ConvlabError("there is nothing to resume without a result file: give --out")
        yield seen, set()
        return
    with ResultWriter(out, plan) as file:

        def deliver(record: ResultRecord) -> None:
            file.append(record)
            seen(record)

        done, outdated = set(), Counter[str]()
        for record in file.resume() if resumed else ():
            reason = why_outdated(record["versions"], plan.kernel_version(record["backend"]))
            if reason is None:
                done.add(record["row"])
                seen(record)
            elif resumed and record["row"] in plan.numbers(resumed):
                outdated[reason] += 1
        for reason, count in outdated.items():
            tell(f"Running {plural(count, 'row')} of {out} again: {reason}.")
        yield deliver, done


def run_plan(
    plan: Plan,
    pool: Runner,
    summary: Summary,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    each: Deliver = lambda _: None,
    tell: Tell = lambda _: None,
) -> None:
    """`summary` is filled as rows finish, so that it is of use after an interrupt too."""
    summary.unread = plan.sweep.unread

    def seen(record: ResultRecord) -> None:
        summary.add(record)
        each(record)

    with recording(plan, seen, out, summary.options if resume else None, tell) as (deliver, done):
        pool.submit(plan.job(deliver, summary.options, done)).wait()


def results_of(
    plan: Plan,
    pool: Runner,
    options: Options,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    tell: Tell = lambda _: None,
) -> Results:
    rows: list[ResultRecord] = []
    summary = Summary(options)
    run_plan(plan, pool, summary, out, resume, rows.append, tell)
    return Results(rows, summary, str(plan.left_out) if plan.left_out.count else "")
