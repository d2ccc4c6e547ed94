"""An earlier result file, whose failures a run accepts."""

import os
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from convlab.judge.verdict import PASSING
from convlab.problem.row import Row
from convlab.runner.plan import ResultRecord
from convlab.runner.result_files.diff import results_of
from convlab.runner.result_files.reading import as_row
from convlab.sweeps.sources import read_bytes

# A failure is accepted up to the level that it had. A crash gives no right answer either.
_LEVELS = {**dict.fromkeys((*PASSING, "unsupported"), 0), "imprecise": 1, "wrong": 2, "crashed": 2}


class Baseline:
    """Rows match by case and settings. A file of one backend on one device stands for any other."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        records = results_of(str(path), read_bytes(self.path))
        rows = [(as_row(record), _LEVELS[record["verdict"]]) for record in records]
        values = {n: {getattr(row.settings, n) for row, _ in rows} for n in ("backend", "device")}
        self._shared = {name: min(found) for name, found in values.items() if len(found) == 1}
        # Where a row is repeated, its worst verdict comes last.
        rows.sort(key=lambda pair: pair[1])
        self._levels = {self._key(row): level for row, level in rows}

    def _key(self, row: Row) -> Hashable:
        return row.case, replace(row.settings, **self._shared)

    def accepts(self, record: ResultRecord) -> bool:
        """Says whether a row fails, and no worse than it did."""
        level = _LEVELS[record["verdict"]]
        return 0 < level <= self._levels.get(self._key(as_row(record)), 0)
