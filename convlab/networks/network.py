"""`Network`: what an audit needs of a model, whichever framework runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from convlab.judge.evidence import Run
from convlab.judge.verdict import Judgement

Outputs = list[np.ndarray]


class ValueRange(NamedTuple):
    """The values that a layer's narrow type can hold."""

    low: float
    high: float
    least: float
    """The smallest size that it holds in full precision, or that an integer type tells from zero."""
    clamps: bool = False
    """Whether a value outside the range is clamped, and does not become infinite."""


Observe = Callable[[int, np.ndarray, ValueRange], None]
"""Is given a layer's number, its output and the range of its type."""


class LayerInfo(NamedTuple):
    name: str
    kind: str
    shape: tuple[int, ...]


class Judged(NamedTuple):
    """The verdict on one call of a convolution, a pooling or a linear layer."""

    judgement: Judgement
    case_text: str
    """Sweep text for the call, which `convlab explain` takes."""
    run: Run | None = None
    """The run, if its result has the layer's own shape."""


class Alone(NamedTuple):
    """What happens when one layer is narrow, and all others are in high precision."""

    values: np.ndarray
    """The layer's output."""
    judged: Judged | None
    outputs: Outputs
    overflows_inside: bool = False
    """Whether a value on the way to its output became NaN or infinity."""


class Network(ABC):
    """A model and its input. Layers are numbered in the order in which they run."""

    type_name: str
    """What the narrow model computes in, such as `bfloat16` or `int8`."""
    wide_name: str
    """What the high-precision model computes in."""
    terms = 0
    """How many products its convolutions and linear layers take, once `record` has run."""
    notes: tuple[str, ...] = ()
    keeping_note = ""
    """What to mind when the advice on layers to keep is followed."""

    @abstractmethod
    def record(self) -> tuple[list[LayerInfo], Outputs]:
        """Runs the model in high precision, and keeps each layer's output on disk."""

    @abstractmethod
    def exact(self, layer: int) -> np.ndarray:
        """Returns a layer's recorded output."""

    @abstractmethod
    def run_narrow(self, observe: Observe) -> Outputs:
        """Runs the narrow model layer by layer."""

    @abstractmethod
    def run_keeping(self, kept: Collection[int]) -> Outputs:
        """Runs the narrow model with some layers in high precision."""

    def start_undisturbed(self) -> None:  # noqa: B027
        """Lets the undisturbed run begin beside other work, where that is safe and saves time."""

    @abstractmethod
    def run_undisturbed(self) -> Outputs | None:
        """Runs the narrow model as its user does, if there is such a model."""

    @abstractmethod
    def run_alone(self, layer: int) -> Alone: ...
