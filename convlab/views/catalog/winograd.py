"""Winograd's F(m, r): its matrices, one tile step by step, what it saves, and what it loses."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from plotly.graph_objects import Figure

from convlab.formats.matrices import NAMES, write_matrices
from convlab.text.errors import ConvlabError
from convlab.tiles.winograd import Points, saving, transform, typed_points, usual_points
from convlab.tiles.winograd_error import (
    PUBLISHED,
    best_points,
    direct_error,
    error_by_position,
    mean_error,
)
from convlab.views import plots
from convlab.views.lab import Lab
from convlab.views.markup import Html, Markup, figures, page, snippet, table, tag
from convlab.views.registry import bounded, view

Dtype = Literal["float32", "float16", "bfloat16", "float64"]
STEPS = ("Input transform", "Filter transform", "Product", "Output transform")
_MOST_SEARCHED = 10


@dataclass(frozen=True)
class WinogradParams:
    m: int = bounded(4, 1, 16)
    r: int = bounded(3, 1, 16)
    points: str = ""

    @property
    def chosen(self) -> Points | None:
        return typed_points(self.points, self.m, self.r)

    @property
    def name(self) -> str:
        return f"F({self.m}, {self.r})"


@dataclass(frozen=True)
class MatrixParams(WinogradParams):
    export: Literal["numpy", "latex", "c"] = "numpy"


@dataclass(frozen=True)
class StepParams(WinogradParams):
    step: int = bounded(1, 1, len(STEPS))


@dataclass(frozen=True)
class MeasuredParams(WinogradParams):
    dtype: Dtype = "float32"


@dataclass(frozen=True)
class PointParams(MeasuredParams):
    sets: str = ""
    """More point sets to compare, parted by `;`."""


def _spelled(points: Points) -> str:
    return ", ".join([*map(str, points), "∞"]).replace("-", "−")


def _matrix(name: str, rows: Any, tint: str = "") -> Markup:
    cell = f"td.{tint}" if tint else "td"
    body = [tag("tr", [tag(cell, str(entry).replace("-", "−")) for entry in row]) for row in rows]
    return tag("div", tag("div.caption", name), tag("div.scroll", tag("table.matrix", body)))


@view("matrices", "Matrices", "winograd")
def matrices(params: MatrixParams, lab: Lab) -> Html:
    m, r, found = params.m, params.r, transform(params.m, params.r, params.chosen)
    return page(
        tag("p", tag("b", params.name), f" on {_spelled(found.points)}:  y = Aᵀ [(G g) ⊙ (Bᵀ d)]"),
        tag("div.row", [_matrix(title, getattr(found, name)) for name, title in NAMES.items()]),
        figures(
            [
                ("multiplications in 2-D", f"{(m + r - 1) ** 2} for {(m * r) ** 2}"),
                ("fewer", f"{saving(m, r):.3g}×"),
                ("mean float32 error", f"{mean_error(m, r, params.chosen):.3g}"),
                ("that of direct convolution", f"{direct_error(r):.3g}"),
            ]
        ),
        snippet(
            {"numpy": "NumPy", "latex": "LaTeX", "c": "C"}[params.export],
            write_matrices(found, params.export),
        ),
        script="copy",
    )


@view("steps", "One tile", "winograd")
def steps(params: StepParams, lab: Lab) -> Html:
    m, r, found = params.m, params.r, transform(params.m, params.r, params.chosen)
    at, g_matrix, bt = (np.array(getattr(found, name)) for name in NAMES)
    chance = np.random.default_rng(3)
    d = chance.integers(0, 5, (m + r - 1,) * 2).astype(object)
    g = chance.integers(-2, 3, (r, r)).astype(object)
    v, u = bt @ d @ bt.T, g_matrix @ g @ g_matrix.T
    direct = [[(d[i : i + r, j : j + r] * g).sum() for j in range(m)] for i in range(m)]
    parts, words = [
        (
            [
                _matrix("Bᵀ", bt),
                "·",
                _matrix("d, an input tile", d, "input"),
                "· B =",
                _matrix("V", v, "input"),
            ],
            "The input tile becomes its values at the points. Every filter reuses them.",
        ),
        (
            [
                _matrix("G", g_matrix),
                "·",
                _matrix("g, the filter", g, "weight"),
                "· Gᵀ =",
                _matrix("U", u, "weight"),
            ],
            "The filter becomes its values at the same points. That is done once, ahead of time.",
        ),
        (
            [
                _matrix("U", u, "weight"),
                "⊙",
                _matrix("V", v, "input"),
                "=",
                _matrix("M", u * v, "lit"),
            ],
            f"Element by element: {u.size} multiplications, where direct convolution takes {(m * r) ** 2}.",
        ),
        (
            [
                _matrix("Aᵀ", at),
                "·",
                _matrix("M", u * v, "lit"),
                "· A =",
                _matrix("Y", at @ (u * v) @ at.T, "output"),
                "=",
                _matrix("by direct convolution", direct, "output"),
            ],
            "Large values cancel to give the outputs. In fractions that is exact; in floating point it costs bits.",
        ),
    ][params.step - 1]
    return page(
        tag("p", tag("b", f"{params.step}. {STEPS[params.step - 1]} of {params.name}. "), words),
        tag(
            "div.row.equation", [p if isinstance(p, Markup) else tag("span.sign", p) for p in parts]
        ),
    )


@view("savings", "Savings", "winograd")
def savings(params: WinogradParams, lab: Lab) -> Figure:
    sizes, traces = list(range(1, 57)), []
    for place, m in enumerate(dict.fromkeys([params.m, 2, 4, 6])):
        name = f"tile {m}: {saving(m, params.r):.3g}× in theory"
        traces += [
            plots.line(place, name, sizes, [saving(m, params.r, size) for size in sizes]),
            plots.line(place, None, [1, sizes[-1]], [saving(m, params.r)] * 2, dash="dot"),
        ]
    return plots.figure(
        traces,
        {"title": "output height and width"},
        {"title": "times fewer multiplications", "rangemode": "tozero"},
    )


@view("positions", "Error in a tile", "winograd")
def positions(params: MeasuredParams, lab: Lab) -> Figure:
    errors = error_by_position(params.m, params.r, params.chosen, params.dtype)
    cells = {
        "type": "heatmap",
        "z": errors,
        "zmin": 0,
        "colorscale": [[0, "#e3f0f9"], [1, "#2f8fce"]],
        "xgap": 2,
        "ygap": 2,
        "texttemplate": "%{z:.1e}",
        "textfont": {"color": "#10151c"},
        "hovertemplate": "[%{y}, %{x}]: %{z:.3e}<extra></extra>",
        "colorbar": {
            "title": {"text": f"mean {params.dtype} error", "side": "right"},
            "thickness": 12,
            "tickformat": ".0e",
        },
    }
    axis = {"dtick": 1, "showgrid": False, "zeroline": False}
    return plots.figure(
        [cells],
        {"title": f"column of a {params.name} tile", **axis},
        {"title": "row", "autorange": "reversed", **axis},
    )


@view("growth", "Error by tile size", "winograd")
def growth(params: WinogradParams, lab: Lab) -> Figure:
    """On the default points."""
    tiles, r = list(range(1, 9)), params.r
    traces = [
        plots.line(
            place,
            dtype,
            tiles,
            [direct_error(r, dtype), *(mean_error(m, r, None, dtype, 300) for m in tiles[1:])],
        )
        for place, dtype in enumerate(("float32", "float16", "bfloat16", "float64"))
    ]
    if r == 3:
        published = [error for _, error in PUBLISHED.values()]
        traces.append(
            plots.line(6, "float32, Barabasz et al.", list(PUBLISHED), published)
            | {"mode": "markers"}
        )
    ticks = {"tickvals": tiles, "ticktext": ["direct", *map(str, tiles[1:])]}
    return plots.figure(
        traces,
        {"title": f"output tile, for a {r}×{r} kernel", **ticks},
        {"title": "mean error", "type": "log"},
        height=420,
    )


@view("points", "Points", "winograd")
def points(params: PointParams, lab: Lab) -> Html:
    m, r, dtype = params.m, params.r, params.dtype
    given = [text for text in params.sets.split(";") if text.strip()]
    if len(given) > 8:
        raise ConvlabError("at most 8 point sets can be compared")
    whole_numbers = islice((p for p in usual_points() if p.denominator == 1), m + r - 2)
    sets: dict[str, Points | None] = {"yours": params.chosen} if params.chosen else {}
    sets |= {f"set {n}": typed_points(text, m, r) for n, text in enumerate(given, 1)}
    sets |= {"default": None, "integers": tuple(whole_numbers)}
    if r == 3 and m > 1 and m in PUBLISHED:
        sets[f"Barabasz et al., who give {PUBLISHED[m][1]:.3g} in float32"] = typed_points(
            PUBLISHED[m][0], m, r
        )
    searched = m + r - 2 <= _MOST_SEARCHED
    if searched:
        sets["best found"] = best_points(m, r, dtype)
    errors = {name: mean_error(m, r, chosen, dtype) for name, chosen in sets.items()}
    rows = [
        [
            name,
            _spelled(transform(m, r, sets[name]).points),
            tag("b", f"{error:.3g}"),
            f"{error / direct_error(r, dtype):.3g}×",
        ]
        for name, error in sorted(errors.items(), key=lambda pair: pair[1])
    ]
    note = (
        "The search swaps points for fractions of 1 to 4 while the error falls."
        if searched
        else f"The search stops at {_MOST_SEARCHED} points."
    )
    return page(
        table([params.name, "points", f"mean {dtype} error", "against direct"], rows),
        tag("p.note", f"2-D, one channel, inputs uniform in −1 to 1, plain summation. {note}"),
    )
