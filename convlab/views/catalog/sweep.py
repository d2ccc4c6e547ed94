"""Views of a whole sweep. A point's `customdata` is the number of the row that it stands for."""

import re
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from convlab.judge.verdict import PASSING, VERDICTS
from convlab.text.errors import ConvlabError, hint, plural, shown
from convlab.views import plots
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import VERDICT_MARKS, Html, badge, page, table, tag
from convlab.views.registry import view
from convlab.views.sweep_table import PENDING, Column, SweepTable

_MOST_CELLS = 48
_MOST_POINTS = 4000
_MOST_SERIES = 24
# Blue is within the budget, and orange is over it by a factor on a log scale.
_COLOURS = [[0, "#e3f0f9"], [0.5, "#2f8fce"], [0.5, "#f5c04a"], [1, "#cd3200"]]
_FAR = 1000


@dataclass(frozen=True)
class AxisParams(SweepParams):
    x: str = ""
    y: str = ""


def axes_of(sweep_table: SweepTable, params: AxisParams) -> tuple[str, str]:
    """Those that are asked for, or the two that part the rows best."""
    for name in filter(None, (params.x, params.y)):
        if name not in sweep_table.columns:
            raise ConvlabError(
                f"the sweep has no axis {shown(name)}.{hint(name, sweep_table.columns)}"
            )
    x = params.x or sweep_table.axes[0]
    cells = {name: sweep_table.key([x, name]).max() + 1 for name in sweep_table.axes[:8]}
    across = len(sweep_table.columns[x].values)
    # First those that fill the whole grid.
    parting = [name for name, count in cells.items() if count > across]
    others = iter(
        sorted(parting, key=lambda n: cells[n] < across * len(sweep_table.columns[n].values))
    )
    return x, params.y or next(others, "op" if x != "op" else "dtype")


