"""Confirms a failed probe by halving its operands: rounding shrinks, a misplaced term does not."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor

from convlab.judge.budget import Budget
from convlab.judge.probe import Probe
from convlab.judge.tally import RESULT_NAMES, Element, Tally
from convlab.judge.trial import Inputs, Trial
from convlab.reference import windows
from convlab.reference.pooling import divisors
from convlab.reference.winograd import coefficients

Tensors = dict[str, Tensor]


def confirm(trial: Trial, probe: Probe, inputs: Inputs, tally: Tally) -> str | None:
    """What is wrong, shown on a single term, or None if the error was only rounding."""
    if not trial.can_halve:
        return _unconfirmed(trial, probe, inputs, tally)
    tensors = {role: tensor.contiguous() for role, tensor in inputs.tensors.items()}
    roles = [
        *probe.factors,
        *(["bias"] if trial.case.bias and trial.direction == "forward" else []),
    ]

    def measure(changed: Tensors) -> Tally:
        return trial.measure(trial.placed(changed), probe.budget)

    if trial.case.is_average and tally.worst:
        nearby = tensors | {roles[0]: _near(trial, tensors[roles[0]], tally.worst.at)}
        if (found := measure(nearby)).used > 1:
            tensors, tally = nearby, found
    while role := _fullest(tensors, roles):
        best: tuple[Tally, Tensors] | None = None
        for half in _halves(tensors[role], signs=trial.case.activation != "none"):
            found = measure(tensors | {role: half})
            if best is None or found.used > best[0].used:
                best = found, tensors | {role: half}
            if found.used > max(1, tally.used / 2):
                break
        if best is None or best[0].used <= 1:
            return None
        tally, tensors = best
    for role in reversed(roles):
        emptied = tensors | {role: torch.zeros_like(tensors[role])}
        if (found := measure(emptied)).used > 1:
            tensors, tally = emptied, found
    finding = _finding(trial, probe, {role: tensors[role] for role in roles}, tally.worst)
    if finding is None:
        return None
    # Misplaced terms are still whole. A transform that has lost its bits leaves fractions.
    whole = not trial.case.is_conv or is_whole(trial.run(trial.placed(tensors)).values, probe)
    return f"{'other terms' if whole else 'precision lost'}: {finding}"


def _unconfirmed(trial: Trial, probe: Probe, inputs: Inputs, tally: Tally) -> str | None:
    """Without halving: errors that are whole units, or that no coarse format could make."""
    outcome = trial.run(inputs)
    if probe.whole:
        # A half-precision accumulator also gives whole errors, once its sums pass 256.
        exact = replace(probe.budget, per_value=1 / 32, exact_up_to=128 * probe.unit)
        tally = trial.tally(inputs, outcome, exact)
        proven = trial.case.is_max or is_whole(outcome.values, probe)
    else:
        tally, proven = trial.tally(inputs, outcome, Budget(1 / 256, 1 / 32, 2**-20)), True
    if proven and tally.worst and tally.used > 1:
        return f"other terms: on the probe, {tally.worst.sentence(RESULT_NAMES[trial.direction])}"
    return None


def is_whole(values: Tensor, probe: Probe) -> bool:
    return not (values / probe.unit).frac().any()


def _fullest(tensors: Tensors, roles: list[str]) -> str | None:
    """The operand with the most elements left, while one has more than one."""
    count, role = max((int(tensors[role].count_nonzero()), role) for role in roles)
    return role if count > 1 else None


def _halves(tensor: Tensor, signs: bool) -> Iterator[Tensor]:
    """With `signs`, also negated: an activation may hide a term of one sign."""
    flat = tensor.flatten()
    places = flat.nonzero()
    middle = int(places[len(places) // 2])
    for sign in (1, -1) if signs else (1,):
        for cleared in (slice(middle, None), slice(middle)):
            half = flat * sign
            half[cleared] = 0
            yield half.view(tensor.shape)


def _near(trial: Trial, tensor: Tensor, at: tuple[int, ...]) -> Tensor:
    """Only the elements that one element of an average's result rightly depends on."""
    spots = [range(place, place + 1) for place in at]
    if trial.direction == "forward":
        box = [part.ins for part in map(windows.reading, trial.case.axes, spots[2:])]
    else:
        box = [part.outs for part in map(windows.read_by, trial.case.axes, spots[2:])]
    kept, where = torch.zeros_like(tensor), windows.index(*spots[:2], *box)
    kept[where] = tensor[where]
    return kept


def _finding(trial: Trial, probe: Probe, operands: Tensors, worst: Element | None) -> str | None:
    if worst is None:
        return None
    left = {
        role: (tensor.nonzero()[0].tolist(), float(tensor.sum()))
        for role, tensor in operands.items()
        if tensor.any()
    }
    given = " and ".join(f"{role}{at} = {value:g}" for role, (at, value) in left.items())
    evidence = f"with {'only ' + given if left else 'all inputs 0'}, "
    evidence += worst.sentence(RESULT_NAMES[trial.direction])
    error = abs(worst.got - worst.want)
    factors = [left[role][1] if role in left else 0 for role in probe.factors]
    term = abs(prod(factors))
    if probe.whole:
        return evidence if error >= 0.45 * term else None
    if trial.case.is_average:
        smallest = 1 / prod(int(divisors(a, trial.case.count_pad).max()) for a in trial.case.axes)
        coarse = 1 / 64
    else:
        entries = np.abs(coefficients(trial.case))
        smallest, coarse = entries[entries > 0].min(), 1 / 16
    share = error / (max(abs(worst.want), term * smallest) or 1 / 4)
    if share > coarse or (trial.case.is_average and _whole_divisor(trial, term, worst, share)):
        return evidence
    return None


def _whole_divisor(trial: Trial, term: float, worst: Element, share: float) -> bool:
    """Whether a slightly wrong mean is, to the dtype's precision, the mean over another count."""
    roundoff = trial.settings.format.roundoff
    if not worst.got or share <= 8 * roundoff:
        return False
    divisor = term / abs(worst.got)
    return abs(divisor - round(divisor)) <= 3 * roundoff * divisor
