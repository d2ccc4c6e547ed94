"""`Layer`: one convolution or pooling as a framework writes it, and `Framework`, which reads it."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from convlab.porting.calls import Call
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.settings import Settings

Given = Mapping[str, Any]
"""A call's arguments by name."""


@dataclass(frozen=True)
class Layer:
    framework: str
    """A key of `FRAMEWORKS`, or `text` for a row of a sweep or of another tool."""
    text: str
    fields: Mapping[str, Any]
    """The fields of its case, with a named padding still by its name. They may not fit together."""
    given: Given = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_keras_depthwise: bool = False
    """Whether it is a Keras layer whose weight has an axis for the input's channels."""
    drops_axes: bool = False
    """Whether it returns only the batch and the channels, as Keras's global pooling does."""
    label: str = ""
    settings: Settings = field(default_factory=Settings)
    """The dtype, layout and direction, where the source is a row."""

    def case(self, **changes: Any) -> Case:
        return Case(**{**self.fields, **changes})

    @property
    def padding_name(self) -> str | None:
        padding = self.fields.get("padding")
        return padding if isinstance(padding, str) else None


class Needs(NamedTuple):
    """What a call says of its input."""

    rank: int | None = None
    channels: int | None = None
    is_channels_last: bool = False
    shape: tuple[Any, ...] | None = None


class Padding(NamedTuple):
    """The arguments of a written layer that decide its size."""

    amount: str | tuple[tuple[int, int], ...]
    output_padding: Shape | None = None


class Framework(NamedTuple):
    title: str
    knows: Callable[[Call], bool]
    arguments: Callable[[Call], dict[str, ast.expr]]
    """Returns the arguments that matter, by name."""
    needs: Callable[[Call, Given], Needs]
    read: Callable[[Call, Given, Shape], list[Layer]]
    """Returns the layers of a call, on an input whose channels come first."""
    write: Callable[[Case, Padding, bool], str | None]
    """Writes the most similar layer, if there is one. The flag says whether to set the divisor too."""
    obvious_paddings: Callable[[Layer], list[Padding]]
    """Returns what a porter would write first, and next."""
    named_paddings: tuple[str, ...]
    takes_numbers: bool = True