def _binned(column: Column) -> tuple[np.ndarray, list[str]]:
    step = -(-len(column.labels) // _MOST_CELLS)
    labels = [plots.text(text[:32] + " …" * (step > 1)) for text in column.labels[::step]]
    return column.codes // step, labels


def _ticks(name: str, labels: list[str]) -> dict[str, Any]:
    step = -(-len(labels) // 24)
    ticks = {"tickvals": list(range(0, len(labels), step)), "ticktext": labels[::step]}
    return {
        "title": name,
        "showgrid": False,
        "zeroline": False,
        "range": [-0.5, len(labels) - 0.5],
        **ticks,
    }


def _describe(sweep_table: SweepTable, number: int) -> str:
    names = [name for name in sweep_table.axes if not name.startswith("vars.")][:8]
    values = (
        f"{n} {sweep_table.columns[n].labels[sweep_table.columns[n].codes[number]][:40]}"
        for n in names
    )
    verdict, used = sweep_table.verdicts[number], sweep_table.numbers["budget_used"][number]
    head = "not run yet" if verdict == PENDING else VERDICTS[verdict]
    share = "" if np.isnan(used) else f", {used:.3g} of the budget"
    return f"<b>row {number}: {head}{share}</b><br>" + "<br>".join(map(plots.text, values))


@view("counts", "Verdicts", "sweep")
def counts(params: SweepParams, lab: Lab) -> Html:
    sweep_table = lab.results(params)
    found = sweep_table.summary.counts
    rest = sweep_table.plan.count - sweep_table.done
    return page(
        [badge(verdict, found[verdict]) for verdict in VERDICTS if found[verdict]],
        tag("span.note", f"{plural(rest, 'row')} to go") if rest else None,
    )


@view("heatmap", "Heatmap", "sweep")
def heatmap(params: AxisParams, lab: Lab) -> Figure:
    """Each cell shows its worst row."""
    sweep_table = lab.results(params)
    x, y = axes_of(sweep_table, params)
    (xs, x_labels), (ys, y_labels) = (
        _binned(sweep_table.columns[x]),
        _binned(sweep_table.columns[y]),
    )
    rows = sweep_table.worst_by(ys * len(x_labels) + xs)
    verdicts, used = sweep_table.verdicts[rows], sweep_table.numbers["budget_used"][rows]
    failed = np.isin(verdicts, [VERDICTS.index("wrong"), VERDICTS.index("crashed")])
    top = 1.0 if failed.any() else float(np.clip(np.nanmax(used, initial=0), 1e-9, 1))
    top = top if top > 1e-9 else 1.0
    with np.errstate(all="ignore"):
        level = np.where(used <= 1, 0.499 * used / top, 0.501 + 0.499 * np.log(used) / np.log(_FAR))
    z = np.full((len(y_labels), len(x_labels)), np.nan)
    z[ys[rows], xs[rows]] = np.where(failed & ~(used > 1), 1, np.minimum(level, 1))
    labels = [
        _cell_text(v, u, roomy=len(x_labels) <= 16 and len(y_labels) <= 16)
        for v, u in zip(verdicts, used, strict=True)
    ]
    over = bool(np.nanmax(z, initial=0) > 0.5)
    ticks = {0: "0", 0.25: f"{top / 2:.2g}", 0.499: f"{top:.2g}"} | (
        {0.667: "10", 0.833: "100", 1: f"{_FAR}+"} if over else {}
    )
    cells = {
        "type": "heatmap",
        "z": z,
        "zmin": 0,
        "zmax": 1 if over else 0.499,
        "colorscale": _COLOURS if over else [_COLOURS[0], [1, _COLOURS[1][1]]],
        "xgap": 2,
        "ygap": 2,
        "hoverinfo": "skip",
        "colorbar": {
            "title": {"text": "budget_used", "side": "right"},
            "thickness": 12,
            "tickvals": list(ticks),
            "ticktext": list(ticks.values()),
        },
    }
    # A heatmap sends no clicks, so points lie over it.
    points = {
        "type": "scatter",
        "mode": "markers+text",
        "x": xs[rows],
        "y": ys[rows],
        "text": labels,
        "textfont": {
            "color": np.select(
                [np.isnan(shade := z[ys[rows], xs[rows]]), shade > 0.85],
                ["#8a8f98", "white"],
                "#10151c",
            ).tolist()
        },
        "marker": {"opacity": 0, "size": 18},
        "customdata": rows.tolist(),
        "hovertext": [_describe(sweep_table, number) for number in rows],
        "hoverinfo": "text",
    }
    height = int(np.clip(110 + 44 * len(y_labels), 220, 520))
    return plots.figure(
        [cells, points],
        _ticks(x, x_labels),
        _ticks(y, y_labels),
        height=height,
        hoverdistance=80,
        dragmode=False,
        margin={"l": 10, "r": 10, "t": 8, "b": 10},
    )


def _cell_text(verdict: int, used: float, roomy: bool) -> str:
    if verdict == PENDING:
        return "·"
    mark = "" if VERDICTS[verdict] in PASSING else VERDICT_MARKS[VERDICTS[verdict]]
    return f"{mark} {used:.3g}".strip() if roomy and not np.isnan(used) else mark


@view("sizes", "Output size", "sweep")
def sizes(params: AxisParams, lab: Lab) -> Figure:
    sweep_table = lab.sweep_table(params.read())
    x, _ = axes_of(sweep_table, params)
    (xs, labels), shapes = _binned(sweep_table.columns[x]), sweep_table.columns["output_shape"]
    traces = []
    for place, name in enumerate(("width", "height", "depth")):
        sides = np.array(
            [shape[-1 - place] if len(shape) > 2 + place else 0 for shape in shapes.values]
        )
        side = sides[shapes.codes]
        rows = np.unique(side * len(labels) + xs, return_index=True)[1]
        rows = rows[side[rows] > 0]
        rows = rows[:: -(-len(rows) // _MOST_POINTS) or 1]
        outputs = [shapes.values[code] for code in shapes.codes[rows]]
        if len(rows):
            traces.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": name,
                    "x": xs[rows] + 0.12 * place,
                    "y": side[rows],
                    "marker": plots.marker(place, size=8),
                    "customdata": rows.tolist(),
                    "hovertext": [
                        f"row {n}: output {s}, {prod(s):,} elements"
                        for n, s in zip(rows, outputs, strict=True)
                    ],
                    "hoverinfo": "text",
                }
            )
    return plots.figure(
        traces, _ticks(x, labels), {"title": "output size", "rangemode": "tozero"}, showlegend=True
    )


def rival_names(sweep_table: SweepTable, rows: np.ndarray) -> list[str]:
    """For some rows, the values of the settings that the sweep compares."""
    columns = [sweep_table.columns[name] for name in sweep_table.rivals or ["backend"]]
    return ["/".join(column.labels[column.codes[number]] for column in columns) for number in rows]


@view("speed", "Error and time", "sweep")
def speed(params: SweepParams, lab: Lab) -> Figure:
    """One series for each way of running, and each algorithm that it took."""
    sweep_table = lab.results(params)
    times, errors = sweep_table.numbers["time_ms"], sweep_table.numbers["max_abs_error"]
    rows = np.flatnonzero((times > 0) & ~np.isnan(errors))
    if len(rows) > _MOST_POINTS:
        rows = sweep_table.worst_by(np.arange(len(times)) % (_MOST_POINTS - 11))
    series: dict[str, list[int]] = {}
    for number, name in zip(rows, rival_names(sweep_table, rows), strict=True):
        family = re.split(r", (?!\d)| of ", sweep_table.texts["algorithm"][number])[0]
        series.setdefault(f"{name}: {family}", []).append(int(number))
    # A log axis has no zero, so exact results sit on a floor below all others.
    floor = np.nanmin(errors[errors > 0], initial=1) / 10
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": plots.text(name),
            "x": times[numbers],
            "y": np.maximum(errors[numbers], floor),
            "marker": plots.marker(place, size=7, opacity=0.75),
            "customdata": numbers,
            "hovertext": [_describe(sweep_table, number) for number in numbers],
            "hoverinfo": "text+name",
        }
        for place, (name, numbers) in enumerate(sorted(series.items()))
    ]
    title = "largest error" + " (none: lowest line)" * bool((errors == 0).any())
    legend = {"orientation": "h", "yanchor": "top", "y": -0.22, "x": 0}
    return plots.figure(
        traces,
        {"title": "time (ms)", "type": "log"},
        {"title": title, "type": "log"},
        showlegend=True,
        legend=legend,
        height=440,
    )


