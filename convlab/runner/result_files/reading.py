"""Reads result files, in JSON Lines and CSV."""

import json
from collections.abc import Iterator
from typing import Any

from convlab.formats import rows as files
from convlab.formats import workbook
from convlab.formats.cell_numbers import measurement, unambiguous
from convlab.judge.verdict import VERDICTS
from convlab.problem.row import RESULT_COLUMNS, Row
from convlab.runner.plan import ResultRecord
from convlab.sweeps.sources import decoded
from convlab.sweeps.statements import normalize_newlines
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import typed

MEASUREMENTS = ("budget_used", "max_abs_error", "time_ms")
_TEXT_COLUMNS = ("verdict", "algorithm", "finding", "message")


def as_row(record: ResultRecord) -> Row:
    return Row.of(files.named_values(files.flat(record).items()))


def read_results(data: bytes, name: str) -> Iterator[ResultRecord]:
    is_workbook = workbook.is_format(data)
    text = normalize_newlines(workbook.read(data, name)[0]) if is_workbook else decoded(data, name)
    if files.is_json(text):
        for line, stored in _naming_file(name, files.json_objects(text)):
            yield parsed_record(name, line, stored)
    elif files.is_csv(text):
        table = files.CsvTable(text)
        for line, cells in _naming_file(name, table.whole_rows()):
            yield parsed_record(name, line, cells, table.decimal_comma)
    elif text.strip():
        raise ConvlabError(f"{name} is no result file: it is neither CSV of rows nor JSON Lines")


def _naming_file[T](name: str, rows: Iterator[T]) -> Iterator[T]:
    """Adds the file's name to an error that names only a line, since `diff` reads two files."""
    try:
        yield from rows
    except ConvlabError as error:
        raise ConvlabError(f"{name}, {error}") from None


def parsed_record(
    name: str, line: int, cells: ResultRecord | list[tuple[str, str]], decimal_comma: bool = False
) -> ResultRecord:
    """Returns the record that a JSON object, or a CSV row's headings and cells, stand for.

    Columns that the user added are left out.
    """
    pairs = cells.items() if isinstance(cells, dict) else cells
    known = [(heading, cell) for heading, cell in pairs if files.is_known_column(heading)]
    try:
        record = dict(known) if isinstance(cells, dict) else _from_csv(known, decimal_comma)
        if record["verdict"] not in VERDICTS or type(record["row"]) is not int:
            raise KeyError
        as_row(record)
    except ConvlabError as error:
        raise ConvlabError(f"{name}, line {line}: {error}") from None
    except KeyError:
        raise ConvlabError(f"{name} is no result file: line {line} has no row or verdict") from None
    return record | {column: None for column in RESULT_COLUMNS if column not in record}


def _from_csv(cells: list[tuple[str, str]], decimal_comma: bool) -> ResultRecord:
    row = Row.of(files.named_values(cells, decimal_comma))
    named = ((files.column_name(heading), cell) for heading, cell in cells)
    results = {n: _result_value(n, cell, decimal_comma) for n, cell in named if n in RESULT_COLUMNS}
    return {"row": results["row"], **row.record(every_setting=True), **results}


def _result_value(name: str, cell: str, decimal_comma: bool) -> Any:
    if name in _TEXT_COLUMNS:
        return cell.lower() if name == "verdict" else cell
    if name in MEASUREMENTS:
        return measurement(name, cell, decimal_comma)
    if name == "row":
        return typed(unambiguous(name, cell, decimal_comma))
    try:
        return json.loads(cell or "null")
    except (ValueError, RecursionError):
        raise ConvlabError(f"{name} is not as convlab wrote it: {shown(cell)}") from None
