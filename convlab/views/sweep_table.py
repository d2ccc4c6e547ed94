"""A sweep as columns, filled in as its run goes on. It stays quick at 100,000 rows."""

import re
import threading
import time
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from convlab.judge.verdict import VERDICTS
from convlab.problem.case import FIELDS, shortest
from convlab.problem.row import PLAIN_WORDS, Row
from convlab.problem.settings import SETTINGS
from convlab.runner.plan import Kernels, Options, Plan, ResultRecord
from convlab.runner.results import Summary
from convlab.sweeps.sweep import Sweep
from convlab.text.units import shape_text
from convlab.text.values import spelled
from convlab.workers.job import Job
from convlab.workers.pool import Pool

PENDING = -1
# For picking a cell's worst row: by verdict in this order, then by budget.
_SEVERITY = np.array([1, 1, 2, 4, 0, 3, -1])
_WATCHING_SECONDS = 3


@dataclass(frozen=True)
class Column:
    codes: np.ndarray
    values: list[Any]
    labels: list[str]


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


def _order(value: Any) -> Any:
    if isinstance(value, tuple):
        return (2, tuple(map(_order, value)))
    return (0, value) if isinstance(value, int | float | Fraction) else (1, str(value))


class SweepTable:
    def __init__(self, sweep: Sweep, kernels: Kernels) -> None:
        self._distinct: dict[str, dict[Hashable, int]] = {}
        self._codes: dict[str, array[int]] = {}
        self._seen = 0
        self.plan = Plan(sweep, kernels, self._see)
        count = self.plan.count
        self.verdicts = np.full(count, PENDING, np.int8)
        self.numbers = {
            name: np.full(count, np.nan) for name in ("budget_used", "max_abs_error", "time_ms")
        }
        self.texts = {
            name: np.full(count, "", object)
            for name in ("algorithm", "finding", "message", "versions")
        }
        self.summary = Summary()
        self.job: Job[Any] | None = None
        self._watchers: dict[str, float] = {}
        self._lock = threading.Lock()

    def _see(self, row: Row) -> None:
        values = row.case.fields() | vars(row.settings) | {"output_shape": row.case.output_shape}
        values |= {f"vars.{name}": value for name, value in row.vars.items()}
        values |= {name: value for name in ("label", "count") if (value := getattr(row, name))}
        for name in values.keys() - self._codes.keys():
            self._distinct[name] = {None: 0} if self._seen else {}
            self._codes[name] = array("i", bytes(4 * self._seen))
        for name, codes in self._codes.items():
            distinct = self._distinct[name]
            codes.append(distinct.setdefault(values.get(name), len(distinct)))
        self._seen += 1

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Each with its distinct values in order."""
        columns = {}
        known = [*FIELDS, *SETTINGS, "label", "count"]
        for name in [
            *(n for n in known if n in self._codes),
            *sorted(self._codes.keys() - set(known)),
        ]:
            values = list(self._distinct[name])
            order = sorted(range(len(values)), key=lambda code, v=values: _order(v[code]))  # type: ignore[misc]
            ranked = [values[code] for code in order]
            codes = np.argsort(order).astype(np.int32)[np.frombuffer(self._codes[name], np.int32)]
            columns[name] = Column(codes, ranked, [label(name, value) for value in ranked])
        return columns

    @cached_property
    def axes(self) -> list[str]:
        """The columns that vary, those best to plot against first."""
        sizes = {n: len(c.values) for n, c in self.columns.items() if n != "output_shape"}
        varying = [name for name, size in sizes.items() if size > 1]
        return sorted(varying, key=lambda n: (n.startswith("vars."), sizes[n] > 40, -sizes[n])) or [
            "op"
        ]

    def row(self, number: int) -> Row:
        values = {
            name: column.values[column.codes[number]] for name, column in self.columns.items()
        }
        given = {n.removeprefix("vars."): v for n, v in values.items() if v is not None}
        del given["output_shape"]
        return Row.of(given)

    def key(self, names: list[str]) -> np.ndarray:
        """For each row, a number that rows share if they agree in these columns."""
        key = np.zeros(self.plan.count, np.int64)
        for name in names:
            if len(values := self.columns[name].values) > 1:
                key = np.unique(key * len(values) + self.columns[name].codes, return_inverse=True)[
                    1
                ]
        return key

    @cached_property
    def inputs(self) -> np.ndarray:
        """Equal for rows that differ only in how they are run."""
        return self.key([n for n in (*FIELDS, "direction", "fill", "seed") if n in self.columns])

    @property
    def rivals(self) -> list[str]:
        """The settings in which runs of one case differ."""
        names = ("backend", "dtype", "layout", "device")
        shared = self.inputs.max() + 1 < self.plan.count
        return [name for name in names if shared and len(self.columns[name].values) > 1]

    def worst_first(self, rows: np.ndarray) -> np.ndarray:
        used = np.nan_to_num(self.numbers["budget_used"][rows], nan=np.inf)
        return rows[np.lexsort((-used, -_SEVERITY[self.verdicts[rows]]))]

    def worst_by(self, cells: np.ndarray) -> np.ndarray:
        """The number of the worst row of each distinct cell."""
        order = self.worst_first(np.arange(len(cells)))
        return order[np.unique(cells[order], return_index=True)[1]]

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
                self.job = pool.submit(self.plan.job(self._deliver, Options(), done))

    def watch(self, visitor: str) -> None:
        self._watchers[visitor] = time.monotonic()

    def leave(self, visitor: str) -> None:
        """Cancels the run, unless another visitor is waiting for it."""
        self._watchers.pop(visitor, None)
        latest = max(list(self._watchers.values()), default=-np.inf)
        if self.job and time.monotonic() - latest > _WATCHING_SECONDS:
            self.job.cancel()

    def _deliver(self, record: ResultRecord) -> None:
        number = record["row"]
        for name, column in (self.numbers | self.texts).items():
            column[number] = np.nan if record[name] is None else record[name]
        self.verdicts[number] = VERDICTS.index(record["verdict"])
        self.summary.add(record)

    def records(self) -> list[ResultRecord]:
        """The finished rows, as a result file holds them."""
        records = []
        for number, row in enumerate(self.plan.rows()):
            if self.verdicts[number] != PENDING:
                numbers = {
                    n: None if np.isnan(c[number]) else float(c[number])
                    for n, c in self.numbers.items()
                }
                texts = {name: column[number] for name, column in self.texts.items()}
                verdict = {"verdict": VERDICTS[self.verdicts[number]]}
                records.append(
                    {"row": number, **row.record(every_setting=True), **verdict, **numbers, **texts}
                )
        return records

    def _matching(self, word: str) -> np.ndarray:
        """The rows where a column holds the word or, for NAME=VALUE, that column is that value."""
        name, equals, wanted = word.lower().partition("=")
        found = np.zeros(self.plan.count, bool)
        for heading, column in self.columns.items():
            if not equals:
                hits = [name in text.lower().replace("×", "x") for text in column.labels]
            elif heading.lower().removeprefix("vars.") == name:
                # As in a case, one number stands for every axis.
                hits = [
                    wanted == text.lower().replace("×", "x") or set(text.split("×")) == {wanted}
                    for text in column.labels
                ]
            else:
                continue
            found |= np.array(hits)[column.codes]
        for texts in () if equals else (self.texts["algorithm"], self.texts["message"]):
            found |= np.array([name in text.lower() for text in texts])
        return found

    def frame(self, verdicts: Sequence[str] = (), search: str = "") -> Any:
        """The columns that vary and the results, of the rows that match every word of `search`."""
        import pandas

        def shown(column: Column) -> Any:
            if all(type(value) is int and abs(value) < 2**63 for value in column.values):
                return np.array(column.values)[column.codes]
            labels, codes = np.unique(column.labels, return_inverse=True)
            order = list(dict.fromkeys(codes.tolist()))
            return pandas.Categorical.from_codes(
                np.argsort(order)[codes[column.codes]], labels[order], ordered=True
            )

        names = [
            n for n, c in self.columns.items() if len(c.values) > 1 or n in ("op", "output_shape")
        ]
        names.sort(key=lambda name: name.startswith("vars."))
        frame = pandas.DataFrame(
            {
                "verdict": pandas.Categorical.from_codes(self.verdicts.copy(), VERDICTS),
                "budget_used": self.numbers["budget_used"],
                **{name: shown(self.columns[name]) for name in names},
                **self.numbers,
                **{name: pandas.Categorical(self.texts[name]) for name in ("algorithm", "message")},
            }
        ).rename_axis("row")
        kept = frame["verdict"].isin(verdicts or VERDICTS).to_numpy() | (not verdicts)
        for word in re.sub(r"\s*=+\s*", "=", search.replace("×", "x")).split()[:10]:
            kept = kept & self._matching(word)
        return frame if kept.all() else frame[kept]
