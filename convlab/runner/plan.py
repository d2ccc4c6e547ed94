"""Validates and counts a sweep, and turns its rows into a job."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from convlab.backends import EXTERNAL, check_backend
from convlab.formats.imports import Unread
from convlab.judge.verdict import Judgement
from convlab.kernels.source import COMMAND_PREFIX, Source
from convlab.problem.row import Row
from convlab.problem.settings import names_code
from convlab.runner.request import Check, Checked, seconds, task_for
from convlab.runner.versions import installed_versions
from convlab.sweeps.sources import SweepLike, resolve
from convlab.sweeps.sweep import LeftOut, Sweep
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import flag
from convlab.workers.job import Crash, Job, Task

ResultRecord = dict[str, Any]
Kernels = Mapping[str, Source]
_NumberedRows = list[tuple[int, Row]]

_MOST_KEPT_ROWS = 10_000
# Rows are grouped and ordered this many at a time.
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


def backends_in(text: str) -> list[str]:
    """Splits a list at its commas. A command may have commas of its own, so it runs to the next one."""
    parts = re.split(f",(?={COMMAND_PREFIX})", text)
    return [
        one
        for part in parts
        for one in ([part] if part.startswith(COMMAND_PREFIX) else part.split(","))
    ]


def with_flags(sweep: SweepLike, settings: Mapping[str, Any]) -> tuple[Sweep, dict[str, Source]]:
    """Applies the settings of flags or of a call to a sweep. Only these may name code."""
    kernels: dict[str, Source] = {}
    settings, given = dict(settings), settings.get("backend")
    sizes = settings.pop("sizes", None)
    skip_unread = flag("skip_unread", settings.pop("skip_unread", False))
    if given is not None:
        backends = backends_in(given) if isinstance(given, str) else given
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


def is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value > 0


@dataclass(frozen=True)
class Options:
    timeout: float | None = None
    expect_algorithm: str | None = None
    shard: tuple[int, int] = (1, 1)

    def __post_init__(self) -> None:
        if self.timeout is not None and not is_positive(self.timeout):
            raise ConvlabError(f"timeout must be more than 0 seconds, not {shown(self.timeout)}")
        try:
            re.compile(self.expect_algorithm or "")
        except re.error as error:
            pattern = shown(self.expect_algorithm)
            raise ConvlabError(f"{pattern} is not a regular expression: {error}") from None

    def expects(self, record: ResultRecord) -> bool:
        """Returns whether the algorithm that ran, if any did, is the expected one."""
        if not self.expect_algorithm or record["verdict"] in ("unsupported", "crashed"):
            return True
        return bool(re.search(self.expect_algorithm, record["algorithm"] or "", re.IGNORECASE))


@dataclass
class Plan:
    sweep: Sweep
    kernels: Kernels = field(default_factory=dict)
    on_row: Callable[[Row], None] = lambda _: None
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
            self.samples.setdefault((case.op, unset, row.named, *row.vars), row)
            self.seconds += (estimate := seconds(row))
            self.longest = max(self.longest, estimate)
            self.on_row(row)

    def rows(self) -> Iterable[Row]:
        """Returns the rows. A large sweep is expanded again, to bound memory."""
        return self._kept if self.count <= _MOST_KEPT_ROWS else self.sweep.rows()

    @cached_property
    def kernel_versions(self) -> dict[str, dict[str, str]]:
        """For each user's kernel, the entry of a row's `versions` that identifies its code."""
        return {name: {"kernel": source.fingerprint()} for name, source in self.kernels.items()}

    def numbers(self, options: Options) -> range:
        """Returns the row numbers of this shard."""
        return range(options.shard[0] - 1, self.count, options.shard[1])

    def job(
        self, deliver: Callable[[ResultRecord], None], options: Options, done: Collection[int] = ()
    ) -> Job[Checked]:
        """Returns a job that checks each row whose number is not in `done`."""
        numbers = self.numbers(options)
        wanted = ((n, row) for n, row in enumerate(self.rows()) if n in numbers and n not in done)
        unanswered: dict[int, Row] = {}
        total = len(numbers) - sum(number in numbers for number in done)
        estimate = self.seconds * total / self.count
        # Long rows go first, or they would hold up the end. In a run that is worth watching, few do.
        long = max(estimate / 16, _SHORT_SECONDS) if estimate > 1 else _SHORT_SECONDS

        def task(number: int, row: Row, compared: bool) -> Task[Checked]:
            unanswered[number] = row
            named = number < _MOST_NAMED_ROWS or bool(options.expect_algorithm)
            source = self.kernels.get(row.settings.backend)
            request = Check(row.case, row.settings, compared, named, source=source)
            return task_for(row, request, options.timeout, number)

        def groups() -> Iterator[list[Task[Checked]]]:
            while window := list(islice(wanted, _LOOKAHEAD)):
                every = _sharing_inputs(window)
                if self.longest > long:
                    every.sort(key=lambda group: -max(seconds(group[0][1]), long))
                # Each backend has processes of its own, so its rows are handed out together.
                for rows, compared in _split_by_backend(every):
                    yield [task(*item, compared) for item in rows]

        # These are taken before the run, so that an edit during it cannot inherit its passes.
        kernel_versions = self.kernel_versions

        def answered(number: int, answer: Checked | Crash) -> None:
            record = result_record(number, unanswered.pop(number), answer)
            record["versions"] = record["versions"] | kernel_versions.get(record["backend"], {})
            if not options.expects(record):
                unexpected = f"the algorithm does not match {options.expect_algorithm}"
                record["message"] = "; ".join(filter(None, [unexpected, record["message"]]))
            deliver(record)

        return Job(groups(), total, answered, estimate)


def _sharing_inputs(rows: _NumberedRows) -> list[_NumberedRows]:
    """Groups rows with the same inputs, which go to one worker and share a reference."""
    groups: dict[object, _NumberedRows] = {}
    for number, row in rows:
        run = row.settings
        groups.setdefault((row.case, run.direction, run.fill, run.seed), []).append((number, row))
    for group in groups.values():
        # Only one dtype's reference is kept at a time.
        group.sort(key=lambda item: item[1].settings.format.storage)
    return list(groups.values())


def _split_by_backend(groups: list[_NumberedRows]) -> Iterator[tuple[_NumberedRows, bool]]:
    """Yields each group's rows of one backend after another, and whether it has several rows."""
    parts: dict[str, dict[int, _NumberedRows]] = {}
    for place, group in enumerate(groups):
        for number, row in group:
            parts.setdefault(row.settings.backend, {}).setdefault(place, []).append((number, row))
    for part in parts.values():
        yield from ((rows, len(groups[place]) > 1) for place, rows in part.items())


def crashed(crash: Crash) -> Judgement:
    message = crash.message
    if isinstance(crash.second_answer, Checked):
        message += f", where the verdict was {crash.second_answer.judgement.verdict}"
    return Judgement("crashed", message, crash_kind=crash.kind)


def result_record(number: int, row: Row, answer: Checked | Crash) -> ResultRecord:
    if isinstance(answer, Crash):
        answer = Checked(crashed(answer), installed_versions())
    judgement, versions = answer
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
