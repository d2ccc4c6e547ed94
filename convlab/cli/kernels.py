"""`convlab explain`, `hunt` and `header`."""

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from convlab.cli.offline import explain_dump, is_dump
from convlab.cli.options import Json, Strict, Timeout, Workers, takes_partial_sweep, takes_sweep
from convlab.cli.script_file import check_script, write_script
from convlab.cli.sweeps import note, note_left_out, progress, reporting_interrupt
from convlab.diagnose.causes import Causes, by_cause
from convlab.diagnose.explain import Examiner, explain_plan
from convlab.diagnose.explanation import Explanation
from convlab.diagnose.hunt import Hunt
from convlab.judge.verdict import WORST_FIRST
from convlab.kernels.c import HEADER
from convlab.runner.plan import Kernels, Options, Plan
from convlab.runner.results import Summary
from convlab.runner.run import pool_of
from convlab.sweeps.presets import presets
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError, plural

Script = Annotated[
    Path | None, typer.Option(help="Write the smallest case as a script, which pytest runs too.")
]


def _report(found: Explanation, as_json: bool, script: Path | None) -> None:
    if as_json:
        print(json.dumps(found.record(), allow_nan=False))
    else:
        print("\n".join(filter(None, [repr(found), found.link()])))
    _write_script(found, script)


def _report_causes(whole: Explanation, causes: Causes, as_json: bool, script: Path | None) -> None:
    """Prints every cause. The script, and the JSON object's own answers, are those of the first."""
    first = causes.explained[0][1] if causes.explained else whole
    if as_json:
        groups = [{"rows": count, **found.record()} for count, found in causes.explained]
        rest = {"groups": groups, "unsorted": causes.unsorted, "refusals": causes.refusals}
        print(
            json.dumps(
                first.record() | {"verdict": whole.verdict, "summary": whole.summary} | rest,
                allow_nan=False,
            )
        )
    else:
        print(whole.summary, *causes.notes(), sep="\n")
        for _, found in causes.explained:
            print("\n".join(filter(None, [f"\n{found!r}", found.link()])))
    _write_script(first, script)


def _write_script(found: Explanation, script: Path | None) -> None:
    if script and not found.example:
        note(f"Nothing fails, so {script} is not written.")
    elif script:
        if not found.script:
            raise ConvlabError("the smallest case is too large to write out as a script")
        write_script(script, found.script)


def _or_dump(command: Callable[..., None]) -> Callable[..., None]:
    """Lets `explain` take the folder of a dump in place of a SWEEP."""

    @wraps(command)
    def either(sweep: str, **given: Any) -> None:
        if sweep in presets() or not is_dump(Path(sweep)):
            return command(sweep, **given)
        as_json, strict = given.pop("as_json"), given.pop("strict")
        for name in (name for name, value in given.items() if value):
            raise ConvlabError(
                f"a dump's kernel cannot be run, so leave out --{name.replace('_', '-')}"
            )
        _report(explain_dump(Path(sweep), summary := Summary()), as_json, None)
        raise typer.Exit(int(summary.failed(strict)))

    return either


@_or_dump
@takes_sweep
def explain(
    plan: Plan,
    as_json: Json = False,
    script: Script = None,
    strict: Strict = False,
    workers: Workers = None,
    timeout: Timeout = None,
) -> None:
    """Say where and why a sweep or a dump fails, and find its smallest failing case."""
    if script:
        check_script(script, plan.sweep, plan.kernels)
    note_left_out(plan)
    summary = Summary(Options(timeout))
    with reporting_interrupt(summary), progress(plan.count, summary) as advance:
        found = explain_plan(plan, pool_of(workers), summary, advance)
    _report(found, as_json, script)
    raise typer.Exit(int(summary.failed(strict)))


@takes_partial_sweep
def hunt(
    sweep: Sweep,
    kernels: Kernels,
    seconds: Annotated[
        float | None, typer.Option("--seconds", "--time", help="How long to search. Default: 10.")
    ] = None,
    count: Annotated[int | None, typer.Option(help="How many cases.")] = None,
    rank: Annotated[int | None, typer.Option(help="Spatial axes. Default: 1 to 3.")] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Search on past failures, and group them by cause.")
    ] = False,
    as_json: Json = False,
    script: Script = None,
    strict: Strict = False,
    workers: Workers = None,
    timeout: Timeout = None,
) -> None:
    """Search random cases for a failure, and shrink it. What SWEEP names is not drawn."""
    if script:
        check_script(script, sweep, kernels)
    search = Hunt(sweep, rank, seconds, count, strict, keep_going)
    examiner = Examiner(pool_of(workers), kernels, Options(timeout).timeout)
    summary = Summary(unread=sweep.unread)
    with reporting_interrupt(summary):
        failing, others = search.search(examiner, summary)
        verdict = next(verdict for verdict in WORST_FIRST if summary.counts[verdict])
        found = Explanation(verdict, summary.headline())
        if keep_going:
            if failing:
                note(f"Sorting {plural(len(failing), 'failing row')} by cause.")
            _report_causes(found, by_cause(examiner, failing, others, note), as_json, script)
        else:
            _report(
                examiner.explain([*failing, *others], found.summary) if failing else found,
                as_json,
                script,
            )
    raise typer.Exit(int(summary.failed(strict)))


def header() -> None:
    """Print convlab.h, the interface of a kernel in C or C++."""
    print(HEADER.read_text(encoding="utf-8"), end="")
