"""Shows Winograd's F(m, r): its matrices, one tile step by step, its savings and its error."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from plotly.graph_objects import Figure

from convlab.formats.matrices import NAMES, write_matrices
from convlab.text.errors import ConvlabError
from convlab.tiles import winograd_error
from convlab.tiles.winograd import Points, default_points, saving, transform, typed_points
from convlab.tiles.winograd_error import PUBLISHED, best_points, direct_error, mean_error
from convlab.views import plots
from convlab.views.heatmap import HeatmapAxis, Heatmaps, Panel, Ramp, Scale, plane_of
from convlab.views.lab import Lab
from convlab.views.markup import Html, Markup, figures, page, snippet, table, tag
from convlab.views.registry import bounded, view

Dtype = Literal["float32", "float16", "bfloat16", "float64"]
STEPS = ("Input transform", "Filter transform", "Product", "Output transform")
EXPORTS = {"numpy": "NumPy", "latex": "LaTeX", "c": "C"}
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
    """More point sets to compare, separated by `;`."""


def _spelled(points: Points) -> str:
    return ", ".join([*map(str, points), "∞"]).replace("-", "−")


class _Matrix(NamedTuple):
    markup: Markup
    characters: int
    """About how wide it is."""


def _matrix(name: str, rows: Any, tint: str = "") -> _Matrix:
    cell, texts = (
        f"td.{tint}" if tint else "td",
        [[str(e).replace("-", "−") for e in row] for row in rows],
    )
    body = [tag("tr", [tag(cell, text) for text in row]) for row in texts]
    width = sum(max(2, *map(len, column)) + 1.6 for column in zip(*texts, strict=True))
    markup = tag("div", tag("div.caption", name), tag("div.scroll", tag("table.matrix", body)))
    return _Matrix(markup, round(max(width, len(name))))


def _fitted(parts: Sequence[_Matrix | str]) -> Markup:
    """Lays out matrices and the signs between them, in type as large as fits."""
    characters = sum(3 + (2 * len(p) if isinstance(p, str) else p.characters) for p in parts)
    items = [tag("span.sign", part) if isinstance(part, str) else part.markup for part in parts]
    return tag("div.fitted", tag("div.row.equation", items), style=f"--characters:{characters}")


@view("matrices", "Matrices", "winograd")
def matrices(params: MatrixParams, lab: Lab) -> Html:
    m, r, found = params.m, params.r, transform(params.m, params.r, params.chosen)
    facts = {
        "multiplications in 2-D": f"{(m + r - 1) ** 2} for {(m * r) ** 2}",
        "fewer": f"{saving(m, r):.3g}×",
        "mean float32 error": f"{mean_error(m, r, params.chosen):.3g}",
        "that of direct convolution": f"{direct_error(r):.3g}",
    }
    return page(
        tag("p", tag("b", params.name), f" on {_spelled(found.points)}:  y = Aᵀ [(G g) ⊙ (Bᵀ d)]"),
        tag(
            "p.note",
            f"d is {m + r - 1} inputs, g is the filter's {r} taps and y is {m} outputs. "
            "⊙ multiplies element by element.",
        ),
        _fitted([_matrix(title, getattr(found, name)) for name, title in NAMES.items()]),
        figures(facts.items()),
        snippet(EXPORTS[params.export], write_matrices(found, params.export)),
    )


@view("steps", "One tile", "winograd")
def steps(params: StepParams, lab: Lab) -> Html:
    m, r, found = params.m, params.r, transform(params.m, params.r, params.chosen)
    at, g_matrix, bt = (np.array(getattr(found, name)) for name in NAMES)
    rng = np.random.default_rng(3)
    d = rng.integers(0, 5, (m + r - 1,) * 2).astype(object)
    g = rng.integers(-2, 3, (r, r)).astype(object)
    v, u = bt @ d @ bt.T, g_matrix @ g @ g_matrix.T
    direct = [[(d[i : i + r, j : j + r] * g).sum() for j in range(m)] for i in range(m)]
    tile, weight = _matrix("d, an input tile", d, "input"), _matrix("g, the filter", g, "weight")
    new_tile, new_weight = _matrix("V", v, "input"), _matrix("U", u, "weight")
    product, output = _matrix("M", u * v, "lit"), _matrix("Y", at @ (u * v) @ at.T, "output")
    expected = _matrix("by direct convolution", direct, "output")
    equations: list[list[_Matrix | str]] = [
        [_matrix("Bᵀ", bt), "·", tile, "· B =", new_tile],
        [_matrix("G", g_matrix), "·", weight, "· Gᵀ =", new_weight],
        [new_weight, "⊙", new_tile, "=", product],
        [_matrix("Aᵀ", at), "·", product, "· A =", output, "=", expected],
    ]
    words = [
        "Fixed sums and differences of the tile's rows, and then of its columns, give V. Every filter reuses V.",
        "G evaluates the filter, as a polynomial, at each point, and scales the values. That is done only once.",
        f"Element by element: {u.size} multiplications, where direct convolution takes {(m * r) ** 2}.",
        "Sums and differences of M give the outputs. In fractions that is exact; rounded numbers lose digits.",
    ][params.step - 1]
    title = tag("b", f"{params.step}. {STEPS[params.step - 1]} of {params.name}. ")
    used = tag("span.note", f" The points are {_spelled(found.points)}.")
    return page(tag("p", title, words, used), _fitted(equations[params.step - 1]))


@view("savings", "Savings", "winograd")
def savings(params: WinogradParams, lab: Lab) -> Figure:
    sizes, traces = list(range(1, 57)), []
    for index, m in enumerate(sorted({params.m, 2, 4, 6})):
        name = f"tile of {m}, up to {saving(m, params.r):.3g}×"
        traces += [
            plots.line(index, name, sizes, [saving(m, params.r, size) for size in sizes]),
            plots.line(index, None, [1, sizes[-1]], [saving(m, params.r)] * 2, dash="dot"),
        ]
    y_axis = {"title": "times fewer multiplications", "rangemode": "tozero"}
    note = (
        f"Each curve divides the multiplications of direct convolution, with a {params.r}×{params.r} kernel, "
        "by Winograd's. A partial tile costs as much as a full one. The dotted lines have no partial tiles."
    )
    return plots.figure(traces, {"title": "output height and width"}, y_axis, [note])


@view("positions", "Error in a tile", "winograd")
def positions(params: MeasuredParams, lab: Lab) -> Html:
    errors = winograd_error.error_by_position(params.m, params.r, params.chosen, params.dtype)
    name, maps = f"mean {params.dtype} error", Heatmaps()
    finite = errors[np.isfinite(errors)]
    scale = Scale(
        Ramp(name, 0, float(finite.max(initial=0))), has_infinite=finite.size < errors.size
    )
    plane = plane_of(np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
    panel = Panel(name, plane, scale, (HeatmapAxis("row"), HeatmapAxis("column")))
    title = f"{name} at each position of a {params.name} tile"
    return maps.page(maps.panel(panel, title), scale.legend())


@view("growth", "Error by tile size", "winograd")
def growth(params: WinogradParams, lab: Lab) -> Figure:
    """Draws the error of each tile size on its default points, over that of direct convolution."""
    tiles, r, traces = list(range(1, 9)), params.r, []

    def relative(series: int, name: str, tiles: list[int], errors: list[float]) -> plots.Props:
        ratios = [error / errors[0] if errors[0] else None for error in errors]
        return plots.line(series, name, tiles, ratios) | {
            "hovertext": [f"mean error {e:.3g}" for e in errors]
        }

    for index, dtype in enumerate(get_args(Dtype)):
        errors = [direct_error(r, dtype), *(mean_error(m, r, None, dtype) for m in tiles[1:])]
        traces.append(relative(index, dtype, tiles, errors))
    notes = [
        "Each curve is the mean error on the default points, over that of direct convolution in the same "
        "dtype. The curves nearly coincide, except where float16 runs out of range, and a curve ends where "
        "its dtype overflows. The scale is logarithmic: equal steps are equal factors."
    ]
    if r == 3:
        errors = [error for _, error in PUBLISHED.values()]
        rings = {"symbol": "circle-open", "size": 15, "color": "#d55e00", "line": {"width": 2}}
        published = relative(5, "float32, Barabasz et al.", list(PUBLISHED), errors)
        traces.append(published | {"mode": "markers", "marker": rings})
        notes.append(
            "The rings are the figures for their own points in Barabasz et al., "
            "“Error Analysis and Improving the Accuracy of Winograd Convolution for Deep Neural Networks”."
        )
    ticks = {"tickvals": tiles, "ticktext": ["direct", *map(str, tiles[1:])]}
    x_axis = {"title": f"output tile, for a {r}×{r} kernel", **ticks}
    y_axis = {
        "title": "times the error of direct convolution",
        "type": "log",
        "exponentformat": "none",
        "dtick": 1,
    }
    return plots.figure(traces, x_axis, y_axis, notes, height=400, hovermode="x unified")


@view("points", "Points", "winograd")
def points(params: PointParams, lab: Lab) -> Html:
    m, r, dtype = params.m, params.r, params.dtype
    given = [text for text in params.sets.split(";") if text.strip()]
    if len(given) > 8:
        raise ConvlabError("at most 8 point sets can be compared")
    texts = {"yours": params.points} if params.points.strip() else {}
    texts |= {f"set {n}": text for n, text in enumerate(given, 1)}
    if r == 3 and m > 1 and m in PUBLISHED:
        text, error = PUBLISHED[m]
        texts[f"Barabasz et al., who give {error:.3g} in float32"] = text
    sets: dict[str, Points | None] = {}
    note = f"The search stops at {_MOST_SEARCHED} points."
    if m + r - 2 <= _MOST_SEARCHED:
        sets["best found"] = best_points(m, r, dtype)
        note = "The search tries fractions such as 3/4, made of 1 to 4, and then other orders."
    whole_numbers = islice((p for p in default_points() if p.denominator == 1), m + r - 2)
    sets |= {"default": None, "integers": tuple(whole_numbers)}
    unread = []
    for name, text in texts.items():
        try:
            sets[name] = typed_points(text, m, r)
        except ConvlabError as problem:
            unread.append(tag("p.failure", tag("b", name), f" is left out: {problem}."))
    errors = {name: mean_error(m, r, chosen, dtype) for name, chosen in sets.items()}
    rows, direct = [], direct_error(r, dtype)
    for name, error in sorted(errors.items(), key=lambda pair: pair[1]):
        used = transform(m, r, sets[name]).points
        rows.append(
            [
                name,
                _spelled(used),
                tag("b", f"{error:.3g}"),
                f"{error / direct:.3g}×" if direct else "",
            ]
        )
    order = "The order of the points matters, since it is the order in which each sum is rounded."
    return page(
        unread,
        table([params.name, "points", f"mean {dtype} error", "against direct"], rows),
        tag("p.note", f"{order} {note} It can miss a better set."),
        tag(
            "p.note",
            "The error is that of one 2-D channel, on random inputs between −1 and 1, summed term by term.",
        ),
    )
