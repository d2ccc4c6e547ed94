"""Explains a wrong maximum: it is another element, or its index counts in another way."""

from collections.abc import Sequence
from math import prod

import numpy as np

from convlab import reference
from convlab.diagnose.sample import Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Cause
from convlab.problem.geometry import Axis, axis_names

_Pick = tuple[tuple[int, ...], list[int], list[range]]
"""A wrong output, the element of x that has its value, and its window along each axis."""


def _tap_number(place: Sequence[int], windows: Sequence[range]) -> int:
    taps = [(p - window.start) // window.step for p, window in zip(place, windows, strict=True)]
    return int(np.ravel_multi_index(taps, list(map(len, windows)), "clip"))


def wrong_maximum(sample: Sample) -> Finding | None:
    """Finds, by their values, which elements the kernel gave in place of the maxima."""
    x, case = sample.tensors["x"], sample.case
    if len(np.unique(x)) < x.size / 2:
        # A value no longer tells which element it came from.
        return None
    wrong = np.argwhere(sample.bad & (sample.got != sample.want))[:200].tolist()
    inside: list[_Pick] = []
    outside: list[_Pick] = []
    for at in map(tuple, wrong):
        found = np.argwhere(x == sample.got[at]).tolist()
        if len(found) != 1:
            continue
        windows = list(map(Axis.window, case.axes, at[2:]))
        in_window = all(map(range.__contains__, windows, found[0][2:]))
        is_inside = in_window and tuple(found[0][:2]) == at[:2]
        (inside if is_inside else outside).append((at, found[0], windows))
    if 2 * (len(outside) + len(inside)) <= len(wrong):
        # Most wrong values are in no input, so the few that are may be so by chance.
        return None
    at, source, windows = (outside or inside)[0]
    numbers = {"at": at, "source": source}
    if outside:
        window = ", ".join(f"{w[0]} to {w[-1]}" for w in windows)
        other = "another batch element" if source[0] != at[0] else "another channel"
        place = "outside the window" if tuple(source[:2]) == at[:2] else other
        return Finding(Cause.MAXIMUM_ELSEWHERE, numbers | {"window": window, "place": place})
    if len(inside) >= 8 and (taps := _skipped_taps(sample, inside)):
        return Finding(Cause.MAXIMUM_SKIPS, numbers | {"taps": taps})
    return Finding(Cause.MAXIMUM_NOT_LARGEST, numbers)


def _skipped_taps(sample: Sample, picks: list[_Pick]) -> str | None:
    """Names the taps at which the true maxima lay, if they have something in common."""
    x, case, maxima = sample.tensors["x"], sample.case, []
    for at, _, windows in picks:
        places = np.argwhere(x[at[:2]] == sample.want[at]).tolist()
        maxima += [(p, windows) for p in places if all(map(range.__contains__, windows, p))][:1]
    taps = {_tap_number(place, windows) for place, windows in maxima}
    if len(taps) == 1 and case.kernel:
        return f"the single tap {list(map(int, np.unravel_index(min(taps), case.kernel)))}"
    for dim, name in enumerate(axis_names(case.rank)):
        for end, which in ((-1, "last"), (0, "first")):
            if len(maxima[0][1][dim]) > 1 and all(p[dim] == w[dim][end] for p, w in maxima):
                return f"the {which} tap along the {name}"
    if max(_tap_number(place[2:], windows) for _, place, windows in picks) < min(taps):
        return f"the later taps of the window, from number {min(taps)} on"
    return None


def miscounted_indices(first: Sample) -> Finding:
    """Finds how the indices are counted by a kernel whose values are correct."""
    case, x = first.case, first.tensors["x"]
    # The maximum of the ranks of x identifies the element, and so gives the true index.
    order = np.argsort(x.reshape(*x.shape[:2], -1))
    ranks = np.argsort(order).reshape(x.shape).astype(float)
    top = np.nan_to_num(reference.assembled(case, "forward", {"x": ranks}), neginf=0).astype(int)
    flat = np.take_along_axis(order, top.reshape(*x.shape[:2], -1), -1).reshape(top.shape)
    at, outs = np.unravel_index(flat, case.size), np.indices(case.output_size)
    padded = [p + a.before for p, a in zip(at, case.axes, strict=True)]
    padded_size = [a.size + a.before + a.after for a in case.axes]
    planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *(1,) * case.rank) * prod(case.size)
    starts = [
        np.array([axis.window(o).start for o in range(axis.out)])[out]
        for axis, out in zip(case.axes, outs, strict=True)
    ]
    taps = [
        (p - start) // axis.dilation for p, start, axis in zip(at, starts, case.axes, strict=True)
    ]
    within = np.ravel_multi_index(taps, [axis.kernel for axis in case.axes], "clip")
    ways = {
        "count within the window": within,
        "count from the first element of the window": flat
        - np.ravel_multi_index(starts, case.size, "clip"),
        "count within the padded plane": np.ravel_multi_index(padded, padded_size, "clip"),
        "count from the start of the whole tensor": flat + planes,
        "count from the start of the batch element": flat + planes[:1],
        "run down the columns": np.ravel_multi_index(at, case.size, order="F"),
        "count from 1": flat + 1,
    }
    for way, indices in ways.items():
        matching = indices == first.indices
        # Equal values leave a choice of index.
        if matching.mean() > 0.9 and matching[first.bad].mean() > 0.9:
            numbers = {"way": way, "matching": int(matching.sum()), "total": matching.size}
            return Finding(Cause.INDICES_COUNTED, numbers)
    return Finding(Cause.INDICES_WRONG, {"off": first.bad_count})
