"""Reads source code as a stack of layers, each on the output of the one before."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from convlab.porting import unread_calls
from convlab.porting.calls import Call
from convlab.porting.input_shapes import fitted_shape, typed_shape
from convlab.porting.keras_layers import KERAS
from convlab.porting.layer import Framework, Given, Layer, Needs
from convlab.porting.onnx_layers import ONNX
from convlab.porting.resizes import is_resize, resize_arguments, resized
from convlab.porting.source import Source
from convlab.porting.torch_layers import PYTORCH
from convlab.porting.values import Known, names_in, value_of
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, ImpossibleError, NotApplicableError, names_text
from convlab.text.units import shape_text

FRAMEWORKS = {"keras": KERAS, "pytorch": PYTORCH, "onnx": ONNX}
MOST_LAYERS = 1000
_INPUT_LAYERS = ("Input", "InputLayer", "Reshape")
_SHORTCUT = re.compile(r"downsample|shortcut|skip|residual|identity|proj", re.IGNORECASE)


class UnknownNamesError(NotApplicableError):
    """The source uses names whose values it does not give."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"The source does not give {names_text(names)}. Fill in each value, or a weight's shape."
        )


@dataclass(frozen=True)
class Stack:
    layers: list[Layer]
    notes: list[str]


class _Step(NamedTuple):
    call: Call
    framework: Framework | None
    """None for a call that only changes the size."""
    arguments: dict[str, ast.expr]


@contextmanager
def _at(call: Call, has_lines: bool) -> Iterator[None]:
    """Names the call in any error of the block."""
    try:
        yield
    except (ConvlabError, TypeError) as error:
        place = f"line {call.line}, " if has_lines else ""
        if isinstance(error, TypeError):
            raise ConvlabError(
                f"{place}{call.name}: an argument is not of the kind that it takes"
            ) from None
        named = "" if call.name in str(error) else f"{call.name}: "
        raise type(error)(f"{place}{named}{error}") from None


