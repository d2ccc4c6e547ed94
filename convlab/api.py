"""The Python interface to sweeps."""

import os
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from convlab.diagnose.explain import explain_plan
from convlab.diagnose.explanation import Explanation
from convlab.formats.imports import Rows
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import SETTING_CHOICES
from convlab.runner.baseline import Baseline
from convlab.runner.plan import Kernels, Options, Plan, ResultRecord, checked_rows, with_flags
from convlab.runner.results import Results, Summary
from convlab.runner.run import Out, pool_of, run_plan, runner_for
from convlab.sweeps.sources import SweepLike, resolve
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError

if TYPE_CHECKING:
    from convlab.networks.result import Audit


def _read(sweep: SweepLike, settings: dict[str, Any]) -> tuple[Sweep, Kernels]:
    read, kernels = with_flags(sweep, settings)
    for note in read.notes[1:]:
        warnings.warn(note, stacklevel=3)
    return read, kernels


def cases(sweep: SweepLike, **settings: Any) -> list[Row]:
    """Returns a sweep's rows. A setting given here, as one value or a list, overrides its own."""
    read, kernels = _read(sweep, settings)
    return Rows(checked_rows(read, kernels, runs=False), read.unread)


def link(sweep: SweepLike, base: str | None = None, **settings: Any) -> str:
    """Returns the link that opens a sweep, at `base`, else at CONVLAB_URL, else on this machine."""
    return Plan(*_read(sweep, settings), runs=False).sweep.link().url(base)


def run(
    sweep: SweepLike,
    *,
    out: Out = None,
    resume: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    timeout: float | None = None,
    expect_algorithm: str | None = None,
    baseline: Out = None,
    **settings: Any,
) -> Results:
    """Checks every row. `backend` may be a function, or a list with functions in it.

    A run of an import with lines that could not be read does not pass, unless `skip_unread=True`.
    """
    summary, plan = Summary(Options(timeout, expect_algorithm)), Plan(*_read(sweep, settings))
    summary.baseline = Baseline(baseline) if baseline else None
    rows: list[ResultRecord] = []
    run_plan(plan, runner_for(workers, cluster), summary, out, resume, rows.append, warnings.warn)
    return Results(rows, summary, str(plan.left_out) if plan.left_out.count else "")


def explain(
    sweep: SweepLike, *, workers: int | None = None, timeout: float | None = None, **settings: Any
) -> Explanation:
    """Runs a sweep, and says where, when and why it fails, down to the smallest case."""
    plan = Plan(*_read(sweep, settings))
    return explain_plan(plan, pool_of(workers), Summary(Options(timeout)))


def audit(
    model: Any,
    *inputs: Any,
    dtype: Any = None,
    device: Any = None,
    backend: Any = None,
    against: Any = None,
) -> "Audit":
    """Says which layer of a torch module or an ONNX model costs its output most on some input.

    Several inputs are given in order, or as one dict by name. The model is left as it was.
    """
    from convlab.networks.measure import measure
    from convlab.networks.progress import shown_progress
    from convlab.networks.subject import Subject
    from convlab.views.network_strip import DisplayedAudit

    subject = Subject(model, inputs, dtype, device, backend, against)
    with shown_progress(writes_lines=False) as progress, subject.opened() as network:
        found = measure(network, progress)
    return DisplayedAudit(*(getattr(found, field.name) for field in fields(found)))


def view(name: str, **params: Any) -> Any:
    """Returns a view of the app, by the name and parameters in its link. Jupyter displays it."""
    from convlab.views.lab import python_lab
    from convlab.views.registry import find

    found = find(name)
    if isinstance(params.get("sweep"), Case | Row):
        params["sweep"] = resolve(params["sweep"]).source
    given = {key: str(value) for key, value in params.items()}
    if unknown := given.keys() - found.select_params(given).keys():
        names = ", ".join(found.names)
        raise ConvlabError(f"{name} has no parameter {min(unknown)}: it takes {names}")
    return found.draw(given, python_lab())


def assert_correct(kernel: Callable[..., Any] | str, sweep: SweepLike, **options: Any) -> Results:
    """Fails unless each row that the kernel takes is `exact` or `rounding`, and it takes one.

    Under pytest, a single row that the kernel does not take, as from `parametrize`, is a skip.
    """
    __tracebackhide__ = True
    if not kernel and not callable(kernel):
        raise ConvlabError(f"the kernel must be a function or a backend's name, not {kernel!r}")
    results = run(sweep, backend=kernel, **options)
    is_declined = isinstance(sweep, Row) and set(results.counts) == {"unsupported"}
    if is_declined and "PYTEST_CURRENT_TEST" in os.environ and "pytest" in sys.modules:
        sys.modules["pytest"].skip(results[0]["message"])
    if results.summary.failed(strict=True):
        raise AssertionError(repr(results))
    return results


def parametrize(sweep: SweepLike, **settings: Any) -> Any:
    """Returns a pytest decorator that runs a test once for each row, which it passes as `row`."""
    import pytest

    read, kernels = _read(sweep, settings)
    if read.unread:
        raise ConvlabError(str(read.unread))
    rows = list(checked_rows(read, kernels, runs=False))
    return pytest.mark.parametrize("row", rows, ids=map(_test_id, rows))


def _test_id(row: Row) -> str:
    """Names a row without spaces or brackets, so that `pytest -k` and a shell take it as it is."""
    words = [row.label] if row.label else []
    for name, value in row.brief().items():
        numbers = "x".join(re.findall(r"[^\s(),]+", str(value)))
        words.append(
            numbers
            if name in ("op", *SETTING_CHOICES)
            else name + ("" if value is True else f"_{numbers}")
        )
    return re.sub(r"[^\w.-]+", "_", "-".join(words))
