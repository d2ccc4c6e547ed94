"""Chooses the mistake that best matches what a kernel computed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convlab.diagnose.mistakes import Mistake, Mistakes, zeros
from convlab.diagnose.sample import Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Cause

# Some variations may meet a second fault.
_LEAST_SHARE = 0.85


class _Fit(NamedTuple):
    """Whether a mistake reproduces the bad elements of a result, and whether it reproduces all."""

    bad_elements: bool
    all_elements: bool


def _fit(sample: Sample, compute: Mistake) -> _Fit | None:
    """Compares a mistake with the kernel's result. Returns None if it does not apply."""
    try:
        other = compute(sample)
    except (ValueError, KeyError):
        return None
    agrees, unknown = sample.agrees(other), np.isnan(other)
    # An element that is barely off would agree with anything near the truth.
    clearly_bad = sample.bad & ~unknown & ~sample.agrees(sample.want)
    is_known = 2 * (sample.bad & unknown).sum() <= sample.bad_count
    gives_bad = clearly_bad.any() and is_known and (agrees | unknown)[sample.bad].all()
    return _Fit(bool(gives_bad), bool(agrees.all()))


class _Support(NamedTuple):
    """The evidence for a mistake. The mistake with the greatest is reported."""

    share: float
    """The share of the failing samples whose bad elements it reproduces."""
    on_all_inputs: bool
    whole: bool
    """Whether it reproduces the correct elements too."""


def matching_mistake(
    samples: Sequence[Sample], other_inputs: Sequence[Sample], mistakes: Mistakes
) -> Finding | None:
    """Returns the mistake that fits the first sample and most others. One case fits many by chance.

    `other_inputs` are runs of the first sample's case, which may pass or fail.
    """
    first, best = samples[0], None
    for words, compute in mistakes:
        support = _support(samples, other_inputs, compute)
        if support and support.share >= _LEAST_SHARE and (best is None or support > best[0]):
            best = support, words, compute
            if support == (1, True, True):
                break
    if best is None:
        return None
    support, words, compute = best
    numbers = {
        "mistake": words,
        "total": first.got.size,
        "off": first.bad_count,
        "given": int(first.agrees(compute(first))[first.bad].sum()),
        "on_some_inputs": not support.on_all_inputs,
    }
    return Finding(Cause.MISTAKE if support.whole else Cause.MISTAKE_IN_PART, numbers)


def _support(
    samples: Sequence[Sample], other_inputs: Sequence[Sample], compute: Mistake
) -> _Support | None:
    first = samples[0]
    first_fit = _fit(first, compute)
    if not first_fit or not first_fit.bad_elements:
        return None
    fits = [(sample, fit) for sample in samples if (fit := _fit(sample, compute))]
    if sum(sample.bad_count for sample, fit in fits if fit.bad_elements) < 3:
        return None
    whole = all(fit.all_elements for _, fit in fits if fit.bad_elements)
    on_all_inputs = True
    for other in other_inputs:
        fit = _fit(other, compute)
        # A mistake that is made only in places is refuted by inputs on which nothing fails.
        on_all_inputs &= bool(fit and (fit.all_elements or (fit.bad_elements and not whole)))
    # Many a mistake gives zeros somewhere, so zeros are put down to one only if all of it fits.
    if compute is not zeros and not first.got[first.bad].any():
        varies = any(sample.got.any() for sample in (*samples, *other_inputs))
        if not (first_fit.all_elements and on_all_inputs and varies):
            return None
    return _Support(sum(fit.bad_elements for _, fit in fits) / len(fits), on_all_inputs, whole)
