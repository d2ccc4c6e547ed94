"""Shows the shape and receptive field of each layer in a stack that starts with the case."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from convlab.problem.fields import FIELDS
from convlab.problem.row import statements
from convlab.sweeps.case_edits import first_values
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError, ImpossibleError
from convlab.text.units import count_text, shape_text
from convlab.tiles.receptive import stack_layers
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, page, table, tag
from convlab.views.registry import bounded, view

_MOST_LAYERS = 200
_INHERITED = {"batch", "channels", "size"}


@dataclass(frozen=True)
class StackParams(CaseParams):
    layers: str = (
        "op = max_pool; kernel = 2; stride = 2\n"
        "op = conv; kernel = 3; padding = same; out_channels = 16\n"
        "op = conv; kernel = 3; padding = same; dilation = 2"
    )
    """The further layers, one to a line, without batch, channels and size."""
    repeat: int = bounded(1, 1, 32)
    """How many layers like the case come before them."""


def _fields(number: int, line: str) -> dict[str, Any]:
    try:
        values, *others = list(islice(Sweep(line).combinations(), 2)) or [{}]
        for name in (n for other in others for n in values if other.get(n) != values[n]):
            advice = "Give one value, or one for each axis in round brackets, as in (3, 5)"
            raise ConvlabError(f"{name} is a list of values, and a layer has only one. {advice}")
        if given := values.keys() & _INHERITED:
            raise ConvlabError(f"{min(given)} comes from the layer before")
    except ConvlabError as error:
        raise ConvlabError(f"layer {number}: {str(error).removeprefix('line 1: ')}") from None
    return values


@view("stack", "Stack", "explore")
def stack(params: StackParams, lab: Lab) -> Html:
    lines = [line for line in params.layers.splitlines() if line.partition("#")[0].strip()]
    if len(lines) > _MOST_LAYERS:
        raise ConvlabError(f"a stack is limited to {_MOST_LAYERS} layers")
    first = lab.row(params.sweep).case
    like_first = {n: v for n, v in first_values(params.sweep).items() if n in FIELDS}
    further = (_fields(n, line) for n, line in enumerate(lines, params.repeat + 1))
    layers, rest = [], None
    try:
        for layer in stack_layers(first, chain([like_first] * (params.repeat - 1), further)):
            layers.append(layer)
    except ImpossibleError as error:
        rest = tag("p", f"The stack ends here, since the next layer does not fit. In {error}.")
    widest = max(first.size[-1], layers[-1].field[-1])

    def bar(kind: str, margin: str, width: int, style: str = "") -> object:
        inset = f"inset:{margin} {50 - 50 * width / widest:.1f}%"
        return tag(f"span.run.{kind}", style=f"position:absolute;{inset}{style}")

    rows = []
    for layer in layers:
        given = {name: v for name, v in layer.case.brief().items() if name not in _INHERITED}
        field = bar("lit", "4px", layer.field[-1], ";background:var(--lit)")
        style = "position:relative;height:18px;min-width:130px"
        bars = tag("div", bar("input", "0", first.size[-1]), field, style=style)
        shapes = shape_text(layer.case.output_shape), tag("b", shape_text(layer.field))
        jump, flops = "×".join(map(str, layer.jump)), count_text(layer.case.flops)
        rows.append([tag("code", statements(given)), *shapes, bars, jump, flops])
    rule = (
        "The jump is the distance, in the input, between two neighbouring outputs. Each layer adds "
        "dilation · (kernel − 1) · jump to the receptive field, and then multiplies the jump by its stride."
    )
    headings = ["layer", "output", "receptive field", "against the input's width", "jump", "FLOPs"]
    introduction = tag("p", f"From an input of {shape_text(first.input_shape)}. {rule}")
    return page(introduction, table(headings, rows), rest)
