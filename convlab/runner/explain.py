"""From a sweep's results to an explanation of its worst kind of failure."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Any

from convlab.diagnose.shrink import shrink
from convlab.diagnose.when import nearby, when
from convlab.judge.verdict import PASSING, Judgement
from convlab.row import Row
from convlab.runner.job import Crash
from convlab.runner.plan import Kernels, Plan, Record, crashed
from convlab.runner.pool import Pool
from convlab.runner.request import Request, seconds, task_for
from convlab.runner.results import Summary
from convlab.runner.run import run_plan
from convlab.sweeps.links import Link

_WORST_FIRST = ("wrong", "crashed", "imprecise", "rounding", "exact", "unsupported")
_SHRINK_SECONDS = 8
_STUDY_SECONDS = 0.02
_ROWS_STUDIED = 3
_MOST_TRIALS = 80
_TRIAL_SECONDS = 4
_NO_PATTERN = "No pattern found."


@dataclass(frozen=True)
class Explanation:
    verdict: str
    """The worst in the sweep. The rest is about the rows that have it."""
    summary: str
    message: str | None = None
    example: str | None = None
    """Sweep text for the row that `message`, `where` and `cause` speak of."""
    where: str | None = None
    when: str | None = None
    cause: str | None = None
    smallest: dict[str, Any] | None = None
    """A row, as a file of rows holds it."""
    smallest_text: str | None = None
    smallest_message: str | None = None
    script: str | None = None
    """Shows the smallest case failing, without convlab."""

    def link(self, base: str | None = None) -> str | None:
        text = self.smallest_text
        return Link("explore", {"sweep": text, "view": "errors"}).url(base) if text else None

    def record(self) -> dict[str, Any]:
        return {n: v for n, v in vars(self).items() if n != "script"} | {"link": self.link()}

    def parts(self) -> Iterator[tuple[str, str]]:
        if self.example:
            yield "Example", f"{self.example}\n{self.message}"
            yield "Where", self.where or _NO_PATTERN
            yield "When", self.when or _NO_PATTERN
            yield "Cause", self.cause or _NO_PATTERN
            yield "Smallest", f"{self.smallest_text}\n{self.smallest_message}"

    def __repr__(self) -> str:
        parts = (f"{name:<9} " + text.replace("\n", "\n" + " " * 10) for name, text in self.parts())
        return "\n".join(
            filter(None, [self.summary, *parts] if self.example else [self.summary, self.message])
        )


def kind_of(verdict: str, message: str) -> tuple[str, ...]:
    """What must stay the same while a case shrinks: the verdict, and how its message starts."""
    if verdict == "crashed":
        return (verdict, *re.findall(r"[A-Za-z]+", message.partition(":")[0])[:5])
    return (verdict, *re.findall(r"[A-Za-z]+", message)[:2])


@dataclass(frozen=True)
class Examiner:
    pool: Pool
    kernels: Kernels
    timeout: float | None = None

    def ask(self, function: str, row: Row, detail: Any = None, patience: float = 1) -> Any:
        source = self.kernels.get(row.settings.backend)
        request = Request(row.case, row.settings, source, name_kernels=False, detail=detail)
        task = task_for(row, request, self.timeout and self.timeout * patience)
        return self.pool.call(f"convlab.runner.{function}", task)

    def judge(self, row: Row) -> Judgement:
        answer = self.ask("tasks:check", row)
        judgement: Judgement = crashed(answer) if isinstance(answer, Crash) else answer[0]
        return judgement

    def findings(self, row: Row, others: list[Row]) -> tuple[Any, Any]:
        """If a variation kills the worker, the row is studied by itself."""
        alike = [
            o.case
            for o in others
            if (o.case.op, o.case.rank, o.settings) == (row.case.op, row.case.rank, row.settings)
            and o.case != row.case
            and seconds(o) < _STUDY_SECONDS
        ]
        for vary in (alike[:: len(alike) // 6 + 1], None):
            if isinstance(found := self.ask("diagnose_tasks:findings", row, vary, 30), tuple):
                return found
        return None, None

    def explain(self, outcomes: Iterable[tuple[Row, str, str]], summary: str) -> Explanation:
        """From each row's verdict and message."""
        outcomes = list(outcomes)
        verdict = min((outcome[1] for outcome in outcomes), key=_WORST_FIRST.index)
        if verdict not in _WORST_FIRST[:3]:
            message = next(message for _, found, message in outcomes if found == verdict)
            return Explanation(verdict, summary, message or None)
        failing = [(row, message) for row, found, message in outcomes if found == verdict]
        # A row that only loses bits does not have a fault that makes others wrong.
        fine = (*PASSING, "imprecise") if verdict != "imprecise" else PASSING
        bad = [row for row, _ in failing]
        good = [row for row, found, _ in outcomes if found in fine]
        rule = when(bad, good, self._trials(bad + good, verdict, fine) if good else [])
        kind = Counter(kind_of(verdict, message) for _, message in failing).most_common(1)[0][0]
        alike = sorted(
            (pair for pair in failing if kind_of(verdict, pair[1]) == kind),
            key=lambda pair: _telling(pair[0]),
        )
        messages = {row.text: message for row, message in alike[:_ROWS_STUDIED]}

        def fails(row: Row) -> bool:
            found = self.judge(row)
            messages[row.text] = found.message
            return kind_of(found.verdict, found.message) == kind

        example, place, cause = alike[0][0], None, alike[0][1].partition("\n")[0]
        if verdict != "crashed":
            example, place, cause = self._study([row for row, _ in alike], fails)
        smallest = shrink(example, fails, _SHRINK_SECONDS)
        script = self.ask("diagnose_tasks:script", smallest, verdict != "crashed", 30)
        return Explanation(
            verdict,
            summary,
            messages[example.text],
            example.text,
            place and str(place),
            None if rule is None else str(rule),
            cause and str(cause),
            smallest.record(),
            smallest.text,
            messages[smallest.text],
            script if isinstance(script, str) else None,
        )

    def _trials(
        self, rows: list[Row], verdict: str, fine: tuple[str, ...]
    ) -> list[tuple[Row, bool]]:
        """Further rows near the sweep's, and whether each fails: they tell a rule from a fluke."""
        deadline, trials = time.monotonic() + _TRIAL_SECONDS, []
        for row in islice(nearby(rows), _MOST_TRIALS):
            if time.monotonic() > deadline:
                break
            found = self.judge(row).verdict if seconds(row) < 5 * _STUDY_SECONDS else None
            if found in (verdict, *fine):
                trials.append((row, found == verdict))
        return trials

    def _study(self, rows: list[Row], fails: Callable[[Row], bool]) -> tuple[Row, Any, Any]:
        """The first of a few rows that gives both a place and a cause, or else the most."""
        studies: list[tuple[Row, Any, Any]] = []
        for row in rows[:_ROWS_STUDIED]:
            row = (
                shrink(row, fails, _SHRINK_SECONDS, lambda r: seconds(r) < _STUDY_SECONDS)
                if seconds(row) > _STUDY_SECONDS
                else row
            )
            place, cause = (
                self.findings(row, rows) if seconds(row) < 50 * _STUDY_SECONDS else (None, None)
            )
            studies.append((row, place, cause))
            if all(studies[-1]):
                break
        return max(studies, key=lambda study: 2 * bool(study[2]) + bool(study[1]))


def _telling(row: Row) -> tuple[bool, bool, int, float]:
    """Rows that show the most come first: precise, on plain data, roomy, and still cheap."""
    case = row.case
    room = (
        min(prod(case.output_shape), 200)
        + 20 * min(*case.output_size, 8)
        + 20 * min(*case.kernel, 3, 3)
    )
    plain = row.settings.fill in ("uniform", "normal") and all(
        max(axis.before, axis.after) < axis.span for axis in case.axes
    )
    return (
        row.settings.format.is_half,
        not plain,
        -room if seconds(row) < _STUDY_SECONDS else 0,
        seconds(row),
    )


def explain_plan(
    plan: Plan, pool: Pool, summary: Summary, each: Callable[[Record], None] = lambda _: None
) -> Explanation:
    """Runs the sweep first."""
    verdicts: dict[int, tuple[str, str]] = {}

    def keep(record: Record) -> None:
        verdicts[record["row"]] = record["verdict"], record["message"]
        each(record)

    run_plan(plan, pool, summary, each=keep)
    outcomes = ((row, *verdicts[number]) for number, row in enumerate(plan.rows()))
    examiner = Examiner(pool, plan.kernels, summary.options.timeout)
    return examiner.explain(outcomes, summary.headline())
