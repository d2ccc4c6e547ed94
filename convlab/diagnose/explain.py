"""Explains the worst kind of failure in a sweep's results."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from convlab.diagnose.explanation import Diagnosis, Explanation
from convlab.diagnose.shrink import shrink
from convlab.diagnose.tasks import Reproduce, Study
from convlab.diagnose.when import when
from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Failure, Fault, Imprecision
from convlab.judge.verdict import PASSING, WORST_FIRST, failing_verdicts
from convlab.problem.row import Row
from convlab.runner.plan import Kernels, Plan, ResultRecord, crashed
from convlab.runner.request import Check, Request, seconds, task_for
from convlab.runner.result_files.reading import as_row
from convlab.runner.results import Summary
from convlab.runner.run import Deliver, run_plan
from convlab.workers.job import Crash, Job, Task
from convlab.workers.pool import Pool, Session

# These limits are on estimates and counts, never on the clock, so that a busy machine gives the
# same explanation as an idle one.
_STUDY_SECONDS = 0.02
_SHRINK_SECONDS = 2.0
_TRIAL_SECONDS = 0.8
_MOST_RUNS = 400
_ROWS_STUDIED = 3
_STUDY_TIMEOUT_FACTOR = 30
# The other faults are all wrong numbers, and one mistake shows as now this and now that of them.
_DISTINCT_KINDS = {
    kind.name.lower()
    for kind in (
        *BrokenRule,
        *(Fault.STRAY_NAN, Fault.LOST_NAN, Fault.NAN_SPOILS_OTHERS, Fault.WRONG_INDEX),
        *(Fault.STALLED_SUM, Fault.OTHER_SCHEME, Imprecision.SPREADS_NAN),
    )
}


class JudgedRow(NamedTuple):
    row: Row
    verdict: str
    finding: str
    message: str

    @classmethod
    def of(cls, record: ResultRecord) -> "JudgedRow":
        return cls(as_row(record), record["verdict"], record["finding"], record["message"])

    @property
    def failure(self) -> tuple[str, str]:
        """The verdict and finding that must stay the same while a case shrinks."""
        is_distinct = self.verdict == "crashed" or self.finding in _DISTINCT_KINDS
        return self.verdict, self.finding if is_distinct else ""


@dataclass
class _SearchLimit:
    """The estimated time and the number of runs that a search has left."""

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
        verdict, failing = _worst_rows(outcomes)
        if verdict not in failing_verdicts(strict=True):
            return Explanation(verdict, summary, failing[0].message or None)
        with self.pool.session() as session:
            return _Examination(self, session, failing).explanation(outcomes, summary)

    def quick_causes(self, failing: list[JudgedRow]) -> list[Hashable]:
        """Returns each row's `cause_key`, from a study of that row alone."""
        keys: list[Hashable] = [None] * len(failing)

        def deliver(number: int, found: object) -> None:
            keys[number] = cause_key(found.cause) if isinstance(found, Diagnosis) else None

        def task(number: int, row: Row) -> Task[Any]:
            request = Study(
                row.case, row.settings, None, source=self.kernels.get(row.settings.backend)
            )
            return task_for(
                row, request, self.timeout and self.timeout * _STUDY_TIMEOUT_FACTOR, number
            )

        tasks = [
            [task(number, one.row)]
            for number, one in enumerate(failing)
            if seconds(one.row) < 5 * _STUDY_SECONDS
        ]
        self.pool.submit(Job(iter(tasks), len(tasks), deliver)).wait()
        return keys


def cause_key(cause: Finding | None) -> Hashable:
    """Returns what two findings have in common if they name the same cause."""
    return cause and (cause.numbers.get("mistake") or (cause.kind, cause.numbers.get("error")))


