"""What the Plotly views share."""

from html import escape
from typing import Any

from plotly.graph_objects import Figure

SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98", "#b8a500")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star")


def text(value: Any) -> str:
    """Plotly reads some HTML in its labels."""
    return escape(str(value), quote=False)


def marker(place: int, **more: Any) -> dict[str, Any]:
    return {"color": SERIES[place % len(SERIES)], "symbol": SYMBOLS[place % len(SYMBOLS)], **more}


def figure(
    traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> Figure:
    """`x` and `y` are Plotly's axis settings, with `title` as plain text."""
    axes = {
        name: {
            "automargin": True,
            "exponentformat": "power",
            **axis,
            "title": {"text": text(axis.get("title", ""))},
        }
        for name, axis in (("xaxis", x), ("yaxis", y))
    }
    usual = {
        "height": 360,
        "margin": {"l": 10, "r": 10, "t": 36, "b": 10},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.01, "x": 0},
        "hovermode": "closest",
        "template": {},
    }
    return Figure({"data": traces, "layout": usual | axes | layout}, _validate=False)


def line(place: int, name: str | None, x: Any, y: Any, **style: Any) -> dict[str, Any]:
    """One without a name is a guide: no markers, and not in the legend."""
    return {
        "type": "scatter",
        "mode": "lines+markers" if name else "lines",
        "name": name or "",
        "showlegend": name is not None,
        "x": x,
        "y": y,
        "marker": marker(place, size=5),
        "line": {"color": SERIES[place % len(SERIES)], "width": 1.5, **style},
    }


def second_axis(title: str) -> dict[str, Any]:
    return {
        "title": {"text": title},
        "overlaying": "y",
        "side": "right",
        "showgrid": False,
        "rangemode": "tozero",
        "automargin": True,
        "tickmode": "auto",
    }
