"""From a sweep's results to an explanation of its worst kind of failure."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from convlab.diagnose.explanation import Explanation
from convlab.diagnose.shrink import shrink
from convlab.diagnose.when import when
from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Failure, Fault, Imprecision
from convlab.judge.verdict import PASSING, Judgement
from convlab.problem.row import Row
from convlab.runner.plan import Kernels, Plan, ResultRecord, crashed
from convlab.runner.request import Request, seconds, task_for
from convlab.runner.results import Summary
from convlab.runner.run import run_plan
from convlab.workers.job import Crash
from convlab.workers.pool import Pool, Session

_WORST_FIRST = ("wrong", "crashed", "imprecise", "rounding", "exact", "unsupported")
# These limits are on estimates and counts, never on the clock, so that a busy machine gives the
# same explanation as an idle one.
_STUDY_SECONDS = 0.02
_SHRINK_SECONDS = 2.0
_TRIAL_SECONDS = 0.8
_MOST_RUNS = 400
_ROWS_STUDIED = 3
# The other faults are all wrong numbers, and one mistake shows as now this and now that of them.
_DISTINCT_KINDS = {
    kind.name.lower()
    for kind in (
        *BrokenRule,
        *(Fault.STRAY_NAN, Fault.LOST_NAN, Fault.NAN_SPOILS_OTHERS, Fault.WRONG_INDEX),
        *(Fault.STALLED_SUM, Imprecision.SPREADS_NAN),
    )
}


class JudgedRow(NamedTuple):
    """One row, with the `verdict`, `finding` and `message` of its result."""

    row: Row
    verdict: str
    finding: str
    message: str

    @classmethod
    def of(cls, row: Row, record: ResultRecord) -> "JudgedRow":
        return cls(row, record["verdict"], record["finding"], record["message"])

    @property
    def failure(self) -> tuple[str, str]:
        """What must stay the same while a case shrinks."""
        is_distinct = self.verdict == "crashed" or self.finding in _DISTINCT_KINDS
        return self.verdict, self.finding if is_distinct else ""


@dataclass
class _Allowance:
    """Limits a search by the estimated time of its runs, and by their number."""

    seconds: float
    runs: int = _MOST_RUNS

    def take(self, row: Row) -> bool:
        if self.seconds <= 0 or self.runs <= 0:
            return False
        self.seconds, self.runs = self.seconds - seconds(row), self.runs - 1
        return True


@dataclass(frozen=True)
class Examiner:
    pool: Pool
    kernels: Kernels
    timeout: float | None = None

    def explain(self, outcomes: Iterable[JudgedRow], summary: str) -> Explanation:
        outcomes = list(outcomes)
        verdict = min((outcome.verdict for outcome in outcomes), key=_WORST_FIRST.index)
        failing = [outcome for outcome in outcomes if outcome.verdict == verdict]
        if verdict not in _WORST_FIRST[:3]:
            return Explanation(verdict, summary, failing[0].message or None)
        with self.pool.session() as session:
            return _Examination(self, session, failing).explanation(outcomes, summary)


@dataclass
class _Examination:
    """The runs that explain one kind of failure."""

    examiner: Examiner
    session: Session
    failing: list[JudgedRow]
    """The sweep's rows that have the worst verdict."""
    messages: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.failure = Counter(outcome.failure for outcome in self.failing).most_common(1)[0][0]
        self.verdict = self.failure[0]

    def explanation(self, outcomes: list[JudgedRow], summary: str) -> Explanation:
        alike = [outcome for outcome in self.failing if outcome.failure == self.failure]
        alike.sort(key=lambda outcome: _example_sort_key(outcome.row))
        self.messages |= {one.row.text: one.message for one in alike[:_ROWS_STUDIED]}
        rule, rows = self._when(outcomes), [outcome.row for outcome in alike]
        cause: Finding | None
        if self.verdict == "crashed":
            error = alike[0].message.partition("\n")[0]
            example, place, cause = rows[0], None, Finding(Failure.CRASHED, {"error": error})
        else:
            example, place, cause = self._study(rows)
        smallest = self._shrunk(example)
        script = self._ask("diagnose.tasks:script", smallest, self.verdict != "crashed", 30)
        return Explanation(
            self.verdict,
            summary,
            self.messages[example.text],
            example.text,
            {"where": place, "when": rule, "cause": cause},
            smallest.record(),
            smallest.text,
            self.messages[smallest.text],
            script if isinstance(script, str) else None,
        )

    def _ask(self, function: str, row: Row, detail: Any = None, patience: float = 1) -> Any:
        kernels, timeout = self.examiner.kernels, self.examiner.timeout
        source = kernels.get(row.settings.backend)
        request = Request(row.case, row.settings, source, name_kernels=False, detail=detail)
        task = task_for(row, request, timeout and timeout * patience)
        return self.session.call(f"convlab.{function}", task)

    def _judged(self, row: Row, allowance: _Allowance) -> JudgedRow:
        answer = self._ask("runner.tasks:check", row)
        found: Judgement = crashed(answer) if isinstance(answer, Crash) else answer[0]
        if found.finding_name == "timeout":
            # A hang costs a whole timeout, so only a few are afforded.
            allowance.runs -= _MOST_RUNS // 3
        return JudgedRow(row, found.verdict, found.finding_name, found.message)

    def _when(self, outcomes: list[JudgedRow]) -> Finding | None:
        # A row that only loses bits does not have a fault that makes others wrong.
        fine = (*PASSING, "imprecise") if self.verdict != "imprecise" else PASSING
        bad = [outcome.row for outcome in self.failing]
        good = [outcome.row for outcome in outcomes if outcome.verdict in fine]
        costliest = max(map(seconds, bad + good))
        allowance = _Allowance(_TRIAL_SECONDS + 4 * min(costliest, 0.25))

        def fails(row: Row) -> bool | None:
            if seconds(row) > max(5 * _STUDY_SECONDS, costliest) or not allowance.take(row):
                return None
            verdict = self._judged(row, allowance).verdict
            return verdict == self.verdict if verdict in (self.verdict, *fine) else None

        return when(bad, good, fails)

    def _shrunk(self, row: Row, enough: Callable[[Row], bool] = lambda _: False) -> Row:
        allowance = _Allowance(_SHRINK_SECONDS + 2 * seconds(row))

        def fails(other: Row) -> bool:
            outcome = self._judged(other, allowance)
            self.messages[other.text] = outcome.message
            return outcome.failure == self.failure

        return shrink(row, fails, allowance.take, enough)

    def _study(self, rows: list[Row]) -> tuple[Row, Finding | None, Finding | None]:
        """Returns the first of a few rows that gives both a place and a cause, or else the most."""
        studies: list[tuple[Row, Finding | None, Finding | None]] = []
        for row in rows[:_ROWS_STUDIED]:
            row = self._shrunk(row, lambda smaller: seconds(smaller) < _STUDY_SECONDS)
            is_cheap = seconds(row) < 50 * _STUDY_SECONDS
            studies.append((row, *(self._findings(row, rows) if is_cheap else (None, None))))
            if all(studies[-1]):
                break
        return max(studies, key=lambda study: 2 * bool(study[2]) + bool(study[1]))

    def _findings(self, row: Row, others: list[Row]) -> tuple[Finding | None, Finding | None]:
        """If a variation kills the worker, the row is studied by itself."""
        alike = [
            o.case
            for o in others
            if (o.case.op, o.case.rank, o.settings) == (row.case.op, row.case.rank, row.settings)
            and o.case != row.case
            and seconds(o) < _STUDY_SECONDS
        ]
        for vary in (alike[:: len(alike) // 6 + 1], None):
            if isinstance(found := self._ask("diagnose.tasks:findings", row, vary, 30), tuple):
                return found
        return None, None


def _example_sort_key(row: Row) -> tuple[bool, bool, bool, int, float]:
    """Rows that show the most come first: precise, on plain data, forward, roomy, and still cheap."""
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
        row.settings.direction != "forward",
        -room if seconds(row) < _STUDY_SECONDS else 0,
        seconds(row),
    )


def explain_plan(
    plan: Plan, pool: Pool, summary: Summary, each: Callable[[ResultRecord], None] = lambda _: None
) -> Explanation:
    """Runs the sweep first."""
    verdicts: dict[int, tuple[str, str, str]] = {}

    def keep(record: ResultRecord) -> None:
        verdicts[record["row"]] = record["verdict"], record["finding"], record["message"]
        each(record)

    run_plan(plan, pool, summary, each=keep)
    outcomes = (JudgedRow(row, *verdicts[number]) for number, row in enumerate(plan.rows()))
    examiner = Examiner(pool, plan.kernels, summary.options.timeout)
    return examiner.explain(outcomes, summary.headline())
