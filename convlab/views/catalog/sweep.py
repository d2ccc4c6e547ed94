"""Draws a whole sweep. A point's `customdata` is the number of the row that it stands for."""

import re
from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from convlab.judge.verdict import PASSING, VERDICTS
from convlab.text.errors import ConvlabError, hint, plural, shown
from convlab.views import markup, plots
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import VERDICT_MARKS, Html, badge, page, tag
from convlab.views.registry import view
from convlab.views.sweep_table import PENDING, Column, SweepTable

_MOST_CELLS = 48
_MOST_POINTS = 4000
_MOST_SERIES = 24
# Blue is within the budget, and orange is over it by a factor on a log scale.
_COLOURS = [[0, "#e3f0f9"], [0.5, "#2f8fce"], [0.5, "#f5c04a"], [1, "#cd3200"]]
_LARGEST_FACTOR = 1000


@dataclass(frozen=True)
class AxisParams(SweepParams):
    x: str = ""
    y: str = ""


def axes_of(table: SweepTable, params: AxisParams) -> tuple[str, str]:
    """Returns the x and y that are asked for, or else those that separate the rows best."""
    for name in filter(None, (params.x, params.y)):
        if name not in table.columns:
            raise ConvlabError(f"the sweep has no axis {shown(name)}.{hint(name, table.columns)}")
    x = params.x or table.axes[0]
    cells = {name: table.group_ids([x, name]).max() + 1 for name in table.axes[:8]}
    width = len(table.columns[x].values)
    candidates = [name for name, count in cells.items() if count > width]
    # An axis that fills the whole grid is preferred.
    candidates.sort(key=lambda name: cells[name] < width * len(table.columns[name].values))
    return x, params.y or next(iter(candidates), "op" if x != "op" else "dtype")


def _binned(column: Column) -> tuple[np.ndarray, list[str]]:
    step = ceil(len(column.labels) / _MOST_CELLS)
    suffix = " …" if step > 1 else ""
    return column.codes // step, [plots.text(text[:32] + suffix) for text in column.labels[::step]]


def _axis(name: str, labels: list[str]) -> plots.Props:
    step = ceil(len(labels) / 24)
    axis = {"title": name, "showgrid": False, "zeroline": False, "range": [-0.5, len(labels) - 0.5]}
    return axis | {"tickvals": list(range(0, len(labels), step)), "ticktext": labels[::step]}


def _points(x: Any, y: Any, rows: list[int], hover: list[str], **more: Any) -> plots.Props:
    trace = {"type": "scatter", "mode": "markers", "x": x, "y": y, "customdata": rows}
    return trace | {"hovertext": hover, "hoverinfo": "text", **more}


def _describe(table: SweepTable, row: int) -> str:
    names = [name for name in table.axes if not name.startswith("vars.")][:8]
    values = (f"{name} {table.columns[name].label_of(row)[:40]}" for name in names)
    verdict, used = table.verdicts[row], table.numbers["budget_used"][row]
    head = "not run yet" if verdict == PENDING else VERDICTS[verdict]
    share = "" if np.isnan(used) else f", {used:.3g} of the budget"
    return f"<b>row {row}: {head}{share}</b><br>" + "<br>".join(map(plots.text, values))


@view("counts", "Verdicts", "sweep")
def counts(params: SweepParams, lab: Lab) -> Html:
    table = lab.results(params)
    found, rest = table.summary.counts, table.plan.count - table.done
    return page(
        [badge(verdict, found[verdict]) for verdict in VERDICTS if found[verdict]],
        tag("span.note", f"{plural(rest, 'row')} to go") if rest else None,
    )


