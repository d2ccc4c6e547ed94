"""Describes heatmaps and their colour scales, for the script that draws, zooms and reads them out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convlab.problem.geometry import Shape
from convlab.views.heatmap_data import Plane
from convlab.views.markup import Html, Markup, page, tag

_LOG_RANGE = 1e8
_SAMPLES = 5000


class Ramp(NamedTuple):
    """A range of sizes, from the faintest colour to the strongest."""

    label: Any
    low: float
    high: float
    is_log: bool = False
    is_share: bool = False

    def legend(self, kind: str) -> Markup:
        ends = [f"{end:.0%}" if self.is_share else _short(end) for end in (self.low, self.high)]
        ends[0] = f"≤ {ends[0]}" if self.is_log and self.low != 1 else ends[0]
        scale = tag("small", "log") if self.is_log else None
        return tag("span.ramp", self.label, ": ", ends[0], tag(f"i.{kind}"), ends[1], " ", scale)


def _short(value: float) -> str:
    if value.is_integer() and abs(value) <= 255:
        return f"{value:.0f}"
    return f"{float(f'{value:.2g}'):,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.2g}"


@dataclass(frozen=True)
class Scale:
    """Errors in their stored form are blue within budget and orange over it."""

    within: Ramp | None = None
    over: Ramp | None = None
    has_infinite: bool = False
    signed: Ramp | None = None
    """For plain values, which are purple below the ramp's middle and green above."""
    is_whole: bool = False
    """Whether the numbers are integers, which are written in full."""

    def legend(self, *more: Any) -> Markup:
        ramps = {"within": self.within, "over": self.over, "signed": self.signed}
        infinite = "NaN, infinite, a wrong index, or an error where none is allowed"
        return tag(
            "div.key",
            [ramp.legend(kind) for kind, ramp in ramps.items() if ramp],
            tag("span", tag("i.infinite"), infinite) if self.has_infinite else None,
            None
            if any(ramps.values()) or self.has_infinite
            else tag("span", "Every error is zero."),
            more,
        )

    def data(self) -> dict[str, Any]:
        ramps = {"within": self.within, "over": self.over, "signed": self.signed}
        return {kind: ramp[1:4] for kind, ramp in ramps.items() if ramp} | {
            "isWhole": self.is_whole
        }


def _largest_finite(array: np.ndarray) -> float:
    largest = array.max(initial=0)
    return float(largest if np.isfinite(largest) else array[np.isfinite(array)].max(initial=0))


def value_scale(reference: np.ndarray, result: np.ndarray, is_whole: bool = False) -> Scale:
    if is_whole and reference.min() < reference.max():
        return Scale(
            signed=Ramp("value", float(reference.min()), float(reference.max())), is_whole=True
        )
    top = _largest_finite(abs(reference)) or _largest_finite(abs(result)) or 1
    return Scale(signed=Ramp("value", -top, top), is_whole=is_whole)


