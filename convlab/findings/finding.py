"""Defines `Finding`: one fact about a kernel, with the evidence for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple


class Element(NamedTuple):
    """One element of a tensor: what the kernel gave there, and what the reference gives."""

    tensor: str
    at: tuple[int, ...]
    got: float
    want: float


class Working(NamedTuple):
    """How a quantized element follows from its sum: total · multiplier / divisor + zero_point."""

    total: float
    multiplier: float
    divisor: int
    zero_point: int


class Fill(NamedTuple):
    """The fill of one input: the name of its pattern, and the factor applied to it."""

    pattern: str
    scale: float = 1.0


class Proof(NamedTuple):
    """A few input values that give a wrong element when all other inputs are zero."""

    values: tuple[tuple[str, tuple[int, ...], float], ...]
    """Each is a tensor's name, an index and the value there."""
    element: Element
    unchanged: tuple[str, ...] = ()
    """The inputs that were not set to zero, since they only decide where a gradient goes."""


@dataclass(frozen=True)
class Finding:
    """A fact of some `kind`. The kind's value is the template of its sentence, over `numbers`."""

    kind: Enum
    numbers: Mapping[str, Any] = field(default_factory=dict, hash=False)
    element: Element | None = None
    """The element that shows it best."""
    inputs: Mapping[str, Fill] | None = field(default=None, hash=False)
    """The inputs that showed it, where those are not the row's own."""
    extent: tuple[int, int] | None = None
    """How many elements of the result are outside their budget, and how many there are."""
    proof: Proof | None = None
    working: Working | None = None
    """For a quantized row, how `element` should have been computed."""
