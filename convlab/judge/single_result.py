"""Finds, from a single result, terms that were miscounted or an epilogue that was misapplied."""

from collections.abc import Iterator

import numpy as np

from convlab import reference
from convlab.epilogues.activations import activation_of
from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.error_sample import ErrorSample
from convlab.judge.evidence import Run
from convlab.reference.adjoint import factor_gradient
from convlab.reference.workspace import HOST, Array

_LEAST_ELEMENTS = 64
# A bias that is added after the sum was rounded can vanish, at a cost of up to two budgets.
_CLEAR_BUDGETS = 3
_LEAST_CLEAR_ERRORS = 8


def miscounted_part(run: Run) -> Finding | None:
    """Returns the slice of a factor whose terms explain much of the error, if there is one.

    With the error in the result's place, the gradient of a factor says how well the error matches
    the products of each of that factor's elements.
    """
    case, direction = run.case, run.direction
    operator, function = case.operator_in(direction), activation_of(case)
    is_linear = function.only_clamps or direction != "forward"
    if not operator.has_weight or not is_linear or run.size < _LEAST_ELEMENTS:
        return None
    plain, factors = case.linear_part, operator.factors(direction)
    tensors = {name: HOST.read(tensor) for name, tensor in run.tensors.items()}
    with reference.quiet():
        want = reference.assembled(case, direction, tensors)
        linear = np.isfinite(want)
        if direction != "forward":
            tensors["dy"] = reference.gradient_of_sums(HOST, case, direction, tensors)
            plain = plain.replace(channel_scale=False)
        else:
            linear &= (want > function.low) & (want < function.high)
        error = _centred(np.where(linear, HOST.read(run.values) - want, 0))
        for name in factors:
            matches = factor_gradient(plain, direction, name, tensors, error) * tensors[name]
            for part in _best_slices(matches):
                only = np.zeros_like(tensors[name])
                only[part] = tensors[name][part]
                terms = reference.assembled(plain, direction, tensors | {name: only})
                terms = _centred(np.where(linear, terms, 0))
                overlap, energy = (terms * error).sum(), (terms**2).sum()
                enough = np.count_nonzero(terms) >= _LEAST_ELEMENTS
                if enough and _explains(overlap / energy, energy / (error**2).sum()):
                    index = ", ".join(":" if p == slice(None) else str(p) for p in part)
                    times = round(1 + overlap / energy, 1) + 0.0
                    kind = Fault.MISCOUNTED_PART if times else Fault.MISSING_PART
                    return Finding(kind, {"tensor": name, "part": index, "times": times})
    return None


def _explains(factor: float, energy_share: float) -> bool:
    """Says whether a multiple of a slice's products is enough of the error."""
    # On inputs of one sign, a sum's drift resembles a fraction of any slice.
    is_integer = abs(factor - np.round(factor)) < 1 / 8
    return 1 / 4 < abs(factor) < 5 / 2 and factor**2 * energy_share > (0.4 if is_integer else 0.95)


def _centred(values: Array) -> Array:
    """Takes out each channel's mean, in which rounded weights on one-signed inputs look alike."""
    others = tuple(dim for dim in range(values.ndim) if dim != 1)
    means = values.mean(others, keepdims=True)
    return np.where(values != 0, values - means, 0) if values.size > 8 * means.size else values


def _best_slices(matches: Array) -> Iterator[tuple[int | slice, ...]]:
    """Yields the best-matching slice along each axis, and the best tap, filter tap and image row."""
    every = range(matches.ndim)
    choices = [*((dim,) for dim in every), tuple(every[2:]), tuple(every[1:]), (0, 2)]
    for dims in dict.fromkeys(choices):
        sums = matches.sum(tuple(dim for dim in every if dim not in dims))
        if sums.size > 1:
            at = dict(zip(dims, np.unravel_index(abs(sums).argmax(), sums.shape), strict=True))
            yield tuple(int(at[dim]) if dim in at else slice(None) for dim in every)


def misapplied_epilogue(sample: ErrorSample, bias: Array) -> Finding | None:
    """Returns the wrong bias or unasked activation that gives the result. The case has no activation.

    On inputs with a large mean, such an error is no larger than that of coarse arithmetic, but the
    mistake predicts every element to within the budget.
    """
    clear = abs(sample.error) > _CLEAR_BUDGETS * sample.budget
    if clear.sum() < _LEAST_CLEAR_ERRORS:
        return None
    for finding, mistaken in _mistaken_results(sample, bias):
        # A budget grows with its value, and the mistake changes the value.
        growth = abs(mistaken) / np.where(sample.want == 0, np.inf, abs(sample.want))
        if (abs(sample.got - mistaken) <= sample.budget * growth.clip(min=1)).all():
            return finding
    return None


def _mistaken_results(sample: ErrorSample, bias: Array) -> Iterator[tuple[Finding, Array]]:
    want, channels = sample.want, sample.channels
    yield Finding(Fault.UNASKED_RELU), want.clip(min=0)
    yield Finding(Fault.ABSOLUTE_VALUE), abs(want)
    if bias is not None:
        sums = want - bias[channels]
        yield Finding(Fault.MISSING_BIAS, {"channel": None}), sums
        yield Finding(Fault.DOUBLED_BIAS), want + bias[channels]
        for shift in (1, -1):
            yield Finding(Fault.NEIGHBOURS_BIAS), sums + np.roll(bias, shift)[channels]
