"""What a kernel computed instead: a neighbour, a fit, or a precision that matches its output."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import log2, prod, sqrt

import numpy as np

from convlab import reference
from convlab.diagnose.neighbours import ZEROS, Answer, answer, neighbours, on
from convlab.diagnose.sample import Finding, Sample
from convlab.geometry import axis_names
from convlab.judge.budget import rounded, ulp
from convlab.reference.workspace import HOST
from convlab.settings import DTYPES, Format

_MOST_PARTS = 64
# Some variations may meet a second fault.
_LEAST_SHARE = 0.85
_NARROW = {
    "float32": DTYPES["float32"],
    "TF32": replace(DTYPES["float32"], bits=11),
    "float16": DTYPES["float16"],
    "bfloat16": DTYPES["bfloat16"],
}


def _agrees(sample: Sample, other: np.ndarray) -> np.ndarray:
    room = 2 * (sample.budget + sample.settings.format.roundoff * abs(other))
    if sample.case.is_max and sample.direction == "forward":
        room = 4 * sample.settings.format.roundoff * abs(other) + 1e-30
    agrees: np.ndarray = (abs(sample.got - other) <= np.nan_to_num(room, posinf=0)) | (
        sample.got == other
    )
    return agrees


def _fit(sample: Sample, compute: Answer) -> tuple[bool, bool] | None:
    """Whether it gives the bad elements, and whether all the others too. None if it cannot apply."""
    try:
        agrees = _agrees(sample, compute(sample))
    except ValueError:
        return None
    # An element that is barely off would agree with anything near the truth.
    telling = not _agrees(sample, sample.want)[sample.bad].all()
    return bool(telling and agrees[sample.bad].mean() >= 0.98), bool(agrees.all())


def cause(samples: Sequence[Sample]) -> Finding | None:
    """What fits the first sample and most others. One small case fits many things by chance."""
    first = samples[0]
    if first.indices is not None and (first.got == first.want).all():
        return _indices(samples)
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
    for pick, word in ((np.max, "above"), (np.min, "below")):
        bound = pick(first.got)
        clipped = partial(
            lambda b, w, s: (np.minimum if w == "above" else np.maximum)(s.want, b), bound, word
        )
        yield f"It clamps values {word} {bound:.4g}", clipped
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


def _indices(samples: Sequence[Sample]) -> Finding:
    """The values are right. The true indices are where each maximum is found in its plane."""
    first = samples[0]
    case, x = first.case, first.tensors["x"]
    order = np.argsort(x.reshape(*x.shape[:2], -1))
    ranks = np.argsort(order).reshape(x.shape).astype(float)
    top = np.nan_to_num(reference.assembled(case, "forward", {"x": ranks}), neginf=0).astype(int)
    flat = np.take_along_axis(order, top.reshape(*x.shape[:2], -1), -1).reshape(top.shape)
    at, outs = np.unravel_index(flat, case.size), np.indices(case.output_size)
    padded = [p + a.before for p, a in zip(at, case.axes, strict=True)]
    taps = [
        (p - o * a.stride) // a.dilation for p, o, a in zip(padded, outs, case.axes, strict=True)
    ]
    planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *(1,) * case.rank) * prod(case.size)
    ways = {
        "count within the window": np.ravel_multi_index(taps, case.kernel, "clip"),
        "count within the padded plane": np.ravel_multi_index(
            padded, [a.size + a.before + a.after for a in case.axes], "clip"
        ),
        "count from the start of the whole tensor": flat + planes,
        "count from the start of the batch element": flat + planes[:1],
        "run down the columns": np.ravel_multi_index(at, case.size, order="F"),
        "count from 1": flat + 1,
    }
    for words, indices in ways.items():
        if np.mean(indices == first.indices) > 0.9:
            return Finding(
                f"Its values are right, but its indices {words}", "that gives its indices"
            )
    return Finding(
        "Its values are right, but its indices are not", f"{first.count:,} are no maximum's"
    )


def _narrowed(kind: Format, truncated: bool, values: np.ndarray) -> np.ndarray:
    if not truncated:
        return np.asarray(rounded(HOST, values, kind))
    step = ulp(HOST, values, kind)
    return np.asarray(np.trunc(values / step) * step)


def _rms(values: np.ndarray) -> float:
    return sqrt(np.mean(np.square(values[np.isfinite(values)])))


def precision(sample: Sample) -> Finding | None:
    """For an imprecise run: how many bits it keeps, and what keeps that many."""
    kind, terms = sample.settings.format, reference.terms(sample.case, sample.direction)
    with reference.quiet():
        # The output's own rounding is least where the values are small.
        small = abs(sample.want) <= np.quantile(
            abs(sample.want), 0.25 if sample.want.size > 40 else 1
        )
        noise = _rms((sample.got - sample.want)[small]) / (_rms(sample.want) or 1)
        if not 0 < noise < np.inf:
            return None
        bits = f"it keeps about {min(-log2(noise), kind.bits):.0f} bits, and {kind.storage} has {kind.bits}"
        narrower = {name: narrow for name, narrow in _NARROW.items() if narrow.bits < kind.bits}
        for name, narrow in narrower.items():
            for truncated in (False, True):
                cut = partial(_narrowed, narrow, truncated)
                inputs = {
                    role: t if role == "bias" else cut(t) for role, t in sample.tensors.items()
                }
                verb = "truncated" if truncated else "rounded"
                if _agrees(sample, answer(sample, **inputs)).all():
                    return Finding(
                        f"It behaves like {name}, with inputs {verb} to {narrow.bits} bits", bits
                    )
                if name != "TF32" and np.mean(sample.got == cut(sample.want)) > 0.95:
                    return Finding(f"Its result is {verb} to {name} on the way", bits)
                if name != "TF32" and np.mean(sample.got == cut(answer(sample, **inputs))) > 0.95:
                    return Finding(
                        f"It computes in {name}, with inputs and result {verb} to it", bits
                    )
        if np.mean(sample.got == _narrowed(kind, True, sample.want)) > 0.95:
            return Finding(
                f"It truncates its result to {kind.storage}, where it should round", bits
            )
        for name in ("bfloat16", "float16", "float32"):
            narrow = DTYPES[name]
            fits = (
                narrow.bits >= kind.bits
                or (sample.got == _narrowed(narrow, False, sample.got)).all()
            )
            # A running sum of K terms errs by about u √K / 5 of a typical result.
            if (
                fits
                and narrow.bytes < 8
                and 1 / 3 < noise / (narrow.roundoff * sqrt(terms + 4) / 5) < 2.5
                and (narrow.is_half or kind.bytes == 8)
            ):
                return Finding(f"It sums in {name}", bits)
    return Finding("It loses bits as a transform or a coarser format does", bits)
