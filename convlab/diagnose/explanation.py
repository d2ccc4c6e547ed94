"""The result of `explain`, as data and as text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convlab.backends import EXTERNAL
from convlab.findings.finding import Finding
from convlab.findings.text import diagnosis_text
from convlab.sweeps.links import Link

NO_PATTERN = "No pattern found."
QUESTIONS = ("where", "when", "cause")


class ErrorMap(NamedTuple):
    """The result in which the bad elements were located. Each array has that result's shape."""

    errors: np.ndarray
    bad: np.ndarray
    region: np.ndarray | None
    """Marks the region that the answer to `where` names, if it names one."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self if array is not None)


class Diagnosis(NamedTuple):
    """What the study of one failing result has found."""

    place: Finding | None = None
    cause: Finding | None = None
    error_map: ErrorMap | None = None

    @property
    def nbytes(self) -> int:
        return self.error_map.nbytes if self.error_map else 0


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
    error_map: ErrorMap | None = field(default=None, compare=False)

    @property
    def nbytes(self) -> int:
        return self.error_map.nbytes if self.error_map else 0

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
        # The app cannot draw what a kernel has computed elsewhere.
        text = None if (self.smallest or {}).get("backend") == EXTERNAL else self.smallest_text
        return Link("explore", {"sweep": text, "view": "errors"}).url(base) if text else None

    def record(self) -> dict[str, Any]:
        omitted = ("script", "findings", "error_map")
        fields = {name: value for name, value in vars(self).items() if name not in omitted}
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
