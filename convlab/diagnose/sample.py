"""One failing run, held whole in NumPy, as the diagnosis sees it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convlab.problem.case import Case
from convlab.problem.settings import Settings

LINES = {"depth": "slice", "height": "row", "width": "column"}
"""What one place along each axis is called."""


@dataclass(frozen=True)
class Sample:
    case: Case
    settings: Settings
    tensors: dict[str, np.ndarray]
    got: np.ndarray
    want: np.ndarray
    budget: np.ndarray
    bad: np.ndarray
    """Which elements are past their budget, or have a wrong index."""
    indices: np.ndarray | None = None

    @property
    def direction(self) -> str:
        return self.settings.direction

    @property
    def bias(self) -> np.ndarray | float:
        """What is added to each sum, shaped to broadcast over the result."""
        if not self.case.adds_bias(self.direction):
            return 0.0
        return self.tensors["bias"].reshape(-1, *(1,) * self.case.rank)

    @cached_property
    def idle(self) -> np.ndarray:
        """Where the terms add up to nothing: on padding or zeros, or where no window reaches."""
        return np.asarray((self.want == 0) | np.isinf(self.want) | (self.want == self.bias))

    @cached_property
    def live(self) -> np.ndarray:
        """Where the fault could show."""
        return np.asarray(self.bad | ~self.idle)

    def agrees(self, other: np.ndarray) -> np.ndarray:
        """Where the kernel's result is another answer, rounding aside."""
        roundoff = self.settings.format.roundoff
        room = 2 * (self.budget + roundoff * abs(other))
        if not self.case.operator.has_sums(self.direction):
            room = 4 * roundoff * abs(other) + 1e-30
        near = abs(self.got - other) <= np.nan_to_num(room, posinf=0)
        return np.asarray(near | (self.got == other))

    @cached_property
    def count(self) -> int:
        return int(self.bad.sum())

    def with_tensors(self, tensors: dict[str, np.ndarray]) -> "Sample":
        return replace(self, tensors=self.tensors | tensors)


CallKernel = Callable[[dict[str, np.ndarray]], np.ndarray]
"""Calls the kernel on other values of a sample's inputs."""
