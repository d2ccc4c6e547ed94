"""A whole run: the plan on a pool, into a summary and a result file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convlab.errors import ConvlabError
from convlab.runner.cluster import Cluster
from convlab.runner.job import Runner
from convlab.runner.plan import Options, Plan, Record
from convlab.runner.pool import Pool, default_workers, shared_pool
from convlab.runner.result_file import ResultFile
from convlab.runner.results import Results, Summary
from convlab.values import whole

Deliver = Callable[[Record], None]


def runner_for(workers: int | None, cluster: str | None) -> Pool | Cluster:
    if cluster and workers:
        raise ConvlabError("a cluster has its own workers: leave out --workers")
    return Cluster(cluster) if cluster else pool_of(workers)


def pool_of(workers: int | None) -> Pool:
    return shared_pool(default_workers() if workers is None else whole("workers", workers))


@contextmanager
def recording(
    plan: Plan, seen: Deliver, out: str | os.PathLike[str] | None, resume: bool = False
) -> Iterator[tuple[Deliver, set[int]]]:
    """Where to deliver each row, and the rows that `out` holds already. `seen` gets both kinds."""
    if out is None:
        if resume:
            raise ConvlabError("there is nothing to resume without a result file: give --out")
        yield seen, set()
        return
    file, done, writable = ResultFile(out, plan), set(), True

    def deliver(record: Record) -> None:
        file.append(record)
        seen(record)

    for record in file.resume() if resume else ():
        done.add(record["row"])
        seen(record)
    try:
        yield deliver, done
    except ConvlabError:
        writable = False
        raise
    finally:
        file.close(in_order=writable)


def run_plan(
    plan: Plan,
    pool: Runner,
    summary: Summary,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    each: Deliver = lambda _: None,
) -> None:
    """`summary` is filled as rows finish, so that it is of use after an interrupt too."""

    def seen(record: Record) -> None:
        summary.add(record)
        each(record)

    with recording(plan, seen, out, resume) as (deliver, done):
        pool.submit(plan.job(deliver, summary.options, done)).wait()


def results_of(
    plan: Plan,
    pool: Runner,
    options: Options,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
) -> Results:
    rows: list[Record] = []
    summary = Summary(options)
    run_plan(plan, pool, summary, out, resume, rows.append)
    return Results(rows, summary, str(plan.left_out) if plan.left_out.count else "")
