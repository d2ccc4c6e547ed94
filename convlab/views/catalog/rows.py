"""Lists a sweep's rows, filtered and sorted, a page at a time."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convlab.findings.text import number_text
from convlab.judge.verdict import VERDICTS, failing_verdicts
from convlab.text.errors import NotApplicableError, hint, plural, shown
from convlab.text.values import choice
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import VERDICT_COLOURS, Html, Markup, badge, page, tag
from convlab.views.registry import bounded, view
from convlab.views.sweep_table import PENDING, SweepTable

_ROWS_A_PAGE = 50
_MOST_WORDS = 10
_VERDICT_NAMES = (*VERDICTS, "not run")
_NUMBERS = {"budget_used": "budget used", "max_abs_error": "largest error", "time_ms": "ms"}
_SEARCHED_TEXTS = ("algorithm", "finding", "message")


@dataclass(frozen=True)
class RowParams(SweepParams):
    verdicts: str = ""
    """The verdicts to list, separated by commas. Empty for all."""
    filter: str = ""
    sort: str = ""
    """A column, after a minus sign for descending order. Empty for failing rows first."""
    first: int = bounded(0, 0, 2**40)


def _plain(text: str) -> str:
    return text.lower().replace("×", "x")


def _labelled_columns(table: SweepTable) -> dict[str, tuple[Iterable[str], np.ndarray]]:
    """Returns each column's distinct labels, and for each row the index of its label."""
    columns: dict[str, tuple[Iterable[str], np.ndarray]] = {
        name.lower().removeprefix("vars."): (column.labels, column.codes)
        for name, column in table.columns.items()
    }
    return columns | {"verdict": (_VERDICT_NAMES, table.verdicts)}


def _rows_matching(table: SweepTable, word: str) -> np.ndarray:
    """Marks the rows that contain the word or, for NAME=VALUE, have that value."""
    name, equals, wanted = _plain(word).partition("=")
    columns = _labelled_columns(table)

    def containing(texts: np.ndarray, part: str) -> np.ndarray:
        hits = {text: part in text.lower() for text in set(texts)}
        return np.fromiter(map(hits.get, texts), bool) if any(hits.values()) else texts == 0

    if not equals:
        # The message of an imprecise row can say "rounding", so a verdict's name finds only that.
        searched = {"verdict": columns["verdict"]} if name in VERDICTS else columns
        found = [
            np.array([name in _plain(t) for t in ts])[codes] for ts, codes in searched.values()
        ]
        if name not in VERDICTS:
            found += [containing(table.texts[column], name) for column in _SEARCHED_TEXTS]
        return np.logical_or.reduce(found)
    if name in _SEARCHED_TEXTS:
        return containing(table.texts[name], wanted)
    if name == "row":
        return np.arange(table.plan.count).astype(str) == wanted
    if name not in columns:
        advice = hint(name, [*columns, *_SEARCHED_TEXTS])
        raise NotApplicableError(f"The filter cannot match a column {shown(name)}.{advice}")
    labels, codes = columns[name]
    # As in a case, one number stands for every axis.
    return np.array([wanted == _plain(t) or set(t.split("×")) == {wanted} for t in labels])[codes]


def matching_rows(table: SweepTable, params: RowParams) -> np.ndarray:
    """Returns the numbers of the rows that the filters keep, in the order asked for."""
    verdicts = [choice("verdicts", v, VERDICTS) for v in params.verdicts.split(",") if v]
    kept = table.has_verdict(verdicts) | (not verdicts)
    for word in re.sub(r"\s*=+\s*", "=", params.filter).split()[:_MOST_WORDS]:
        kept &= _rows_matching(table, word)
    rows, name = np.flatnonzero(kept), params.sort.removeprefix("-")
    if name in table.columns:
        keys = table.columns[name].codes
    elif name in table.numbers:
        keys = table.numbers[name]
    elif name == "row":
        return rows[::-1] if params.sort.startswith("-") else rows
    else:
        keys = ~table.has_verdict(failing_verdicts(strict=True))
    sign = -1.0 if params.sort.startswith("-") else 1.0
    return rows[np.argsort(sign * keys[rows], kind="stable")]


def _number(name: str, value: float) -> str:
    if np.isnan(value):
        return ""
    if name == "budget_used":
        return f"{value:.0%}" if value <= 1 else f"{number_text(value, 3)}×"
    return f"{value:.3g}"


def _row(table: SweepTable, number: int, names: list[str]) -> Markup:
    code, message = table.verdicts[number], table.texts["message"][number].partition("\n")[0]
    verdict = None if code == PENDING else VERDICTS[code]
    cells: list[Any] = [
        tag("a", number, href=table.link(number).relative()),
        badge(verdict) if verdict else tag("span.note", _VERDICT_NAMES[PENDING]),
        *(table.columns[name].label_of(number) for name in names),
        *(_number(name, table.numbers[name][number]) for name in _NUMBERS),
        table.texts["algorithm"][number],
    ]
    lines = [tag("tr", [tag("td", cell) for cell in cells])]
    if message:
        text = tag("td.message", tag("div", message), colspan=len(cells) - 1)
        lines.append(tag("tr", tag("td"), text))
    fails = verdict in failing_verdicts(strict=True)
    style = f"--colour:{VERDICT_COLOURS[verdict]}" if verdict and fails else None
    return tag("tbody.opens.failing" if fails else "tbody.opens", lines, style=style)


def _heading(name: str, label: str, order: str) -> Markup:
    arrow = {name: " ▲", f"-{name}": " ▼"}.get(order, "")
    target = f"-{name}" if order == name else name
    return tag("th", tag("button.plain", label, arrow, data_set="sort", data_value=target))


@view("rows", "Rows", "sweep")
def rows(params: RowParams, lab: Lab) -> Html:
    table = lab.results(params)
    found = matching_rows(table, params)
    if not len(found):
        return page(tag("p.note", f"None of the {plural(table.plan.count, 'row')} matches."))
    first = params.first if params.first < len(found) else 0
    listed = found[first : first + _ROWS_A_PAGE].tolist()
    names = [n for n, column in table.columns.items() if len(column.values) > 1 or n == "op"]
    names = [n for n in names if n != "output_shape" and not n.startswith("vars.")]
    names.append("output_shape")
    labels = {"row": "row", "verdict": "verdict", **{name: name for name in names}, **_NUMBERS}
    headings = [_heading(name, label, params.sort) for name, label in labels.items()]
    head = tag("thead", tag("tr", headings, tag("th", "algorithm")))
    steps = (("Previous", max(first - _ROWS_A_PAGE, 0)), ("Next", first + _ROWS_A_PAGE))
    buttons = [
        tag("button", label, data_set="first", data_value=target or "")
        for label, target in steps
        if target != first and target < len(found)
    ]
    span = f"{first + 1:,} to {first + len(listed):,} of {plural(len(found), 'row')}"
    note = tag("span.note", f"{span}. Click a row to open its case, or a heading to sort.")
    listing = tag("table.rows", head, [_row(table, number, names) for number in listed])
    return page(tag("div.bar", note, buttons), tag("div.scroll.tall", listing))
