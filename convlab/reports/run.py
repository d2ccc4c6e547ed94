"""`FinishedRun`: what every kind of report is written from."""

from dataclasses import dataclass
from functools import cached_property

from convlab.diagnose.explain import Examiner, JudgedRow
from convlab.diagnose.explanation import Explanation
from convlab.judge.verdict import WORST_FIRST
from convlab.runner.plan import ResultRecord
from convlab.runner.results import Summary


@dataclass
class FinishedRun:
    records: list[ResultRecord]
    summary: Summary
    strict: bool
    examiner: Examiner

    @property
    def title(self) -> str:
        return f"convlab: {'failed' if self.summary.failed(self.strict) else 'passed'}"

    def fails(self, record: ResultRecord) -> bool:
        """Says whether a row is a reason for the run to fail."""
        return self.summary.fails(record, self.strict) or not self.summary.options.expects(record)

    @cached_property
    def failures(self) -> list[ResultRecord]:
        failing = filter(self.fails, self.records)
        return sorted(
            failing, key=lambda record: (WORST_FIRST.index(record["verdict"]), record["row"])
        )

    @cached_property
    def explanation(self) -> Explanation | None:
        """Explains the failures that the baseline does not accept, if there are any."""
        if not self.failures:
            return None
        outcomes = (
            JudgedRow.of(record)
            for record in sorted(self.records, key=lambda record: record["row"])
            if not self.summary.accepts(record)
        )
        found = self.examiner.explain(outcomes, "")
        return found if found.example else None

    @property
    def versions(self) -> str:
        facts = (
            f"{n} {v}" for record in self.records for n, v in (record["versions"] or {}).items()
        )
        return ", ".join(dict.fromkeys(facts))
