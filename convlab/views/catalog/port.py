"""Shows a layer in other frameworks' terms, and the paddings that give it a wanted size."""

from dataclasses import dataclass
from typing import Literal

from convlab.formats.code import ExportError
from convlab.formats.exports import EXPORTS
from convlab.formats.layers import EXAMPLES, read_layer
from convlab.problem.geometry import axis_names
from convlab.problem.row import Row
from convlab.text.values import per_axis, spelled, typed, whole
from convlab.tiles.solve import paddings_for
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, page, snippet, table, tag
from convlab.views.registry import view


@dataclass(frozen=True)
class PortParams:
    framework: Literal["keras", "pytorch", "onnx", "text"] = "keras"
    """With `text`, the layer is sweep text, a MIOpenDriver line or a benchdnn descriptor."""
    layer: str = ""
    input: str = ""

    def row(self, lab: Lab) -> Row:
        if self.framework == "text":
            return lab.row(self.layer or TEXT_EXAMPLE)
        layer, shape = EXAMPLES[self.framework]
        return Row(read_layer(self.framework, self.layer or layer, typed(self.input or shape)))


@dataclass(frozen=True)
class SolveParams(PortParams):
    output: str = ""


TEXT_EXAMPLE = "mb1ic3oc8_ih8oh4kh3sh2ph0"


def _snippets(row: Row) -> Html:
    parts = []
    for title, write in EXPORTS.values():
        try:
            parts.append(snippet(title, write(row)))
        except ExportError as error:
            parts.append(tag("p", tag("b", title), tag("span.note", f": {error}.")))
    return page(parts)


@view("code", "Code", "explore")
def code(params: CaseParams, lab: Lab) -> Html:
    return _snippets(lab.row(params.sweep))


@view("equivalents", "Equivalents", "port")
def equivalents(params: PortParams, lab: Lab) -> Html:
    return _snippets(params.row(lab))


@view("solve", "Solve for a size", "port")
def solve(params: SolveParams, lab: Lab) -> Html:
    case = params.row(lab).case
    wanted, transposed = case.output_size, case.operator.windows == "transposed"
    if params.output:
        sizes = per_axis("the output size", typed(params.output), case.rank)
        wanted = tuple(whole("the output size", n) for n in sizes)
    rows = []
    for dim, (name, out) in enumerate(zip(axis_names(case.rank), wanted, strict=True)):
        for place, (pair, extra) in enumerate(paddings_for(case, dim, out)):
            axis = "" if place else f"{name} {case.size[dim]} → {out}"
            needs = "needs a crop" if pair[1] < 0 or transposed else "needs uneven padding"
            support = "any framework" if pair[0] == pair[1] else needs
            rows.append([axis, tag("b", spelled(pair)), *([extra] if transposed else []), support])
    headings = ["axis", "padding (before, after)", *(["output_padding"] if transposed else []), ""]
    note = "Every split of the same total gives the same size; it moves the windows."
    return page(
        table(headings, rows), tag("p.note", note if rows else "No padding gives that size.")
    )
