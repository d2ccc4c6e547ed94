"""What a kernel really sums, read off its answers to single ones. It measures, and never guesses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from convlab.diagnose.maxima import chosen
from convlab.diagnose.neighbours import answer
from convlab.diagnose.sample import LINES, Finding, Sample
from convlab.geometry import axis_names
from convlab.judge.tally import RESULT_NAMES

MOST_ELEMENTS = 1500

Run = Callable[[dict[str, np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Wiring:
    """The factor of each source element in each result element, as (result, source) matrices."""

    sample: Sample
    role: str
    got: np.ndarray
    want: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sample.tensors[self.role].shape

    def result(self, flat: int) -> str:
        at = np.unravel_index(flat, self.sample.got.shape)
        return f"{RESULT_NAMES[self.sample.direction]}{list(map(int, at))}"

    def source(self, flat: int) -> str:
        return f"{self.role}{list(map(int, np.unravel_index(flat, self.shape)))}"

    def read(self, factors: np.ndarray, dim: int) -> list[int]:
        """The places along one axis of the source that a row of factors reads."""
        return np.unique(np.unravel_index(np.flatnonzero(factors), self.shape)[dim]).tolist()

    def nouns(self) -> list[str]:
        case = self.sample.case
        if case.op == "winograd_output" and self.role == "x":
            return ["batch element", "transformed value", "tile", "channel"]
        return ["batch element", "channel", *(LINES[name] for name in axis_names(case.rank))]


def traced(sample: Sample, run: Run) -> Finding | None:
    """For a result that is linear in `x` or `dy`, as all but a maximum and an activation are."""
    case, forward = sample.case, sample.direction == "forward"
    if forward and case.is_max:
        return chosen(sample)
    role = "x" if forward else "dy"
    data = sample.tensors[role]
    if (forward and case.activation != "none") or max(
        data.size, sample.got.size // 4
    ) > MOST_ELEMENTS:
        return None
    blank = {role: 0 * data}
    idle, due = run(sample.tensors | blank), answer(sample, **blank)
    if (abs(idle - due) > 2 * sample.budget).any():
        return _offset(sample, role, idle, due)
    quiet = {"bias": 0 * sample.tensors["bias"]} if case.bias and forward else {}
    got, want = np.empty((2, sample.got.size, data.size))
    for place, one in enumerate(np.eye(data.size)):
        given = quiet | {role: one.reshape(data.shape)}
        got[:, place] = run(sample.tensors | given).ravel()
        want[:, place] = answer(sample, **given).ravel()
    got[abs(got) < 1e-5 * abs(want).max()] = 0
    # The account stands only if it gives the result that failed.
    predicted, sizes = (
        np.reshape(m @ v.ravel(), due.shape) for m, v in ((got, data), (abs(got), abs(data)))
    )
    room = 4 * (sample.budget + sample.settings.format.roundoff * sizes)
    linear = (abs(predicted + due - sample.got) <= room).all()
    return _described(Wiring(sample, role, got, want)) if linear else None


def _offset(sample: Sample, role: str, idle: np.ndarray, due: np.ndarray) -> Finding:
    """What it gives for an input of zeros, which should be the bias or nothing."""
    case, off = sample.case, abs(idle - due) > 2 * sample.budget
    at = tuple(np.argwhere(off)[0].tolist())
    evidence = f"with {role} all 0, {RESULT_NAMES[sample.direction]}{list(at)} is {idle[at]:.4g}, not {due[at]:.4g}"
    if case.bias and sample.direction == "forward":
        bias = sample.tensors["bias"]
        if np.isin(idle[off], bias).all():
            used = int(np.flatnonzero(bias == idle[at])[0])
            return Finding(
                "It indexes the bias wrongly",
                f"output{list(at)} gets bias[{used}], not bias[{at[1]}]",
            )
        ratios = idle[off] / due[off]
        if np.allclose(ratios, ratios[0], 1e-2):
            return Finding(f"It adds the bias {ratios[0]:.3g} times", evidence)
        if np.allclose(ratios, ratios.round(), atol=0.05):
            times = f"{ratios.min():.0f} to {ratios.max():.0f} times"
            return Finding(f"It adds the bias {times}, as if with each tap and not once", evidence)
    if (
        sample.direction == "forward"
        and case.op in ("conv", "avg_pool")
        and min(map(min, case.padding)) >= 0
    ):
        ring = np.pad(0 * sample.tensors["x"], [(0, 0), (0, 0), *case.padding], constant_values=1)
        unit = answer(sample, case.replace(size=ring.shape[2:], padding=0), x=ring) - due
        value = float(unit.ravel() @ (idle - due).ravel() / ((unit**2).sum() or 1))
        if (abs(due + value * unit - idle) <= 4 * sample.budget + 1e-2 * abs(idle)).all():
            return Finding(f"It pads with {value:.3g}, not with 0", evidence)
    return Finding("It adds something that does not come from its input", evidence)


def _listed(noun: str, places: Sequence[int]) -> str:
    if len(places) < 2:
        return f"{noun} {places[0]}" if places else f"no {noun}"
    run = len(places) > 2 and places[-1] - places[0] == len(places) - 1
    return f"{noun}s " + (
        f"{places[0]} to {places[-1]}"
        if run
        else ", ".join(map(str, places[:8])) + " and more" * (len(places) > 8)
    )


def _described(wiring: Wiring) -> Finding | None:
    got, want = wiring.got, wiring.want
    off = abs(got - want) > (1e-4 + 4 * wiring.sample.settings.format.roundoff) * abs(want)
    extra, missing = off & (want == 0), off & (got == 0)
    if not off.any():
        return None
    if found := _permuted(wiring.sample):
        return found
    if not extra.any() and not missing.any():
        return _factors(wiring, off)
    if (
        missing.any()
        and not (off & ~missing).any()
        and (found := _overwritten(wiring) or _skipped(wiring))
    ):
        return found
    for dim, noun in enumerate(wiring.nouns()):
        for row in np.flatnonzero((extra | missing).any(1))[:200]:
            reads, due = wiring.read(got[row], dim), wiring.read(want[row], dim)
            if reads and reads != due:
                what = f"the wrong {noun}s" if set(reads) - set(due) else f"too few {noun}s"
                claim = (
                    f"Its windows have the wrong bounds, and read {what}"
                    if dim > 1
                    else f"It reads {what}"
                )
                return Finding(
                    claim,
                    (
                        f"{wiring.result(row)} sums {wiring.role} over {_listed(noun, reads)}, "
                        f"where {_listed(noun, due)} {'is' if len(due) < 2 else 'are'} due"
                    ),
                )
    row, column = np.argwhere(extra if extra.any() else missing)[0]
    verb = "adds" if extra.any() else "leaves out"
    return Finding(
        f"It {verb} {_which(wiring, extra if extra.any() else missing)}",
        f"one is {wiring.source(column)} in {wiring.result(row)}",
    )


def _permuted(sample: Sample) -> Finding | None:
    """Whether every channel of the result is right, but not in its place."""
    got, want, room = (
        np.moveaxis(a, 1, 0).reshape(a.shape[1], -1)
        for a in (sample.got, sample.want, sample.budget)
    )
    matches = [np.flatnonzero((abs(channel - want) <= 2 * room).all(1)).tolist() for channel in got]
    order = [found[0] for found in matches if len(found) == 1]
    if sorted(order) != list(range(len(got))):
        return None
    return Finding(
        "It computes every channel rightly, and stores them in another order",
        f"they come as {order[:12]}",
    )


def _overwritten(wiring: Wiring) -> Finding | None:
    """Whether, of several contributions along some axes, only the first or the last is left."""
    shape, nouns = wiring.shape, wiring.nouns()
    places = np.unravel_index(np.arange(prod(shape)), shape)
    orders = {f"{nouns[dim]}s": places[dim] for dim in range(len(shape))}
    orders = {"overlapping windows": np.ravel_multi_index(places[2:], shape[2:]), **orders}
    if wiring.sample.direction == "forward" and wiring.sample.case.op != "conv_transpose":
        orders["taps"] = orders.pop("overlapping windows")
    due = wiring.want != 0
    for name, order in orders.items():
        for which, sign in (("last", 1), ("first", -1)):
            kept = due & (
                sign * order == np.where(due, sign * order, -np.inf).max(1, keepdims=True)
            )
            if np.array_equal(kept, wiring.got != 0):
                return Finding(
                    f"It stores where it should add, so that of several {name} only the {which} counts",
                    "that gives every term that it keeps",
                )
    single = (np.count_nonzero(wiring.got, axis=1) <= 1).all()
    if single and np.array_equal(wiring.got.any(1), due.any(1)):
        return Finding(
            "It stores where it should add, so that of several terms only one counts",
            "each element holds a single term",
        )
    return None


def _skipped(wiring: Wiring) -> Finding | None:
    """Whether whole slices of the source are never read, and all else is right."""
    unread = np.asarray(wiring.want.any(0) & ~wiring.got.any(0)).reshape(wiring.shape)
    read = np.asarray(wiring.got.any(0)).reshape(wiring.shape)
    lost = np.asarray(((wiring.want != 0) & (wiring.got == 0)).any(0)).reshape(wiring.shape)
    for dim, noun in enumerate(wiring.nouns()):
        others = tuple(d for d in range(unread.ndim) if d != dim)
        gone = np.asarray(unread.any(others) & ~read.any(others))
        if gone.any() and not gone.all() and not (lost.any(others) & ~gone).any():
            places = _listed(noun, np.flatnonzero(gone).tolist())
            return Finding(
                f"It never reads {places} of {wiring.role}'s {len(gone)}",
                "all its other terms are right",
            )
    return None


def _which(wiring: Wiring, entries: np.ndarray) -> str:
    """Some terms, named by the axis of the source along which they are most confined."""
    used, due = np.asarray(entries.any(0)), np.asarray(wiring.want.any(0))
    places = [
        (wiring.read(used, dim), len(wiring.read(due, dim)), noun)
        for dim, noun in enumerate(wiring.nouns())
    ]
    some, count, noun = min(places, key=lambda place: len(place[0]) / place[1])
    if len(some) == count:
        return f"{entries.sum():,} of its {np.count_nonzero(wiring.want):,} terms"
    return f"terms from {_listed(noun, some)} of {wiring.role}"


def _factors(wiring: Wiring, off: np.ndarray) -> Finding:
    """The right elements are read, but not with the right factors."""
    sample = wiring.sample
    row, column = np.argwhere(off)[0]
    got, want = wiring.got[row, column], wiring.want[row, column]
    term = f"{wiring.source(column)} in {wiring.result(row)}"
    if sample.case.is_average:
        return Finding(
            "It uses the wrong divisor",
            f"it divides {term} by {1 / got:.4g}, where {1 / want:.4g} is due",
        )
    evidence = f"it gives {term} a factor of {got:.4g}, where {want:.4g} is due"
    ratios = wiring.got[off] / wiring.want[off]
    if np.allclose(ratios, ratios[0], 1e-2):
        return Finding(f"It counts {_which(wiring, off)} {ratios[0]:.3g} times", evidence)
    name = "x" if sample.direction == "backward_weight" else "weight"
    if sample.case.is_conv:
        near = [
            np.argwhere(np.isclose(sample.tensors[name], factor, 1e-6, 0)) for factor in (got, want)
        ]
        if all(len(found) == 1 for found in near):
            used, due = (f"{name}{found[0].tolist()}" for found in near)
            return Finding(
                f"It indexes {name} wrongly", f"it multiplies {term} by {used}, where {due} is due"
            )
    if sample.case.pad_mode != "zeros":
        return Finding(
            f"Its {sample.case.pad_mode} padding copies other elements, or its factors are wrong",
            evidence,
        )
    return Finding(f"It gives {_which(wiring, off)} the wrong factors", evidence)
