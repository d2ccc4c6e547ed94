"""Finds a channel or a tap that a convolution left out or counted twice, from a single result."""

from collections.abc import Iterator

import numpy as np

from convlab import reference
from convlab.epilogues.activations import ACTIVATION_RANGES
from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.evidence import Run
from convlab.reference.adjoint import factor_gradient
from convlab.reference.workspace import HOST, Array

_LEAST_ELEMENTS = 64


def miscounted_part(run: Run) -> Finding | None:
    """Returns the slice of a factor whose terms explain much of the error, if there is one.

    With the error in the result's place, the gradient of a factor says how well the error matches
    the products of each of that factor's elements.
    """
    case, direction = run.grader.case, run.grader.settings.direction
    if not case.operator.has_weight or run.size < _LEAST_ELEMENTS:
        return None
    plain, factors = case.replace(bias=False, activation="none"), case.operator.factors(direction)
    tensors = {name: HOST.read(tensor) for name, tensor in run.tensors.items()}
    with reference.quiet():
        want = reference.assembled(case, direction, tensors)
        linear = np.isfinite(want)
        if direction != "forward":
            tensors["dy"] = reference.gradient_of_sums(HOST, case, tensors)
        elif case.activation != "none":
            low, high = ACTIVATION_RANGES[case.activation]
            linear &= (want > low) & (want < high)
        error = _centred(np.where(linear, HOST.read(run.values) - want, 0))
        for role in factors:
            matches = factor_gradient(case, direction, role, tensors, error) * tensors[role]
            for part in _best_slices(matches):
                only = np.zeros_like(tensors[role])
                only[part] = tensors[role][part]
                terms = reference.assembled(plain, direction, tensors | {role: only})
                terms = _centred(np.where(linear, terms, 0))
                overlap, energy = (terms * error).sum(), (terms**2).sum()
                enough = np.count_nonzero(terms) >= _LEAST_ELEMENTS
                if enough and _explains(overlap / energy, energy / (error**2).sum()):
                    index = ", ".join(":" if p == slice(None) else str(p) for p in part)
                    times = round(1 + overlap / energy, 1) + 0.0
                    kind = Fault.MISCOUNTED_PART if times else Fault.MISSING_PART
                    return Finding(kind, {"tensor": role, "part": index, "times": times})
    return None


def _explains(factor: float, energy_share: float) -> bool:
    """Says whether a multiple of a slice's products is enough of the error."""
    # On inputs of one sign, a sum's drift resembles a fraction of any slice.
    is_whole = abs(factor - np.round(factor)) < 1 / 8
    return 1 / 4 < abs(factor) < 5 / 2 and factor**2 * energy_share > (0.4 if is_whole else 0.95)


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
