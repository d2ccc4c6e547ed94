"""A case's verdict, its error heatmaps, and those of several runs on a common scale."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from convlab.backends import check_backend
from convlab.findings.text import budget_text, evidence, headline
from convlab.judge.verdict import Judgement
from convlab.problem.row import Row
from convlab.problem.settings import DEVICES, SETTING_CHOICES
from convlab.problem.tensors import RESULT_NAMES
from convlab.text.errors import ConvlabError
from convlab.text.values import listed, typed, whole
from convlab.tiles.coverage import tile_of
from convlab.views.heatmap_data import Planes, ReducedPlane
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, Markup, badge, joined, packed, page, tag
from convlab.views.planes import Heatmaps
from convlab.views.registry import view

Measure = Literal["budget", "absolute", "relative", "ulps"]
MEASURES = {
    "budget": "share of budget",
    "absolute": "absolute error",
    "relative": "relative error",
    "ulps": "error in ulps",
}
MOST_COMPARED = 11


@dataclass(frozen=True)
class ErrorParams(CaseParams):
    measure: Measure = "budget"
    slice: str = ""
    """The indices before the last two. Empty for the slice with the worst element."""
    tile: str = ""

    @property
    def at(self) -> tuple[int, ...] | None:
        return tuple(whole("slice", typed(index), 0) for index in listed(self.slice)) or None


@dataclass(frozen=True)
class CompareParams(ErrorParams):
    against: str = "float16,bfloat16"
    """Other runs, separated by commas. Each is the values that differ, as in `winograd/float16`."""


def planes_of(lab: Lab, row: Row, measure: str = "budget", at: Any = None) -> Planes | Judgement:
    return lab.ask(Heatmaps(row.case, row.settings, measure, at))


def judgement_of(found: Planes | Judgement) -> Judgement:
    return found if isinstance(found, Judgement) else found.judgement


def judgement_details(judgement: Judgement) -> Markup:
    """Shows each finding as its headline over a table of the evidence, and then any reason."""
    parts = [(tag("p", headline(one)), _facts(evidence(one))) for one in judgement.findings]
    reason = judgement.reason
    return joined([parts, tag("pre" if "\n" in reason else "p", reason) if reason else None])


def _facts(facts: Iterable[tuple[str, str]]) -> Markup | None:
    rows = [tag("tr", tag("th", label), tag("td", fact)) for label, fact in facts]
    return tag("table.facts", rows) if rows else None


def verdict_line(judgement: Judgement) -> Markup:
    time = judgement.time_ms
    facts = [
        budget_text(judgement.budget_used, judgement.passed),
        None if judgement.max_abs_error is None else f"largest error {judgement.max_abs_error:.3g}",
        judgement.algorithm,
        None if time is None else f"{time:.3g} ms",
    ]
    line = " · ".join(filter(None, facts))
    return tag("div", badge(judgement.verdict), line, judgement_details(judgement))


@view("verdict", "Verdict", "explore")
def verdict(params: CaseParams, lab: Lab) -> Html:
    return page(verdict_line(judgement_of(planes_of(lab, lab.row(params.sweep)))))


def _top(*arrays: np.ndarray) -> float:
    return max(float(abs(array[np.isfinite(array)]).max(initial=0)) for array in arrays)


def _map(
    sheet: ReducedPlane, layer: int, name: str, group: str, scale: dict[str, Any], **more: Any
) -> dict[str, Any]:
    values = sheet.layers[layer]
    shape = {"shape": values.shape, "step": sheet.step, "columns": sheet.shape[1]}
    return {"values": packed(values), "name": name, "group": group, "scale": scale, **shape, **more}


def _panel(*caption: Any, kind: str = "div") -> Markup:
    return tag(kind, tag("div.caption", *caption), tag("canvas"), tag("div.ramp"), tag("div.scale"))


def _grid(sheet: ReducedPlane, panels: Any) -> Markup:
    rows, columns = sheet.shape
    return tag("div.grid.wide" if columns > max(3 * rows, 60) else "div.grid", panels)


def _tile(row: Row, given: str, sheet: ReducedPlane) -> list[float] | None:
    if row.settings.direction != "forward" and not given:
        return None
    tile = (sheet.shape[0], *tile_of(row.case, given))[-2:]
    return [side / step for side, step in zip(tile, sheet.step, strict=True)]


@view("errors", "Errors", "explore")
def errors(params: ErrorParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    return draw_errors(row, params, planes_of(lab, row, params.measure, params.at))


def draw_errors(row: Row, params: ErrorParams, found: Planes | Judgement) -> Html:
    if isinstance(found, Judgement):
        return page(tag("p.note", f"There is no result to draw: the run is {found.verdict}."))
    plane, name = found.plane, MEASURES[params.measure]
    values = {"signed": True, "top": _top(plane.layers[1]) or _top(plane.layers[2])}
    scale = {"budget": params.measure == "budget", "top": _top(found.projection.layers[0])}
    tile = _tile(row, params.tile, plane)
    maps = [
        _map(plane, 1, "reference", "plane", values, ranked_by=2, tile=tile),
        _map(plane, 2, "result", "plane", values, ranked_by=2, tile=tile),
        _map(plane, 0, name, "plane", scale, tile=tile),
        _map(found.projection, 0, "worst of all slices", "plane", scale, tile=tile),
        _map(found.slices, 0, name, "slices", scale),
    ]
    direction = row.settings.direction
    where = f"{RESULT_NAMES[direction]}[{', '.join(map(str, found.at))}]"
    which = "" if params.at else ", the slice with the worst element"
    unbounded = np.isinf(found.slices.layers).any()
    other_inputs = "These are the inputs that show the fault, not the row's own."
    notes = [
        f"{where}{which}. The worst is ringed.",
        "Magenta is an error that no budget covers." if unbounded else "",
        other_inputs if found.on_further_inputs else "",
    ]
    panels = [
        _panel("reference", tag("small", "float64"), kind="div.values"),
        _panel("result", tag("small", row.settings.dtype), kind="div.values"),
        _panel(name),
        _panel("worst over all slices"),
    ]
    return page(
        _grid(plane, panels),
        tag("div.readout", " ".join(notes)),
        _panel("worst of each slice", tag("small", "click one to open it")),
        script="heatmaps",
        data={"maps": maps, "slices": row.case.result_shape(direction)[:-2]},
    )


def rival(row: Row, words: str, lab: Lab) -> Row:
    """Returns the same case under other settings, named by their values alone."""
    changes = {}
    for word in [words] if words in lab.resources.kernels else words.split("/", 3):
        names = [name for name in ("dtype", "layout") if word in SETTING_CHOICES[name]]
        otherwise = "device" if word.partition(":")[0] in DEVICES else "backend"
        changes[names[0] if names else otherwise] = word
    other = Row.of(row.values() | changes)
    check_backend(other.settings.backend, lab.resources.kernels)
    return other


@view("compare", "Compare", "explore")
def compare(params: CompareParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    against = list(filter(None, map(str.strip, params.against.split(","))))
    if len(against) > MOST_COMPARED:
        raise ConvlabError(f"at most {MOST_COMPARED} other runs can be set side by side")
    runs = {f"{row.settings.backend}/{row.settings.dtype}": row}
    for words in against:
        if (other := rival(row, words, lab)).settings != row.settings:
            runs[words] = other
    at, found = params.at, {}
    for words, run in runs.items():
        found[words] = answer = planes_of(lab, run, params.measure, at)
        at = at or (answer.at if isinstance(answer, Planes) else None)
    drawn = {words: answer for words, answer in found.items() if isinstance(answer, Planes)}
    declined = [
        tag("div", tag("b", w), " ", badge(a.verdict), judgement_details(a))
        for w, a in found.items()
        if isinstance(a, Judgement)
    ]
    if not drawn:
        return page(declined)
    first = next(iter(drawn.values())).plane
    top = _top(*(a.plane.layers[0] for a in drawn.values()))
    scale = {"budget": params.measure == "budget", "top": top}
    tile = _tile(row, params.tile, first)
    maps, panels = [], []
    for words, planes in drawn.items():
        maps.append(_map(planes.plane, 0, words, "plane", scale, tile=tile))
        time = tag("small", f"{planes.judgement.time_ms or 0:.3g} ms")
        inputs = tag("small", "on other inputs") if planes.on_further_inputs else None
        panels.append(_panel(words, tag("div", badge(planes.judgement.verdict), time, inputs)))
    note = f"The {MEASURES[params.measure]} in slice {list(at or ())}, on one scale."
    readout = tag("div.readout", note)
    return page(_grid(first, panels), readout, declined, script="heatmaps", data={"maps": maps})
