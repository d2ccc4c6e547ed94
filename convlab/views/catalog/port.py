"""Shows a layer in other frameworks' terms, the paddings that give it a wanted size, and its stack."""

from contextlib import suppress
from dataclasses import dataclass

from convlab.formats.code import ExportError
from convlab.formats.exports import EXPORTS
from convlab.porting.accepted import broken_rule
from convlab.porting.layer import Layer
from convlab.porting.solve import layers_for, paddings_for, unpadded_form
from convlab.porting.stack import FRAMEWORKS
from convlab.problem.case import Case
from convlab.problem.geometry import axis_names
from convlab.problem.row import Row
from convlab.text.errors import ImpossibleError
from convlab.text.units import count_text, shape_text
from convlab.text.values import per_axis, spelled, typed, whole
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, Markup, case_href, joined, page, snippet, table, tag
from convlab.views.port_source import PortParams, introduction
from convlab.views.registry import view


@dataclass(frozen=True)
class SolveParams(PortParams):
    output: str = ""


def fitting_case(layer: Layer) -> Case:
    try:
        return layer.case()
    except ImpossibleError as error:
        raise ImpossibleError(
            f"the layer does not fit its input: {error}. Solve for a size may help"
        ) from None


def _onnx_caveat(case: Case) -> Markup | None:
    """Says if ONNX Runtime refuses the exported node, which has the case's padding without any crop."""
    if case.out_size or case.operator.windows == "tiled":
        return None
    pads = [(max(before, 0), max(after, 0)) for before, after in case.padding]
    with suppress(ImpossibleError):
        if rule := broken_rule(Layer("onnx", "", case.fields() | {"padding": pads})):
            return tag("p.note", f"This is valid ONNX, but {rule.reason}.")
    return None


def _snippets(row: Row) -> Markup:
    parts: list[object] = []
    for name, (title, write) in EXPORTS.items():
        try:
            parts += [
                snippet(title, write(row)),
                _onnx_caveat(row.case) if name == "onnx" else None,
            ]
        except ExportError as error:
            parts.append(tag("p", tag("b", title), tag("span.note", f": {error}.")))
    is_backward = row.settings.direction != "forward"
    note = "The code for PyTorch, Keras and ONNX is the forward layer. The command lines ask for the gradient."
    return joined([tag("p.note", note) if is_backward else None, parts])


@view("code", "Code", "explore")
def code(params: CaseParams, lab: Lab) -> Html:
    return page(_snippets(lab.row(params.sweep)))


@view("equivalents", "Equivalents", "port")
def equivalents(params: PortParams, lab: Lab) -> Html:
    layer, notes = params.chosen()
    row = Row(fitting_case(layer), layer.settings)
    return page(introduction(layer, notes), _snippets(row))


def _by_axis(case: Case, wanted: tuple[int, ...]) -> Markup:
    rows, is_transposed = list[list[object]](), case.operator.windows == "transposed"
    for dim, (name, out) in enumerate(zip(axis_names(case.rank), wanted, strict=True)):
        axis, solutions = f"{name} {case.size[dim]} → {out}", paddings_for(case, dim, out)
        if not solutions:
            rows.append(
                [axis, "none", *([""] if is_transposed else []), "no padding gives this size"]
            )
        for place, one in enumerate(solutions):
            extra = [one.output_padding] if is_transposed else []
            rows.append(
                [
                    "" if place else axis,
                    tag("b", spelled(one.pair)),
                    *extra,
                    one.words(is_transposed),
                ]
            )
    return table(
        [
            "axis",
            "padding (before, after)",
            *(["output_padding"] if is_transposed else []),
            "which",
        ],
        rows,
    )


@view("solve", "Solve for a size", "port")
def solve(params: SolveParams, lab: Lab) -> Html:
    layer, notes = params.chosen()
    case = unpadded_form(layer)
    try:
        wanted, head = layer.case().output_size, introduction(layer, notes)
    except ImpossibleError as error:
        wanted, head = (
            case.size,
            tag("p", tag("code", layer.text), f" does not fit its input yet: {error}."),
        )
    if params.output:
        sizes = per_axis("the output size", typed(params.output), case.rank)
        wanted = tuple(whole("the output size", side) for side in sizes)
    nothing = tag("span.note", "No padding argument of such a layer gives this size.")
    layers = [
        tag(
            "tr",
            tag("th", framework.title),
            tag(
                "td",
                [tag("div", tag("code", text)) for text in layers_for(layer, name, wanted)]
                or nothing,
            ),
        )
        for name, framework in FRAMEWORKS.items()
    ]
    return page(
        head,
        tag("h4", f"Layers that take {shape_text(case.size)} to {shape_text(wanted)}"),
        tag("table.prose", layers),
        tag(
            "p.note",
            "They give one size, but need not give the same values: another padding moves the windows.",
        ),
        tag("h4", "Each axis by itself"),
        _by_axis(case, wanted),
        tag("p.note", "Where no argument takes these numbers, pad or crop in a step of its own."),
    )


@view("layers", "Stack", "port")
def layers(params: PortParams, lab: Lab) -> Html:
    stack, rows = params.stack(), []
    for number, layer in enumerate(stack.layers, 1):
        choose = tag(
            "button",
            number,
            data_set="number",
            data_value=number,
            aria_pressed=str(number == params.number).lower(),
        )
        try:
            case = layer.case()
            sizes = [
                shape_text(case.input_shape),
                shape_text(case.output_shape),
                count_text(case.flops),
            ]
            source = tag("a", tag("code", layer.text), href=case_href(Row(case).text, "shapes"))
        except ImpossibleError as error:
            sizes, source = ["", f"It does not fit: {error}.", ""], tag("code", layer.text)
        rows.append([choose, layer.label, source, *sizes])
    return page(
        [tag("p.note", note) for note in stack.notes],
        tag("div.layers", table(["", "name", "layer", "input", "output", "FLOPs"], rows)),
        tag(
            "p.note",
            "Shapes have their channels first. A number picks the layer for the other tabs, "
            "and a layer opens in Explore.",
        ),
    )
