"""Explains one result of a kernel that cannot be called, as far as that result allows."""

from contextlib import suppress
from itertools import chain
from typing import NoReturn

from convlab import reference
from convlab.diagnose.cause import matching_mistake
from convlab.diagnose.epilogue_mistakes import known_mistakes
from convlab.diagnose.explanation import Diagnosis
from convlab.diagnose.integer_mistakes import integer_mistakes
from convlab.diagnose.integer_sample import IntegerSample, sample_of
from convlab.diagnose.maxima import miscounted_indices, wrong_maximum
from convlab.diagnose.miscounts import miscount_mistakes
from convlab.diagnose.mistakes import Mistakes
from convlab.diagnose.sample import Sample
from convlab.diagnose.stray_values import misplaced_results, other_function
from convlab.diagnose.value_mistakes import value_mistakes
from convlab.diagnose.where import where
from convlab.findings.finding import Finding
from convlab.judge.evidence import Run


class _NoKernelError(Exception):
    """A search needs another run of the kernel."""


def _refuse_call(_: object) -> NoReturn:
    raise _NoKernelError


def _until_kernel_is_needed(mistakes: Mistakes) -> Mistakes:
    with suppress(_NoKernelError):
        yield from mistakes


def _cause(sample: Sample) -> Finding | None:
    if sample.indices is not None and (sample.got == sample.want).all():
        return miscounted_indices(sample)
    if isinstance(sample, IntegerSample):
        return matching_mistake([sample], [], integer_mistakes(sample))
    fitted = map(_until_kernel_is_needed, (value_mistakes(sample, []), miscount_mistakes(sample)))
    if known := matching_mistake(
        [sample], [], chain(known_mistakes(sample.case, sample.direction), *fitted)
    ):
        return known
    if found := other_function(sample):
        return found
    has_sums = sample.case.operator.has_sums(sample.direction)
    return misplaced_results(sample) if has_sums else wrong_maximum(sample)


def study_result(run: Run) -> Diagnosis:
    sample = sample_of(run, _refuse_call)
    if not sample.bad_count:
        return Diagnosis()
    with reference.quiet():
        place, region = where([sample]) or (None, None)
        return Diagnosis(place, _cause(sample), sample.error_map(region))
