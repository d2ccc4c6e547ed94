"""A sweep, checked and counted before anything runs, and then run."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from convlab.backends import EXTERNAL, check_backend
from convlab.formats.imports import Unread
from convlab.judge.verdict import Judgement
from convlab.kernels.source import Source
from convlab.problem.row import Row
from convlab.problem.settings import names_code
from convlab.runner.request import Request, seconds, task_for
from convlab.runner.versions import installed_versions
from convlab.sweeps.sources import SweepLike, resolve
from convlab.sweeps.sweep import LeftOut, Sweep
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import flag
from convlab.workers.job import Crash, Job, Task

ResultRecord = dict[str, Any]
Kernels = Mapping[str, Source]

_MOST_KEPT_ROWS = 10_000
_LOOKAHEAD = 4096
_SHORT_SECONDS = 0.003
# Naming CUDA's kernels takes a few milliseconds a row, so a large sweep names only its first rows.
_MOST_NAMED_ROWS = 500


def checked_rows(
    sweep: Sweep, kernels: Collection[str], left_out: LeftOut | None = None, runs: bool = True
) -> Iterator[Row]:
    """Yields the rows, and refuses unknown backends. Rows that no kernel `runs` may be external."""
    seen = set() if runs else {EXTERNAL}
    for row in sweep.rows(left_out):
        if row.settings.backend not in seen:
            check_backend(row.settings.backend, kernels)
            seen.add(row.settings.backend)
        yield row


def with_flags(sweep: SweepLike, settings: Mapping[str, Any]) -> tuple[Sweep, dict[str, Source]]:
    """A SWEEP under the settings of a flag or a call: the one place where code may be named."""
    kernels: dict[str, Source] = {}
    settings, given = dict(settings), settings.get("backend")
    sizes = settings.pop("sizes", None)
    skip_unread = flag("skip_unread", settings.pop("skip_unread", False))
    if given is not None:
        backends = given.split(",") if isinstance(given, str) else given
        names = []
        for backend in backends if isinstance(backends, list | tuple) else [backends]:
            name = str(backend).strip()
            if callable(backend) or names_code(name):
                source = Source.of(backend) if callable(backend) else Source.named(name)
                name = source.name
                while kernels.get(name, source) != source:
                    name += "'"
                kernels[name] = source
            names.append(name)
        settings["backend"] = names
    read = resolve(sweep, sizes).with_settings(settings)
    return replace(read, unread=Unread()) if skip_unread else read, kernels


@dataclass(frozen=True)
class Options:
    timeout: float | None = None
    expect_algorithm: str | None = None
    shard: tuple[int, int] = (1, 1)

    def __post_init__(self) -> None:
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and self.timeout > 0
        ):
            raise ConvlabError(f"timeout must be more than 0 seconds, not {shown(self.timeout)}")
        try:
            re.compile(self.expect_algorithm or "")
        except re.error as error:
            pattern = shown(self.expect_algorithm)
            raise ConvlabError(f"{pattern} is not a regular expression: {error}") from None

    def expects(self, record: ResultRecord) -> bool:
        """Whether what ran, if anything did, is what was asked for."""
        if not self.expect_algorithm or record["verdict"] in ("unsupported", "crashed"):
            return True
        return (
            re.search(self.expect_algorithm, record["algorithm"] or "", re.IGNORECASE) is not None
        )


@dataclass
class Plan:
    sweep: Sweep
    kernels: Kernels = field(default_factory=dict)
    see: Callable[[Row], None] | None = None
    """Is shown each row while they are counted."""
    runs: bool = True
    """Whether its kernels will be run. A plan that is only listed or dumped needs none."""

    def __post_init__(self) -> None:
        self.left_out = LeftOut()
        self.count, self.seconds, self.longest = 0, 0.0, 0.0
        self.samples: dict[object, Row] = {}
        """One row for each set of columns."""
        self._kept: list[Row] = []
        for row in checked_rows(self.sweep, self.kernels, self.left_out, self.runs):
            self.count += 1
            if self.count <= _MOST_KEPT_ROWS:
                self._kept.append(row)
            case = row.case
            unset = (case.tile is None, case.points is None, row.label is None, row.count is None)
            self.samples.setdefault((case.op, unset, *row.vars), row)
            self.seconds += (estimate := seconds(row))
            self.longest = max(self.longest, estimate)
            if self.see:
                self.see(row)

    def rows(self) -> Iterable[Row]:
        """A large sweep is expanded again, so that memory does not grow with it."""
        return self._kept if self.count <= _MOST_KEPT_ROWS else self.sweep.rows()

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        return {name: source.fingerprint() for name, source in self.kernels.items()}

    def kernel_version(self, backend: str) -> dict[str, str]:
        """The entry of a row's `versions` that identifies the code of a user's kernel."""
        return {"kernel": self._fingerprints[backend]} if backend in self.kernels else {}

    def request(self, row: Row, **more: Any) -> Request:
        return Request(row.case, row.settings, self.kernels.get(row.settings.backend), **more)

    def numbers(self, options: Options) -> range:
        """The rows of this shard."""
        return range(options.shard[0] - 1, self.count, options.shard[1])

    def job(
        self, deliver: Callable[[ResultRecord], None], options: Options, done: Collection[int] = ()
    ) -> Job:
        """Checks each row whose number is not in `done`."""
        numbers = self.numbers(options)
        wanted = ((n, row) for n, row in enumerate(self.rows()) if n in numbers and n not in done)

        total = len(numbers) - sum(number in numbers for number in done)
        estimate = self.seconds * total / self.count

        # Long rows go first, or they would hold up the end. In a run that is worth watching, few do.
        long = max(estimate / 16, _SHORT_SECONDS) if estimate > 1 else _SHORT_SECONDS

        def task(number: int, row: Row, compared: bool) -> Task:
            named = number < _MOST_NAMED_ROWS or bool(options.expect_algorithm)
            request = self.request(row, compared=compared, name_kernels=named)
            return task_for(row, request, options.timeout, (number, row))

        def groups() -> Iterator[list[Task]]:
            while window := list(islice(wanted, _LOOKAHEAD)):
                every = _sharing_inputs(window)
                if self.longest > long:
                    every.sort(key=lambda group: -max(seconds(group[0][1]), long))
                # Each backend has processes of its own, so its rows are handed out together.
                for rows, compared in _split_by_backend(every):
                    yield [task(*item, compared) for item in rows]

        # These are taken before the run, so that an edit during it cannot inherit its passes.
        kernel_versions = {name: self.kernel_version(name) for name in self.kernels}

        def answered(task: Task, answer: Any) -> None:
            record = result_record(task, answer)
            record["versions"] = record["versions"] | kernel_versions.get(record["backend"], {})
            if not options.expects(record):
                unexpected = f"the algorithm does not match {options.expect_algorithm}"
                record["message"] = "; ".join(filter(None, [unexpected, record["message"]]))
            deliver(record)

        return Job("convlab.runner.tasks:check", groups(), total, answered, estimate)


def _sharing_inputs(rows: list[tuple[int, Row]]) -> list[list[tuple[int, Row]]]:
    groups: dict[object, list[tuple[int, Row]]] = {}
    for number, row in rows:
        run = row.settings
        groups.setdefault((row.case, run.direction, run.fill, run.seed), []).append((number, row))
    for group in groups.values():
        # Only one dtype's reference is held at a time.
        group.sort(key=lambda item: item[1].settings.format.storage)
    return list(groups.values())


def _split_by_backend(
    groups: list[list[tuple[int, Row]]],
) -> Iterator[tuple[list[tuple[int, Row]], bool]]:
    """Yields each group's rows of one backend after another, and whether it has several rows."""
    parts: dict[str, dict[int, list[tuple[int, Row]]]] = {}
    for place, group in enumerate(groups):
        for number, row in group:
            parts.setdefault(row.settings.backend, {}).setdefault(place, []).append((number, row))
    for part in parts.values():
        yield from ((rows, len(groups[place]) > 1) for place, rows in part.items())


def crashed(crash: Crash) -> Judgement:
    message = crash.message
    if isinstance(crash.second_answer, tuple):
        message += f", where the verdict was {crash.second_answer[0].verdict}"
    return Judgement("crashed", message, crash_kind=crash.kind)


def result_record(task: Task, answer: Any) -> ResultRecord:
    number, row = task.tag
    judgement, versions = (
        (crashed(answer), installed_versions()) if isinstance(answer, Crash) else answer
    )
    time_ms = judgement.time_ms
    return {
        "row": number,
        **row.record(every_setting=True),
        "verdict": judgement.verdict,
        "budget_used": judgement.budget_used,
        "max_abs_error": judgement.max_abs_error,
        "algorithm": judgement.algorithm,
        "time_ms": None if time_ms is None else round(time_ms, 4),
        "finding": judgement.finding_name,
        "message": judgement.message,
        "versions": versions,
    }
