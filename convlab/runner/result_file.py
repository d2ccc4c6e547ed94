"""Result files: each row is appended as it finishes, and the finished file is in order."""

import json
import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from convlab.errors import ConvlabError
from convlab.formats import rows as files
from convlab.judge.verdict import VERDICTS
from convlab.row import RESULT_COLUMNS, Row
from convlab.runner.plan import Plan, Record
from convlab.sweeps.sources import decoded

_TEXT_COLUMNS = ("verdict", "algorithm", "message")


class ResultFile:
    """An earlier file of this name stays as it is until the first new row is in."""

    def __init__(self, path: str | os.PathLike[str], plan: Plan) -> None:
        self.path = Path(path).resolve()
        suffix = Path(path).suffix.lower()
        if suffix not in (".jsonl", ".csv"):
            raise ConvlabError(f"a result file's name must end in .jsonl or .csv, not {path}")
        writable = os.access(self.path if self.path.exists() else self.path.parent, os.W_OK)
        if self.path.is_dir() or not self.path.parent.is_dir() or not writable:
            raise ConvlabError(
                f"cannot write {path}: it needs a folder that exists and is writable"
            )
        if self.path == plan.sweep.path:
            raise ConvlabError(f"the results would overwrite the sweep's own file {path}")
        samples = (row.record(every_setting=True) for row in plan.samples.values())
        self._columns = files.csv_columns(samples) if suffix == ".csv" else None
        self._heading = files.csv_line(self._columns).encode() if self._columns else b""
        self._plan = plan
        self._file: IO[bytes] | None = None
        self._numbers, self._ends = array("q"), array("q", [len(self._heading)])

    def resume(self) -> Iterator[Record]:
        """Yields the finished rows of an earlier run of the same sweep, and keeps them."""
        if not self.path.exists():
            return
        with self._reporting():
            data = self.path.read_bytes()
        ending = b"\r\n" if self._columns and b"\r\n" in data else b"\n"
        # A kill or a full disk may have cut the last row short.
        whole = data[: data.rfind(ending) + len(ending)] if ending in data else b""
        earlier = {record["row"]: record for record in read_results(whole, str(self.path))}
        kept = []
        for number, row in enumerate(self._plan.rows()):
            if (record := earlier.pop(number, None)) and as_row(record).text == row.text:
                kept.append(record)
            elif record:
                earlier[number] = record
        if earlier:
            raise ConvlabError(
                f"cannot resume: row {min(earlier)} of {self.path.name} is not that of this sweep"
            )
        with self._replacing() as self._file:
            for record in kept:
                self.append(record)
        with self._reporting():
            self._file = self.path.open("ab", buffering=0)
        yield from kept

    def append(self, record: Record) -> None:
        if self._columns:
            line = files.csv_line(map(files.flat(record).get, self._columns)).encode()
        else:
            line = files.json_line(record).encode()
        with self._reporting():
            if self._file is None:
                self._file = self.path.open("wb", buffering=0)
                self._file.write(self._heading)
            try:
                written = 0
                while written < len(line):
                    written += self._file.write(line[written:])
            except OSError:
                if self.path.is_file():
                    self._file.truncate(self._ends[-1])
                raise
        self._numbers.append(record["row"])
        self._ends.append(self._ends[-1] + len(line))

    def close(self, in_order: bool) -> None:
        if self._file is None:
            return
        self._file.close()
        numbers = self._numbers
        if in_order and self.path.is_file() and any(map(int.__gt__, numbers, numbers[1:])):
            with self._replacing() as target, self.path.open("rb") as source:
                for place in sorted(range(len(numbers)), key=numbers.__getitem__):
                    source.seek(self._ends[place])
                    target.write(source.read(self._ends[place + 1] - self._ends[place]))

    @contextmanager
    def _replacing(self) -> Iterator[IO[bytes]]:
        """A new file, which takes the old one's place only once it is whole."""
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        with self._reporting():
            try:
                with draft.open("wb") as file:
                    file.write(self._heading)
                    yield file
                draft.chmod(self.path.stat().st_mode)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConvlabError(
                f"cannot write {self.path}: {error.strerror}. "
                "The rows that it holds are kept, and --resume does the rest"
            ) from None


def as_row(record: Record) -> Row:
    return Row.of(files.row_values(record.get("row", 0), files.flat(record).items())[1])


def read_results(data: bytes, name: str) -> Iterator[Record]:
    """The records of a result file, in either format."""
    text = decoded(data, name)
    if not text.strip():
        return
    lines: Any = files.csv_objects(text) if files.is_csv(text) else files.json_objects(text)
    for line, cells in lines:
        try:
            record = cells if isinstance(cells, dict) else _from_csv(line, cells)
            if record["verdict"] not in VERDICTS or type(record["row"]) is not int:
                raise KeyError
            as_row(record)
        except ConvlabError as error:
            raise ConvlabError(f"{name}, line {line}: {error}") from None
        except (KeyError, ValueError):
            raise ConvlabError(
                f"{name} is no result file: line {line} has no row or verdict"
            ) from None
        yield record | {name: None for name in RESULT_COLUMNS if name not in record}


def _from_csv(line: int, cells: list[tuple[str, str]]) -> Record:
    row = Row.of(files.row_values(line, cells)[1])
    results = {
        name: cell if name in _TEXT_COLUMNS else json.loads(cell or "null")
        for name, cell in cells
        if name in RESULT_COLUMNS
    }
    return {"row": results["row"], **row.record(every_setting=True), **results}