class _Examination:
    """The runs that explain the commonest kind of failure among the `failing` rows."""

    def __init__(self, examiner: Examiner, session: Session, failing: list[JudgedRow]) -> None:
        self.examiner, self.session, self.failing = examiner, session, failing
        self.failure = Counter(outcome.failure for outcome in failing).most_common(1)[0][0]
        self.verdict = self.failure[0]
        self.alike = [outcome for outcome in failing if outcome.failure == self.failure]
        self.alike.sort(key=lambda outcome: _example_sort_key(outcome.row))
        self.messages = {one.row.text: one.message for one in self.alike[:_ROWS_STUDIED]}

    def explanation(self, outcomes: list[JudgedRow], summary: str) -> Explanation:
        rule, rows = self._when(outcomes), [outcome.row for outcome in self.alike]
        if self.verdict == "crashed":
            error = self.alike[0].message.partition("\n")[0]
            example, found = rows[0], Diagnosis(cause=Finding(Failure.CRASHED, {"error": error}))
        else:
            example, found = self._study(rows)
        smallest = self._shrunk(example)
        request = Reproduce(smallest.case, smallest.settings, may_run=self.verdict != "crashed")
        script = self._ask(request, _STUDY_TIMEOUT_FACTOR)
        return Explanation(
            self.verdict,
            summary,
            self.messages[example.text],
            example.text,
            {"where": found.place, "when": rule, "cause": found.cause},
            smallest.record(),
            smallest.text,
            self.messages[smallest.text],
            script if isinstance(script, str) else None,
            found.error_map,
        )

    def _ask[T](self, request: Request[T], timeout_factor: float = 1) -> T | Crash:
        request = replace(request, source=self.examiner.kernels.get(request.settings.backend))
        row, timeout = Row(request.case, request.settings), self.examiner.timeout
        return self.session.call(task_for(row, request, timeout and timeout * timeout_factor))

    def _judged(self, row: Row, limit: _SearchLimit, best_message: bool = True) -> JudgedRow:
        answer = self._ask(
            Check(row.case, row.settings, name_kernels=False, best_message=best_message)
        )
        found = crashed(answer) if isinstance(answer, Crash) else answer.judgement
        if found.finding_name == "timeout":
            # A hang costs a whole timeout, so only a few are allowed.
            limit.runs -= _MOST_RUNS // 3
        return JudgedRow(row, found.verdict, found.finding_name, found.message)

    def _when(self, outcomes: list[JudgedRow]) -> Finding | None:
        fine = _verdicts_without(self.verdict)
        bad = [outcome.row for outcome in self.failing]
        good = [outcome.row for outcome in outcomes if outcome.verdict in fine]
        costliest = max(map(seconds, bad + good))
        limit = _SearchLimit(_TRIAL_SECONDS + 4 * min(costliest, 0.25))

        def fails(row: Row) -> bool | None:
            if seconds(row) > max(5 * _STUDY_SECONDS, costliest) or not limit.take(row):
                return None
            verdict = self._judged(row, limit, best_message=False).verdict
            return verdict == self.verdict if verdict in (self.verdict, *fine) else None

        return when(bad, good, fails)

    def _shrunk(self, row: Row, enough: Callable[[Row], bool] = lambda _: False) -> Row:
        limit = _SearchLimit(_SHRINK_SECONDS + 2 * seconds(row))

        def fails(other: Row) -> bool:
            outcome = self._judged(other, limit)
            self.messages[other.text] = outcome.message
            return outcome.failure == self.failure

        return shrink(row, fails, limit.take, enough)

    def _study(self, rows: list[Row]) -> tuple[Row, Diagnosis]:
        """Returns the first of a few rows that gives both a place and a cause, or else the most."""
        studies = []
        for row in rows[:_ROWS_STUDIED]:
            row = self._shrunk(row, lambda smaller: seconds(smaller) < _STUDY_SECONDS)
            is_cheap = seconds(row) < 50 * _STUDY_SECONDS
            found = self._findings(row, rows) if is_cheap else Diagnosis()
            studies.append((row, found))
            if found.place and found.cause:
                break
        return max(studies, key=lambda study: (bool(study[1].cause), bool(study[1].place)))

    def _findings(self, row: Row, others: list[Row]) -> Diagnosis:
        """Studies a row with variations, or without them if one kills the worker."""
        same = (row.case.op, row.case.rank, row.settings)
        cheap = (o for o in others if o.case != row.case and seconds(o) < _STUDY_SECONDS)
        alike = [o.case for o in cheap if (o.case.op, o.case.rank, o.settings) == same]
        for vary in (alike[:: len(alike) // 6 + 1], None):
            found = self._ask(Study(row.case, row.settings, vary), _STUDY_TIMEOUT_FACTOR)
            if isinstance(found, Diagnosis):
                return found
        return Diagnosis()


def _worst_rows(outcomes: list[JudgedRow]) -> tuple[str, list[JudgedRow]]:
    """Returns the worst verdict, and the rows that have it."""
    verdict = min((outcome.verdict for outcome in outcomes), key=WORST_FIRST.index)
    return verdict, [outcome for outcome in outcomes if outcome.verdict == verdict]


def _verdicts_without(failure: str) -> tuple[str, ...]:
    """A row that only loses bits does not have a fault that makes others wrong."""
    return PASSING if failure == "imprecise" else (*PASSING, "imprecise")


def _example_sort_key(row: Row) -> tuple[bool, bool, bool, bool, int, float]:
    """Puts the clearest examples first: precise, on plain data, forward, and large but cheap."""
    case, settings, cost = row.case, row.settings, seconds(row)
    sides = min(*case.output_size, 8) + min(*case.kernel, 3, 3)
    size = min(prod(case.output_shape), 200) + 20 * sides if cost < _STUDY_SECONDS else 0
    small_padding = all(max(axis.before, axis.after) < axis.span for axis in case.axes)
    plain = settings.fill in ("uniform", "normal") and small_padding
    is_transposed = case.operator.windows == "transposed"
    return (
        settings.format.is_half,
        not plain,
        settings.direction != "forward",
        is_transposed,
        -size,
        cost,
    )


def explain_plan(
    plan: Plan, pool: Pool, summary: Summary, each: Deliver = lambda _: None
) -> Explanation:
    verdicts: dict[int, tuple[str, str, str]] = {}

    def keep(record: ResultRecord) -> None:
        verdicts[record["row"]] = record["verdict"], record["finding"], record["message"]
        each(record)

    run_plan(plan, pool, summary, each=keep)
    outcomes = (JudgedRow(row, *verdicts[number]) for number, row in enumerate(plan.rows()))
    examiner = Examiner(pool, plan.kernels, summary.options.timeout)
    return examiner.explain(outcomes, summary.headline())


def explain_results(
    outcomes: list[JudgedRow], summary: str, study: Callable[[Row], Diagnosis]
) -> Explanation:
    """Explains a kernel that cannot be called. No row is added, so the smallest is one of these."""
    verdict, failing = _worst_rows(outcomes)
    if verdict not in ("wrong", "imprecise"):
        return Explanation(verdict, summary, failing[0].message or None)
    clearest = sorted(failing, key=lambda outcome: _example_sort_key(outcome.row))[:_ROWS_STUDIED]
    studies = [(outcome, study(outcome.row)) for outcome in clearest]
    example, found = max(studies, key=lambda one: (bool(one[1].cause), bool(one[1].place)))
    good = [outcome.row for outcome in outcomes if outcome.verdict in _verdicts_without(verdict)]
    rule = when([outcome.row for outcome in failing], good, lambda _: None)
    smallest = min(failing, key=lambda outcome: outcome.row.case.terms)
    findings = {"where": found.place, "when": rule, "cause": found.cause}
    about_smallest = smallest.row.record(), smallest.row.text, smallest.message
    return Explanation(
        verdict, summary, example.message, example.row.text, findings, *about_smallest
    )
