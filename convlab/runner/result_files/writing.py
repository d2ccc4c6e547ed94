"""Writes result files. Each row is appended as it finishes, and the file is sorted at the end."""

import codecs
import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from convlab.runner.plan import Plan, ResultRecord
from convlab.runner.result_files.lines import CsvLines, JsonLines
from convlab.runner.result_files.reading import as_row
from convlab.runner.result_files.safe_writing import (
    WriteLock,
    is_device,
    refuse_input,
    replacing,
    writable_path,
)
from convlab.sweeps.statements import normalize_newlines
from convlab.text.encodings import encoding_of
from convlab.text.errors import ConvlabError

_NOT_ASCII = bytes(range(128, 256))


class ResultWriter:
    """Holds a result file for one run. An earlier file stays as it is until a new row is in."""

    def __init__(self, path: str | os.PathLike[str], plan: Plan) -> None:
        suffix = Path(path).suffix.lower()
        if suffix not in (".jsonl", ".csv"):
            raise ConvlabError(f"a result file's name must end in .jsonl or .csv, not {path}")
        self.path = writable_path(path)
        code = (file for source in plan.kernels.values() for file in source.files())
        refuse_input(self.path, "the results", plan.sweep, code)
        self._plan = plan
        self._lines = CsvLines(plan) if suffix == ".csv" else JsonLines(plan)
        self._heading = self._lines.heading.encode()
        self._lock = WriteLock(self.path)
        self._file: IO[bytes] | None = None
        self._numbers, self._ends = array("q"), array("q")

    def __enter__(self) -> Self:
        try:
            if not is_device(self.path):
                with self._reporting():
                    self._lock.lock_name()
                    self._lock.lock_content()
        except BaseException:
            self._lock.close()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock:
            if self._file is None:
                return
            written = os.fstat(self._file.fileno())
            self._file.close()
            # The error may be a full disk, which would have no room for a sorted copy.
            if not isinstance(error, ConvlabError) and self._is_as_written(written):
                with self._reporting():
                    self._sort()

    def resume(self) -> list[ResultRecord]:
        """Returns the rows of an earlier run of this sweep. Each stays until a new one replaces it."""
        if not self.path.is_file():
            return []
        with self._reporting():
            data = self.path.read_bytes()
        # An earlier run may have been stopped before its heading was whole.
        if self._heading.startswith(data):
            return []
        name = self.path.name
        try:
            # The last character may have been cut in two, which says nothing of the encoding.
            encoding = encoding_of(data.rstrip(_NOT_ASCII), name)
            text = normalize_newlines(data.decode(encoding, errors="replace"))
            records = self._of_this_sweep(list(self._lines.read(text, name)))
        except ConvlabError as error:
            raise ConvlabError(f"cannot resume: {error}. The file is left as it is") from None
        # The file is written again in UTF-8, which Excel recognizes only by this mark.
        mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) or encoding != "utf_8" else b""
        self._heading = mark + self._lines.heading.encode()
        if records:
            with self._reporting():
                self._start_with_resumed_rows([record["row"] for record in records])
        return records

    def append(self, record: ResultRecord) -> None:
        line = self._lines.line(record).encode(errors="backslashreplace")
        with self._reporting():
            file = self._file or self._start_empty()
            try:
                _write_whole(file, line)
            except OSError:
                if self.path.is_file():
                    file.truncate(self._ends[-1])
                raise
        self._note_written(record["row"], line)

    def _of_this_sweep(self, records: list[ResultRecord]) -> list[ResultRecord]:
        """Returns the last record of each row, in order, and refuses a record of any other sweep."""
        latest = {record["row"]: record for record in records}
        rows = {number: row for number, row in enumerate(self._plan.rows()) if number in latest}
        for record in records:
            row = rows.get(record["row"])
            if row is None or row.text != as_row(record).text:
                name = self.path.name
                raise ConvlabError(f"row {record['row']} of {name} is not that of this sweep")
        return [row.record(every_setting=True) | latest[number] for number, row in rows.items()]

    def _start_with_resumed_rows(self, numbers: list[int]) -> None:
        self._ends.append(len(self._heading))
        with replacing(self.path) as file:
            file.write(self._heading)
            for number in numbers:
                file.write(line := self._lines.earlier_line(number).encode())
                self._note_written(number, line)
        self._lock.lock_content()
        self._file = self.path.open("ab", buffering=0)

    def _start_empty(self) -> IO[bytes]:
        # A hard link to the earlier file, such as a backup, keeps the earlier rows.
        if self.path.is_file() and self.path.stat().st_nlink > 1:
            self.path.unlink()
        is_new = not self.path.exists()
        self._ends.append(len(self._heading))
        self._file = self.path.open("wb", buffering=0)
        if is_new:
            self._lock.lock_content()
        _write_whole(self._file, self._heading)
        return self._file

    def _note_written(self, number: int, line: bytes) -> None:
        self._numbers.append(number)
        self._ends.append(self._ends[-1] + len(line))

    def _is_as_written(self, written: os.stat_result) -> bool:
        """Returns whether the file is unedited. Sorting would garble an edited one."""
        same = self.path.is_file() and os.path.samestat(written, self.path.stat())
        return same and written.st_size == self._ends[-1]

    def _sort(self) -> None:
        """Puts the rows in the sweep's order, with only the newest result of each."""
        numbers = self._numbers
        if all(map(int.__lt__, numbers, numbers[1:])):
            return
        places = {number: place for place, number in enumerate(numbers)}
        with replacing(self.path) as target, self.path.open("rb") as source:
            target.write(self._heading)
            for number in sorted(places):
                start, end = self._ends[places[number] : places[number] + 2]
                source.seek(start)
                target.write(source.read(end - start))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConvlabError(
                f"cannot write {self.path}: {error.strerror}. "
                "The rows that it holds are kept, and --resume does the rest"
            ) from None


def _write_whole(file: IO[bytes], data: bytes) -> None:
    """Repeats the call, since an unbuffered file may write only a part."""
    while data:
        data = data[file.write(data) :]
