"""Works out the case and the receptive field of each layer in a stack."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import Any

from convlab.problem.case import Case
from convlab.text.errors import ConvlabError


@dataclass(frozen=True)
class Layer:
    case: Case
    field: tuple[int, ...]
    """The receptive field. After a transposed or an adaptive layer, an upper bound."""
    jump: tuple[Fraction, ...]
    """The distance between neighbouring outputs, measured in the first input."""


def stack_layers(first: Case, rest: Iterable[Mapping[str, Any]]) -> Iterator[Layer]:
    """Yields the layers of a stack. The output shape of each is the input shape of the next."""
    fields, jumps = [Fraction(1)] * first.rank, [Fraction(1)] * first.rank
    case = first
    for number, given in enumerate([None, *rest], 1):
        if given is not None:
            shape = {"batch": case.batch, "channels": case.out_channels, "size": case.output_size}
            try:
                case = Case(**{**given, **shape})
            except ConvlabError as error:
                raise type(error)(f"layer {number}: {error}") from None
        for dim, axis in enumerate(case.axes):
            if case.operator.windows == "transposed":
                reach, step = -(-axis.span // axis.stride), Fraction(1, axis.stride)
            else:
                reach = axis.span
                step = Fraction(axis.size, axis.out) if axis.adaptive else Fraction(axis.stride)
            fields[dim] += (reach - 1) * jumps[dim]
            jumps[dim] *= step
        yield Layer(case, tuple(map(ceil, fields)), tuple(jumps))
