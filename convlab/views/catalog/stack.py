"""The case with more layers after it: each one's shape and receptive field."""

from dataclasses import dataclass
from typing import Any

from convlab.problem.row import statements
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError
from convlab.text.units import count_text, shape_text
from convlab.tiles.receptive import stacked
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, page, table, tag
from convlab.views.registry import view

_MOST_LAYERS = 200


@dataclass(frozen=True)
class StackParams(CaseParams):
    layers: str = (
        "op = max_pool; kernel = 2; stride = 2\n"
        "op = conv; kernel = 3; padding = same; out_channels = 16\n"
        "op = conv; kernel = 3; padding = same; dilation = 2"
    )
    """One to a line, without batch, channels and size."""


def _fields(number: int, line: str) -> dict[str, Any]:
    try:
        values = next(Sweep(line).combinations(), {})
        if given := values.keys() & {"batch", "channels", "size"}:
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
    layers = list(stacked(first, (_fields(number, line) for number, line in enumerate(lines, 2))))
    widest = max(first.size[-1], layers[-1].field[-1])

    def bar(field: int) -> object:
        own = tag(
            "span.run.input",
            style=f"position:absolute;inset:0 {50 - 50 * first.size[-1] / widest:.1f}%",
        )
        seen = tag(
            "span.run.lit",
            style=f"position:absolute;inset:4px {50 - 50 * field / widest:.1f}%;background:var(--lit)",
        )
        return tag("div", own, seen, style="position:relative;height:18px;min-width:130px")

    rows = [
        [
            tag(
                "code",
                statements(
                    {
                        n: v
                        for n, v in layer.case.brief().items()
                        if n not in ("batch", "channels", "size")
                    }
                ),
            ),
            shape_text(layer.case.output_shape),
            tag("b", shape_text(layer.field)),
            bar(layer.field[-1]),
            "×".join(map(str, layer.jump)),
            count_text(layer.case.flops),
        ]
        for layer in layers
    ]
    return page(
        tag(
            "p",
            (
                f"From an input of {shape_text(first.input_shape)}. "
                "Each layer adds (span − 1) · jump to the receptive field, and multiplies the jump by its stride."
            ),
        ),
        table(
            ["layer", "output", "receptive field", "against the input's width", "jump", "FLOPs"],
            rows,
        ),
    )
