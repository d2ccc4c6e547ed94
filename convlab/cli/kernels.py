"""`convlab explain`, `hunt`, `dump` and `compare`."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from convlab.cli.options import (
    Json,
    Out,
    Strict,
    Timeout,
    Workers,
    takes_partial_sweep,
    takes_sweep,
)
from convlab.cli.sweeps import note_left_out, progress, report
from convlab.errors import ConvlabError, plural
from convlab.formats.rows import json_line
from convlab.row import Row
from convlab.runner.explain import Examiner, Explanation, explain_plan
from convlab.runner.hunt import hunt as run_hunt
from convlab.runner.job import Crash, Job, Task
from convlab.runner.plan import Kernels, Options, Plan, result_record
from convlab.runner.request import Request, task_for
from convlab.runner.result_file import ResultFile
from convlab.runner.results import Summary
from convlab.runner.run import pool_of
from convlab.sweeps.hunt import random_rows
from convlab.sweeps.sources import read_text
from convlab.sweeps.sweep import Sweep

Script = Annotated[
    Path | None, typer.Option(help="Write the smallest case as a script, which pytest runs too.")
]
Folder = Annotated[Path, typer.Argument(metavar="FOLDER")]

_INDEX = "rows.jsonl"


def _tell(found: Explanation, as_json: bool, script: Path | None) -> None:
    if as_json:
        print(json.dumps(found.record(), allow_nan=False))
    else:
        print("\n".join(filter(None, [repr(found), found.link()])))
    if script and not found.example:
        print(f"Nothing fails, so {script} is not written.", file=sys.stderr)
    elif script:
        if not found.script:
            raise ConvlabError("the smallest case is too large to write out as a script")
        try:
            script.write_text(found.script, encoding="utf-8")
        except OSError as error:
            raise ConvlabError(f"cannot write {script}: {error.strerror}") from None


def _check_script(script: Path | None, kernels: Kernels) -> None:
    if script and script.resolve() in [source.path for source in kernels.values()]:
        raise ConvlabError(f"--script would overwrite the kernel's own file {script}")


@takes_sweep
def explain(
    plan: Plan,
    as_json: Json = False,
    script: Script = None,
    strict: Strict = False,
    workers: Workers = None,
    timeout: Timeout = None,
) -> None:
    """Say where and why a sweep fails, and find its smallest failing case."""
    _check_script(script, plan.kernels)
    note_left_out(plan)
    summary = Summary(Options(timeout))
    with progress(plan.count, summary) as advance:
        found = explain_plan(plan, pool_of(workers), summary, advance)
    _tell(found, as_json, script)
    raise typer.Exit(int(summary.failed(strict)))


@takes_partial_sweep
def hunt(
    sweep: Sweep,
    kernels: Kernels,
    seconds: Annotated[
        float | None, typer.Option("--seconds", "--time", help="How long. Default: 10.")
    ] = None,
    count: Annotated[int | None, typer.Option(help="How many cases.")] = None,
    rank: Annotated[int | None, typer.Option(help="Spatial axes. Default: 1 to 3.")] = None,
    as_json: Json = False,
    script: Script = None,
    strict: Strict = False,
    workers: Workers = None,
    timeout: Timeout = None,
) -> None:
    """Search random cases for a failure, and shrink it. What SWEEP names is not drawn."""
    _check_script(script, kernels)
    rows = random_rows(sweep, sweep.overrides.get("seed", (0,))[0], rank)
    found, summary = run_hunt(
        Examiner(pool_of(workers), kernels, Options(timeout).timeout), rows, seconds, count, strict
    )
    _tell(found, as_json, script)
    raise typer.Exit(int(summary.failed(strict)))


def _each_row(
    function: str, plan: Plan, folder: Path, deliver: Callable[[Task, Any], None]
) -> None:
    def task(number: int, row: Row) -> Task:
        settings = replace(row.settings, backend="torch", device="cpu")
        request = Request(row.case, settings, detail=folder.resolve() / f"{number:04}")
        return task_for(row, request, timeout=86_400, tag=(number, row))

    groups = ([task(number, row)] for number, row in enumerate(plan.rows()))
    pool_of(None).submit(
        Job(f"convlab.runner.offline_tasks:{function}", groups, plan.count, deliver)
    ).wait()


@takes_sweep
def dump(plan: Plan, folder: Folder) -> None:
    """Write a sweep's inputs, probes included, as .npy files, for a kernel that runs elsewhere."""
    if plan.kernels:
        raise ConvlabError("dump runs no kernel: leave out --backend")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise ConvlabError(f"{folder} is not empty: results in it would not fit the new inputs")
        with (folder / _INDEX).open("w", encoding="utf-8") as index:
            index.writelines(
                json_line({"row": n} | row.record(every_setting=True))
                for n, row in enumerate(plan.rows())
            )
    except OSError as error:
        raise ConvlabError(f"cannot write to {folder}: {error.strerror}") from None
    counts = []

    def deliver(_: Task, answer: Any) -> None:
        if isinstance(answer, Crash):
            raise ConvlabError(f"cannot dump: {answer.message}")
        counts.append(answer)

    _each_row("dump", plan, folder, deliver)
    print(f"Wrote {plural(sum(counts), 'set')} of inputs for {plural(plan.count, 'row')}.")
    print(f"Write out.npy beside each x.npy, then: convlab compare {folder}")


def compare(folder: Folder, out: Out = None, strict: Strict = False) -> None:
    """Judge the out.npy files that a kernel wrote beside dumped inputs."""
    plan = Plan(Sweep(read_text(folder / _INDEX), path=(folder / _INDEX).resolve()))
    summary, file, start = Summary(), out and ResultFile(out, plan), time.perf_counter()

    def deliver(task: Task, answer: Any) -> None:
        summary.add(record := result_record(task, answer))
        if file:
            file.append(record)

    try:
        _each_row("compare", plan, folder, deliver)
    finally:
        if file:
            file.close(in_order=True)
    report(summary, time.perf_counter() - start, link=False)
    raise typer.Exit(int(summary.failed(strict)))