@view("fastest", "Fastest", "sweep")
def fastest(params: SweepParams, lab: Lab) -> Html:
    """For each case, the fastest run that passed."""
    sweep_table = lab.results(params)
    passed = np.isin(sweep_table.verdicts, [VERDICTS.index(verdict) for verdict in PASSING])
    times = np.where(passed, sweep_table.numbers["time_ms"], np.inf)
    order = np.lexsort((times, sweep_table.inputs))
    best = np.sort(order[np.unique(sweep_table.inputs[order], return_index=True)[1]])
    names = [
        name if passed[number] else "none passed"
        for number, name in zip(best, rival_names(sweep_table, best), strict=True)
    ]
    wins = ", ".join(f"{name} {names.count(name):,}" for name in sorted(set(names))[:_MOST_SERIES])
    fields = [
        name
        for name in sweep_table.axes
        if name not in sweep_table.rivals and not name.startswith("vars.")
    ][:6]
    rows = [
        [
            *(
                sweep_table.columns[field].labels[sweep_table.columns[field].codes[number]]
                for field in fields
            ),
            tag("b", name),
            *(
                (sweep_table.texts["algorithm"][number], f"{times[number]:.3g}")
                if passed[number]
                else ("", "")
            ),
        ]
        for number, name in zip(best[:500], names, strict=False)
    ]
    return page(
        tag("p", f"Fastest passing run of {plural(len(best), 'case')}: {wins}."),
        tag(
            "div",
            table([*fields, "fastest", "algorithm", "ms"], rows),
            style="max-height:380px;overflow:auto",
        ),
        tag("p.note", "The first 500 cases are listed.") if len(best) > 500 else None,
    )
