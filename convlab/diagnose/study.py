"""Runs a failing case, and variations of it, to find where and why it fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import torch

from convlab import reference
from convlab.diagnose.cause import matching_mistake
from convlab.diagnose.epilogue_mistakes import known_mistakes
from convlab.diagnose.explanation import Diagnosis
from convlab.diagnose.integer_mistakes import integer_mistakes
from convlab.diagnose.integer_sample import IntegerSample, sample_of
from convlab.diagnose.jacobian import measure_jacobian, overwritten_terms, unread_slices
from convlab.diagnose.maxima import miscounted_indices, wrong_maximum
from convlab.diagnose.miscounts import miscount_mistakes
from convlab.diagnose.nearby import group_fields
from convlab.diagnose.sample import Sample
from convlab.diagnose.shrink import Changes
from convlab.diagnose.stray_values import misplaced_results, other_function, wrong_on_zeros
from convlab.diagnose.terms import trace_worst_element
from convlab.diagnose.value_mistakes import value_mistakes
from convlab.diagnose.where import where
from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Fault, Imprecision
from convlab.findings.patterns import Cause
from convlab.findings.violation import ViolationError
from convlab.judge.decide import decide_with_inputs
from convlab.judge.input_plan import InputPlan
from convlab.judge.inputs import Inputs
from convlab.judge.integers.plan import IntegerPlan
from convlab.judge.recipes import InputSet
from convlab.judge.trial import Trial
from convlab.kernels.layout import torch_dtype
from convlab.problem.case import Case
from convlab.reference.workspace import HOST
from convlab.text.errors import ConvlabError

# Growth of (batch, channels of a group, each axis). Varied remainders tell a tile from a border.
_GROWTH = ((1, 1, 1), (0, 2, 2), (2, 5, 7), (0, 8, 13), (1, 11, 20), (0, 14, 27))
_MOST_TERMS = 30_000_000
# The judge has found these on its further inputs, and its sentence names a kind of cause.
_DEPEND_ON_VALUES = (
    *(Fault.WRONG_ON_LARGE_VALUES, Fault.WRONG_ON_SMALL_VALUES, Fault.WRONG_ON_OTHER_SIZES),
    *(Fault.WRONG_ON_SOME_VALUES, Fault.STALLED_SUM, Fault.LOST_ON_ONE_SIGN),
)
# These are found with one operand set to zero, whatever its fill was.
_FOUND_ON_ZEROS = (Cause.BIAS_TIMES, Cause.BIAS_REPEATED, Cause.PADDING_VALUE, Cause.ADDS_SOMETHING)


def _sample(trial: Trial, inputs: Inputs) -> Sample | None:
    """Runs the kernel and grades it. Returns None if its result has the wrong form."""
    outcome = trial.result(inputs)
    if outcome is None:
        return None
    return sample_of(trial.references.as_run(inputs, outcome), partial(_call_kernel, trial))


def _larger(case: Case) -> Iterator[Changes]:
    steps = (1,) * case.rank if case.operator.windows == "transposed" else case.stride
    counts = {"channels", "out_channels"}.intersection(case.operator.fields)
    for batch, channels, size in _GROWTH:
        # Sizes and counts grow separately, since a fault may need the other to stay as it is.
        yield {"size": [n + size * s for n, s in zip(case.size, steps, strict=True)]}
        wider = {name: getattr(case, name) + channels * case.groups for name in counts}
        yield {"batch": case.batch + batch, **wider}


def _smaller(case: Case) -> Iterator[Changes]:
    for batch, side in ((3, 12), (3, 7), (1, 5)):
        axes = zip(case.size, case.axes, strict=True)
        size = [min(n, max(side, axis.span + axis.stride)) for n, axis in axes]
        yield {"batch": min(case.batch, batch), "size": size}


def _larger_stride_groups_or_padding(case: Case) -> Iterator[Changes]:
    """Yields changes after which two mistakes that agree on the case can differ."""
    for more in (1, 2):
        if case.operator.windows in ("sliding", "transposed"):
            yield {"stride": [step + more for step in case.stride]}
        if case.groups > 1:
            yield group_fields(case.fields(), case.groups + more)
        if any(map(any, case.padding)):
            yield {"padding": [[p + more if p > 0 else p for p in pair] for pair in case.padding]}


def _variations(case: Case, changes: Callable[[Case], Iterator[Changes]]) -> Iterator[Case]:
    for change in changes(case):
        with suppress(ConvlabError):
            yield case.replace(**change)


def _failing_samples(trial: Trial, inputs: Inputs, cases: Iterable[Case]) -> Iterator[Sample]:
    for case in cases:
        # A kernel may decline or mishandle a shape that the user never asked of it.
        with suppress(Exception):
            other = Trial(case, trial.settings, trial.kernel, heartbeat=trial.heartbeat)
            sample = _sample(other, other.inputs.draw(inputs.drawn_from))
            if sample and sample.bad_count:
                yield sample


def _call_kernel(trial: Trial, arrays: dict[str, np.ndarray]) -> np.ndarray:
    specs, device = trial.inputs.specs, trial.device
    tensors = {n: torch.from_numpy(a).to(device, torch_dtype(specs[n])) for n, a in arrays.items()}
    return HOST.read(trial.run(trial.inputs.prepare(tensors)).values)


def _lost_terms(trial: Trial, inputs: Inputs, first: Sample, vary: bool) -> Finding | None:
    """Finds lost terms in the Jacobian. A smaller case may serve for a claim that names no index."""
    smaller = _failing_samples(trial, inputs, _variations(trial.case, _smaller) if vary else ())
    for sample in chain([first], smaller):
        if jacobian := measure_jacobian(sample):
            overwritten = overwritten_terms(sample, jacobian)
            return overwritten or (unread_slices(jacobian) if sample is first else None)
    return None


def _on_other_inputs(trial: Trial, source: InputSet) -> Iterator[Sample]:
    """Yields runs of the same case on random inputs, and on larger and smaller ones."""
    if trial.settings.is_quantized:
        sets = (
            one
            for one in islice(IntegerPlan(trial.case, trial.settings).all_sets(), 3)
            if one != source
        )
        yield from filter(None, (_sample(trial, trial.inputs.draw(one)) for one in sets))
        return
    further = InputPlan(trial.case, trial.settings)
    signed = source.with_fills("signed", **dict.fromkeys(source.recipes, "uniform"))
    roles = (further.factors[0], "bias") if trial.direction == "forward" else further.factors[:1]
    scaled = [signed.scaled(f"{factor}", dict.fromkeys(roles, factor)) for factor in (1 / 2, 2)]
    for inputs in (further.base, signed, *scaled):
        is_new = inputs.recipes != source.recipes
        sample = _sample(trial, trial.inputs.draw(inputs)) if is_new else None
        if sample and np.isfinite(sample.got[np.isfinite(sample.want)]).all():
            yield sample


def _cause(trial: Trial, inputs: Inputs, samples: list[Sample], vary: bool) -> Finding | None:
    """Tries the known mistakes, and then measures what the kernel does with single inputs."""
    first, source = samples[0], inputs.drawn_from or trial.inputs.main
    if first.indices is not None and (first.got == first.want).all():
        return miscounted_indices(first)
    others = list(_on_other_inputs(trial, source))
    if isinstance(first, IntegerSample):
        return matching_mistake(samples, others, integer_mistakes(first))
    fitted = chain(value_mistakes(first, others), miscount_mistakes(first))
    known = matching_mistake(
        samples, others, chain(known_mistakes(first.case, first.direction), fitted)
    )
    is_random = all(recipe.fill == "uniform" for recipe in source.recipes.values())
    if known and known.kind is Cause.MISTAKE_IN_PART and is_random and first.got[first.bad].any():
        # Terms that are stored over each other look like taps that are left out.
        stored = _lost_terms(trial, inputs, first, vary)
        return stored if stored and stored.kind is Cause.OVERWRITES else known
    if found := known or other_function(first):
        return found
    if found := wrong_on_zeros(first):
        return replace(found, numbers={**found.numbers, "on_some_inputs": False})
    if not is_random:
        return None
    if not trial.case.operator.has_sums(trial.direction):
        return wrong_maximum(first)
    operand = first.linear_operand
    traced = trace_worst_element(first, operand) if operand else None
    if traced and traced.kind is Cause.WRONG_INDEX:
        return traced
    return misplaced_results(first) or _lost_terms(trial, inputs, first, vary) or traced


def study(trial: Trial, others: Sequence[Case] | None) -> Diagnosis:
    """Returns where and why a kernel fails. `others` fail alike; None forbids varying the case."""
    judgement, inputs = decide_with_inputs(trial)
    judged = judgement.findings[0] if judgement.findings and not judgement.passed else None
    kind = judged.kind if judged else None
    if kind is BrokenRule.USES_EARLIER_CALL:
        # Its errors lie wherever the two calls differ, and it would keep a variation's inputs too.
        return Diagnosis(cause=judged)
    base = (IntegerPlan if trial.settings.is_quantized else InputPlan)(
        trial.case, trial.settings
    ).base
    first = None
    if isinstance(kind, Fault) and kind not in _DEPEND_ON_VALUES:
        # Random inputs tell mistakes apart that agree on zeros, ones or small integers.
        first = _sample(trial, plain := trial.inputs.draw(base))
        inputs, first = (plain, first) if first and first.bad_count else (inputs, None)
    first = first or _sample(trial, inputs)
    names_cause = isinstance(kind, BrokenRule | Imprecision) or kind is Fault.OTHER_SCHEME
    names_inputs = kind in (*_DEPEND_ON_VALUES, Fault.DEPENDS_ON_SIGN)
    fallback = judged if names_cause or names_inputs else None
    if first is None or not first.bad_count:
        return Diagnosis(cause=fallback)
    near = [first]
    far: list[Sample] = []
    if others is not None and not isinstance(kind, Imprecision):
        most = max(_MOST_TERMS, 2 * trial.case.terms)
        larger = (case for case in _variations(trial.case, _larger) if case.terms <= most)
        near += _failing_samples(trial, inputs, larger)
        cases = [*others, *_variations(trial.case, _larger_stride_groups_or_padding)]
        far += _failing_samples(trial, inputs, cases)
    found = None
    with reference.quiet():
        # A variation may have met a second fault, which would hide the first one's pattern.
        # Under `fill = special` the errors lie wherever chance has put a NaN.
        by_chance = trial.settings.fill == "special" and trial.inputs.is_main(inputs)
        place = None if by_chance else where(near + far) or where(near)
        # A kernel may decline or mishandle inputs that no check has asked of it.
        with suppress(ViolationError, NotImplementedError):
            found = None if names_cause else _cause(trial, inputs, near + far, others is not None)

    def with_inputs(finding: Finding | None) -> Finding | None:
        source = inputs.drawn_from
        if finding is None or source is None or trial.inputs.is_main(inputs):
            return finding
        zeroed = finding.numbers["operand"] if finding.kind in _FOUND_ON_ZEROS else None
        fills = {name: fill for name, fill in source.fills.items() if name != zeroed}
        numbers = {"on_some_inputs": source != base, **finding.numbers}
        return replace(finding, numbers=numbers, inputs=fills)

    located, region = place or (None, None)
    return Diagnosis(with_inputs(located), with_inputs(found) or fallback, first.error_map(region))
