"""Reads and writes files of rows in JSON Lines and CSV, also as spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from convlab.formats.cell_numbers import grouped_number, unambiguous
from convlab.formats.torch_calls import TORCH_NAMES
from convlab.problem.fields import FIELDS
from convlab.problem.row import NAMES, RESULT_COLUMNS
from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import frozen, listed, typed

MOST_TITLE_LINES = 50

_ALIASES = {**TORCH_NAMES, "operator": "op", "batch_size": "batch", "input_size": "size"}
_IGNORED = frozenset((*RESULT_COLUMNS, "input_shape", "weight_shape"))
_TEXT = ("label", "backend", "device")
_SEPARATORS = ",;\t|"
# A spreadsheet runs a cell that starts like a formula. A leading apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@lru_cache(maxsize=256)
def column_name(heading: str) -> str:
    """Returns convlab's spelling of a heading."""
    heading = heading.strip()
    if heading.lower().startswith("vars."):
        return "vars." + heading[5:]
    name = re.sub(r"[\s-]+", "_", heading.lower())
    return _ALIASES.get(name, name)


def is_known_column(heading: str) -> bool:
    """Returns whether convlab reads this column of a result file. A user added any other."""
    name = column_name(heading)
    return name.partition(".")[0] == "vars" or name in NAMES or name in RESULT_COLUMNS