@view("heatmap", "Heatmap", "sweep")
def heatmap(params: AxisParams, lab: Lab) -> Figure:
    """Draws the worst row of each cell."""
    table = lab.results(params)
    x, y = axes_of(table, params)
    (xs, x_labels), (ys, y_labels) = _binned(table.columns[x]), _binned(table.columns[y])
    rows = table.worst_per_group(ys * len(x_labels) + xs)
    verdicts, used = table.verdicts[rows], table.numbers["budget_used"][rows]
    failed = np.isin(verdicts, [VERDICTS.index("wrong"), VERDICTS.index("crashed")])
    top = float(np.nanmax(used, initial=0))
    top = top if 1e-9 < top < 1 and not failed.any() else 1.0
    with np.errstate(all="ignore"):
        excess = 0.501 + 0.499 * np.log(used) / np.log(_LARGEST_FACTOR)
        level = np.where(used <= 1, 0.499 * used / top, np.minimum(excess, 1))
    level[failed & ~(used > 1)] = 1
    z = np.full((len(y_labels), len(x_labels)), np.nan)
    z[ys[rows], xs[rows]] = level
    ticks = {0: "0", 0.25: f"{top / 2:.2g}", 0.499: f"{top:.2g}"}
    scale: plots.Props = {"zmax": 0.499}
    if (level > 0.5).any():
        ticks |= {0.667: "10", 0.833: "100", 1: f"{_LARGEST_FACTOR}+"}
        scale = {"zmax": 1, "colorscale": _COLOURS}
    cells = plots.heatmap(z, "budget_used", tickvals=list(ticks), ticktext=list(ticks.values()))
    cells |= {"hoverinfo": "skip", **scale}

    # A heatmap sends no clicks, so invisible points lie over it.
    hover = [_describe(table, row) for row in rows]
    points = _points(xs[rows], ys[rows], rows.tolist(), hover, marker={"opacity": 0, "size": 18})
    has_room = max(z.shape) <= 16
    labels = [_cell_text(v, u, has_room) for v, u in zip(verdicts, used, strict=True)]
    colours = np.select([np.isnan(level), level > 0.85], ["#8a8f98", "white"], "#10151c")
    points |= {"mode": "markers+text", "text": labels, "textfont": {"color": colours.tolist()}}
    height = int(np.clip(110 + 44 * len(y_labels), 220, 520))
    margin = {"l": 10, "r": 10, "t": 8, "b": 10}
    layout = {"height": height, "hoverdistance": 80, "dragmode": False, "margin": margin}
    return plots.figure([cells, points], _axis(x, x_labels), _axis(y, y_labels), **layout)


def _cell_text(verdict: int, used: float, has_room: bool) -> str:
    if verdict == PENDING:
        return "·"
    mark = "" if VERDICTS[verdict] in PASSING else VERDICT_MARKS[VERDICTS[verdict]]
    return f"{mark} {used:.3g}".strip() if has_room and not np.isnan(used) else mark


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
    traces = []
    for index, (name, members) in enumerate(sorted(series.items())):
        hover = [_describe(table, row) for row in members]
        points = _points(times[members], np.maximum(errors[members], floor), members, hover)
        style = {"marker": plots.marker(index, size=7, opacity=0.75), "hoverinfo": "text+name"}
        traces.append(points | style | {"name": plots.text(name)})
    title = "largest error (none: lowest line)" if (errors == 0).any() else "largest error"
    axes = {"title": "time (ms)", "type": "log"}, {"title": title, "type": "log"}
    legend = {"orientation": "h", "yanchor": "top", "y": -0.22, "x": 0}
    return plots.figure(traces, *axes, showlegend=True, legend=legend, height=440)


@view("fastest", "Fastest", "sweep")
def fastest(params: SweepParams, lab: Lab) -> Html:
    """Lists the fastest passing run of each case."""
    table = lab.results(params)
    passed = np.isin(table.verdicts, [VERDICTS.index(verdict) for verdict in PASSING])
    times = np.where(passed, table.numbers["time_ms"], np.inf)
    order = np.lexsort((times, table.input_ids))
    best = np.sort(order[np.unique(table.input_ids[order], return_index=True)[1]])
    labelled = zip(best, table.settings_labels(best), strict=True)
    names = [name if passed[row] else "none passed" for row, name in labelled]
    wins = ", ".join(f"{name} {names.count(name):,}" for name in sorted(set(names))[:_MOST_SERIES])
    fields = [name for name in table.axes if name not in table.compared_settings]
    fields = [name for name in fields if not name.startswith("vars.")][:6]
    lines = []
    for row, name in zip(best[:500], names, strict=False):
        case = [table.columns[field].label_of(row) for field in fields]
        run = (table.texts["algorithm"][row], f"{times[row]:.3g}") if passed[row] else ("", "")
        lines.append([*case, tag("b", name), *run])
    listing = markup.table([*fields, "fastest", "algorithm", "ms"], lines)
    return page(
        tag("p", f"Fastest passing run of {plural(len(best), 'case')}: {wins}."),
        tag("div", listing, style="max-height:380px;overflow:auto"),
        tag("p.note", "The first 500 cases are listed.") if len(best) > 500 else None,
    )
