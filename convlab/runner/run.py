"""A whole run: the plan on a pool, into a summary and a result file."""

import os
from collections.abc import Callable

from convlab.errors import ConvlabError
from convlab.runner.cluster import Cluster
from convlab.runner.plan import Options, Plan, Record
from convlab.runner.pool import Pool, default_workers, shared_pool
from convlab.runner.result_file import ResultFile
from convlab.runner.results import Results, Summary
from convlab.values import whole


def runner_for(workers: int | None, cluster: str | None) -> Pool | Cluster:
    if cluster and workers:
        raise ConvlabError("a cluster has its own workers: leave out --workers")
    return Cluster(cluster) if cluster else pool_of(workers)


def pool_of(workers: int | None) -> Pool:
    return shared_pool(default_workers() if workers is None else whole("workers", workers))


def run_plan(
    plan: Plan,
    pool: Pool | Cluster,
    summary: Summary,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    each: Callable[[Record], None] = lambda _: None,
) -> None:
    """`summary` is filled as rows finish, so that it is of use after an interrupt too."""
    if resume and out is None:
        raise ConvlabError("there is nothing to resume without a result file: give --out")
    file = None if out is None else ResultFile(out, plan)

    def seen(record: Record) -> None:
        summary.add(record)
        each(record)

    def deliver(record: Record) -> None:
        if file:
            file.append(record)
        seen(record)

    done = set()
    for record in file.resume() if file and resume else ():
        done.add(record["row"])
        seen(record)
    writable = True
    try:
        pool.submit(plan.job(deliver, summary.options, done)).wait()
    except ConvlabError:
        writable = False
        raise
    finally:
        if file:
            file.close(in_order=writable)


def results_of(
    plan: Plan,
    pool: Pool | Cluster,
    options: Options,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
) -> Results:
    rows: list[Record] = []
    summary = Summary(options)
    run_plan(plan, pool, summary, out, resume, rows.append)
    return Results(rows, summary, str(plan.left_out) if plan.left_out.count else "")
