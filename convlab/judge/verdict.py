"""The six verdicts, and what a check reports."""

from dataclasses import dataclass

VERDICTS = ("exact", "rounding", "imprecise", "wrong", "unsupported", "crashed")
PASSING = ("exact", "rounding")


@dataclass(frozen=True)
class Judgement:
    verdict: str
    message: str = ""
    budget_used: float | None = None
    """The worst element's error over its budget, where there is such a number."""
    max_abs_error: float | None = None
    algorithm: str = ""
    time_ms: float | None = None

    @property
    def passed(self) -> bool:
        return self.verdict in PASSING

    def __bool__(self) -> bool:
        """So that `assert compare(...)` checks something."""
        return self.passed
