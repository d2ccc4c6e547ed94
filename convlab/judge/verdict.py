"""Defines the six verdicts and `Judgement`."""

from dataclasses import dataclass, replace

from convlab.findings.finding import Finding
from convlab.findings.text import finding_text

VERDICTS = ("exact", "rounding", "imprecise", "wrong", "unsupported", "crashed")
PASSING = ("exact", "rounding")
WORST_FIRST = ("wrong", "crashed", "imprecise", "rounding", "exact", "unsupported")


def failing_verdicts(strict: bool) -> tuple[str, ...]:
    return WORST_FIRST[: 3 if strict else 2]


@dataclass(frozen=True, repr=False)
class Judgement:
    verdict: str
    reason: str = ""
    """The reason that there is no result, in the words of the kernel or of the system."""
    budget_used: float | None = None
    """The worst element's error over its budget, where there is such a number."""
    max_abs_error: float | None = None
    algorithm: str = ""
    time_ms: float | None = None
    findings: tuple[Finding, ...] = ()
    """The finding that the verdict rests on, if it needs one, and then any remarks."""
    crash_kind: str = ""
    """For a crash, the exception's class, the signal or `timeout`."""

    @property
    def finding_name(self) -> str:
        """The kind of the first finding or of the crash, as a result file holds it."""
        return self.findings[0].kind.name.lower() if self.findings else self.crash_kind

    def with_algorithm(self, name: str) -> "Judgement":
        """Puts what ran before what the checks have found out about its arithmetic."""
        return replace(self, algorithm=", ".join(filter(None, [name, self.algorithm])))

    @property
    def message(self) -> str:
        if not self.findings:
            return self.reason
        return "\n".join(filter(None, [*map(finding_text, self.findings), self.reason]))

    @property
    def passed(self) -> bool:
        return self.verdict in PASSING

    def __bool__(self) -> bool:
        """Says whether it passed, so that `assert compare(...)` checks the verdict."""
        return self.passed

    def __repr__(self) -> str:
        return ": ".join(filter(None, [self.verdict, self.message]))
