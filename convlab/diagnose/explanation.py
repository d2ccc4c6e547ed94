"""The result of `explain`, as data and as text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from convlab.findings.finding import Finding
from convlab.findings.text import diagnosis_text
from convlab.sweeps.links import Link

NO_PATTERN = "No pattern found."
QUESTIONS = ("where", "when", "cause")


@dataclass(frozen=True, repr=False)
class Explanation:
    verdict: str
    """The sweep's worst verdict. The other fields describe the rows that have it."""
    summary: str
    message: str | None = None
    example: str | None = None
    """Sweep text for the row that `message`, `where` and `cause` speak of."""
    findings: Mapping[str, Finding | None] = field(default_factory=dict, hash=False)
    """The answers to `where`, `when` and `cause`, as data."""
    smallest: dict[str, Any] | None = None
    """The smallest failing row, as a file of rows holds it."""
    smallest_text: str | None = None
    smallest_message: str | None = None
    script: str | None = None
    """A script that shows the smallest case failing, without convlab."""

    def _answer(self, question: str) -> str | None:
        finding = self.findings.get(question)
        return diagnosis_text(finding) if finding else None

    @property
    def where(self) -> str | None:
        return self._answer("where")

    @property
    def when(self) -> str | None:
        return self._answer("when")

    @property
    def cause(self) -> str | None:
        return self._answer("cause")

    def link(self, base: str | None = None) -> str | None:
        text = self.smallest_text
        return Link("explore", {"sweep": text, "view": "errors"}).url(base) if text else None

    def record(self) -> dict[str, Any]:
        fields = {n: v for n, v in vars(self).items() if n not in ("script", "findings")}
        return fields | {name: self._answer(name) for name in QUESTIONS} | {"link": self.link()}

    def __repr__(self) -> str:
        if not self.example:
            return "\n".join(filter(None, [self.summary, self.message]))
        parts = {
            "Example": f"{self.example}\n{self.message}",
            **{name.title(): self._answer(name) or NO_PATTERN for name in QUESTIONS},
            "Smallest": f"{self.smallest_text}\n{self.smallest_message}",
        }
        lines = (f"{name:<9} {text}".replace("\n", "\n" + " " * 10) for name, text in parts.items())
        return "\n".join(filter(None, [self.summary, *lines]))
