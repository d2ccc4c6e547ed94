"""A random search that ends in explained, shrunk failures."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from convlab.diagnose.explain import Examiner, JudgedRow
from convlab.problem.row import Row
from convlab.runner.plan import Options, Plan, ResultRecord
from convlab.runner.results import Summary
from convlab.sweeps.hunt import Features, random_rows
from convlab.sweeps.sources import resolve
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError

_MOST_KEPT_PASSES = 2000


@dataclass(frozen=True)
class Hunt:
    sweep: Sweep
    rank: int | None = None
    seconds: float | None = None
    count: int | None = None
    strict: bool = False
    keep_going: bool = False

    def __post_init__(self) -> None:
        if any(limit is not None and not limit > 0 for limit in (self.seconds, self.count)):
            raise ConvlabError("a hunt needs a time and a count above 0")

    def search(
        self, examiner: Examiner, summary: Summary
    ) -> tuple[list[JudgedRow], list[JudgedRow]]:
        """Returns the rows that fail, and the latest of the others.

        It searches in rounds of fixed sizes, so that the same seed ends in the same failure.
        """
        features, seed = Features(), self.sweep.overrides.get("seed", (0,))[0]
        rows = islice(random_rows(self.sweep, seed, self.rank, features), self.count)
        deadline = time.monotonic() + (self.seconds or (float("inf") if self.count else 10))
        failing: list[JudgedRow] = []
        others: list[JudgedRow] = []
        size = 4
        while batch := list(islice(rows, size)):
            del others[:-_MOST_KEPT_PASSES]
            for row, record in _checked(examiner, batch):
                summary.add(record | {"row": summary.counts.total()})
                features.record(row.case, record["verdict"] not in ("unsupported", "crashed"))
                judged = JudgedRow(row, record["verdict"], record["finding"], record["message"])
                (failing if summary.fails(record, self.strict) else others).append(judged)
            if (failing and not self.keep_going) or time.monotonic() > deadline:
                break
            size = min(2 * size, 128)
        return failing, others


def _checked(examiner: Examiner, rows: list[Row]) -> Iterator[tuple[Row, ResultRecord]]:
    records: list[ResultRecord] = []
    plan = Plan(resolve(rows), examiner.kernels)
    examiner.pool.submit(plan.job(records.append, Options(examiner.timeout))).wait()
    return zip(rows, sorted(records, key=lambda record: record["row"]), strict=True)