class LayerSource:
    """Source code, with the convolution and pooling layers that it has."""

    def __init__(self, text: str) -> None:
        self._source, self._has_lines = Source(text), "\n" in text.strip()
        self._calls, self._steps = self._source.calls(), dict[int, _Step]()
        """The calls that are read, by their place among all calls."""
        for place, call in enumerate(self._calls):
            with _at(call, self._has_lines):
                framework = next((one for one in FRAMEWORKS.values() if one.knows(call)), None)
                if framework or is_resize(call):
                    arguments = framework.arguments(call) if framework else resize_arguments(call)
                    self._steps[place] = _Step(call, framework, arguments)
                elif unread_calls.is_unknown_layer(call):
                    raise ConvlabError(unread_calls.refusal(call))
            if len(self._steps) > MOST_LAYERS:
                raise ConvlabError(f"a stack is limited to {MOST_LAYERS:,} layers")

    @property
    def has_layers(self) -> bool:
        return any(step.framework for step in self._steps.values())

    def unknown_layer(self) -> str | None:
        """Says why a call that looks like a layer is not read, if there is one."""
        like = (c for c in self._calls if c.name == "make_node" or unread_calls.is_like_a_layer(c))
        return next(map(unread_calls.refusal, like), None)

    def names(self, given: Known) -> list[str]:
        """Returns the names that the layers use and the source does not give."""
        constants = self._source.constants()
        nodes = (
            node
            for step in self._steps.values()
            for name, node in step.arguments.items()
            if not name.endswith("input_shape")
        )
        found = dict.fromkeys(
            name for node in nodes for name in names_in(node, {**constants, **given})
        )
        return [name for name in found if name in given or name not in constants]

    def _values(self, step: _Step, known: Known) -> Given:
        # An input's shape that cannot be worked out is no loss, since the user can give one.
        nodes = {
            n: v
            for n, v in step.arguments.items()
            if all(one in known for one in names_in(v, known))
        }
        return {name: value_of(name, node, known) for name, node in nodes.items()}

    def _own_shape(self, needs: Needs, known: Known) -> tuple[Any, ...] | None:
        """Returns the input's shape if the source gives it, in `input_shape`, an `Input` or a `Reshape`."""
        first = min(self._steps)
        nodes = [self._steps[first].arguments.get("input_shape")]
        for call in (call for call in self._calls[:first][::-1] if call.name in _INPUT_LAYERS):
            with suppress(ConvlabError):
                named = [k.value for k in call.node.keywords if (k.arg or "").endswith("shape")]
                nodes += [*call.node.args[:1], *named]
        shapes = [needs.shape]
        for node in (n for n in nodes if n and all(name in known for name in names_in(n, known))):
            with suppress(ConvlabError):
                shapes.append(value_of("shape", node, known))
        return next((shape for shape in shapes if isinstance(shape, tuple) and shape), None)

    def read(
        self, typed_input: str = "", given: Known | None = None, usual_side: int | None = None
    ) -> Stack:
        """Returns the layers. Without any input's shape, each spatial axis has `usual_side`."""
        known = self._source.constants() | dict(given or {})
        if missing := [name for name in self.names(given or {}) if name not in known]:
            raise UnknownNamesError(missing)
        first = next(step for step in self._steps.values() if step.framework)
        assert first.framework
        with _at(first.call, self._has_lines):
            needs = first.framework.needs(first.call, self._values(first, known))
            own = typed_shape(typed_input) if typed_input.strip() else self._own_shape(needs, known)
        if own is None and usual_side is None:
            raise MissingInputError(needs.rank or 2)
        shape, notes = fitted_shape(own or (usual_side,) * (needs.rank or 2), needs)
        if own is None:
            notes.append(
                f"The source gives no input, so this takes {shape[1]} channels of {shape_text(shape[2:])}."
            )
        layers = self._layers(shape, known, notes)
        return Stack(layers, list(dict.fromkeys([*notes, *self._order_notes()])))

    def _layers(self, shape: Shape, known: Known, notes: list[str]) -> list[Layer]:
        layers, earlier, variables = list[Layer](), [shape], dict[str, Shape]()
        for place, call in enumerate(self._calls):
            if call.reads:
                shape = variables.setdefault(call.reads, shape)
            step = self._steps.get(place)
            with _at(call, self._has_lines):
                if step and not step.framework:
                    shape = resized(call, self._values(step, known), shape)
                    notes.append(
                        f"{call.name} is not translated, and only changes the shape of what follows."
                    )
                elif step:
                    layers += _step_layers(step, self._values(step, known), shape, earlier, notes)
                    try:
                        earlier.append(shape := layers[-1].case().output_shape)
                    except ImpossibleError:
                        # The layer is kept, since one can still ask which padding would make it fit.
                        if place != max(self._steps):
                            notes.append(
                                f"{call.name} does not fit its input, so the layers after it are left out."
                            )
                        break
            variables[call.writes] = shape
        return layers

    def _order_notes(self) -> list[str]:
        last = max(self._steps)
        # A module that holds layers is named after them, and an unread call after the last layer does no harm.
        holders = {step.call.label.rpartition(".")[0] for step in self._steps.values()}
        unread = [
            call
            for place, call in enumerate(self._calls[:last])
            if place not in self._steps
            and call.name not in _INPUT_LAYERS
            and not (call.label and any(f"{one}.".startswith(f"{call.label}.") for one in holders))
        ]
        notes = unread_calls.unread_note(unread)
        if self._source.has_control_flow:
            notes.append("Loops and conditions are not followed: each layer counts once.")
        if len(self._steps) > 1:
            notes.append(
                "Each layer gets the output of the one before it, unless the source names its input."
            )
        return notes


class MissingInputError(ConvlabError):
    def __init__(self, rank: int) -> None:
        super().__init__("the source does not give its input's size")
        self.rank = rank


def _step_layers(
    step: _Step, given: Given, shape: Shape, earlier: list[Shape], notes: list[str]
) -> list[Layer]:
    """Returns a call's layers on the last output, or on an earlier one if it is a shortcut."""
    call, framework, _ = step
    assert framework
    needs, name = framework.needs(call, given), call.label or f"the {call.name} on line {call.line}"
    if needs.rank and needs.rank != len(shape) - 2:
        raise ConvlabError(
            f"{call.name} needs an input of {needs.rank + 2} axes, and gets {shape_text(shape)}"
        )

    def on(input_shape: Shape) -> list[Layer]:
        layers = framework.read(call, given, input_shape)
        return [
            replace(one, label=", ".join(filter(None, [call.label, one.label]))) for one in layers
        ]

    def rejoins(other: Shape) -> bool:
        with suppress(ImpossibleError):
            return on(other)[-1].case().output_shape == shape
        return False

    fitting = [other for other in [shape, *earlier[::-1]] if needs.channels in (None, other[1])]
    if not fitting:
        notes.append(
            f"No layer before {name} gives {needs.channels} channels, so it gets them at the size of the last."
        )
        return on((shape[0], needs.channels or shape[1], *shape[2:]))
    shortcuts = filter(rejoins, fitting if _SHORTCUT.search(call.label) and not call.reads else ())
    if (chosen := next(shortcuts, fitting[0])) != shape:
        notes.append(f"As a shortcut would, {name} gets the earlier {shape_text(chosen)}.")
    return on(chosen)
