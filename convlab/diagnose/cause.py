"""What a kernel computed instead: a neighbour or a fit that matches its output."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from math import prod

import numpy as np

from convlab import reference
from convlab.diagnose.maxima import miscounted_indices
from convlab.diagnose.neighbours import ZEROS, Answer, answer, neighbours, on
from convlab.diagnose.sample import Finding, Sample
from convlab.geometry import axis_names

_MOST_PARTS = 64
# Some variations may meet a second fault.
_LEAST_SHARE = 0.85


def _fit(sample: Sample, compute: Answer) -> tuple[bool, bool] | None:
    """Whether it gives the bad elements, and whether all the others too. None if it cannot apply."""
    try:
        agrees = sample.agrees(compute(sample))
    except ValueError:
        return None
    # An element that is barely off would agree with anything near the truth.
    telling = not sample.agrees(sample.want)[sample.bad].all()
    return bool(telling and agrees[sample.bad].mean() >= 0.98), bool(agrees.all())


def cause(samples: Sequence[Sample]) -> Finding | None:
    """What fits the first sample and most others. One small case fits many things by chance."""
    first = samples[0]
    if first.indices is not None and (first.got == first.want).all():
        return miscounted_indices(first)
    best: tuple[float, bool, str] | None = None
    with reference.quiet():
        for claim, compute in _candidates(samples):
            own = _fit(first, compute)
            # Many a neighbour is zero somewhere, so zeros are put down to one only if all of it fits.
            if (
                not own
                or not own[0]
                or not (own[1] or first.got[first.bad].any() or claim == ZEROS)
            ):
                continue
            fits = [(s, fit) for s in samples if (fit := _fit(s, compute))]
            share = sum(fit[0] for _, fit in fits) / len(fits)
            whole = all(fit[1] for _, fit in fits if fit[0])
            if sum(s.count for s, fit in fits if fit[0]) >= 3 and (
                best is None or (share, whole) > best[:2]
            ):
                best = share, whole, claim
            if best and best[:2] == (1, True):
                break
    if best is None or best[0] < _LEAST_SHARE:
        return None
    _, whole, claim = best
    if whole:
        return Finding(claim, f"that gives all {first.got.size:,} elements of its result")
    claim = f"Where it fails, {claim[0].lower()}{claim[1:]}"
    return Finding(claim, f"that gives the {first.count:,} elements that are off")


def _candidates(samples: Sequence[Sample]) -> Iterator[tuple[str, Answer]]:
    first = samples[0]
    yield from neighbours(first.case)
    got, want = first.got[first.bad], first.want[first.bad]
    if len(got) >= 4 and np.isfinite(got).all() and np.isfinite(want).all() and want.any():
        scale, offset, value = got @ want / (want @ want), np.mean(got - want), got[0]
        yield f"It gives the constant {value:.4g}", lambda s: np.full_like(s.want, value)
        divisor = ", as with a wrong divisor" * first.case.is_average
        yield f"Its result is the true one times {scale:.4g}{divisor}", lambda s: s.want * scale
        yield f"Its result is the true one plus {offset:.4g}", lambda s: s.want + offset
    high, low = first.got.max(), first.got.min()
    yield f"It clamps values above {high:.4g}", lambda s: np.minimum(s.want, high)
    yield f"It clamps values below {low:.4g}", lambda s: np.maximum(s.want, low)
    if (
        first.case.is_conv
        and first.case.activation == "none"
        and first.direction != "backward_weight"
    ):
        yield from _weighted_parts(samples)


def _weighted_parts(samples: Sequence[Sample]) -> Iterator[tuple[str, Answer]]:
    """Fits how many times each tap, or each summed channel, was counted."""
    first = samples[0]
    if (first.case.op == "conv") == (first.direction == "forward"):
        for block, last in product((4, 8, 16, 32, 64), (False, True)):
            order = "tap · channel" if last else "channel · tap"
            words = (
                f"It leaves out the tail of its {order} sum, past the last full block of {block}"
            )
            yield words, on("weight", partial(_without_tail, block, last))
    case, shape = first.case, first.tensors["weight"].shape
    summed = int((case.op == "conv") == (first.direction == "forward"))
    for dim, name in enumerate(axis_names(case.rank), 2):
        if found := _counts(first, (dim,)):
            yield from _miscounted(found, shape[dim], "tap", f" along the {name}", dim)
    if found := _counts(first, (summed,)):
        noun = "input channel" if first.direction == "forward" else "output channel"
        yield from _miscounted(found, shape[summed], noun, "", summed)
    if found := _counts(first, tuple(range(2, len(shape)))):
        places, times = found
        taps = ", ".join(str(list(map(int, np.unravel_index(p, case.kernel)))) for p in places[:6])
        taps += f" and {len(places) - 6} more" * (len(places) > 6)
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
    return (places, int(extra[places[0]]) + 1) if len(set(extra[places])) == 1 else None


def _verb(times: int, what: str) -> str:
    return {0: f"It leaves out {what}", -1: f"It subtracts {what}"}.get(
        times, f"It counts {what} {times} times"
    )


def _miscounted(
    found: tuple[np.ndarray, int], size: int, noun: str, along: str, dim: int
) -> Iterator[tuple[str, Answer]]:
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
