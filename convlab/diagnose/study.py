"""Runs a failing case, and variations of it, for `where` and `cause` to look at."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from convlab import reference
from convlab.backends.protocol.call import ViolationError
from convlab.case import Case
from convlab.diagnose.cause import cause
from convlab.diagnose.precision import precision
from convlab.diagnose.sample import Finding, Sample
from convlab.diagnose.where import where
from convlab.diagnose.wiring import traced
from convlab.errors import ConvlabError
from convlab.judge.decide import examine
from convlab.judge.inputs import Recipe
from convlab.judge.tally import Graded
from convlab.judge.trial import Inputs, Trial
from convlab.reference.workspace import HOST
from convlab.units import shape_text

# Growth of (batch, channels of a group, each axis). Unlike remainders tell a tile from a border.
_GROWTH = ((1, 1, 1), (0, 2, 2), (2, 5, 7), (0, 8, 13), (1, 11, 20), (0, 14, 27))
_MOST_TERMS = 30_000_000
# How the message starts when a guard has named the cause already.
_RULES = ("it ", "its ", "tied", "another shape", "another dtype", "the indices", "the kernel")


def sampled(trial: Trial, inputs: Inputs) -> Sample | None:
    """None if the kernel gives no result of the right form."""
    outcome = trial.result(inputs)
    if outcome is None:
        return None
    shape = trial.case.result_shape(trial.direction)
    want, budget, bad = np.empty(shape), np.zeros(shape), np.empty(shape, bool)

    def watch(graded: Graded) -> None:
        at, host = graded.block.index, trial.ws.to_host
        want[at], bad[at] = host(graded.want), host(graded.used > 1)
        if graded.block.norm is not None:
            budget[at] = host(trial.budget.of(graded.block, graded.want))
        if graded.bad_indices is not None:
            bad[at] |= host(graded.bad_indices)

    trial.tally(inputs, outcome, watch=watch)
    tensors = {role: HOST.read(tensor) for role, tensor in inputs.tensors.items()}
    indices = None if outcome.indices is None else HOST.peek(outcome.indices)
    return Sample(
        trial.case, trial.settings, tensors, HOST.read(outcome.values), want, budget, bad, indices
    )


def _variations(case: Case) -> Iterator[Case]:
    for batch, channels, size in _GROWTH:
        changes = {
            "batch": case.batch + batch,
            "size": [
                n + size * (1 if case.op == "conv_transpose" else s)
                for n, s in zip(case.size, case.stride, strict=True)
            ],
            "channels": case.channels + channels * case.groups,
        }
        if case.is_conv:
            changes["out_channels"] = case.out_channels + channels * case.groups
        # Each alone, since a fault may need the other to stay as it is.
        for names in (("size",), ("batch", "channels", "out_channels")):
            with suppress(ConvlabError):
                other = case.replace(**{name: changes[name] for name in names if name in changes})
                if other.terms <= max(_MOST_TERMS, 2 * case.terms):
                    yield other


def _bolder(case: Case) -> Iterator[Case]:
    """More of what the case has already, so that two mistakes that agree on it can differ."""
    changes: list[dict[str, Any]] = []
    for more in (1, 2):
        if case.kernel and case.op != "winograd_output":
            changes.append({"stride": [step + more for step in case.stride]})
        if case.groups > 1:
            groups = case.groups + more
            each = {"channels": case.channels, "out_channels": case.out_channels}
            changes.append(
                {"groups": groups} | {n: v // case.groups * groups for n, v in each.items()}
            )
        if any(map(any, case.padding)):
            changes.append(
                {"padding": [[p + more * (p > 0) for p in pair] for pair in case.padding]}
            )
    for change in changes:
        with suppress(ConvlabError):
            yield case.replace(**change)


def _failing(trial: Trial, inputs: Inputs, cases: Iterable[Case]) -> Iterator[Sample]:
    for case in cases:
        # A kernel may decline or mishandle a shape that the user never asked of it.
        with suppress(Exception):
            other = Trial(case, trial.settings, trial.kernel, pulse=trial.pulse)
            sample = sampled(other, other.draw(inputs.recipes or trial.settings.fill))
            if sample and sample.count:
                yield sample


def _traced(trial: Trial, inputs: Inputs, first: Sample) -> Finding | None:
    """On the example or, if that is too large to trace, on a smaller case that fails."""
    case, smaller = trial.case, []
    for batch, side in ((2, 12), (2, 7), (1, 5)):
        with suppress(ConvlabError):
            size = [
                min(n, max(side, a.span + a.stride))
                for n, a in zip(case.size, case.axes, strict=True)
            ]
            smaller.append(case.replace(batch=min(case.batch, batch), size=size))
    for sample in chain([first], _failing(trial, inputs, smaller)):
        other = Trial(sample.case, trial.settings, trial.kernel, pulse=trial.pulse)

        def run(arrays: dict[str, np.ndarray], other: Trial = other) -> np.ndarray:
            tensors = {
                n: torch.from_numpy(a).to(other.device, other.dtype) for n, a in arrays.items()
            }
            return HOST.read(other.run(other.placed(tensors)).values)

        with suppress(ViolationError), reference.quiet():
            if found := traced(sample, run):
                at = f", at size {shape_text(sample.case.size)}" * (sample is not first)
                return replace(found, evidence=found.evidence + at)
    return None


def study(trial: Trial, others: Sequence[Case] | None) -> tuple[Finding | None, Finding | None]:
    """Where it fails, and what it computed instead. With no `others` that fail, it is not varied."""
    judgement, inputs = examine(trial)
    first, message = sampled(trial, inputs), judgement.message
    rule = Finding(message[0].upper() + message[1:]) if message.startswith(_RULES) else None
    if first is None or not first.count:
        return None, rule
    if judgement.verdict == "imprecise":
        return where([first]), rule or precision(first)
    near = [first]
    far: list[Sample] = []
    if others is not None:
        near += _failing(trial, inputs, _variations(trial.case))
        far += _failing(trial, inputs, [*others, *_bolder(trial.case)])
    # A variation may have met a second fault, which would hide the first one's pattern.
    place = where(near + far) or where(near)
    found = rule or cause(near + far)
    if found is None and message.startswith("precision lost"):
        claim = "It sums the right terms with so few bits that the answer is lost"
        found = Finding(claim, message.partition(": ")[2])
    if found is None or found.claim.startswith("Where it fails, it leaves out"):
        measured = _traced(trial, inputs, first)
        found = measured if not found or (measured and "stores" in measured.claim) else found
    fill = (inputs.recipes or {}).get("x", Recipe("")).fill
    if trial.is_own(inputs) or fill not in ("negative", "positive", "rising", "falling"):
        return place, found
    return _on(fill, place), _on(fill, found)


def _on(fill: str, found: Finding | None) -> Finding | None:
    return found and replace(
        found, claim=f"On {fill} inputs, {found.claim[0].lower()}{found.claim[1:]}"
    )