def read(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the line number and the values by name of each row of JSON or CSV text."""
    table = None if is_json(text) else CsvTable(text)
    json_rows = ((line, flat(record).items()) for line, record in json_objects(text))
    for line, cells in table.whole_rows() if table else json_rows:
        try:
            yield line, named_values(cells, decimal_comma=bool(table and table.decimal_comma))
        except ConvlabError as error:
            raise ConvlabError(f"line {line}: {error}") from None


def named_values(cells: Iterable[tuple[str, Any]], decimal_comma: bool = False) -> dict[str, Any]:
    """Returns a row's values by convlab's names. Only a result may have unknown columns."""
    cells = list(cells)
    if {"row", "verdict"} <= {column_name(heading) for heading, _ in cells}:
        cells = [(heading, cell) for heading, cell in cells if is_known_column(heading)]
    values: dict[str, Any] = {}
    for heading, cell in cells:
        name = column_name(heading)
        if name.startswith("vars."):
            # A stored file's helper variable may have a name that has since become a field.
            name = f"{name[5:]}_" if name[5:] in NAMES else name[5:]
        elif name in _IGNORED or not (name or cell):
            continue
        elif name not in NAMES:
            raise ConvlabError(
                f"the column {shown(heading)} is no field or setting."
                + (hint(name, NAMES) or f" To keep it as a helper variable, call it vars.{name}")
            )
        if cell is None or cell == "":
            continue
        if name in values:
            raise ConvlabError(f"two columns set {name}")
        cell = frozen(cell)
        values[name] = cell if name in _TEXT else _parse_cell(cell, name, decimal_comma)
    return values


def _parse_cell(cell: Any, name: str, decimal_comma: bool = False) -> Any:
    if not isinstance(cell, str):
        numbers = isinstance(cell, tuple) and name in NAMES and name != "points"
        return tuple(_parse_cell(item, name) for item in cell) if numbers else cell
    if name == "points":
        return listed(cell)
    if name in FIELDS and FIELDS[name].kind == "number":
        return cell
    if name in NAMES:
        return typed(unambiguous(name, cell.strip(), decimal_comma))
    # A helper variable keeps text such as 3x3 and 16.000 as text.
    value = typed(cell)
    is_text = cell[:1] != "[" and (isinstance(value, tuple) or grouped_number(cell))
    return cell if is_text else value


def is_json(text: str) -> bool:
    return re.match(r"(\s*#.*\n)*+\s*(\[\s*)?\{", text) is not None


def json_objects(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each object of JSON Lines, or of one JSON array, with its line number."""
    decoder, between = json.JSONDecoder(), re.compile(r"(?:[\s,\[\]]|#.*)*+")
    line, counted, end = 1, 0, 0
    while (gap := between.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise ConvlabError(f"line {line} is not JSON: {getattr(error, 'msg', error)}") from None
        if not isinstance(record, dict) or text.count("[", start, end) > 200:
            raise ConvlabError(f"line {line} is not an object of fields and settings")
        yield line, record


def _heading(text: str) -> tuple[int, str] | None:
    """Returns the index of the heading line, which may follow a title, and its separator."""
    candidates = []
    for number, line in enumerate(text[:100_000].split("\n")[:MOST_TITLE_LINES]):
        for separator in _SEPARATORS if "=" not in line and not line.startswith("#") else ():
            known = {column_name(cell.strip('" ')) for cell in line.split(separator)} & set(NAMES)
            if len(known) > 1:
                candidates.append((not known & {"op", "size"}, number, separator))
    return min(candidates)[1:] if candidates else None


def is_csv(text: str) -> bool:
    return _heading(text) is not None


class OpenQuoteError(ConvlabError):
    """The text of a CSV file ends inside a quoted cell."""

    def __init__(self, line: int, rest: str) -> None:
        super().__init__(f"line {line}: a quote is never closed")
        self.rest = rest
        """The text from the start of that cell's row."""


class CsvTable:
    """A CSV file. Iterating over it yields each row's last line number, and its raw cells."""

    def __init__(self, text: str) -> None:
        self._skipped, self.separator = _heading(text) or (0, ",")
        self._body = text.split("\n", self._skipped)[-1]
        self.title = text[: len(text) - len(self._body)]
        self.headings = next(self._rows(), (0, []))[1]
        self.decimal_comma = self.separator != ","
        """Whether a comma may be a decimal mark, which is why spreadsheets use other separators."""

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Yields each row with its line number. It skips repeated headings, and refuses extra cells."""
        count = len(self.headings)
        for line, cells in self._rows():
            if "".join(cells[count:]).strip():
                raise ConvlabError(
                    f"line {line} has {len(cells)} cells under {count} headings: "
                    f"write 23x24, or put quotes around a value that holds {shown(self.separator)}"
                )
            if "".join(cells).strip() and cells != self.headings:
                yield line, cells[:count]

    def whole_rows(self) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        """Yields each row's line number and named cells, and refuses a row that is cut short."""
        known = [place for place, heading in enumerate(self.headings) if is_known_column(heading)]
        for line, cells in self:
            if known and len(cells) <= known[-1]:
                raise ConvlabError(
                    f"line {line} is cut short: it ends before the column "
                    f"{shown(self.headings[len(cells)])}. To leave cells empty, "
                    f"keep the {shown(self.separator)} before each"
                )
            yield line, self.named(cells)

    def named(self, cells: Iterable[str]) -> list[tuple[str, str]]:
        """Returns the text that each cell stands for, with its heading."""
        return [(h, _unescape_formula(cell)) for h, cell in zip(self.headings, cells, strict=False)]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        body, ended = io.StringIO(self._body), False

        def lines() -> Iterator[str]:
            nonlocal ended
            yield from iter(body.readline, "")
            ended = True

        reader = csv.reader(lines(), delimiter=self.separator, skipinitialspace=True, strict=True)
        line, start = self._skipped, 0
        try:
            for cells in reader:
                line, start = reader.line_num + self._skipped, body.tell()
                yield line, cells
        except csv.Error as error:
            if ended:
                raise OpenQuoteError(line + 1, self._body[start:]) from None
            raise ConvlabError(f"line {reader.line_num + self._skipped}: {error}") from None


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell.strip()


def flat(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a record with a `vars.NAME` column for each helper variable."""
    helpers = record.get("vars")
    if not isinstance(helpers, dict):
        return dict(record)
    rest = {name: value for name, value in record.items() if name != "vars"}
    return rest | {f"vars.{name}": value for name, value in helpers.items()}


def json_line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, allow_nan=False, separators=(",", ":")) + "\n"


def csv_line(values: Iterable[Any]) -> str:
    return joined_cells(map(csv_cell, values))


def joined_cells(cells: Iterable[str], separator: str = ",") -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=separator).writerow(cells)
    return line.getvalue()


def csv_cell(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    return "" if value is None else json.dumps(value)


def csv_columns(records: Iterable[Mapping[str, Any]]) -> list[str]:
    present = {name: None for record in records for name in flat(record)}
    helpers = [name for name in present if name.startswith("vars.")]
    return ["row", *(name for name in NAMES if name in present), *helpers, *RESULT_COLUMNS[1:]]


def csv_text(records: Sequence[Mapping[str, Any]]) -> str:
    columns = csv_columns(records)
    return csv_line(columns) + "".join(csv_line(map(flat(r).get, columns)) for r in records)
