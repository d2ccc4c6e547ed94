"""Measures which inputs a kernel really sums, by running it on one-hot inputs."""

from typing import NamedTuple

import numpy as np

from convlab.diagnose.positions import project
from convlab.diagnose.sample import Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Cause
from convlab.problem.tensors import TensorSpec
from convlab.text.errors import names_text

_MOST_ELEMENTS = 1500


class Jacobian(NamedTuple):
    """The factor of each source element in each result element, as (result, source) matrices."""

    source: TensorSpec
    got: np.ndarray
    want: np.ndarray


def measure_jacobian(sample: Sample) -> Jacobian | None:
    """Returns None if the case is too large, or the kernel does more than leave terms out."""
    operand = sample.linear_operand
    if operand is None or max(sample.tensors[operand].size, sample.got.size // 4) > _MOST_ELEMENTS:
        return None
    data, source = sample.tensors[operand].ravel(), sample.case.operands(sample.settings)[operand]
    got, want = np.empty((2, sample.got.size, data.size))
    for place, one_hot in enumerate(np.eye(data.size)):
        given, true = map(np.ravel, sample.without_bias(operand, one_hot.reshape(source.shape)))
        got[:, place], want[:, place], largest = given, true, abs(true).max()
        if ((abs(given - true) > 2**-6 * largest) & (abs(given) > 1e-5 * largest)).any():
            return None
    got[abs(got) < 1e-5 * abs(want).max()] = 0
    # The matrices count only if they give the result that failed.
    unexplained = (sample.want - sample.got).ravel() - (want - got) @ data
    tolerance = 4 * (sample.budget.ravel() + sample.roundoff * (abs(got) @ abs(data)))
    return Jacobian(source, got, want) if (abs(unexplained) <= tolerance).all() else None


def overwritten_terms(sample: Sample, jacobian: Jacobian) -> Finding | None:
    """Finds whether, of several terms along some axes, only the last or the first is kept."""
    source, got, want = jacobian
    places = np.unravel_index(np.arange(got.shape[1]), source.shape)
    gathers = sample.direction == "forward" and sample.case.operator.windows != "transposed"
    spatial = "taps" if gathers else "overlapping windows"
    orders = {spatial: np.ravel_multi_index(places[2:], source.shape[2:])}
    orders |= {f"{noun}s": along for noun, along in zip(source.axes, places, strict=True)}
    for parts, order in orders.items():
        for which, sign in (("last", 1), ("first", -1)):
            ranks = np.where(want != 0, sign * order, -np.inf)
            kept = (want != 0) & (ranks == ranks.max(1, keepdims=True))
            # Where only two contribute and nothing overlaps, one may simply be left out.
            is_conclusive = parts == "overlapping windows" or len(np.unique(order)) > 2
            if is_conclusive and np.array_equal(kept, got != 0):
                return Finding(Cause.OVERWRITES, {"parts": parts, "which": which})
    return None


def unread_slices(jacobian: Jacobian) -> Finding | None:
    """Finds whether whole slices of the source are never read, while all else is correct."""
    source, got, want = jacobian
    read = np.reshape(got.any(0), source.shape)
    lost = np.reshape(((want != 0) & (got == 0)).any(0), source.shape)
    for dim, noun in enumerate(source.axes):
        unread = project(lost, [dim])
        if unread.any() and read.any() and not (unread & project(read, [dim])).any():
            places = _places_text(noun, np.flatnonzero(unread).tolist())
            return Finding(Cause.NEVER_READS, {"places": places, "operand": source.name})
    return None


def _places_text(noun: str, places: list[int]) -> str:
    if len(places) == 1:
        return f"{noun} {places[0]}"
    if len(places) > 2 and places[-1] - places[0] == len(places) - 1:
        return f"{noun}s {places[0]} to {places[-1]}"
    return f"{noun}s {names_text(places)}"
