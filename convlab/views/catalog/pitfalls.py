"""Draws, along one axis, where the obvious translation of a layer goes wrong."""

import numpy as np

from convlab import reference
from convlab.formats.exports import EXPORTS
from convlab.formats.keras import weight_order
from convlab.formats.layers import EXAMPLES
from convlab.problem.case import Case
from convlab.problem.geometry import axis_names
from convlab.text.errors import ImpossibleError, NotApplicableError
from convlab.text.units import shape_text
from convlab.text.values import spelled
from convlab.views.catalog.port import PortParams
from convlab.views.lab import Lab
from convlab.views.markup import Html, Markup, key, page, tag
from convlab.views.registry import view

_CELL = 26
_MOST_CELLS = 12
# The operators that every framework has, so that an obvious translation exists.
_DRAWN = ("conv", "conv_transpose", "max_pool", "avg_pool")


def _obvious_translation(case: Case, target: str) -> tuple[Case, str]:
    """Returns the case that copying look-alike arguments gives, and those arguments in words."""
    padded, transposed = any(map(any, case.padding)), case.operator.windows == "transposed"
    changes: dict[str, object] = {}
    words = []
    if target == "pytorch" and not case.even_padding:
        changes["padding"] = half = tuple(axis.span // 2 if padded else 0 for axis in case.axes)
        words.append(f"padding={spelled(half)}")
        if transposed:
            changes["output_padding"] = extra = tuple(
                (axis.stride - axis.span + 2 * p) % axis.stride
                for axis, p in zip(case.axes, half, strict=True)
            )
            words.append(f"output_padding={spelled(extra)}")
    if target == "keras":
        padding = "same" if padded else "valid"
        changes |= {"padding": padding, "output_padding": 0, "ceil": False, "pad_mode": "zeros"}
        words.append(f'padding="{padding}"' + (", which has no ceil_mode" if case.ceil else ""))
    if "count_pad" in case.operator.fields and case.count_pad != (target == "pytorch"):
        changes["count_pad"] = not case.count_pad
        verb = "leaves out" if case.count_pad else "counts"
        words.append(f"a default divisor that {verb} padding")
    return case.replace(**changes), " and ".join(words)


def _run_one_axis(case: Case, dim: int, size: int) -> tuple[Case, np.ndarray]:
    """Returns one axis as a case, and its outputs on the input 1, 2, 3, … with weights of 1."""
    line = case.one_plane(slice(dim, dim + 1), size=size, bias=False, activation="none")
    if max(line.output_size[0], line.axes[0].span, *map(abs, line.padding[0])) > 5 * _MOST_CELLS:
        raise ImpossibleError("too long to draw")
    x = np.arange(1.0, size + 1).reshape(1, 1, -1)
    tensors = {"x": x, "weight": np.ones(line.weight_shape or 1)}
    return line, reference.assembled(line, "forward", tensors).ravel()


def _drawing(title: str, line: Case, values: np.ndarray, other: np.ndarray, margin: int) -> Markup:
    """Draws the padded axis, a bar for each window, and outputs, marked where `other` differs."""
    (axis,), transposed = line.axes, line.operator.windows == "transposed"
    shapes = []

    def cell(kind: str, column: float, y: float, text: object, **more: object) -> None:
        left, middle = 1 + column * _CELL, 1 + (column + 0.5) * _CELL
        box = tag(f"rect.{kind}", x=left, y=y, width=_CELL, height=20, **more)
        label = tag("text", text, x=middle, y=y + 14, text_anchor="middle", style="font-size:10px")
        shapes.extend([box, label])

    def output(column: float, y: float, place: int) -> None:
        differs = place >= len(other) or not np.isclose(values[place], other[place])
        style = "fill:var(--lit);fill-opacity:.75" if differs else None
        cell("output", column, y, f"{values[place]:.3g}", style=style)

    positions = range(min(-axis.before, 0), axis.size + max(axis.after, 0))
    for position in positions:
        column = margin + position
        if not 0 <= position < axis.size:
            style = "fill:none;stroke:var(--line)"
            cell("input", column, 1, "", style=style, stroke_dasharray="3 2")
        elif transposed:
            output(column, 1, position)
        else:
            cell("input", column, 1, position + 1)
    rows = -(-(axis.span + 1) // axis.stride)
    for out in range(axis.out):
        taps, y = axis.window(out), 26 + 22 * (out % rows)
        x = 1.0 + (margin + taps[0]) * _CELL
        shapes.append(tag("rect.weight", x=x, y=y + 7, width=axis.span * _CELL, height=6, rx=3))
        middle = margin + (taps[0] + taps[-1]) / 2
        cell("input", middle, y, out + 1) if transposed else output(middle, y, out)
    width = (margin + max(positions.stop, axis.window(axis.out - 1).stop)) * _CELL + 2
    box = f"0 0 {width} {28 + 22 * min(axis.out, rows)}"
    svg = tag("svg", shapes, viewBox=box, width=1.45 * width, style=f"min-width:{width}px")
    return tag("div", tag("small", title), tag("div.scroll", svg))


def _pitfall(case: Case, target: str) -> list[Markup]:
    try:
        other, words = _obvious_translation(case, target)
    except ImpossibleError as error:
        return [tag("p", f"The obvious arguments give no layer at all: {error}.")]
    transposed = case.operator.windows == "transposed"
    for dim in reversed(range(case.rank)) if other != case else ():
        axis = case.axes[dim]
        # A shorter axis with the same remainder has the same padding.
        least, most = (2, 4) if transposed else (0, max(_MOST_CELLS, axis.span + axis.stride))
        size = case.size[dim] - max(-(-(case.size[dim] - most) // axis.stride), 0) * axis.stride
        try:
            ours, right = _run_one_axis(case, dim, max(size, least))
            theirs, wrong = _run_one_axis(other, dim, max(size, least))
        except ImpossibleError:
            return [tag("p", f"With {words}, it is another layer, too long to draw.")]
        if right.shape != wrong.shape or not np.allclose(right, wrong):
            got, wanted = shape_text(other.output_size), shape_text(case.output_size)
            result = f"an output of {got}, not {wanted}"
            if got == wanted:
                result = "the same shape, but other values"
            margin = max(ours.padding[0][0], theirs.padding[0][0], 0)
            along = axis_names(case.rank)[dim]
            drawings = [
                _drawing(f"this layer, along the {along}", ours, right, wrong, margin),
                _drawing("the obvious translation", theirs, wrong, right, margin),
            ]
            sentence = tag("p", f"With {words}, you get ", tag("b", result), ".")
            return [sentence, tag("div.row", drawings)]
    return [tag("p.note", "The obvious translation is right.")]


@view("pitfalls", "Pitfalls", "port")
def pitfalls(params: PortParams, lab: Lab) -> Html:
    row = params.row(lab)
    case = row.case
    if case.operator.windows in ("tiled", "adaptive"):
        raise NotApplicableError(f"{case.op} has no padding rule to get wrong: see Equivalents.")
    if case.op not in _DRAWN:
        raise NotApplicableError(f"No pitfalls are drawn for {case.op}: see Equivalents.")
    layout = None
    if case.weight_shape:
        order, shape = weight_order(case), case.weight_shape
        keras = shape_text([shape[dim] for dim in order])
        shapes = f"PyTorch and ONNX hold {shape_text(shape)}, and Keras {keras}. Use "
        warning = " on the way to Keras: a reshape fits too, and scrambles the taps."
        advice = tag("p", shapes, tag("code", f"transpose{order}"), warning)
        layout = [tag("h4", "Weight layout"), advice]
    targets = [target for target in EXAMPLES if target != params.framework]
    return page(
        tag("p", tag("code", row.text), f" gives {shape_text(case.output_shape)}."),
        [[tag("h4", f"In {EXPORTS[target][0]}"), _pitfall(case, target)] for target in targets],
        key(
            ("input", "input 1, 2, 3, …"),
            ("weight", "a window, with weights of 1"),
            ("output", "output"),
            ("lit", "differs"),
        ),
        layout,
    )
