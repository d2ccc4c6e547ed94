"""`convlab dump` and `compare`: for a kernel that runs elsewhere."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from convlab.backends import EXTERNAL
from convlab.cli.options import Out, Strict, lists_sweep
from convlab.cli.sweeps import note, note_left_out, report, reporting_interrupt
from convlab.diagnose.explain import JudgedRow, explain_results
from convlab.diagnose.explanation import Diagnosis, Explanation
from convlab.diagnose.tasks import StudyDump
from convlab.formats.rows import json_line
from convlab.problem.row import Row
from convlab.runner.plan import Plan, ResultRecord, result_record
from convlab.runner.request import CompareDump, Dump, FolderRequest, task_for, why_not_dumped
from convlab.runner.result_files.reading import as_row
from convlab.runner.results import Summary
from convlab.runner.run import Deliver, pool_of, recording
from convlab.sweeps.sources import read_text
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError, plural
from convlab.workers.job import Crash, Job, Task

Folder = Annotated[Path, typer.Argument(metavar="FOLDER")]
_INDEX = "rows.jsonl"


def _task[T](kind: type[FolderRequest[T]], folder: Path, number: int, row: Row) -> Task[T]:
    settings = replace(row.settings, backend="torch", device="cpu")
    request = kind(row.case, settings, folder.resolve() / f"{number:04}")
    return task_for(row, request, timeout=86_400, number=number)


def _each_row[T](
    kind: type[FolderRequest[T]],
    plan: Plan,
    folder: Path,
    deliver: Callable[[int, T | Crash], None],
) -> None:
    groups = ([_task(kind, folder, number, row)] for number, row in enumerate(plan.rows()))
    pool_of(None).submit(Job(groups, plan.count, deliver)).wait()


@lists_sweep
def dump(plan: Plan, folder: Folder) -> None:
    """Write a sweep's inputs, probes included, as .npy files, for a kernel that runs elsewhere."""
    if plan.kernels:
        raise ConvlabError("dump runs no kernel: leave out --backend")
    reasons = [why for row in plan.rows() if (why := why_not_dumped(row.case, row.settings))]
    if len(reasons) == plan.count:
        raise ConvlabError(f"there is nothing to dump: {reasons[0]}")
    note_left_out(plan)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise ConvlabError(f"{folder} is not empty: results in it would not fit the new inputs")
        with (folder / _INDEX).open("x", encoding="utf-8") as index:
            for number, row in enumerate(plan.rows()):
                index.write(json_line({"row": number} | row.record(every_setting=True)))
    except OSError as error:
        raise ConvlabError(f"cannot write to {folder}: {error.strerror}") from None
    counts = []

    def deliver(_: int, answer: int | Crash) -> None:
        if isinstance(answer, Crash):
            raise ConvlabError(f"cannot dump: {answer.message}")
        counts.append(answer)

    _each_row(Dump, plan, folder, deliver)
    if reasons:
        note(f"No inputs for {plural(len(reasons), 'unsupported row')}: {reasons[0]}.")
    dumped = plural(plan.count - len(reasons), "row")
    print(f"Wrote {plural(sum(counts), 'set')} of inputs for {dumped}.")
    print(f"Write out.npy beside each x.npy, then: convlab compare {folder}")


def _judge(
    folder: Path, summary: Summary, out: Path | None = None, each: Deliver = lambda _: None
) -> None:
    index = folder / _INDEX
    # Only an --out that exists can be another name of one of the arrays.
    arrays = folder.glob("*/*/*.npy") if out and out.exists() else ()
    plan = Plan(Sweep(read_text(index), paths=(index, *arrays)), runs=False)
    rows = [replace(row, settings=replace(row.settings, backend=EXTERNAL)) for row in plan.rows()]

    def on_record(record: ResultRecord) -> None:
        summary.add(record)
        each(record)

    with reporting_interrupt(summary), recording(plan, on_record, out) as (deliver, _):
        _each_row(
            CompareDump, plan, folder, lambda n, answer: deliver(result_record(n, rows[n], answer))
        )


def compare(folder: Folder, out: Out = None, strict: Strict = False) -> None:
    """Judge the out.npy files that a kernel wrote beside dumped inputs."""
    summary, start = Summary(), time.perf_counter()
    _judge(folder, summary, out)
    report(summary, time.perf_counter() - start, link=False)
    raise typer.Exit(int(summary.failed(strict)))


def is_dump(folder: Path) -> bool:
    return os.path.exists(folder / _INDEX)


def explain_dump(folder: Path, summary: Summary) -> Explanation:
    records: list[ResultRecord] = []
    _judge(folder, summary, each=records.append)
    records.sort(key=lambda record: record["row"])
    numbers = {as_row(record): record["row"] for record in records}

    def study(row: Row) -> Diagnosis:
        found = pool_of(None).call(_task(StudyDump, folder, numbers[row], row))
        return Diagnosis() if isinstance(found, Crash) else found

    return explain_results(list(map(JudgedRow.of, records)), summary.headline(), study)
