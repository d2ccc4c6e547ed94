"""Reads result files, in JSON Lines and CSV."""

import json
from collections.abc import Iterator
from typing import Any

from convlab.formats import rows as files
from convlab.judge.verdict import VERDICTS
from convlab.problem.row import RESULT_COLUMNS, Row
from convlab.runner.plan import ResultRecord
from convlab.sweeps.sources import decoded
from convlab.text.errors import ConvlabError

_TEXT_COLUMNS = ("verdict", "algorithm", "finding", "message")


def as_row(record: ResultRecord) -> Row:
    return Row.of(files.named_values(files.flat(record).items()))


def read_results(data: bytes, name: str) -> Iterator[ResultRecord]:
    text = decoded(data, name)
    if not text.strip():
        return
    if not files.is_csv(text) and not files.is_json(text):
        raise ConvlabError(f"{name} is no result file: it is neither CSV of rows nor JSON Lines")
    lines: Any = files.csv_objects(text) if files.is_csv(text) else files.json_objects(text)
    for line, cells in lines:
        yield parsed_record(name, line, cells)


def parsed_record(
    name: str, line: int, cells: ResultRecord | list[tuple[str, str]]
) -> ResultRecord:
    """Returns the record that a JSON object, or a CSV row's headings and cells, stand for.

    Columns that the user added are left out.
    """
    pairs = cells.items() if isinstance(cells, dict) else cells
    known = [(heading, cell) for heading, cell in pairs if files.is_known_column(heading)]
    try:
        record = dict(known) if isinstance(cells, dict) else _from_csv(known)
        if record["verdict"] not in VERDICTS or type(record["row"]) is not int:
            raise KeyError
        as_row(record)
    except ConvlabError as error:
        raise ConvlabError(f"{name}, line {line}: {error}") from None
    except (KeyError, ValueError):
        raise ConvlabError(f"{name} is no result file: line {line} has no row or verdict") from None
    return record | {column: None for column in RESULT_COLUMNS if column not in record}


def _from_csv(cells: list[tuple[str, str]]) -> ResultRecord:
    row = Row.of(files.named_values(cells))
    results = {
        name: cell if name in _TEXT_COLUMNS else json.loads(cell or "null")
        for name, cell in cells
        if name in RESULT_COLUMNS
    }
    return {"row": results["row"], **row.record(every_setting=True), **results}
