"""What a maximum gave instead: other elements, or indices that count in another way."""

from collections.abc import Sequence
from math import prod

import numpy as np

from convlab import reference
from convlab.diagnose.sample import Finding, Sample
from convlab.geometry import axis_names


def _tap(place: Sequence[int], windows: Sequence[range]) -> int:
    taps = [(p - window.start) // window.step for p, window in zip(place, windows, strict=True)]
    return int(np.ravel_multi_index(taps, list(map(len, windows)), "clip"))


def chosen(sample: Sample) -> Finding | None:
    """Which elements it gave instead, found by their values."""
    x, case = sample.tensors["x"], sample.case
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
    if outside:
        at, place, windows = outside[0]
        bounds = ", ".join(f"{w[0]} to {w[-1]}" for w in windows)
        where = "outside its window" if tuple(place[:2]) == at[:2] else "another plane"
        return Finding(
            f"It reads {where}", f"output{list(at)} is x{place}, and its window is {bounds}"
        )
    if len(inside) < 2:
        return None
    at, place, _ = inside[0]
    evidence = f"output{list(at)} is x{place}, and a larger one lies in the same window"
    passed_over = {_tap(np.argwhere(x[at[:2]] == sample.want[at])[0], w) for at, _, w in inside}
    if len(passed_over) == 1 and len(inside) >= 3 and case.kernel:
        tap = list(map(int, np.unravel_index(min(passed_over), case.kernel)))
        return Finding(f"It skips the single tap {tap} of each window", evidence)
    for dim, name in enumerate(axis_names(case.rank)):
        for end, which in ((-1, "last"), (0, "first")):
            edges = [
                np.argwhere(x[at[:2]] == sample.want[at])[0][dim] == w[dim][end]
                for at, _, w in inside
            ]
            if len(edges) >= 4 and all(edges):
                return Finding(
                    f"Its windows are too short, and miss their {which} tap along the {name}",
                    evidence,
                )
    # The latest tap that it ever gave, against the earliest true maximum that it passed over.
    given = max(_tap(place[2:], windows) for _, place, windows in inside)
    missed = min(passed_over)
    if len(inside) >= 8 and given < missed:
        return Finding(f"It looks only at the first {missed} taps of each window", evidence)
    return Finding("It picks an element of the window that is not the largest", evidence)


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
    for words, indices in ways.items():
        if np.mean(indices == first.indices) > 0.9:
            return Finding(
                f"Its values are right, but its indices {words}", "that gives its indices"
            )
    return Finding(
        "Its values are right, but its indices are not", f"{first.count:,} are no maximum's"
    )
