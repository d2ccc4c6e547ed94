"""Stores a sweep as columns, which fill in while it runs. It stays quick at 100,000 rows."""

import os
import threading
import time
import uuid
from array import array
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from convlab.judge.verdict import PASSING, VERDICTS, WORST_FIRST
from convlab.problem.case import shortest
from convlab.problem.fields import DEFAULTS, FIELDS
from convlab.problem.operator import OPERATORS
from convlab.problem.row import PLAIN_WORDS, Row
from convlab.problem.settings import OPTIONAL_SETTINGS, SETTINGS, Settings
from convlab.runner.plan import Kernels, Options, Plan, ResultRecord
from convlab.runner.results import Summary
from convlab.sweeps.links import Link
from convlab.sweeps.sweep import Sweep
from convlab.text.units import shape_text
from convlab.text.values import spelled
from convlab.workers.job import Job
from convlab.workers.pool import Pool

PENDING = -1
MOST_COMPARED = 11
# The rank of each verdict, with PENDING last. Both kinds of pass rank alike, and then by budget used.
_RANKS = np.array(
    [*(WORST_FIRST.index(PASSING[0] if v in PASSING else v) for v in VERDICTS), len(VERDICTS)]
)
_WATCHING_SECONDS = 3
_DEFAULTS = DEFAULTS | vars(Settings())
_NUMBERS = ("budget_used", "max_abs_error", "time_ms")
_TEXTS = ("algorithm", "finding", "message", "versions")


def unwatched_seconds() -> float:
    """Returns how long a run goes on while nobody watches it."""
    return float(os.environ.get("CONVLAB_UNWATCHED_SECONDS", 300))


@dataclass(frozen=True)
class Column:
    """A column's distinct values in order, and for each row the index of its value."""

    codes: np.ndarray
    values: list[Any]
    labels: list[str]

    def label_of(self, row: int) -> str:
        return self.labels[self.codes[row]]


def label(name: str, value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, str):
        return value
    if name == "padding":
        return spelled(shortest(name, value))
    if name != "points" and isinstance(value, tuple) and all(type(item) is int for item in value):
        return shape_text(value)
    return spelled(value, PLAIN_WORDS)


def _sort_key(value: Any) -> Any:
    if isinstance(value, tuple):
        return (2, tuple(map(_sort_key, value)))
    return (0, value) if isinstance(value, int | float | Fraction) else (1, str(value))


