"""Draws a finding's element beside the inputs that it reads, with those of its proof lit."""

from collections.abc import Mapping
from math import prod

from convlab.findings.finding import Element, Finding
from convlab.findings.text import distinct_numbers
from convlab.problem.geometry import Shape
from convlab.problem.row import Row
from convlab.views.markup import TINTS, Markup, key, tag

_MOST_CELLS = 7, 12
_DEPENDENCE_OPERANDS = {"input": "x", "dy": "dy"}


def _reads(row: Row, element: Element) -> tuple[str, list[set[int]]]:
    """Names the operand that an element's window lies over, and its positions along each axis."""
    case = row.case
    axes, source, scatters = case.operator_in(row.settings.direction).dependence(
        case, row.settings.direction
    )
    if case.operator.windows == "tiled" or row.settings.direction == "backward_bias":
        return "", []
    positions = []
    for axis, index in zip(axes, element.at[2:], strict=True):
        if scatters:
            positions.append({out for out in range(axis.out) if index in axis.window(out)})
        else:
            positions.append(set(axis.window(index)))
    return _DEPENDENCE_OPERANDS[source], positions


def _plane(
    name: str, shape: Shape, lit: Mapping[Shape, str], read: list[set[int]], rest: str
) -> Markup:
    """Draws the cells around the first lit one, in its plane. Unlit cells have the text `rest`."""
    at, rank = next(iter(lit)), min(max(len(shape) - 2, 1), 2)
    leading, tint = at[:-rank], TINTS[name]
    spans = []
    for size, middle, most in zip(shape[-rank:], at[-rank:], _MOST_CELLS[-rank:], strict=True):
        start = max(min(middle - most // 2, size - most), 0)
        spans.append(range(start, min(start + most, size)))

    def cell(*place: int) -> Markup:
        index = (*leading, *place)
        if index in lit:
            return tag("td.lit.strong", lit[index])
        is_read = read and all(i in taps for i, taps in zip(index[2:], read, strict=True))
        return tag(f"td.{tint}" if is_read else "td.faint", rest)

    head = tag("tr", tag("th"), [tag("th", column) for column in spans[-1]])
    if rank == 1:
        rows = [tag("tr", tag("th"), map(cell, spans[0]))]
    else:
        rows = [tag("tr", tag("th", r), [cell(r, c) for c in spans[1]]) for r in spans[0]]
    title = f"{name}[{', '.join(map(str, leading))}]" if leading else name
    matrix = tag("div.scroll", tag("table.matrix.cells", head, rows))
    return tag("div", tag("div.caption", title), matrix)


def draw_proof(row: Row, finding: Finding) -> Markup | None:
    """Returns the picture of a finding's proof, if it has one."""
    if not (proof := finding.proof):
        return None
    element, shapes = proof.element, row.case.tensor_shapes(row.settings.direction)
    windowed, positions = _reads(row, element)
    planes: dict[tuple[str, Shape], dict[Shape, str]] = {}
    for name, at, value in proof.values:
        leading = at[: -min(max(len(at) - 2, 1), 2)]
        planes.setdefault((name, leading), {})[at] = f"{value:g}"
    operands = [
        _plane(name, shapes[name], lit, positions if name == windowed else [], "0")
        for (name, _), lit in planes.items()
    ]
    got, want = distinct_numbers(element.got, element.want)
    shape = row.case.result_shape(row.settings.direction)
    result = _plane(element.tensor, shape, {element.at: got}, [], "")
    outcome = tag(
        "p", "The kernel gives ", tag("b", got), ", and the true value is ", tag("b", want), "."
    )
    legend = [("lit", "the offending term and its element")]
    terms = sum(name == windowed for name, _, _ in proof.values)
    is_inside = [
        [0 <= at < size for at in taps]
        for taps, size in zip(positions[-2:], shapes.get(windowed, ())[2:][-2:], strict=True)
    ]
    if terms and prod(map(sum, is_inside)) > terms:
        legend.append((TINTS[windowed], "what that element reads"))
    pictures = tag("div.row.equation.proof", operands, tag("span.sign", "→"), result)
    return tag("div", pictures, outcome, key(*legend))
