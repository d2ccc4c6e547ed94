"""Runs a failing case, and variations of it, for `where` and `cause` to look at."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from convlab.case import Case
from convlab.diagnose.cause import cause, precision
from convlab.diagnose.sample import Finding, Sample
from convlab.diagnose.where import where
from convlab.errors import ConvlabError
from convlab.judge.decide import examine
from convlab.judge.tally import Graded
from convlab.judge.trial import Inputs, Trial
from convlab.reference.workspace import HOST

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


def study(trial: Trial, vary: bool) -> tuple[Finding | None, Finding | None]:
    """Where it fails, and what it computed instead."""
    judgement, inputs = examine(trial)
    first = sampled(trial, inputs)
    message = judgement.message
    rule = Finding(message[0].upper() + message[1:]) if message.startswith(_RULES) else None
    if first is None or not first.count:
        return None, rule
    if judgement.verdict == "imprecise":
        return where([first]), rule or precision(first)
    samples = [first]
    for case in _variations(trial.case) if vary else ():
        # A kernel may decline or mishandle a shape that the user never asked of it.
        with suppress(Exception):
            other = Trial(case, trial.settings, trial.kernel, pulse=trial.pulse)
            sample = sampled(other, other.draw(inputs.recipes or trial.settings.fill))
            if sample and sample.count:
                samples.append(sample)
    # A variation may have met a second fault, which would hide the first one's pattern.
    place = where(samples) or where(samples[:1])
    found = rule or cause(samples) or cause(samples[:1])
    if found is None and judgement.message.startswith("precision lost"):
        found = Finding(
            "It sums the right terms with so few bits that the answer is lost",
            judgement.message.partition(": ")[2],
        )
    return place, found
