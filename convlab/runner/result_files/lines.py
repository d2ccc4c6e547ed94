"""The lines of a result file. Those of a resumed file keep whatever its user added or edited."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from convlab.formats import rows as files
from convlab.problem.row import RESULT_COLUMNS
from convlab.runner.plan import Plan, ResultRecord
from convlab.runner.result_files.reading import MEASUREMENTS, parsed_record
from convlab.text.errors import ConvlabError

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"|(#.*)')


class JsonLines:
    """Writes rows as JSON Lines, and takes over the rows of an earlier file."""

    def __init__(self, plan: Plan) -> None:
        self.heading = ""
        self._plan = plan
        self._earlier: dict[int, dict[str, Any]] = {}
        self._comments: dict[int, str] = {}

    def read(self, text: str, name: str) -> Iterator[ResultRecord]:
        """Yields the records of an earlier file, except a last one that was cut short."""
        whole, _, last = text.rpartition("\n")
        if self._is_cut_short(last, first=not whole.strip()):
            text = whole
        lines, numbers = [], []
        for line, stored in files.json_objects(text):
            yield (record := parsed_record(name, line, stored))
            self._earlier[record["row"]] = self._earlier.get(record["row"], {}) | stored
            lines.append(line)
            numbers.append(record["row"])
        if text.strip() and not numbers:
            raise ConvlabError(f"{name} is no result file: it holds no row")
        for line, content in enumerate(text.split("\n") if "#" in text else (), 1):
            if comment := "".join(_STRING_OR_COMMENT.findall(content)):
                number = numbers[min(bisect_left(lines, line), len(lines) - 1)]
                self._comments[number] = f"{self._comments.get(number, '')}{comment}\n"

    def earlier_line(self, number: int) -> str:
        """Returns a row of the earlier file, after the comments that went with it."""
        stored = json.dumps(self._earlier[number], separators=(",", ":"))
        return f"{self._comments.get(number, '')}{stored}\n"

    def line(self, record: ResultRecord) -> str:
        """Returns a result's line. Of a row that is run again, only the result columns change."""
        if (number := record["row"]) not in self._earlier:
            return files.json_line(record)
        self._earlier[number] |= {name: record[name] for name in RESULT_COLUMNS}
        return self.earlier_line(number)

    def _is_cut_short(self, line: str, first: bool) -> bool:
        """Recognizes a partial row. A file's first must start like a row of this sweep."""
        try:
            json.JSONDecoder().raw_decode(line)
        except (ValueError, RecursionError):
            rows = enumerate(self._plan.rows())
            records = ({"row": number} | row.record(every_setting=True) for number, row in rows)
            starts = (files.json_line(r)[: -len("}\n")] for r in records) if first else ['{"row":']
            return bool(line) and any(s.startswith(line) or line.startswith(s) for s in starts)
        return False


class CsvLines:
    """The CSV form of `JsonLines`. It also keeps an earlier file's title, columns and notation."""

    def __init__(self, plan: Plan) -> None:
        samples = (row.record(every_setting=True) for row in plan.samples.values())
        self._names = files.csv_columns(samples)
        self._separator, self._decimal_mark = ",", "."
        self._earlier: dict[int, list[str]] = {}
        self.heading = files.csv_line(self._names)

    def read(self, text: str, name: str) -> Iterator[ResultRecord]:
        if not text.strip():
            return
        table = files.CsvTable(text)
        present = list(map(files.column_name, table.headings))
        if not {"row", "op", "verdict"} <= set(present):
            needs = "it needs the columns row, op and verdict"
            raise ConvlabError(f"{name} is no result file: {needs}")
        added = [column for column in self._names if column not in present]
        self._names, self._separator = present + added, table.separator
        heading = files.joined_cells(table.headings + added, table.separator)
        self.heading = table.title.replace("\n", "\r\n") + heading
        for line, cells in _whole_rows(table, text):
            yield (record := parsed_record(name, line, table.named(cells), table.decimal_comma))
            if any("," in c for n, c in zip(present, cells, strict=False) if n in MEASUREMENTS):
                self._decimal_mark = ","
            # A run that was killed may have left a row twice, the newer one last.
            columns = zip_longest(self._names, cells, self._earlier.get(record["row"], ()))
            self._earlier[record["row"]] = [
                cell or ("" if column in RESULT_COLUMNS else older or "")
                for column, cell, older in columns
            ]

    def earlier_line(self, number: int) -> str:
        return files.joined_cells(self._earlier[number], self._separator)

    def line(self, record: ResultRecord) -> str:
        values = files.flat(record)
        cells = [self._cell(name, values.get(name)) for name in self._names]
        if earlier := self._earlier.get(record["row"]):
            columns = zip(self._names, cells, earlier, strict=True)
            cells = [new if name in RESULT_COLUMNS else old for name, new, old in columns]
        return files.joined_cells(cells, self._separator)

    def _cell(self, name: str, value: Any) -> str:
        # A spreadsheet that writes decimal commas takes a point for a thousands separator.
        cell = files.csv_cell(value)
        return (
            cell.replace(".", self._decimal_mark)
            if name in (*MEASUREMENTS, "leaky_slope")
            else cell
        )


def _whole_rows(table: files.CsvTable, text: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows, except a last one that a kill or a full disk has cut short."""
    names = list(map(files.column_name, table.headings))

    def starts_a_row(rest: str) -> bool:
        return names[0] != "row" or rest.partition(table.separator)[0].isdigit()

    def is_complete(cells: list[str]) -> bool:
        if "versions" in names:
            return dict(zip(names, cells, strict=False)).get("versions", "").rstrip().endswith("}")
        return len(cells) == len(table.headings)

    unended = text.count("\n") + 1
    try:
        for line, cells in table:
            if line < unended or is_complete(cells) or not starts_a_row(cells[0]):
                yield line, cells
    except files.OpenQuoteError as error:
        if not starts_a_row(error.rest):
            raise