def error_scale(planes: Iterable[Plane], in_budgets: bool, has_budget: bool = True) -> Scale:
    """Returns one scale for the errors of several planes."""
    errors = [plane.layers[0].ravel() for plane in planes]
    within, over = (max(_largest_finite(sign * e) for e in errors) for sign in (1, -1))
    has_infinite = any(np.isinf(e).any() for e in errors)
    if in_budgets:
        low = Ramp("within budget", 0, within) if within else None
        high = Ramp("over budget", 1, max(over, 10), is_log=True) if over else None
        return Scale(low, high, has_infinite)
    sample = np.concatenate([e[:: len(e) // _SAMPLES | 1] for e in errors])

    def log_ramp(label: str, sizes: np.ndarray, top: float) -> Ramp | None:
        sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
        bottom = float(np.quantile(sizes, 0.02)) if len(sizes) else top
        return Ramp(label, min(max(bottom, top / _LOG_RANGE), top / 10), top, True) if top else None

    label = "within budget" if has_budget else "error"
    ramps = log_ramp(label, sample, within), log_ramp("over budget", -sample, over)
    return Scale(*ramps, has_infinite)


def step_scale(planes: Iterable[Plane]) -> Scale:
    """Returns one scale for the errors of quantized results, which are whole steps."""
    errors = [plane.layers[0] for plane in planes]
    within, over = (max(_largest_finite(sign * e) for e in errors) for sign in (1, -1))
    allowed = Ramp("steps that a tie allows", 0, 1) if within else None
    wrong = Ramp("wrong, in steps", 1, max(over, 2), is_log=over > 20) if over else None
    return Scale(allowed, wrong, any(np.isinf(e).any() for e in errors), is_whole=True)


class HeatmapAxis(NamedTuple):
    title: str
    labels: Sequence[str] | None = None
    """A label for each position, in place of its index."""


@dataclass(frozen=True)
class Panel:
    """One heatmap. Panels of one `group` zoom together, and are read out together."""

    name: str
    plane: Plane
    scale: Scale
    axes: tuple[HeatmapAxis, HeatmapAxis]
    layer: int = 0
    group: str = "plane"
    height: int = 300
    """The most pixels that the cells take."""
    index: str = "[{}]"
    """The pattern of an element's name."""
    rows_of: Shape = ()
    """The sizes of the axes that are flattened into the rows, if the rows are not one axis."""
    ring: Shape | None = None
    tile: Shape | None = None
    outline: np.ndarray | None = field(default=None, compare=False)
    """Marks the cells of a region that is outlined."""
    marks: int | None = None
    """The layer that says which cells of a quantized result sit on a tie or a clamp."""
    texts: Sequence[str] | None = None
    """The text in each cell, in place of its number."""
    notes: Sequence[str] | None = None
    """The reading of each cell, in place of its index and its number."""
    click: str | None = None
    """The parameter that a click sets, to the element's index or to its entry in `targets`."""
    targets: Sequence[int | None] | None = None


class Heatmaps:
    """Collects the panels of one view."""

    def __init__(self) -> None:
        self._panels: list[Panel] = []

    def panel(self, panel: Panel, *caption: Any, zoom: bool = False) -> Markup:
        """Returns a panel's markup. With `zoom` it has the buttons for its group."""
        self._panels.append(panel)
        head = tag("div.head", tag("div.caption", caption), self.zoom_buttons() if zoom else None)
        canvas = tag("canvas", data_panel=len(self._panels) - 1, tabindex=0, aria_label=panel.name)
        return tag("div.heatmap", head, canvas)

    def zoom_buttons(self) -> Markup:
        """Returns the buttons that zoom the latest panel's group."""
        place, has_ring = len(self._panels) - 1, any(panel.ring for panel in self._panels)
        buttons = [
            tag("button", label, data_zoom=action, data_panel=place, aria_label=name, title=name)
            for label, action, name in _ZOOM_BUTTONS
            if has_ring or action != "ring"
        ]
        return tag("div.zoom", buttons)

    def page(self, *children: Any) -> Html:
        planes = {id(panel.plane): panel.plane for panel in self._panels}
        places = {key: place for place, key in enumerate(planes)}
        panels = [
            vars(panel) | {"plane": places[id(panel.plane)], "scale": panel.scale.data()}
            for panel in self._panels
        ]
        data = {"planes": list(map(_plane_data, planes.values())), "panels": panels}
        return page(*children, script="heatmaps", data=data)


_ZOOM_BUTTONS = (
    ("+", "in", "Zoom in"),
    ("−", "out", "Zoom out"),
    ("Worst", "ring", "Zoom to the worst element"),
    ("All", "reset", "Show all"),
)


def _plane_data(plane: Plane) -> dict[str, Any]:
    geometry = {"extent": plane.shape, "origin": plane.origin, "step": plane.step}
    return geometry | {"shape": plane.layers.shape[1:], "layers": list(plane.layers)}


def plane_of(values: np.ndarray) -> Plane:
    """Returns a small matrix of errors, in their stored form, as a plane."""
    plane = Plane(values.shape)
    plane.add((0, 0), values.astype(np.float32))
    return plane
