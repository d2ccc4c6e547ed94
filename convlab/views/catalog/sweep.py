"""Draws charts of a whole sweep. A point's `customdata` is the number of the row that it stands for."""

import re
from collections import Counter
from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from convlab.findings.text import budget_text
from convlab.judge.verdict import PASSING, VERDICTS, failing_verdicts
from convlab.problem.row import NAMES
from convlab.text.errors import ConvlabError, hint, plural, shown
from convlab.views import markup, plots
from convlab.views.heatmap import HeatmapAxis, Heatmaps, Panel, Ramp, Scale, plane_of
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import VERDICT_COLOURS, VERDICT_MARKS, Html, joined, page, tag, term
from convlab.views.registry import view
from convlab.views.sweep_table import PENDING, Column, SweepTable
from convlab.views.verdicts import ALWAYS_NAMED

_MOST_CELLS = 48
_MOST_POINTS = 4000
_MOST_SERIES = 24
_MOST_CASES = 500
_NEUTRAL = ("#56b4e9", "#b06fb0", "#009e73", "#8a8f98", "#b8a500", "#0072b2")
"""The colours of series, none of which could be taken for that of a failure."""


@dataclass(frozen=True)
class AxisParams(SweepParams):
    x: str = ""
    y: str = ""


def axes_of(table: SweepTable, params: AxisParams) -> tuple[str, str]:
    """Returns the x and y that are asked for, or else those that separate the rows best."""
    for name in filter(None, (params.x, params.y)):
        # A field or a helper may have gone with an edit of the sweep, and may come back.
        if name not in NAMES and not name.startswith("vars.") and name not in table.columns:
            raise ConvlabError(f"the sweep has no axis {shown(name)}.{hint(name, table.columns)}")
    x = params.x if params.x in table.columns else table.axes[0]
    if params.y in table.columns:
        return x, params.y
    cells = {name: table.group_ids([x, name]).max() + 1 for name in table.axes[:8]}
    width = len(table.columns[x].values)
    candidates = [name for name, count in cells.items() if count > width]
    # An axis that fills the whole grid is preferred.
    candidates.sort(key=lambda name: cells[name] < width * len(table.columns[name].values))
    return x, next(iter(candidates), "op" if x != "op" else "dtype")


def _binned(column: Column) -> tuple[np.ndarray, list[str]]:
    step = ceil(len(column.labels) / _MOST_CELLS)
    suffix = " …" if step > 1 else ""
    return column.codes // step, [text[:32] + suffix for text in column.labels[::step]]


def _axis(name: str, labels: list[str]) -> plots.Props:
    step = ceil(len(labels) / 24)
    axis = {"title": name, "showgrid": False, "zeroline": False, "range": [-0.5, len(labels) - 0.5]}
    texts = list(map(plots.text, labels[::step]))
    return axis | {"tickvals": list(range(0, len(labels), step)), "ticktext": texts}


def _points(x: Any, y: Any, rows: list[int], hover: list[str], **more: Any) -> plots.Props:
    trace = {"type": "scatter", "mode": "markers", "x": x, "y": y, "customdata": rows}
    return trace | {"hovertext": hover, "hoverinfo": "text", **more}


def _describe(table: SweepTable, row: int) -> list[str]:
    """Returns the lines that a pointer shows of a row."""
    verdict, used = table.verdicts[row], table.numbers["budget_used"][row]
    head = "not run yet" if verdict == PENDING else VERDICTS[verdict]
    budget = None if np.isnan(used) else budget_text(used, head in PASSING)
    settings = " · ".join(table.columns[name].label_of(row) for name in ALWAYS_NAMED)
    names = [n for n in table.axes if not n.startswith("vars.") and n not in ALWAYS_NAMED]
    values = ", ".join(f"{name} {table.columns[name].label_of(row)[:40]}" for name in names)
    message = table.texts["message"][row].partition("\n")[0][:200]
    return list(filter(None, [f"Row {row}: {head} on {settings}", values, message or budget]))


