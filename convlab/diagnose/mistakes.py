"""Builds the functions that compute what a kernel would give if it made some mistake."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from convlab.diagnose.sample import Sample
from convlab.problem.case import Case
from convlab.problem.tensors import SHAPED_LIKE

Edit = Callable[[np.ndarray], np.ndarray]
MistakenResult = Callable[[Sample], np.ndarray]
"""Raises ValueError, of which ConvlabError is one, on a sample to which it does not apply."""
Mistakes = Iterator[tuple[str, MistakenResult]]
"""Mistakes, each with the sentence that describes it."""


def editing(role: str, edit: Edit) -> MistakenResult:
    """Returns the mistake of editing an operand, or the result if that is shaped like the operand."""

    def compute(sample: Sample) -> np.ndarray:
        if role == SHAPED_LIKE[sample.direction]:
            return edit(sample.want)
        return sample.reference(**{role: edit(sample.tensors[role])})

    return compute


def only_in(direction: str, mistake: MistakenResult) -> MistakenResult:
    def compute(sample: Sample) -> np.ndarray:
        if sample.direction != direction:
            raise ValueError
        return mistake(sample)

    return compute


def padded_by(pad: Callable[[np.ndarray, Case], np.ndarray]) -> MistakenResult:
    """Returns the mistake of padding the input with the function `pad`."""

    def compute(sample: Sample) -> np.ndarray:
        x = pad(sample.tensors["x"], sample.case)
        return sample.reference(sample.case.replace(size=x.shape[2:], padding=0), x=x)

    return only_in("forward", compute)


def padded_with(**options: Any) -> MistakenResult:
    """Returns the mistake of padding the input with these options of `np.pad`."""
    return padded_by(lambda x, case: np.pad(x, [(0, 0), (0, 0), *case.padding], **options))


def zeros(sample: Sample) -> np.ndarray:
    return np.zeros_like(sample.want)