class SweepTable:
    def __init__(self, sweep: Sweep, kernels: Kernels) -> None:
        self._distinct: dict[str, dict[Hashable, int]] = {}
        self._codes: dict[str, array[int]] = {}
        self._row_count = 0
        self.plan = Plan(sweep, kernels, self._add_row)
        count = self.plan.count
        self.verdicts = np.full(count, PENDING, np.int8)
        self.numbers = {name: np.full(count, np.nan) for name in _NUMBERS}
        self.texts = {name: np.full(count, "", object) for name in _TEXTS}
        self.summary = Summary()
        self.job: Job[Any] | None = None
        self.token = uuid.uuid4().hex
        """Names this table, and this run of its sweep, in a way that nobody can guess."""
        self.watchers: dict[str, float] = {}
        """When each visitor last looked at the run."""
        self.was_abandoned = False
        """Whether the run was stopped because nobody watched it."""
        self._lock = threading.Lock()

    def _add_row(self, row: Row) -> None:
        values = row.case.fields() | vars(row.settings) | {"output_shape": row.case.output_shape}
        values |= {f"vars.{name}": value for name, value in row.vars.items()}
        values |= {name: value for name in ("label", "count") if (value := getattr(row, name))}
        for name in values.keys() - self._codes.keys():
            self._distinct[name] = {None: 0} if self._row_count else {}
            self._codes[name] = array("i", bytes(4 * self._row_count))
        for name, codes in self._codes.items():
            distinct = self._distinct[name]
            codes.append(distinct.setdefault(values.get(name), len(distinct)))
        self._row_count += 1

    @cached_property
    def columns(self) -> dict[str, Column]:
        columns = {}
        known = [name for name in (*FIELDS, *SETTINGS, "label", "count") if name in self._codes]
        for name in known + sorted(self._codes.keys() - set(known)):
            distinct = self._distinct[name]
            ranked = sorted(distinct, key=_sort_key)
            order = [distinct[value] for value in ranked]
            codes = np.argsort(order).astype(np.int32)[np.frombuffer(self._codes[name], np.int32)]
            columns[name] = Column(codes, ranked, [label(name, value) for value in ranked])
        return columns

    @cached_property
    def axes(self) -> list[str]:
        """Returns the names of the columns that vary, those best to plot against first."""
        sizes = {n: len(c.values) for n, c in self.columns.items() if n != "output_shape"}
        varying = [name for name, size in sizes.items() if size > 1]
        varying.sort(key=lambda name: (name.startswith("vars."), sizes[name] > 40, -sizes[name]))
        return varying or ["op"]

    def row(self, number: int) -> Row:
        values = {name: col.values[col.codes[number]] for name, col in self.columns.items()}
        given = {n.removeprefix("vars."): v for n, v in values.items() if v is not None}
        del given["output_shape"]
        # An optional name that no row sets stays out of the files that are made from these rows.
        for name in (*OPERATORS[given["op"]].optional_fields, *OPTIONAL_SETTINGS):
            if set(self.columns[name].values) <= {None, _DEFAULTS[name]}:
                del given[name]
        return Row.of(given)

    def group_ids(self, names: Sequence[str]) -> np.ndarray:
        """Numbers the rows so that those that agree in these columns share a number."""
        ids = np.zeros(self.plan.count, np.int64)
        for column in (self.columns[name] for name in names):
            if len(column.values) > 1:
                _, ids = np.unique(ids * len(column.values) + column.codes, return_inverse=True)
        return ids

    @cached_property
    def input_ids(self) -> np.ndarray:
        """Numbers the rows so that those with the same case and inputs share a number."""
        names = (*FIELDS, "direction", "fill", "seed", *OPTIONAL_SETTINGS)
        return self.group_ids([name for name in names if name in self.columns])

    @cached_property
    def compared_settings(self) -> list[str]:
        """Returns the settings in which runs of one case differ."""
        names = ("backend", "dtype", "layout", "device")
        shared = self.input_ids.max() + 1 < self.plan.count
        return [name for name in names if shared and len(self.columns[name].values) > 1]

    def settings_labels(self, rows: np.ndarray) -> list[str]:
        """Returns each row's compared settings, such as `torch/float16`."""
        columns = [self.columns[name] for name in self.compared_settings or ["backend"]]
        return ["/".join(column.label_of(row) for column in columns) for row in rows]

    def link(self, number: int) -> Link:
        """Returns the link to a row's case, with the other runs of that case ready to compare."""
        view = "shapes" if self.verdicts[number] == PENDING else "errors"
        params = {"sweep": self.row(number).text, "view": view}
        if self.compared_settings:
            runs = np.flatnonzero(self.input_ids == self.input_ids[number])
            if others := self.settings_labels(runs[runs != number][:MOST_COMPARED]):
                params["against"] = ",".join(others)
        return Link("explore", params)

    def has_verdict(self, verdicts: Iterable[str]) -> np.ndarray:
        return np.isin(self.verdicts, [VERDICTS.index(verdict) for verdict in verdicts])

    def worst_first(self, rows: np.ndarray) -> np.ndarray:
        used = np.nan_to_num(self.numbers["budget_used"][rows], nan=np.inf)
        return rows[np.lexsort((-used, _RANKS[self.verdicts[rows]]))]

    def worst_per_group(self, groups: np.ndarray) -> np.ndarray:
        """Returns the number of the worst row in each group."""
        order = self.worst_first(np.arange(len(groups)))
        return order[np.unique(groups[order], return_index=True)[1]]

    @property
    def done(self) -> int:
        return self.summary.counts.total()

    @property
    def running(self) -> bool:
        return self.job is not None and not self.job.finished.is_set() and not self.job.cancelled

    def start(self, pool: Pool) -> None:
        """Checks the rows that are still to do. Equal requests share one run."""
        with self._lock:
            if not self.running and self.done < self.plan.count:
                done = set(np.flatnonzero(self.verdicts != PENDING).tolist())
                self.job = pool.submit(self.plan.job(self._add_result, Options(), done))
                self.was_abandoned = False
                threading.Thread(
                    target=self._stop_if_unwatched, args=[self.job], daemon=True
                ).start()

    def _stop_if_unwatched(self, job: Job[Any]) -> None:
        started, limit = time.monotonic(), unwatched_seconds()
        while not job.finished.wait(min(limit / 4, 5)):
            if time.monotonic() - max([started, *self.watchers.copy().values()]) > limit:
                self.was_abandoned = True
                job.cancel()

    def watch(self, visitor: str) -> None:
        self.watchers[visitor] = time.monotonic()

    def stop_for(self, visitor: str) -> bool:
        """Cancels the run unless another visitor is watching it, and returns whether it did."""
        others = [seen for name, seen in self.watchers.copy().items() if name != visitor]
        if time.monotonic() - max(others, default=-np.inf) <= _WATCHING_SECONDS:
            return False
        if self.job:
            self.job.cancel()
        return True

    def _add_result(self, record: ResultRecord) -> None:
        number = record["row"]
        for name, column in (self.numbers | self.texts).items():
            column[number] = np.nan if record[name] is None else record[name]
        self.verdicts[number] = VERDICTS.index(record["verdict"])
        self.summary.add(record)

    def records(self) -> list[ResultRecord]:
        """Returns the finished rows, as a result file stores them."""
        records = []
        for number, row in enumerate(self.plan.rows()):
            if self.verdicts[number] != PENDING:
                record = {"row": number, **row.record(every_setting=True)}
                record["verdict"] = VERDICTS[self.verdicts[number]]
                for name, column in self.numbers.items():
                    record[name] = None if np.isnan(column[number]) else float(column[number])
                records.append(record | {name: texts[number] for name, texts in self.texts.items()})
        return records