def _cell_text(table: SweepTable, worst: int, rows: int, failing: int, pending: int) -> str:
    verdict, so_far = table.verdicts[worst], " so far" if pending else ""
    if verdict == PENDING:
        return "·"
    if failing:
        return f"{VERDICT_MARKS[VERDICTS[verdict]]} {failing:,} of {rows - pending:,}{so_far}"
    if VERDICTS[verdict] not in PASSING:
        return VERDICT_MARKS[VERDICTS[verdict]]
    return "✓" + (so_far or f" {np.nan_to_num(table.numbers['budget_used'][worst]):.0%}")


@view("heatmap", "Heatmap", "sweep")
def heatmap(params: AxisParams, lab: Lab) -> Html:
    """Draws in each cell the share of its rows that fail, or else the most of a budget that is used."""
    table = lab.results(params)
    x, y = axes_of(table, params)
    (xs, x_labels), (ys, y_labels) = _binned(table.columns[x]), _binned(table.columns[y])
    cells, size = ys * len(x_labels) + xs, len(y_labels) * len(x_labels)
    kinds = None, table.has_verdict(failing_verdicts(strict=True)), table.verdicts == PENDING
    rows, failing, pending = (np.bincount(cells, kind, size).astype(int) for kind in kinds)
    passes = table.has_verdict(PASSING)
    values, texts, notes = np.full(size, np.nan), [""] * size, ["no rows"] * size
    targets: list[int | None] = [None] * size
    for worst in table.worst_per_group(cells).tolist():
        cell = cells[worst]
        if failing[cell]:
            values[cell] = -failing[cell] / (rows[cell] - pending[cell])
        elif passes[worst]:
            values[cell] = np.nan_to_num(table.numbers["budget_used"][worst])
        texts[cell] = _cell_text(table, worst, rows[cell], failing[cell], pending[cell])
        tally = f"{plural(rows[cell], 'row')}, {failing[cell]:,} failing"
        tally += f", {pending[cell]:,} not run" if pending[cell] else ""
        lines = [tally, *_describe(table, worst), "Click to open this row."]
        notes[cell], targets[cell] = "\n".join(lines), worst
    used = joined(["passing, and the worst share of a ", term("budget")])
    scale = Scale(
        Ramp(used, 0, max(np.nanmax(values, initial=0), 0.01), is_share=True)
        if (values >= 0).any()
        else None,
        Ramp("share of rows that fail", 0, 1, is_share=True) if failing.any() else None,
    )
    plane, maps = plane_of(values.reshape(len(y_labels), -1)), Heatmaps()
    axes = HeatmapAxis(y, y_labels), HeatmapAxis(x, x_labels)
    details: dict[str, Any] = {"texts": texts, "notes": notes, "click": "open", "targets": targets}
    panel = Panel("verdicts", plane, scale, axes, height=min(52 * len(y_labels), 380), **details)
    hint_text = tag("span.note.online", "Click a cell to open its worst row.")
    is_dense = max(plane.shape) > 12
    legend = scale.legend() if scale.within or scale.over else None
    return maps.page(maps.panel(panel, hint_text, zoom=is_dense), legend)


@view("sizes", "Output size", "sweep")
def sizes(params: AxisParams, lab: Lab) -> Figure:
    table = lab.sweep_table(params.read())
    x, _ = axes_of(table, params)
    (xs, labels), shapes = _binned(table.columns[x]), table.columns["output_shape"]
    traces = []
    for dim, name in enumerate(("width", "height", "depth")):
        sides = [shape[-1 - dim] if len(shape) > 2 + dim else 0 for shape in shapes.values]
        side = np.array(sides)[shapes.codes]
        rows = np.unique(side * len(labels) + xs, return_index=True)[1]
        rows = rows[side[rows] > 0]
        if len(rows):
            rows = rows[:: ceil(len(rows) / _MOST_POINTS)]
            outputs = {row: shapes.values[shapes.codes[row]] for row in rows}
            hover = [f"row {n}: output {s}, {prod(s):,} elements" for n, s in outputs.items()]
            points = _points(xs[rows] + 0.12 * dim, side[rows], rows.tolist(), hover, name=name)
            traces.append(points | {"marker": plots.marker(dim, size=8)})
    y_axis = {"title": "output size", "rangemode": "tozero"}
    return plots.figure(traces, _axis(x, labels), y_axis, showlegend=True)


