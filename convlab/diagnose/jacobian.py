"""Measures which inputs a kernel really sums, by running it on one-hot inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from convlab.diagnose.positions import project
from convlab.diagnose.sample import CallKernel, Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Cause
from convlab.findings.text import names_text
from convlab.problem.tensors import TensorSpec

_MOST_ELEMENTS = 1500


@dataclass(frozen=True)
class Jacobian:
    """The factor of each source element in each result element, as (result, source) matrices."""

    sample: Sample
    role: str
    got: np.ndarray
    want: np.ndarray

    @classmethod
    def measured(cls, sample: Sample, run: CallKernel) -> "Jacobian | None":
        """Measures the matrices, unless they are too large or do more than leave terms out."""
        role = sample.linear_operand
        if role is None or max(sample.tensors[role].size, sample.got.size // 4) > _MOST_ELEMENTS:
            return None
        data = sample.tensors[role]
        got, want = np.empty((2, sample.got.size, data.size))
        for place, one_hot in enumerate(np.eye(data.size)):
            results = sample.run_without_bias(run, **{role: one_hot.reshape(data.shape)})
            got[:, place], want[:, place] = map(np.ravel, results)
            largest = abs(want[:, place]).max()
            off = abs(got[:, place] - want[:, place]) > 2**-6 * largest
            if (off & (abs(got[:, place]) > 1e-5 * largest)).any():
                return None
        got[abs(got) < 1e-5 * abs(want).max()] = 0
        # The matrices count only if they give the result that failed.
        missing, sizes = (m @ v.ravel() for m, v in ((want - got, data), (abs(got), abs(data))))
        tolerance = 4 * (sample.budget.ravel() + sample.roundoff * sizes)
        explains = (abs((sample.want - sample.got).ravel() - missing) <= tolerance).all()
        return cls(sample, role, got, want) if explains else None

    @property
    def source(self) -> TensorSpec:
        return self.sample.case.operands(self.sample.settings)[self.role]

    def overwritten(self) -> Finding | None:
        """Finds whether, of several terms along some axes, only the last or the first is kept."""
        shape, nouns, sample = self.source.shape, self.source.axes, self.sample
        places = np.unravel_index(np.arange(prod(shape)), shape)
        gathers = sample.direction == "forward" and sample.case.operator.windows != "transposed"
        spatial = "taps" if gathers else "overlapping windows"
        orders = {spatial: np.ravel_multi_index(places[2:], shape[2:])}
        orders |= {f"{noun}s": along for noun, along in zip(nouns, places, strict=True)}
        is_term = self.want != 0
        for parts, order in orders.items():
            for which, sign in (("last", 1), ("first", -1)):
                ranks = np.where(is_term, sign * order, -np.inf)
                kept = is_term & (ranks == ranks.max(1, keepdims=True))
                # Where only two contribute and nothing overlaps, one may simply be left out.
                is_conclusive = parts == "overlapping windows" or len(np.unique(order)) > 2
                if is_conclusive and np.array_equal(kept, self.got != 0):
                    return Finding(Cause.OVERWRITES, {"parts": parts, "which": which})
        return None

    def never_read(self) -> Finding | None:
        """Finds whether whole slices of the source are never read, while all else is correct."""
        read = np.asarray(self.got.any(0)).reshape(self.source.shape)
        lost = np.asarray(((self.want != 0) & (self.got == 0)).any(0)).reshape(self.source.shape)
        for dim, noun in enumerate(self.source.axes):
            lost_slices = project(lost, [dim])
            if lost_slices.any() and read.any() and not (lost_slices & project(read, [dim])).any():
                places = _places_text(noun, np.flatnonzero(lost_slices).tolist())
                return Finding(Cause.NEVER_READS, {"places": places, "role": self.role})
        return None


def _places_text(noun: str, places: Sequence[int]) -> str:
    if len(places) == 1:
        return f"{noun} {places[0]}"
    if len(places) > 2 and places[-1] - places[0] == len(places) - 1:
        return f"{noun}s {places[0]} to {places[-1]}"
    return f"{noun}s {names_text(places)}"
