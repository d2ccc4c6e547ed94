"""Traces one wrong element to the inputs that it really sums, by bisection. It works at any size."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from convlab import reference
from convlab.diagnose.sample import Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Cause
from convlab.problem.tensors import RESULT_NAMES
from convlab.reference.adjoint import factor_gradient

_MOST_TERMS = 6


class _Term(NamedTuple):
    """One input element, and its factor in the traced element as measured and as it should be."""

    source: tuple[int, ...]
    got: float
    want: float


class _Trace(NamedTuple):
    """The element `at` of a result, as a function of the operand `operand`."""

    sample: Sample
    operand: str
    at: tuple[int, ...]

    def values(self, data: np.ndarray) -> tuple[float, float]:
        """Returns the traced element as the kernel gives it and as it should be, with no bias."""
        got, want = self.sample.without_bias(self.operand, data)
        return got[self.at], want[self.at]

    def wrong_terms(self, data: np.ndarray, start: int, stop: int) -> Iterator[_Term]:
        """Yields each element in a flat range of `data` whose share of the traced one is wrong."""
        sample, kept = self.sample, np.zeros(data.size)
        kept[start:stop] = data.ravel()[start:stop]
        got, want = self.values(kept.reshape(data.shape))
        if abs(got - want) <= 2 * sample.budget[self.at] + 4 * sample.roundoff * abs(want):
            return
        if stop - start == 1:
            source = tuple(map(int, np.unravel_index(start, data.shape)))
            yield _Term(source, got / (data[source] or np.nan), want / (data[source] or np.nan))
            return
        middle = (start + stop) // 2
        yield from self.wrong_terms(data, start, middle)
        yield from self.wrong_terms(data, middle, stop)


def trace_worst_element(sample: Sample, operand: str) -> Finding | None:
    """Finds the wrong terms of the worst element. The result must be linear in `operand`."""
    errors = np.where(sample.bad, abs(sample.got - sample.want), 0)
    if not np.isfinite(errors).all():
        return None
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    trace, data = _Trace(sample, operand, at), sample.tensors[operand]
    terms = list(islice(trace.wrong_terms(data, 0, data.size), _MOST_TERMS))
    if not terms or not all(_is_linear(trace, term) for term in terms):
        return None
    names = [f"{operand}{list(term.source)}" for term in terms]
    numbers = {"result": f"{RESULT_NAMES[sample.direction]}{list(at)}", "source": names[0]}
    is_complete = len(terms) < _MOST_TERMS
    # What is left after these terms are accounted for is rounding, or else the fault is no sum.
    explained = sum((term.got - term.want) * data[term.source] for term in terms)
    error = sample.got[at] - sample.want[at]
    if is_complete and abs(error - explained) > abs(error) / 8 + 4 * sample.budget[at]:
        return None
    floor = 1e-5 * max(max(abs(term.got), abs(term.want)) for term in terms)
    lacks_all = all(abs(term.got) <= floor for term in terms)
    extra = next((term for term in terms if not term.want and abs(term.got) > floor), None)
    if lacks_all and not is_complete:
        # The terms that are missing may have been replaced by others further on.
        others = np.where(_true_terms(trace), 0, data)
        extra = next(trace.wrong_terms(others, 0, data.size), None)
    if extra:
        numbers["source"] = f"{operand}{list(extra.source)}"
        is_max = sample.case.operator.selects_largest
        if (is_max or sample.case.activation != "none") and _true_terms(trace)[extra.source]:
            kind = Cause.GRADIENT_MISROUTED if is_max else Cause.GRADIENT_NOT_STOPPED
            return Finding(kind, numbers)
        return Finding(Cause.READS_ELSEWHERE, numbers | {"place": _origin(trace, extra)})
    if lacks_all:
        return Finding(Cause.LEAVES_OUT, numbers | {"sources": (names, is_complete)})
    term = next(term for term in terms if abs(term.got) > floor)
    return _wrong_factor(trace, terms, term, numbers | {"source": f"{operand}{list(term.source)}"})


def _is_linear(trace: _Trace, term: _Term) -> bool:
    """Says whether a term keeps its factor on other values, as a term that is indexed wrongly does."""
    data = np.zeros_like(trace.sample.tensors[trace.operand])
    for value in (1.0, -0.5):
        data[term.source] = value
        size = max(abs(term.got), abs(term.want))
        if not abs(trace.values(data)[0] / value - term.got) <= size / 32:
            return False
    return True


def _true_terms(trace: _Trace) -> np.ndarray:
    """Marks the input elements that are terms of the traced element."""
    sample, one = trace.sample, np.zeros_like(trace.sample.want)
    one[trace.at] = 1
    if not sample.case.operator.is_linear:
        # Any window that holds the element may send it a gradient.
        return reference.assembled(sample.case, "forward", {"x": one}) == 1
    positive = {name: abs(tensor) + 1 for name, tensor in sample.tensors.items()}
    return factor_gradient(sample.case, sample.direction, trace.operand, positive, one) != 0


def _origin(trace: _Trace, term: _Term) -> str:
    """Names where a stray term lies, by the outermost axis along which it is out of place."""
    terms = _true_terms(trace)
    if trace.sample.case.operator.windows != "tiled" and terms.any():
        if not terms[term.source[0]].any():
            return "from the wrong batch elements"
        if not terms[:, term.source[1]].any():
            return "from the wrong channels"
    return "elements that do not belong in the sum"


def _wrong_factor(
    trace: _Trace, terms: list[_Term], term: _Term, numbers: dict[str, str]
) -> Finding:
    sample, operator = trace.sample, trace.sample.operator
    ratios = [one.got / one.want for one in terms if one.want]
    is_mean = operator.averages and sample.direction == "forward"
    has_all = is_mean and len(terms) >= min(_true_terms(trace).sum(), _MOST_TERMS)
    if has_all and np.allclose(ratios, ratios[0], 1e-2):
        return Finding(Cause.WRONG_DIVISOR, numbers | {"got": 1 / term.got, "want": 1 / term.want})
    if operator.has_weight and not sample.settings.format.is_half and not sample.case.channel_scale:
        operand = "x" if sample.direction == "backward_weight" else "weight"
        tensor, factors = sample.tensors[operand], (term.got, term.want)
        matches = [np.argwhere(np.isclose(tensor, factor, 1e-6, 0)) for factor in factors]
        if all(len(found) == 1 for found in matches):
            got, want = (f"{operand}{found[0].tolist()}" for found in matches)
            return Finding(
                Cause.WRONG_INDEX, numbers | {"operand": operand, "used": got, "expected": want}
            )
    if (
        not (operator.averages or operator.takes_powers)
        and (times := round(ratios[0])) > 1
        and np.allclose(ratios, times, 1e-2)
    ):
        return Finding(Cause.COUNTED_AGAIN, numbers | {"times": times})
    return Finding(Cause.WRONG_FACTOR, numbers | {"got": term.got, "want": term.want})
