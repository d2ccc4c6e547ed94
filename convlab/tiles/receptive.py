"""A stack of layers: each one's case, and how much of the first input one of its outputs sees."""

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
    """How far apart in the first input neighbouring outputs lie."""


def stacked(first: Case, rest: Iterable[Mapping[str, Any]]) -> Iterator[Layer]:
    """Each later layer takes its batch, channels and size from the one before."""
    fields, jumps = [Fraction(1)] * first.rank, [Fraction(1)] * first.rank
    case = first
    for number, given in enumerate([None, *rest], 1):
        if given is not None:
            try:
                case = Case(
                    **{
                        **given,
                        "batch": case.batch,
                        "channels": case.out_channels,
                        "size": case.output_size,
                    }
                )
            except ConvlabError as error:
                raise ConvlabError(f"layer {number}: {error}") from None
        for dim, axis in enumerate(case.axes):
            if case.operator.windows == "transposed":
                reach, step = -(-axis.span // axis.stride), Fraction(1, axis.stride)
            else:
                reach = axis.span
                step = Fraction(axis.size, axis.out) if axis.adaptive else Fraction(axis.stride)
            fields[dim] += (reach - 1) * jumps[dim]
            jumps[dim] *= step
        yield Layer(case, tuple(map(ceil, fields)), tuple(jumps))
