"""Finds where the bad elements lie: the smallest named region that holds them all, in every sample."""

from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np

from convlab.diagnose import regions
from convlab.diagnose.integer_sample import IntegerSample
from convlab.diagnose.positions import project
from convlab.diagnose.regions import Region
from convlab.diagnose.sample import Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Where
from convlab.judge.integers.grading import ON_CLAMP, ON_TIE
from convlab.problem.geometry import Shape
from convlab.problem.tensors import RESULT_NAMES

# A region counts only if scattered errors would all fall inside it less than once in e⁹ times,
# and if they fill a fair part of it.
_LOG_ODDS = 9
_LEAST_FILLED = 0.3
_MOST_COVERED = 0.8


class Place(NamedTuple):
    finding: Finding
    region: np.ndarray | None = None
    """Marks the elements of the example that the finding names, unless it names most."""


def where(samples: Sequence[Sample]) -> Place | None:
    """Locates the bad elements. The first sample is the example, and the others vary it."""
    first = samples[0]
    off = {"off": first.bad_count, "total": first.bad.size}
    if max(sample.bad_count for sample in samples) == 1 and max(s.bad.size for s in samples) > 8:
        at = {"tensor": RESULT_NAMES[first.direction], "at": np.argwhere(first.bad)[0]}
        return Place(Finding(Where.SINGLE_ELEMENT, at), first.bad)
    linear = first.case.activation == "none" and not first.case.operator.selects_largest
    has_terms = all(s.tensors[operand].any() for s in samples for operand in s.tensors)
    has_many = sum(s.bad_count for s in samples) > 8
    if linear and has_terms and has_many and all(s.sums_to_zero[s.bad].all() for s in samples):
        return Place(Finding(Where.WITHOUT_TERMS, off), first.sums_to_zero)
    if by_value := (_by_mark if first.settings.is_quantized else _by_value)(samples, off):
        return by_value
    if not (found := _tightest_regions(samples)):
        widespread = _widespread(first, off)
        return Place(widespread) if widespread else None
    words, inside = [region.words for region in found.values()], _inside(first, found)
    numbers = off | {"regions": words, "inside": int(inside.sum())}
    return Place(Finding(Where.REGION, numbers), inside)


def _tightest_regions(samples: Sequence[Sample]) -> dict[Shape, Region]:
    """Returns, for each set of axes that has one, the tightest region over those axes."""
    first = samples[0]
    if first.direction == "backward_bias":
        best = _tightest(samples, (0,), regions.channels(samples, 0))
        return {(0,): best} if best else {}
    spatial, is_weight = tuple(range(2, first.bad.ndim)), first.direction == "backward_weight"
    families = {spatial: regions.spatial(samples), (1,): regions.channels(samples, 1)}
    if first.direction == "backward_data" and first.case.operator.windows == "tiled":
        families = {(3,): regions.channels(samples, 3)}
    batch = regions.along(samples, 0, "batch element")
    families[(0,)] = regions.channels(samples, 0) if is_weight else batch
    found = {dims: best for dims in families if (best := _tightest(samples, dims, families[dims]))}
    # The rows of an implicit GEMM run over batch elements and positions together.
    gemm = (0, *spatial)
    if not is_weight and (tail := _tightest(samples, gemm, regions.gemm_tails())):
        joined = {gemm: tail} | {dims: found[dims] for dims in found if dims not in (spatial, (0,))}
        sizes = [sum(_inside(s, option).sum() for s in samples) for option in (joined, found)]
        # With one batch element, the tail of its plane is the simpler description.
        if sizes[0] < 0.97 * sizes[1]:
            return joined
    return found


def _inside(sample: Sample, found: dict[Shape, Region]) -> np.ndarray:
    """Marks the elements that lie in all of the regions."""
    inside = np.ones(sample.bad.shape, bool)
    for dims, region in found.items():
        others = [dim for dim in range(inside.ndim) if dim not in dims]
        inside &= np.expand_dims(region.mask(sample), others)
    return inside


def _widespread(sample: Sample, numbers: dict[str, int]) -> Finding | None:
    share = sample.bad_count / sample.bad.size
    if share > 0.5:
        return Finding(Where.EVERYWHERE if share > 0.9 else Where.MOST, numbers)
    nonzero = sample.want != 0
    if 2 * (sample.bad & nonzero).sum() > nonzero.sum() > 8:
        return Finding(Where.MOST_NONZERO, numbers)
    return None


def _by_mark(samples: Sequence[Sample], numbers: dict[str, int]) -> Place | None:
    """Finds whether the wrong outputs of a quantized row are all clamped, or all next to ties."""
    marked = [sample for sample in samples if isinstance(sample, IntegerSample)]
    for kind, mark in ((Where.CLAMPED, ON_CLAMP), (Where.ON_TIES, ON_TIE)):
        if all((s.marks[s.bad] == mark).all() for s in marked):
            log_odds = -sum(s.bad_count * log((s.marks == mark).mean()) for s in marked)
            if log_odds > _LOG_ODDS:
                return Place(Finding(kind, numbers), marked[0].marks == mark)
    return None


def _by_value(samples: Sequence[Sample], numbers: dict[str, int]) -> Place | None:
    """Finds whether the wrong elements are those with the largest true values, or the smallest."""
    sizes = np.concatenate([abs(s.want[s.can_fail]) for s in samples])
    bad = np.concatenate([s.bad[s.can_fail] for s in samples])
    for kind, sign in ((Where.LARGE_VALUES, 1), (Where.SMALL_VALUES, -1)):
        limit = (sign * sizes[bad]).min()
        inside = (sign * sizes >= limit).sum()
        is_tight = bad.sum() >= 0.4 * inside and inside <= _MOST_COVERED * len(bad)
        has_limit = is_tight and np.isfinite(limit) and limit
        if has_limit and bad.sum() * log(len(bad) / inside) > 2 * _LOG_ODDS:
            # The limit is rounded towards the correct elements, so that it stays true.
            digits = 10.0 ** (np.floor(np.log10(abs(limit))) - 2)
            limit = np.floor(limit / digits) * digits
            finding = Finding(kind, numbers | {"limit": abs(limit)})
            return Place(finding, sign * abs(samples[0].want) >= limit)
    return None


def _tightest(samples: Sequence[Sample], dims: Shape, family: Iterator[Region]) -> Region | None:
    """Returns the smallest region that holds all bad elements, and is unlikely to by chance."""
    bads = [project(sample.bad, dims) for sample in samples]
    candidates = [project(sample.can_fail, dims) for sample in samples]
    best, least = None, np.inf
    for region in family:
        size, log_odds = 0, 0.0
        for sample, bad, can_fail in zip(samples, bads, candidates, strict=True):
            mask = region.mask(sample) & can_fail
            if (bad & ~mask).any():
                break
            size += int(mask.sum())
            log_odds -= sample.bad_count * log(mask.sum() / can_fail.sum())
        else:
            filled = region.sparse or sum(map(np.sum, bads)) >= _LEAST_FILLED * size
            narrow = region.sparse or size <= _MOST_COVERED * sum(map(np.sum, candidates))
            # Of two that are nearly as tight, the earlier is the simpler description.
            # A region that is all of the example needs many errors in the variations.
            narrow &= not region.mask(samples[0]).all() or log_odds > 4 * _LOG_ODDS
            if filled and narrow and log_odds > _LOG_ODDS and size < 0.97 * least:
                best, least = region, size
    return best
