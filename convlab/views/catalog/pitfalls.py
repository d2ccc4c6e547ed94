"""Shows what becomes of the obvious translations of a layer, and draws where they go wrong."""

import numpy as np

from convlab import reference
from convlab.formats.keras import ACTIVATIONS
from convlab.porting.keras_layers import is_depthwise
from convlab.porting.layer import Layer
from convlab.porting.stack import FRAMEWORKS
from convlab.porting.translate import Attempt, differing_axis, translations
from convlab.porting.weights import keras_weight
from convlab.problem.case import Case
from convlab.problem.geometry import axis_names
from convlab.text.errors import ImpossibleError, NotApplicableError
from convlab.text.units import shape_text
from convlab.views.catalog.port import fitting_case
from convlab.views.lab import Lab
from convlab.views.markup import Html, Markup, joined, key, page, tag
from convlab.views.port_source import PortParams, introduction
from convlab.views.registry import view

_CELL = 26
_MOST_CELLS = 12


def _run_one_axis(case: Case, dim: int, size: int) -> tuple[Case, np.ndarray]:
    """Returns one axis as a case, and its outputs on the input 1, 2, 3, … with weights of 1."""
    line = case.linear_part.one_plane(slice(dim, dim + 1), size=size, channel_scale=False)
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


def _drawings(case: Case, other: Case, dim: int) -> Markup | None:
    """Draws both layers along one axis, if the difference shows on a short one."""
    axis, is_transposed = case.axes[dim], case.operator.windows == "transposed"
    if case.out_size or other.out_size:
        return None
    # A shorter axis with the same remainder has the same padding.
    least, most = (2, 4) if is_transposed else (0, max(_MOST_CELLS, axis.span + axis.stride))
    size = case.size[dim] - max(-(-(case.size[dim] - most) // axis.stride), 0) * axis.stride
    try:
        (ours, right), (theirs, wrong) = (
            _run_one_axis(c, dim, max(size, least)) for c in (case, other)
        )
    except ImpossibleError:
        return None
    if right.shape == wrong.shape and np.allclose(right, wrong):
        return None
    margin, along = max(ours.padding[0][0], theirs.padding[0][0], 0), axis_names(case.rank)[dim]
    return tag(
        "div.row",
        _drawing(f"this layer, along the {along}", ours, right, wrong, margin),
        _drawing("the translation", theirs, wrong, right, margin),
    )


def _difference(case: Case, other: Case) -> str:
    if case.output_size != other.output_size:
        return f"an output of {shape_text(other.output_size)}, not {shape_text(case.output_size)}"
    return "the same shape, but other values"


def _cause(case: Case, other: Case) -> str:
    """Names the argument that was lost on the way, if one was."""
    if case.pad_mode != other.pad_mode:
        return f" It pads with zeros, and has no argument for {case.pad_mode} padding."
    if case.ceil != other.ceil and case.output_size != other.output_size:
        return " It has no ceil_mode."
    if (
        case.operator.averages
        and case.count_pad != other.count_pad
        and case.padding == other.padding
    ):
        return f" Its divisor {'counts' if other.count_pad else 'leaves out'} the padding."
    return ""


def _verdict(source: Layer, found: Attempt) -> tuple[Markup, Markup | None]:
    """Returns a sentence on one translation, and its picture if it differs."""
    code, case = tag("code", found.text), source.case()
    if found.outcome in ("fails", "unreliable") or found.layer is None:
        words = {"fails": "fails", "unreliable": "cannot be relied on"}.get(
            found.outcome, "is another operation"
        )
        return tag("p", code, " ", tag("b", words), f": {found.reason}."), None
    other = found.layer.case()
    if found.outcome == "differs":
        sentence = tag(
            "p", code, " gives ", tag("b", _difference(case, other)), ".", _cause(case, other)
        )
        return sentence, _drawings(case, other, differing_axis(case, other) or 0)
    axes = (
        " It drops the spatial axes, unless it gets keepdims=True."
        if found.layer.drops_axes
        else ""
    )
    if found.differs_at is None:
        return tag("p", code, " ", tag("b", "is right"), ".", axes), None
    case, other = source.case(size=found.differs_at), found.layer.case(size=found.differs_at)
    elsewhere = f". At {shape_text(found.differs_at)} it gives {_difference(case, other)}."
    return tag(
        "p",
        code,
        " ",
        tag("b", "is right for this input's size, but not for every size"),
        elsewhere,
    ), None


def _section(source: Layer, target: str) -> tuple[Markup, bool]:
    """Returns the translations into one framework, and whether any is drawn."""
    attempts, title = translations(source, target), FRAMEWORKS[target].title
    verdicts = [_verdict(source, found) for found in attempts]
    notes = []
    if not any(found.outcome == "right" for found in attempts):
        notes.append(f"convlab finds no single layer of {title} that does this. See Equivalents.")
    elif source.case().channel_scale or source.case().residual:
        notes.append(
            "These leave out the scale, the residual and what follows. Equivalents has them."
        )
    elif (activation := source.case().activation) != "none" and (
        target != "keras" or activation not in ACTIVATIONS
    ):
        notes.append(f"Apply {activation} to its result.")
    if source.case().indices and target != "keras":
        notes.append("These return the values alone. Equivalents has the indices too.")
    body = joined([tag("h4", f"In {title}"), verdicts, [tag("p.note", note) for note in notes]])
    return body, any(picture for _, picture in verdicts)


def _weight_layout(layer: Layer) -> Markup | None:
    case = layer.case()
    if not case.weight_shape:
        return None
    is_from_keras, rows = layer.framework == "keras", []
    kinds = (
        [layer.is_keras_depthwise]
        if is_from_keras
        else [True, False]
        if is_depthwise(case) and case.rank < 3
        else [False]
    )
    for is_depthwise_layer in kinds:
        weight = keras_weight(case, is_depthwise_layer)
        name = f"{'Depthwise' if is_depthwise_layer else ''}Conv{case.rank}D"
        name += "Transpose" if case.operator.windows == "transposed" else ""
        ways = [("To Keras: ", weight.to_keras), ("From Keras: ", weight.from_keras)]
        ways = ways[::-1] if is_from_keras else ways
        shapes = f"PyTorch and ONNX have {shape_text(case.weight_shape)}, "
        shapes += f"and Keras's {name} has {shape_text(weight.shape)}."
        rows += [tag("p", shapes), [tag("div", way, tag("code", code)) for way, code in ways]]
    if case.operator.windows == "transposed" and case.groups > 1:
        rows = [
            tag(
                "p",
                "Keras needs a layer for each group, and Equivalents splits the weight for them.",
            )
        ]
    warning = "The code is NumPy's. A reshape alone would fit too, and would scramble the taps."
    return joined([tag("h4", "Weight layout"), rows, tag("p.note", warning) if rows[1:] else None])


@view("pitfalls", "Pitfalls", "port")
def pitfalls(params: PortParams, lab: Lab) -> Html:
    layer, notes = params.chosen()
    if fitting_case(layer).operator.windows == "tiled":
        raise NotApplicableError(
            "No framework has a layer for Winograd's output transform: see Equivalents."
        )
    sections = [_section(layer, target) for target in FRAMEWORKS if target != layer.framework]
    legend = key(
        ("input", "input 1, 2, 3, …"),
        ("weight", "a window, with weights of 1"),
        ("output", "output"),
        ("lit", "differs"),
    )
    return page(
        introduction(layer, notes),
        [body for body, _ in sections],
        legend if any(is_drawn for _, is_drawn in sections) else None,
        _weight_layout(layer),
    )
