"""Builds the figures and traces that the Plotly views share."""

from collections.abc import Sequence
from html import escape
from typing import Any

from plotly.graph_objects import Figure

from convlab.views.markup import Html, page, tag

SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98", "#b8a500")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star")
_MOST_MARKERS = 100

Props = dict[str, Any]
"""The properties of a Plotly trace, axis or marker."""


def text(value: Any) -> str:
    """Escapes a label, since Plotly reads some HTML in it."""
    return escape(str(value), quote=False)


def marker(series: int, **more: Any) -> Props:
    return {"color": SERIES[series % len(SERIES)], "symbol": SYMBOLS[series % len(SYMBOLS)], **more}


def _axis(given: Props) -> Props:
    title = {"text": text(given.get("title", ""))}
    return {"automargin": True, "exponentformat": "power", **given, "title": title}


def figure(
    traces: list[Props], x: Props, y: Props, notes: Sequence[str] = (), **layout: Any
) -> Figure:
    """Returns a figure with the axes `x` and `y`, whose `title` is plain text, and `notes` for below it."""
    axes = {"xaxis": _axis(x), "yaxis": _axis(y)}
    defaults = {
        "height": 360,
        "margin": {"l": 10, "r": 10, "t": 36, "b": 10},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.01, "x": 0},
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
        "template": {},
        "meta": list(notes),
    }
    return Figure({"data": traces, "layout": defaults | axes | layout}, _validate=False)


def line(series: int, name: str | None, x: Any, y: Any, **style: Any) -> Props:
    """Returns a line trace. One without a name is not in the legend, and a long one has no markers."""
    mode = "lines+markers" if name and len(x) <= _MOST_MARKERS else "lines"
    trace = {"type": "scatter", "mode": mode, "name": name or "", "showlegend": name is not None}
    dots = marker(series, size=5)
    stroke = {"color": dots["color"], "width": 1.5, **style}
    return trace | {"x": x, "y": y, "marker": dots, "line": stroke}


def second_axis(title: str) -> Props:
    position = {"title": {"text": title}, "overlaying": "y", "side": "right", "showgrid": False}
    return position | {"rangemode": "tozero", "automargin": True, "tickmode": "auto"}


def notes_of(figure: Figure) -> Html | None:
    """Returns the sentences that define a figure's curves."""
    return (
        page([tag("p.note", note) for note in figure.layout.meta]) if figure.layout.meta else None
    )


def enlarged(figure: Figure) -> Figure:
    """Returns a figure for a projector: with large type and thick lines, and no height of its own."""
    data, layout = (figure.to_dict()[part] for part in ("data", "layout"))
    font = {"size": 22}
    for name in (name for name in layout if name.startswith(("xaxis", "yaxis"))):
        layout[name] |= {"tickfont": font, "title": layout[name]["title"] | {"font": font}}
    layout |= {"font": font, "legend": layout["legend"] | {"font": font}, "height": None}
    layout["margin"] |= {"t": layout["margin"]["t"] * 3 // 2}
    if "title" in layout:
        layout["title"] |= {"font": font}
    for trace in data:
        trace["line"] = trace.get("line", {}) | {"width": 4}
        trace["marker"] |= {"size": 1.7 * trace["marker"]["size"]}
    return Figure({"data": data, "layout": layout}, _validate=False)
