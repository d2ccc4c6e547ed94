"""Finds the scheme that a kernel follows, from what it gave next to ties."""

from collections.abc import Collection

import numpy as np

from convlab.epilogues.requantize import AVERAGE_RULES, SCHEMES, VARIANTS, Sums
from convlab.judge.integers.grading import IntegerRun
from convlab.judge.integers.steps import Steps
from convlab.problem.case import Case

_WAYS = {**SCHEMES, **VARIANTS}


class SchemeSearch:
    def __init__(self, case: Case) -> None:
        self._usual: Collection[str] = AVERAGE_RULES if case.operator.averages else SCHEMES
        self._seen: list[tuple[Steps, Sums, np.ndarray]] = []
        self.candidates = list(self._usual)
        """Those of the usual schemes that give every output so far."""

    def add(self, run: IntegerRun) -> None:
        if ties := run.stats.ties:
            sums = Sums.joined([sums for sums, _ in ties])
            self._seen.append(seen := (run.steps, sums, np.concatenate([got for _, got in ties])))
            self.candidates = [name for name in self.candidates if _gives(name, *seen)]

    @property
    def is_open(self) -> bool:
        """Whether nothing has told the usual schemes apart."""
        return len(self.candidates) == len(self._usual)

    def followed(self) -> str:
        """Names the usual schemes that fit, or else the first other one that does."""
        others = (name for name in _WAYS if all(_gives(name, *seen) for seen in self._seen))
        return " or ".join(self.candidates) or next(others, "no scheme that convlab knows")


def _gives(scheme: str, steps: Steps, sums: Sums, got: np.ndarray) -> bool:
    for way in _WAYS[scheme]:
        differs = steps.output(way(sums)) != got
        if not differs.any():
            return True
        sums, got = sums.at(differs), got[differs]
    return False
