"""Builds the figures and traces that the Plotly views share."""

from html import escape
from typing import Any

from plotly.graph_objects import Figure

SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98", "#b8a500")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star")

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


def figure(traces: list[Props], x: Props, y: Props, **layout: Any) -> Figure:
    """Returns a figure with the axes `x` and `y`, whose `title` is plain text."""
    axes = {"xaxis": _axis(x), "yaxis": _axis(y)}
    defaults = {
        "height": 360,
        "margin": {"l": 10, "r": 10, "t": 36, "b": 10},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.01, "x": 0},
        "hovermode": "closest",
        "template": {},
    }
    return Figure({"data": traces, "layout": defaults | axes | layout}, _validate=False)


def line(series: int, name: str | None, x: Any, y: Any, **style: Any) -> Props:
    """Returns a line trace. One without a name has no markers, and is not in the legend."""
    mode = "lines+markers" if name else "lines"
    trace = {"type": "scatter", "mode": mode, "name": name or "", "showlegend": name is not None}
    dots = marker(series, size=5)
    stroke = {"color": dots["color"], "width": 1.5, **style}
    return trace | {"x": x, "y": y, "marker": dots, "line": stroke}


def second_axis(title: str) -> Props:
    position = {"title": {"text": title}, "overlaying": "y", "side": "right", "showgrid": False}
    return position | {"rangemode": "tozero", "automargin": True, "tickmode": "auto"}
