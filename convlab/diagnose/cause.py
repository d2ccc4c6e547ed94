"""What a kernel computed instead: a known mistake whose true answer matches its output."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from convlab.diagnose.neighbours import MistakenResult, answer, on, zeros
from convlab.diagnose.sample import Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Cause
from convlab.problem.geometry import axis_names

Mistakes = Iterator[tuple[str, MistakenResult]]

_MOST_PARTS = 64
# Some variations may meet a second fault.
_LEAST_SHARE = 0.85


class _Fit(NamedTuple):
    """Which elements of a result a mistake gives."""

    wrong_ones: bool
    all_others: bool


def _fit(sample: Sample, compute: MistakenResult) -> _Fit | None:
    """Returns None if the mistake cannot apply to the sample."""
    try:
        other = compute(sample)
    except ValueError:
        return None
    agrees, unknown = sample.agrees(other), np.isnan(other)
    # An element that is barely off would agree with anything near the truth.
    telling = sample.bad & ~unknown & ~sample.agrees(sample.want)
    is_known = 2 * (sample.bad & unknown).sum() <= sample.count
    gives_wrong_ones = telling.any() and is_known and (agrees | unknown)[sample.bad].all()
    return _Fit(bool(gives_wrong_ones), bool(agrees.all()))


class _Support(NamedTuple):
    """How well a mistake is borne out. Of two, the greater is given."""

    share: float
    """Of the failing samples, in which it gives the wrong elements."""
    on_all_inputs: bool
    whole: bool
    """Whether it gives the right elements too."""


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
        "off": first.count,
        "given": int(first.agrees(compute(first))[first.bad].sum()),
        "on_some_inputs": not support.on_all_inputs,
    }
    return Finding(Cause.MISTAKE if support.whole else Cause.MISTAKE_IN_PART, numbers)


def _support(
    samples: Sequence[Sample], other_inputs: Sequence[Sample], compute: MistakenResult
) -> _Support | None:
    first = samples[0]
    own = _fit(first, compute)
    if not own or not own.wrong_ones:
        return None
    fits = [(sample, fit) for sample in samples if (fit := _fit(sample, compute))]
    if sum(sample.count for sample, fit in fits if fit.wrong_ones) < 3:
        return None
    whole = all(fit.all_others for _, fit in fits if fit.wrong_ones)
    on_all_inputs = True
    for other in other_inputs:
        fit = _fit(other, compute)
        # A mistake that is made only in places is refuted by inputs on which nothing fails.
        on_all_inputs &= bool(fit and (fit.all_others or (fit.wrong_ones and not whole)))
    # Many a mistake gives zeros somewhere, so zeros are put down to one only if all of it fits.
    if compute is not zeros and not first.got[first.bad].any():
        varies = any(sample.got.any() for sample in (*samples, *other_inputs))
        if not (own.all_others and on_all_inputs and varies):
            return None
    return _Support(sum(fit.wrong_ones for _, fit in fits) / len(fits), on_all_inputs, whole)


def miscounted_parts(first: Sample) -> Mistakes:
    """Fits how many times each tap, or each summed channel, was counted."""
    if (
        not first.case.operator.has_weight
        or first.case.activation != "none"
        or first.direction == "backward_weight"
    ):
        return
    if not first.case.operator.dependence(first.case, first.direction).scatters:
        for block, last in product((4, 8, 16, 32, 64), (False, True)):
            order = "tap · channel" if last else "channel · tap"
            words = (
                f"It leaves out the tail of its {order} sum, past the last full block of {block}"
            )
            yield words, on("weight", partial(_without_tail, block, last))
    case, shape = first.case, first.tensors["weight"].shape
    summed = int(not case.operator.dependence(case, first.direction).scatters)
    for dim, name in enumerate(axis_names(case.rank), 2):
        if found := _counts(first, (dim,)):
            yield from _miscounted(found, shape[dim], "tap", f" along the {name}", dim)
    if found := _counts(first, (summed,)):
        noun = "input channel" if first.direction == "forward" else "output channel"
        yield from _miscounted(found, shape[summed], noun, "", summed)
    if found := _counts(first, tuple(range(2, len(shape)))):
        places, times = found
        taps = ", ".join(str(list(map(int, np.unravel_index(p, case.kernel)))) for p in places[:6])
        taps += f" and {len(places) - 6} more" if len(places) > 6 else ""
        if len(places) > 2 and places[0] + len(places) == prod(case.kernel):
            taps = f"{places[0]} and all later ones, counted row by row"
        factors = np.ones(prod(case.kernel))
        factors[places] = times
        yield (
            _verb(times, f"the kernel's tap {taps}"),
            on("weight", lambda w: w * factors.reshape(case.kernel)),
        )


def _without_tail(block: int, channels_last: bool, weight: np.ndarray) -> np.ndarray:
    ordered = np.moveaxis(weight, 1, -1) if channels_last else weight
    count = ordered[0].size
    kept = ordered * (np.arange(count) < count // block * block).reshape(ordered.shape[1:])
    return np.moveaxis(kept, -1, 1) if channels_last else kept


def _counts(sample: Sample, dims: tuple[int, ...]) -> tuple[np.ndarray, int] | None:
    """Which parts of the weight along `dims` are not counted once, and how often they are."""
    weight = sample.tensors["weight"]
    shape = [size if dim in dims else 1 for dim, size in enumerate(weight.shape)]
    count, rest = prod(shape), (sample.got - sample.want)[sample.bad]
    if not 1 < count <= _MOST_PARTS or len(rest) <= count or not np.isfinite(rest).all():
        return None
    plain = sample.case.replace(bias=False)
    parts = [
        answer(sample, plain, weight=weight * one.reshape(shape))[sample.bad]
        for one in np.eye(count)
    ]
    extra = np.asarray(np.linalg.lstsq(np.transpose(parts), rest)[0]).round()
    places = np.flatnonzero(extra)
    is_one_part = len(set(extra[places])) == 1 and len(places) < count
    return (places, int(extra[places[0]]) + 1) if is_one_part else None


def _verb(times: int, what: str) -> str:
    return {0: f"It leaves out {what}", -1: f"It subtracts {what}"}.get(
        times, f"It counts {what} {times} times"
    )


def _miscounted(
    found: tuple[np.ndarray, int], size: int, noun: str, along: str, dim: int
) -> Iterator[tuple[str, MistakenResult]]:
    """Every plain description of the parts. The variations of the case tell them apart."""
    places, times = found
    picks: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
        f"the last {noun}": lambda i, n: i == n - 1,
        f"the first {noun}": lambda i, _: i == 0,
        f"every {noun} but the last": lambda i, n: i < n - 1,
        f"every {noun} but the first": lambda i, _: i > 0,
    }
    for block in (2, 4, 8, 16, 32):
        picks[f"the {noun} tail past the last full block of {block}"] = partial(
            lambda b, i, n: i >= n // b * b, block
        )
    picks[f"every {noun} from {places[0]} on"] = lambda i, _: i >= places[0]
    picks[f"{noun} {', '.join(map(str, places))}"] = lambda i, _: np.isin(i, places)

    def edit(pick: Callable[[np.ndarray, int], np.ndarray], weight: np.ndarray) -> np.ndarray:
        factors = np.where(pick(np.arange(weight.shape[dim]), weight.shape[dim]), times, 1)
        return weight * factors.reshape(-1, *(1,) * (weight.ndim - 1 - dim))

    for words, pick in picks.items():
        yield _verb(times, words + along), on("weight", partial(edit, pick))
