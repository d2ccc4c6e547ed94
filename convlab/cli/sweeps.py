"""`convlab cases`, `run`, `link` and `diff`."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from convlab.cli.options import Out, Strict, Timeout, Workers, lists_sweep, takes_sweep
from convlab.diagnose.explain import Examiner
from convlab.findings.text import budget_text
from convlab.formats.code import ExportError
from convlab.formats.exports import EXPORTS
from convlab.formats.rows import json_line
from convlab.judge.verdict import PASSING, WORST_FIRST
from convlab.runner.baseline import Baseline
from convlab.runner.plan import Options, Plan, ResultRecord
from convlab.runner.result_files.diff import diff as diff_files
from convlab.runner.result_files.reading import as_row
from convlab.runner.results import Summary
from convlab.runner.run import pool_of, run_plan, runner_for
from convlab.sweeps.links import Link
from convlab.sweeps.sources import read_bytes
from convlab.text.errors import ConvlabError, plural, shown
from convlab.text.units import time_text
from convlab.text.values import choice


def note(text: str) -> None:
    print(text, file=sys.stderr)


def note_left_out(plan: Plan) -> None:
    if plan.left_out.count:
        note(str(plan.left_out))


@lists_sweep
def cases(
    plan: Plan,
    form: Annotated[str, typer.Option("--as", help=f"json, {', '.join(EXPORTS)}.")] = "json",
) -> None:
    """Print each row of a sweep, as a JSON line or in another tool's terms."""
    form, refused = choice("--as", form, ("json", *EXPORTS)), []
    for number, row in enumerate(plan.rows()):
        try:
            text = json_line(row.record()) if form == "json" else EXPORTS[form][1](row)
        except ExportError as error:
            refused.append(f"row {number}: {error}")
            text = f"# {refused[-1]}\n"
        sys.stdout.write(f"\n\n{text}" if number and "import" in text[:30] else text)
    note_left_out(plan)
    if refused:
        raise ConvlabError(f"{plural(len(refused), 'row')} could not be written. {refused[0]}")


@lists_sweep
def link(
    plan: Plan,
    base: Annotated[
        str | None, typer.Option(help="The app's address. Default: CONVLAB_URL.")
    ] = None,
) -> None:
    """Print the link that opens a sweep."""
    print(plan.sweep.link().url(base))


@contextmanager
def progress(total: int, summary: Summary) -> Iterator[Callable[..., None]]:
    """Shows a progress bar on a terminal, and nothing in a log."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting workers", total=total)
        yield lambda _: bar.update(task, advance=1, description=summary.verdicts())


@contextmanager
def reporting_interrupt(summary: Summary, advice: str = "") -> Iterator[None]:
    """Prints what has finished when an interrupt arrives, and lets the interrupt go on."""
    try:
        yield
    except KeyboardInterrupt:
        for detail in summary.details():
            note(detail)
        rest = f". {advice}" if advice and summary.counts else ""
        note(f"Interrupted after {summary.headline()}{rest}")
        raise


def report(summary: Summary, seconds: float, link: bool = True) -> None:
    for detail in summary.details():
        print(detail)
    print(f"{summary.headline()} ({time_text(seconds)})")
    drawable = summary.examples.keys() & {"wrong", "imprecise"}
    failures = (summary.examples[kind][0] for kind in WORST_FIRST if kind in drawable)
    if link and (
        record := next(failures, None if "crashed" in summary.examples else summary.worst)
    ):
        budget = budget_text(record["budget_used"], record["verdict"] in PASSING)
        share = f", where {budget}" if budget else ""
        url = Link("explore", {"sweep": as_row(record).text}).url()
        print(f"Row {record['row']}{share}: {url}")


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ConvlabError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {shown(text)}")
    return int(match[1]), int(match[2])


@takes_sweep
def run(
    plan: Plan,
    out: Out = None,
    strict: Strict = False,
    workers: Workers = None,
    timeout: Timeout = None,
    expect_algorithm: Annotated[
        str | None,
        typer.Option(metavar="PATTERN", help="Fail if an algorithm does not match this regex."),
    ] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Do only the rows that --out lacks, or has from other code."),
    ] = False,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Do every Nth row.")] = "1/1",
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="Fail only on rows that did not fail in this result file.")
    ] = None,
    reports: Annotated[
        list[Path] | None,
        typer.Option("--report", help="Write a .html, a .md or JUnit's .xml. It can be repeated."),
    ] = None,
) -> None:
    """Check every row of a sweep against the float64 reference."""
    summary = Summary(Options(timeout, expect_algorithm, _shard(shard)))
    summary.baseline = Baseline(baseline) if baseline else None
    if reports:
        from convlab.reports.files import check_report, write_report
        from convlab.reports.run import FinishedRun

        for path in reports:
            check_report(path)
    records: list[ResultRecord] = []
    note_left_out(plan)
    if not (count := len(plan.numbers(summary.options))):
        rows = plural(plan.count, "row")
        raise ConvlabError(f"shard {shard} is empty: the sweep has only {rows}")
    start = time.perf_counter()
    advice = f"{out} holds them, and --resume does the rest" if out else ""
    with reporting_interrupt(summary, advice), progress(count, summary) as advance:

        def each(record: ResultRecord) -> None:
            advance(record)
            if reports:
                records.append(record)

        run_plan(plan, runner_for(workers, cluster), summary, out, resume, each, note)
    report(summary, time.perf_counter() - start)
    if reports:
        finished = FinishedRun(
            records, summary, strict, Examiner(pool_of(workers), plan.kernels, timeout)
        )
        for path in reports:
            write_report(path, finished)
    raise typer.Exit(int(summary.failed(strict)))


def diff(first: Path, second: Path) -> None:
    """Compare two result files. Exit status 1 if a verdict got worse, or a row is in only one."""
    found = diff_files(*((str(path), read_bytes(path)) for path in (first, second)))
    for text, a, b in found.changed:
        message = str(b["message"] or a["message"] or "").partition("\n")[0]
        print(f"{a['verdict']} → {b['verdict']}: {text}\n  {message}")
    print(*found.summary(), sep="\n")
    raise typer.Exit(int(found.is_worse))
