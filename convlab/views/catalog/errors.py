"""A case's verdict, its error heatmaps, and those of several runs on a common scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convlab.backends import check_backend
from convlab.findings.text import headline
from convlab.judge.integers.grading import ON_CLAMP, ON_TIE
from convlab.problem.geometry import Shape
from convlab.problem.row import Row
from convlab.problem.settings import DEVICES, SETTING_CHOICES, Settings
from convlab.problem.support import overridden
from convlab.text.errors import ConvlabError, shown
from convlab.text.units import shape_text
from convlab.text.values import listed, typed, whole
from convlab.tiles.coverage import tile_of
from convlab.views.heatmap import Heatmaps, Scale, error_scale, step_scale, value_scale
from convlab.views.heatmap_data import MOST_CELLS, Measure, Plane, Planes, Selection, is_slice_of
from convlab.views.lab import Lab
from convlab.views.markup import Html, Markup, badge, page, tag, term
from convlab.views.planes import JudgedResult
from convlab.views.registry import view
from convlab.views.result_panels import ResultPanels
from convlab.views.results import ResultParams, result_of
from convlab.views.sweep_table import MOST_COMPARED
from convlab.views.verdicts import judgement_details, settings_text, verdict_line

MEASURES = {
    "budget": "share of budget",
    "absolute": "absolute error",
    "relative": "relative error",
    "ulps": "error in ulps",
}
_STEPS = "error in steps"
_TERMS = {MEASURES["budget"]: "budget", MEASURES["ulps"]: "ulp", _STEPS: "step"}
_MARKS_LAYER = 3
_HOW_TO_ZOOM = "Point or tap to read. Double-click or pinch to zoom, and drag to pan."


@dataclass(frozen=True)
class ErrorParams(ResultParams):
    measure: Measure = "budget"
    slice: str = ""
    """The indices before the last two. Empty for the slice with the worst element."""
    tile: str = ""
    part: str = ""
    """The row and column around which a very large plane is shown element by element."""

    def selection(self, row: Row) -> Selection:
        return self.selection_within(row.case.result_shape(row.settings.direction))

    def selection_within(self, shape: Shape) -> Selection:
        """Returns what to show. A slice that the result lacks, as after an edit, is passed over."""
        at, part = _indices("slice", self.slice), _indices("part", self.part)
        if part and len(part) != 2:
            raise ConvlabError(f"part must be a row and a column, not {shown(self.part)}")
        exists = is_slice_of(at, shape)
        return Selection(self.measure, at if exists else None, part or None)


@dataclass(frozen=True)
class CompareParams(ErrorParams):
    against: str = "float16,bfloat16"
    """Other runs, separated by commas. Each is the values that differ, as in `winograd/float16`."""


def _indices(name: str, text: str) -> Shape:
    return tuple(whole(name, typed(index), 0) for index in listed(text))


def _measured(
    measure: str, settings: Settings, planes: list[Plane], has_budget: bool = True
) -> tuple[str, Scale]:
    """Returns the name and the scale of some errors. Those of integers are always in steps."""
    if settings.is_quantized:
        return _STEPS, step_scale(planes)
    return MEASURES[measure], error_scale(planes, measure == "budget", has_budget)


def _with_meaning(name: str) -> Markup | str:
    return term(_TERMS[name], name) if name in _TERMS else name


def _marks_key(plane: Plane) -> list[Markup]:
    ties, clamps = (int((plane.layers[_MARKS_LAYER] == mark).sum()) for mark in (ON_TIE, ON_CLAMP))
    return [
        tag("span", "◆ next to a\N{NO-BREAK SPACE}", term("tie"), f": {ties:,}"),
        tag("span", f"▬ clamped: {clamps:,}"),
    ]


def usual_rivals(row: Row) -> str:
    return "im2col,fault_truncation" if row.settings.is_quantized else CompareParams.against


@view("verdict", "Verdict", "explore")
def verdict(params: ResultParams, lab: Lab) -> Html:
    result = result_of(lab, lab.row(params.sweep), upload=params.upload)
    return page(verdict_line(result.judgement, result.settings))


def _tile(row: Row, given: str, plane: Plane) -> Shape | None:
    if row.settings.direction == "backward_bias" or (
        row.settings.direction != "forward" and not given
    ):
        return None
    if row.settings.direction != "forward" and row.case.operator.windows == "tiled":
        return None
    return (plane.shape[0], *tile_of(row.case, given))[-2:]


def _ring(plane: Plane) -> Shape | None:
    return plane.worst() if plane.layers[0].any() else None


def _missing_slice(params: ErrorParams, selection: Selection, leading: Shape) -> Markup | None:
    if selection.at or not listed(params.slice):
        return None
    return tag("p.note", f"There is no slice [{params.slice}] among these {shape_text(leading)}.")


def _resolution_note(plane: Plane, selection: Selection, shape: Shape) -> Markup | None:
    if plane.is_reduced:
        blocks = f"Each cell is the worst element of a {shape_text(plane.step)} block."
        return tag("p.note", f"{blocks} Click one to open every element around it.")
    if selection.part is None or plane.shape == shape[-2:]:
        return None
    back = tag("button", "Show the whole plane", data_set="part", data_value="")
    return tag("p", f"All panels show one part of the {shape_text(shape[-2:])} plane. ", back)


@view("errors", "Errors", "explore")
def errors(params: ErrorParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    return draw_errors(row, params, result_of(lab, row, params.selection(row), params.upload))


def draw_errors(row: Row, params: ErrorParams, result: JudgedResult) -> Html:
    selection = params.selection(row)
    if not (found := result.planes(selection)):
        reason = f"There is no result to draw: the run is {result.judgement.verdict}."
        return page(tag("p.note", reason))
    layout, maps, is_quantized = ResultPanels(row), Heatmaps(), result.settings.is_quantized
    plane, (projection, slices, _), at = found.plane, found.overview, found.at
    name, scale = _measured(
        params.measure, result.settings, [plane, projection], not result.type_names
    )
    values, ring = value_scale(plane.layers[1], plane.layers[2], is_quantized), _ring(plane)
    marks = _MARKS_LAYER if is_quantized else None
    shared: dict[str, Any] = {"tile": None if result.type_names else _tile(row, params.tile, plane)}
    shared["click"] = "part" if plane.is_reduced else None

    is_worst = layout.has_several_slices and not selection.at and ring
    which = tag("small", "the ", term("slice"), f" with the largest {name}") if is_worst else None
    title = _with_meaning(name), f" in {layout.name(*at)}", which
    main = maps.panel(
        layout.of_slice(name, plane, scale, at, ring=ring, marks=marks, **shared), title, zoom=True
    )

    def value_panel(name: str, layer: int, *caption: Any) -> Markup:
        panel = layout.of_slice(name, plane, values, at, layer=layer, height=170, **shared)
        return tag("div", maps.panel(panel, caption), values.legend())

    exact_type, result_type = result.type_names or (
        "exact" if is_quantized else "float64",
        result.settings.result_format.storage,
    )
    linked = [
        value_panel("reference", 1, term("reference"), tag("small", exact_type)),
        value_panel("result", 2, "result", tag("small", result_type)),
    ]
    by_slice = None
    if layout.has_several_slices:
        worst = layout.of_projection(
            "worst over all slices", projection, scale, height=170, **shared
        )
        linked.append(maps.panel(worst, worst.name))
        marked = _slice_outline(slices, at, layout.leading)
        each = layout.of_slices(f"worst {name}", slices, scale, click="slice", outline=marked)
        by_slice = maps.panel(
            each,
            "worst of each slice",
            tag(
                "small",
                "The outlined one is shown.",
                tag("span.online", " Click another to open it."),
            ),
        )
    among = " among those over budget" if scale.over and params.measure != "budget" else ""
    among = " among those that are wrong" if scale.over and is_quantized else among
    ringed = (
        f"The ring is on {layout.name(*at, *ring)}, which has the slice's largest {name}{among}. "
        if ring
        else ""
    )
    inputs = "This run is on other inputs than the case's own, which show the fault better. "
    shape = row.case.result_shape(row.settings.direction)
    return maps.page(
        _missing_slice(params, selection, layout.leading),
        main,
        scale.legend(_marks_key(plane) if is_quantized else None),
        tag(
            "p.note",
            inputs if result.on_further_inputs else "",
            ringed,
            tag("span.secondary", _HOW_TO_ZOOM),
        ),
        _resolution_note(plane, selection, shape),
        tag("div.secondary", tag("div.grid", linked), by_slice),
    )


def _slice_outline(slices: Plane, at: Shape, leading: Shape) -> np.ndarray:
    """Marks the cell of the slice that is shown."""
    marked = np.zeros(slices.layers.shape[1:], bool)
    row, column = divmod(int(np.ravel_multi_index(at, leading)), leading[-1])
    marked[row // slices.step[0], column // slices.step[1]] = True
    return marked


def rival(row: Row, words: str, lab: Lab) -> Row:
    """Returns the same case under other settings, named by their values alone."""
    changes = {}
    for word in [words] if words in lab.resources.kernels else words.split("/", 3):
        names = [
            name
            for name in ("dtype", "layout", "weight_layout", "buffers", "requantize")
            if word != "auto" and word in SETTING_CHOICES[name]
        ]
        otherwise = "device" if word.partition(":")[0] in DEVICES else "backend"
        changes[names[0] if names else otherwise] = word
    other = Row.of(overridden(row.values(), changes))
    check_backend(other.settings.backend, lab.resources.kernels)
    return other


def _compared_results(params: CompareParams, lab: Lab, row: Row) -> list[JudgedResult]:
    words = usual_rivals(row) if params.against == CompareParams.against else params.against
    against = list(filter(None, map(str.strip, words.split(","))))
    if len(against) > MOST_COMPARED:
        raise ConvlabError(f"at most {MOST_COMPARED} other runs can be set side by side")
    others = {other.settings: other for other in (rival(row, words, lab) for words in against)}
    if not params.upload:
        others.pop(row.settings, None)
    selection = params.selection(row)
    rivals = (result_of(lab, other, selection, most_kept=MOST_CELLS) for other in others.values())
    return [result_of(lab, row, selection, params.upload), *rivals]


def _why_it_fails(result: JudgedResult, shown: Plane, found: Planes, layout: ResultPanels) -> str:
    """Says why a run fails, and where if the plane that is shown has nothing over budget."""
    findings = result.judgement.findings
    if result.judgement.passed or not findings:
        return ""
    elsewhere = np.signbit(found.overview.slices.layers[0]).any()
    if elsewhere and not np.signbit(shown.layers[0]).any():
        worst = layout.name(*found.overview.worst_slice)
        return f"{headline(findings[0])} They are in other slices, such as {worst}."
    return headline(findings[0])


@view("compare", "Compare", "explore")
def compare(params: CompareParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    results, selection = _compared_results(params, lab, row), params.selection(row)
    settings = results[0].settings
    alike = [r for r in results if r.settings.is_quantized == settings.is_quantized]
    apart = tag(
        "p.note", "It is not drawn, since steps and floating-point errors have no common scale."
    )
    declined = [
        tag("div", tag("b", settings_text(r.settings)), " ", badge(r.judgement.verdict))
        + (apart if r.elements else judgement_details(r.judgement))
        for r in results
        if not r.elements or r.settings.is_quantized != settings.is_quantized
    ]
    drawn = [(result, found) for result in alike if (found := result.planes(selection))]
    if not drawn:
        return page(declined)
    layout, maps, at = ResultPanels(row), Heatmaps(), selection.at
    planes = [found.plane if at else found.overview.projection for _, found in drawn]
    (measure, scale), panels = _measured(params.measure, settings, planes), list[Markup]()
    shared: dict[str, Any] = {"tile": _tile(row, params.tile, planes[0]), "height": 230}
    shared["click"] = "part" if planes[0].is_reduced else None
    for (result, found), plane in zip(drawn, planes, strict=True):
        name, judgement = settings_text(result.settings), result.judgement
        if at:
            panel = layout.of_slice(name, plane, scale, at, ring=_ring(plane), **shared)
        else:
            panel = layout.of_projection(name, plane, scale, ring=_ring(plane), **shared)
        has_other_inputs = result.on_further_inputs or (params.upload and result is not results[0])
        facts = [
            None if judgement.time_ms is None else tag("small", f"{judgement.time_ms:.3g} ms"),
            tag("small", "on other inputs") if has_other_inputs else None,
        ]
        caption = name, tag("div", badge(judgement.verdict), facts)
        reason = tag("p.note", _why_it_fails(result, plane, found, layout))
        panels.append(tag("div", maps.panel(panel, caption), reason))
    where = f" in {layout.name(*at)}" if at else ", the worst over all slices at each position"
    rows, columns = planes[0].shape
    return maps.page(
        _missing_slice(params, selection, layout.leading),
        tag("p", "The ", _with_meaning(measure), f"{where}, on one scale."),
        tag("div.head", scale.legend(), maps.zoom_buttons()),
        tag("div.grid.wide" if columns > max(3 * rows, 60) else "div.grid.roomy", panels),
        tag("p.note.secondary", _HOW_TO_ZOOM),
        _resolution_note(planes[0], selection, row.case.result_shape(row.settings.direction)),
        declined,
    )
