"""What a maximum gave instead: other elements, or indices that count in another way."""

from collections.abc import Sequence
from math import prod

import numpy as np

from convlab import reference
from convlab.diagnose.sample import Sample
from convlab.findings.finding import Finding
from convlab.findings.patterns import Cause
from convlab.problem.geometry import axis_names


def _tap(place: Sequence[int], windows: Sequence[range]) -> int:
    taps = [(p - window.start) // window.step for p, window in zip(place, windows, strict=True)]
    return int(np.ravel_multi_index(taps, list(map(len, windows)), "clip"))


def chosen(sample: Sample) -> Finding | None:
    """Which elements it gave instead, found by their values."""
    x, case = sample.tensors["x"], sample.case
    if len(np.unique(x)) < x.size / 2:
        # A value no longer tells which element it came from.
        return None
    outside: list[tuple[tuple[int, ...], list[int], list[range]]] = []
    inside = outside.copy()
    for at in map(tuple, np.argwhere(sample.bad & (sample.got != sample.want))[:200].tolist()):
        found = np.argwhere(x == sample.got[at]).tolist()
        if len(found) != 1:
            continue
        windows = [axis.window(out) for axis, out in zip(case.axes, at[2:], strict=True)]
        held = tuple(found[0][:2]) == at[:2] and all(
            p in w for p, w in zip(found[0][2:], windows, strict=True)
        )
        (inside if held else outside).append((at, found[0], windows))
    wrong = min(int((sample.bad & (sample.got != sample.want)).sum()), 200)
    if 2 * (len(outside) + len(inside)) <= wrong:
        # Most wrong values are in no input, so the few that are may be so by chance.
        return None
    if outside:
        at, place, windows = outside[0]
        numbers = {
            "at": at,
            "source": place,
            "window": ", ".join(f"{w[0]} to {w[-1]}" for w in windows),
        }
        other = "another batch element" if place[0] != at[0] else "another channel"
        where = "outside the window" if tuple(place[:2]) == at[:2] else other
        return Finding(Cause.MAXIMUM_ELSEWHERE, numbers | {"place": where})
    numbers = {"at": inside[0][0], "source": inside[0][1]}
    if len(inside) >= 8 and (taps := _passed_over(sample, inside)):
        return Finding(Cause.MAXIMUM_SKIPS, numbers | {"taps": taps})
    return Finding(Cause.MAXIMUM_NOT_LARGEST, numbers)


def _passed_over(
    sample: Sample, picks: list[tuple[tuple[int, ...], list[int], list[range]]]
) -> str | None:
    """Names the taps at which the true maxima lay, if they have something in common."""
    x, case, maxima = sample.tensors["x"], sample.case, []
    for at, _, windows in picks:
        places = np.argwhere(x[at[:2]] == sample.want[at])
        maxima += [
            (p, windows) for p in places if all(map(range.__contains__, windows, p.tolist()))
        ][:1]
    taps = {_tap(place.tolist(), windows) for place, windows in maxima}
    if len(taps) == 1 and case.kernel:
        return f"the single tap {list(map(int, np.unravel_index(min(taps), case.kernel)))}"
    for dim, name in enumerate(axis_names(case.rank)):
        for end, which in ((-1, "last"), (0, "first")):
            if len(maxima[0][1][dim]) > 1 and all(p[dim] == w[dim][end] for p, w in maxima):
                return f"the {which} tap along the {name}"
    if max(_tap(place[2:], windows) for _, place, windows in picks) < min(taps):
        return f"the later taps of the window, from number {min(taps)} on"
    return None


def miscounted_indices(first: Sample) -> Finding:
    """The values are right. The true indices are where each maximum is found in its plane."""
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
    for way, indices in ways.items():
        matching = indices == first.indices
        # Equal values leave a choice of index.
        if matching.mean() > 0.9 and matching[first.bad].mean() > 0.9:
            numbers = {"way": way, "matching": int(matching.sum()), "total": matching.size}
            return Finding(Cause.INDICES_COUNTED, numbers)
    return Finding(Cause.INDICES_WRONG, {"off": first.count})