@view("speed", "Error and time", "sweep")
def speed(params: SweepParams, lab: Lab) -> Figure:
    """Draws one series for each choice of settings, and each algorithm that it took."""
    table = lab.results(params)
    times, errors = table.numbers["time_ms"], table.numbers["max_abs_error"]
    rows = np.flatnonzero((times > 0) & ~np.isnan(errors))
    if len(rows) > _MOST_POINTS:
        rows = table.worst_per_group(np.arange(len(times)) % (_MOST_POINTS - 11))
    series: dict[str, list[int]] = {}
    for row, name in zip(rows, table.settings_labels(rows), strict=True):
        family = re.split(r", (?!\d)| of ", table.texts["algorithm"][row])[0]
        series.setdefault(f"{name}: {family}", []).append(int(row))
    # A log axis has no zero, so exact results sit on a floor below all others.
    floor = np.nanmin(errors[errors > 0], initial=1) / 10
    traces, fails = [], table.has_verdict(failing_verdicts(strict=True))
    for index, (name, members) in enumerate(sorted(series.items())):
        hover = ["<br>".join(map(plots.text, _describe(table, row))) for row in members]
        points = _points(times[members], np.maximum(errors[members], floor), members, hover)
        dots = plots.marker(index, size=8, opacity=0.8, color=_NEUTRAL[index % len(_NEUTRAL)])
        dots["line"] = {"color": VERDICT_COLOURS["wrong"], "width": (2.5 * fails[members]).tolist()}
        style = {"marker": dots, "hoverinfo": "text+name"}
        traces.append(points | style | {"name": plots.text(name)})
    title = "largest error (none: lowest line)" if (errors == 0).any() else "largest error"
    axes = {"title": "time (ms)", "type": "log"}, {"title": title, "type": "log"}
    notes = [
        "Each point is a row, and a click opens it."
        + (" A red rim marks a failing row." if fails.any() else "")
    ]
    return plots.figure(traces, *axes, notes, showlegend=True, height=400)


@view("fastest", "Fastest", "sweep")
def fastest(params: SweepParams, lab: Lab) -> Html:
    """Lists the fastest passing run of each case."""
    table = lab.results(params)
    passed, cases = table.has_verdict(PASSING), table.input_ids
    times = np.where(passed, table.numbers["time_ms"], np.inf)
    order = np.lexsort((times, cases))
    best = np.sort(order[np.unique(cases[order], return_index=True)[1]])
    is_unfinished = np.bincount(cases, table.verdicts == PENDING)[cases] > 0
    names = [
        "not run yet" if is_unfinished[row] else name if passed[row] else "none passed"
        for row, name in zip(best, table.settings_labels(best), strict=True)
    ]
    wins = ", ".join(f"{name} {n:,}" for name, n in sorted(Counter(names).items())[:_MOST_SERIES])
    fields = [n for n in table.columns if n in table.axes and n not in table.compared_settings]
    fields = [name for name in fields if not name.startswith("vars.")]
    lines = []
    for row, name in zip(best[:_MOST_CASES], names, strict=False):
        case = [table.columns[field].label_of(row) for field in fields]
        has_winner = passed[row] and not is_unfinished[row]
        run = (f"{times[row]:.3g}", table.texts["algorithm"][row]) if has_winner else ("", "")
        lines.append([*case, tag("b", name), *run])
    listing = markup.table([*fields, "fastest", "ms", "algorithm"], lines)
    alone = "Each case has one run. To compare runs, choose several backends or dtypes."
    return page(
        tag("p", f"Fastest passing run of {plural(len(best), 'case')}: {wins}."),
        None if table.compared_settings else tag("p.note", alone),
        tag("div.scroll.tall", listing),
        tag("p.note", f"The first {_MOST_CASES} cases are listed.")
        if best[_MOST_CASES:].size
        else None,
    )
