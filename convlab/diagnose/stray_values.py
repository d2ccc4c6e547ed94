"""Finds the source of wrong values: the bias, the padding, or other elements of the result."""

import numpy as np

from convlab.diagnose.sample import Sample
from convlab.epilogues.activations import activation_of
from convlab.findings.finding import Element, Finding
from convlab.findings.patterns import Cause
from convlab.problem.tensors import RESULT_NAMES


def wrong_on_zeros(sample: Sample) -> Finding | None:
    """Explains a wrong result for an input of zeros, which should give the bias or zero."""
    case, operand = sample.case, "x" if sample.direction == "forward" else "dy"
    zeros = {operand: 0 * sample.tensors[operand]}
    got, want = sample.run(**zeros), sample.reference(**zeros)
    off = abs(got - want) > 2 * sample.budget + 4 * sample.roundoff * abs(want)
    if not off.any():
        return None
    at = tuple(np.argwhere(off)[0].tolist())
    element = Element(RESULT_NAMES[sample.direction], at, got[at], want[at])
    numbers = {"element": element, "operand": operand}
    if not case.operator.has_sums(sample.direction) and (got == got[at]).all():
        on_negative = sample.run(x=-abs(sample.tensors["x"]))
        if (on_negative == got).all():
            return Finding(Cause.MAXIMUM_STARTS_FROM, {"value": got[at]})
    if case.adds_bias(sample.direction) and not case.residual:
        bias, shown = sample.tensors["bias"], off & (got != 0) & (want != 0)
        if got[at] and np.isin(got[off & (got != 0)], bias).all():
            return Finding(Cause.WRONG_BIAS, {"at": at, "used": int(np.argmax(bias == got[at]))})
        ratios = got[shown] / want[shown]
        # With a single bias, any offset is some multiple of it.
        if len(np.unique(want[shown])) > 1 and activation_of(case).only_clamps:
            if np.allclose(ratios, ratios[0], 1e-2) and not np.isclose(ratios[0], 1, 2e-2):
                return Finding(Cause.BIAS_TIMES, numbers | {"times": ratios[0]})
            if np.allclose(ratios, ratios.round().clip(min=2), atol=0.05):
                return Finding(Cause.BIAS_REPEATED, numbers)
    is_padded = case.operator.windows == "sliding" and min(map(min, case.padding)) >= 0
    if sample.linear_operand == "x" and is_padded:
        ring = np.pad(zeros["x"], [(0, 0), (0, 0), *case.padding], constant_values=1)
        unit = sample.reference(case.replace(size=ring.shape[2:], padding=0), x=ring) - want
        value = float(unit.ravel() @ (got - want).ravel() / ((unit**2).sum() or 1))
        if (abs(want + value * unit - got) <= 4 * sample.budget + 1e-2 * abs(got - want)).all():
            return Finding(Cause.PADDING_VALUE, numbers | {"value": value})
    if sample.direction == "forward" and case.activation != "none":
        # Otherwise it may be the activation that is wrong, on a bias that is right.
        got, want = sample.without_bias(operand, zeros[operand])
        if np.allclose(got, want, 0, 4 * sample.roundoff):
            return None
    return Finding(Cause.ADDS_SOMETHING, numbers)


def other_function(sample: Sample) -> Finding | None:
    """Finds whether the sums are right, and the result is another function of them than it should be."""
    case = sample.case
    if sample.direction != "forward" or case.activation == "none" or sample.bad_count < 16:
        return None
    sums = sample.reference(case.replace(activation="none"))
    order = np.argsort(sums, axis=None)
    errors, bad = (sample.got - sample.want).take(order), sample.bad.take(order)
    # Then an element has nearly the error of the one with the next larger sum.
    is_smooth = abs(np.diff(errors)) < abs(errors[:-1]) / 4
    is_distinct = np.diff(sums.take(order)) > 0
    if (bad[:-1] & is_distinct).sum() < 16 or is_smooth[bad[:-1] & is_distinct].mean() < 0.8:
        return None
    at = tuple(
        map(int, np.unravel_index(order[np.where(bad, abs(errors), 0).argmax()], sums.shape))
    )
    numbers = {
        "activation": case.activation,
        "low": sums[sample.bad].min(),
        "high": sums[sample.bad].max(),
    }
    element = Element("output", at, sample.got[at], sample.want[at])
    return Finding(Cause.OTHER_FUNCTION, numbers | {"sum": sums[at], "element": element})


def misplaced_results(sample: Sample) -> Finding | None:
    """Finds whether the wrong elements hold the true values of other elements."""
    if sample.settings.result_format.is_half or sample.case.operator.selects_largest:
        # Too many values are equal by chance.
        return _other_channel_order(sample)
    got, order = sample.got[sample.bad], np.argsort(sample.want, axis=None)
    ranked = sample.want.take(order)
    above = np.searchsorted(ranked, got).clip(1, len(ranked) - 1)
    nearest = order[above - (abs(ranked[above - 1] - got) < abs(ranked[above] - got))]
    is_near = abs(sample.want.take(nearest) - got) <= sample.budget.take(nearest)
    matches = is_near & ~sample.sums_to_zero.take(nearest)
    # The share of all values that lie within a budget of some true one.
    chance = 2 * sample.budget.sum() / (np.std(ranked) or np.nan)
    if not matches.all() or not min(chance, 1) ** len(np.unique(got)) < 1e-4:
        return None
    at, source = np.argwhere(sample.bad)[0], np.unravel_index(nearest[0], sample.want.shape)
    numbers = {"tensor": RESULT_NAMES[sample.direction], "at": at, "source": source}
    return _other_channel_order(sample) or Finding(Cause.OTHER_OUTPUTS, numbers)


def _other_channel_order(sample: Sample) -> Finding | None:
    if sample.got.ndim < 2:
        return None
    arrays = (sample.got, sample.want, 2 * sample.budget)
    got, want, tolerance = (np.moveaxis(a, 1, 0).reshape(a.shape[1], -1) for a in arrays)
    matches = [np.flatnonzero((abs(one - want) <= tolerance).all(1)).tolist() for one in got]
    order = [found[0] for found in matches if len(found) == 1]
    if sorted(order) != list(range(len(got))) or order == sorted(order):
        return None
    return Finding(Cause.CHANNEL_ORDER, {"order": order[:12]})
