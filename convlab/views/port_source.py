"""Reads what is pasted into Port: source code of any framework, or the rows of any other format."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from convlab.porting import printed_module
from convlab.porting.accepted import broken_rule
from convlab.porting.layer import Layer
from convlab.porting.source import MOST_CHARACTERS
from convlab.porting.stack import FRAMEWORKS, MOST_LAYERS, LayerSource, Stack
from convlab.porting.values import literal, read_values
from convlab.problem.case import Case
from convlab.problem.fields import FIELDS
from convlab.problem.row import Row, statements
from convlab.problem.settings import SETTINGS, Settings, row_setting
from convlab.sweeps.case_edits import first_values
from convlab.sweeps.sources import from_text
from convlab.text.errors import ConvlabError, ImpossibleError, names_text
from convlab.text.units import shape_text
from convlab.views.markup import Markup, joined, tag
from convlab.views.registry import bounded

EXAMPLES = {
    "keras": ('Conv2D(8, 3, strides=2, padding="same")', 8),
    "pytorch": ("nn.AvgPool2d(3, stride=2, padding=1, ceil_mode=True)", 8),
    "onnx": ('ConvTranspose(weight=[3, 8, 3, 3], strides=[2, 2], auto_pad="SAME_UPPER")', 4),
    "text": ("mb1ic3oc8_ih8oh4kh3sh2ph0", 8),
}
"""A layer, and the side of the input that a single layer gets if none is given."""
_NETWORK_SIDE = 224


@dataclass(frozen=True)
class PortParams:
    framework: Literal["keras", "pytorch", "onnx", "text"] = "keras"
    """Whose example is shown while there is no `layer`. A layer's own framework is recognised."""
    layer: str = ""
    input: str = ""
    values: str = ""
    """What the source's unknown names stand for, as `NAME=VALUE; NAME=VALUE`."""
    number: int = bounded(1, 1, MOST_LAYERS)
    """Which layer of a stack is shown."""

    @property
    def text(self) -> str:
        return self.layer if self.layer.strip() else EXAMPLES[self.framework][0]

    def source(self) -> LayerSource | None:
        """Returns the text as source code, unless it is in one of the formats that give rows."""
        if "(" not in self.text or len(self.text) > MOST_CHARACTERS:
            return None
        if not printed_module.is_format(self.text):
            with suppress(ConvlabError):
                if from_text(self.text).given:
                    return None
        source = LayerSource(self.text)
        if not source.has_layers and (reason := source.unknown_layer()):
            raise ConvlabError(reason)
        return source if source.has_layers else None

    def stack(self) -> Stack:
        if (source := self.source()) is None:
            return _stack_of_rows(self.text)
        given = {name: literal(text) for name, text in read_values(self.values).items()}
        stack = source.read(self.input, given, EXAMPLES[self.framework][1])
        with suppress(ImpossibleError):
            if not stack.layers[1:] and stack.layers[0].case():
                return stack
        return source.read(self.input, given, _NETWORK_SIDE)

    def chosen(self) -> tuple[Layer, list[str]]:
        """Returns the layer that is shown, and the notes on it."""
        stack = self.stack()
        layer = stack.layers[min(self.number, len(stack.layers)) - 1]
        return layer, [*stack.notes, *layer.notes]


def _stack_of_rows(text: str) -> Stack:
    sweep = from_text(text)
    if sweep.given is None and not sweep.is_rows and (values := first_values(text)):
        # Sweep text keeps its named padding, and may describe a layer that does not fit yet.
        fields = {name: value for name, value in values.items() if name in FIELDS}
        with suppress(ImpossibleError):
            Case(**fields)
        settings = Settings(
            **{name: row_setting(name, values[name]) for name in SETTINGS if name in values}
        )
        return Stack(
            [
                Layer(
                    "text",
                    statements(fields),
                    fields,
                    notes=_direction_notes([settings.direction]),
                    settings=settings,
                )
            ],
            [],
        )
    by_case: dict[Case, list[Row]] = {}
    for row in islice(sweep.rows(), MOST_LAYERS):
        by_case.setdefault(row.case, []).append(row)
    layers = [
        Layer(
            "text",
            Row(case).text,
            case.fields(),
            notes=_direction_notes([r.settings.direction for r in rows]),
            label=rows[0].label or "",
            settings=rows[0].settings,
        )
        for case, rows in by_case.items()
    ]
    return Stack(layers, list(sweep.notes[1:]))


def _direction_notes(directions: list[str]) -> tuple[str, ...]:
    gradients = [name for name in dict.fromkeys(directions) if name != "forward"]
    if not gradients:
        return ()
    return (
        f"The source asks for {names_text(gradients)}. What follows is the forward layer, whose gradient that is.",
    )


def shape_in(framework: str, shape: tuple[int, ...]) -> str:
    """Writes a shape in a framework's own order of axes."""
    return shape_text((shape[0], *shape[2:], shape[1]) if framework == "keras" else shape)


def introduction(layer: Layer, notes: list[str]) -> Markup:
    """Says what a layer was read as, and anything that its translations do not keep."""
    case, notes = layer.case(), list(notes)
    order = (
        "keras"
        if layer.framework == "keras"
        and layer.given.get("data_format") not in ("channels_first", "th")
        else ""
    )
    output = (
        shape_text(case.output_shape[:2])
        if layer.drops_axes
        else shape_in(order, case.output_shape)
    )
    title = FRAMEWORKS[layer.framework].title if layer.framework in FRAMEWORKS else ""
    if layer.drops_axes:
        notes.append(
            f"Keras drops the spatial axes. "
            f"The translations keep them, as {shape_text(case.output_shape)}, so flatten their result."
        )
    if rule := broken_rule(layer):
        notes.append(
            f"{title} {'refuses' if rule.always_fails else 'may not run'} this layer as it stands: {rule.reason}."
        )
    read = (
        f"{title} " if title else "",
        tag("code", layer.text),
        f" ({layer.label})" if layer.label else "",
        f" takes {shape_in(order, case.input_shape)} to {output}.",
    )
    return joined([tag("p", read), [tag("p.note", note) for note in notes]])
