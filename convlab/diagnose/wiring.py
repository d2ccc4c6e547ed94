"""What a kernel really sums, read off its answers to zeros and to single ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from convlab.diagnose.neighbours import answer
from convlab.diagnose.sample import CallKernel, Sample
from convlab.findings.finding import Element, Finding
from convlab.findings.patterns import Cause
from convlab.findings.text import names_text
from convlab.problem.tensors import RESULT_NAMES

MOST_ELEMENTS = 1500


def linear_role(sample: Sample) -> str | None:
    """Names the input in which the result is linear, if there is one."""
    if sample.direction != "forward":
        return "dy"
    return "x" if sample.case.operator.is_linear and sample.case.activation == "none" else None


def wrong_on_zeros(sample: Sample, run: CallKernel) -> Finding | None:
    """Looks at what the kernel gives for an input of zeros, which should be the bias or nothing."""
    case, role = sample.case, "x" if sample.direction == "forward" else "dy"
    blank = {role: 0 * sample.tensors[role]}
    got, want = run(sample.tensors | blank), answer(sample, **blank)
    off = abs(got - want) > 2 * sample.budget + 4 * sample.settings.format.roundoff * abs(want)
    if not off.any():
        return None
    at = tuple(np.argwhere(off)[0].tolist())
    numbers = {
        "element": Element(RESULT_NAMES[sample.direction], at, got[at], want[at]),
        "role": role,
    }
    if case.adds_bias(sample.direction):
        bias, shown = sample.tensors["bias"], off & (got != 0) & (want != 0)
        if got[at] and np.isin(got[off & (got != 0)], bias).all():
            return Finding(Cause.WRONG_BIAS, {"at": at, "used": int(np.argmax(bias == got[at]))})
        ratios = got[shown] / want[shown]
        # With a single bias, any offset is some multiple of it.
        if len(np.unique(want[shown])) > 1 and np.allclose(ratios, ratios[0], 1e-2):
            return Finding(Cause.BIAS_TIMES, numbers | {"times": ratios[0]})
        if len(np.unique(want[shown])) > 1 and np.allclose(
            ratios, ratios.round().clip(min=2), atol=0.05
        ):
            return Finding(Cause.BIAS_REPEATED, numbers)
    is_padded = case.operator.windows == "sliding" and min(map(min, case.padding)) >= 0
    if linear_role(sample) == "x" and is_padded:
        ring = np.pad(blank["x"], [(0, 0), (0, 0), *case.padding], constant_values=1)
        unit = answer(sample, case.replace(size=ring.shape[2:], padding=0), x=ring) - want
        value = float(unit.ravel() @ (got - want).ravel() / ((unit**2).sum() or 1))
        if (abs(want + value * unit - got) <= 4 * sample.budget + 1e-2 * abs(got - want)).all():
            return Finding(Cause.PADDING_VALUE, numbers | {"value": value})
    return Finding(Cause.ADDS_SOMETHING, numbers)


def misplaced_results(sample: Sample) -> Finding | None:
    """Looks for the wrong elements' values among the true ones."""
    if sample.settings.format.is_half or sample.case.operator.selects:
        # Too many values are equal by chance.
        return _other_channel_order(sample)
    places, got = np.argwhere(sample.bad), sample.got[sample.bad]
    order = np.argsort(sample.want, axis=None)
    ranked = sample.want.ravel()[order]
    above = np.searchsorted(ranked, got).clip(1, len(ranked) - 1)
    nearest = order[above - (abs(ranked[above - 1] - got) < abs(ranked[above] - got))]
    budget = sample.budget.ravel()[nearest]
    matches = (abs(sample.want.ravel()[nearest] - got) <= budget) & ~sample.idle.ravel()[nearest]
    # The share of all values that lie within a budget of some true one.
    crowding = 2 * sample.budget.sum() / (np.std(ranked) or np.nan)
    if not matches.all() or not min(crowding, 1) ** len(np.unique(got)) < 1e-4:
        return None
    source = np.unravel_index(nearest[0], sample.want.shape)
    numbers = {"tensor": RESULT_NAMES[sample.direction], "at": places[0], "source": source}
    return _other_channel_order(sample) or Finding(Cause.OTHER_OUTPUTS, numbers)


def _other_channel_order(sample: Sample) -> Finding | None:
    got, want, room = (
        np.moveaxis(a, 1, 0).reshape(a.shape[1], -1)
        for a in (sample.got, sample.want, sample.budget)
    )
    matches = [np.flatnonzero((abs(channel - want) <= 2 * room).all(1)).tolist() for channel in got]
    order = [found[0] for found in matches if len(found) == 1]
    if sorted(order) != list(range(len(got))) or order == sorted(order):
        return None
    return Finding(Cause.CHANNEL_ORDER, {"order": order[:12]})


@dataclass(frozen=True)
class Wiring:
    """The factor of each source element in each result element, as (result, source) matrices."""

    sample: Sample
    role: str
    got: np.ndarray
    want: np.ndarray

    @classmethod
    def measured(cls, sample: Sample, run: CallKernel) -> "Wiring | None":
        """Returns None if the case is too large, or the kernel does more than leave terms out."""
        role = linear_role(sample)
        if role is None or max(sample.tensors[role].size, sample.got.size // 4) > MOST_ELEMENTS:
            return None
        data, given = sample.tensors[role], {}
        if sample.case.adds_bias(sample.direction):
            given["bias"] = 0 * sample.tensors["bias"]
        got, want = np.empty((2, sample.got.size, data.size))
        for place, one in enumerate(np.eye(data.size)):
            given[role] = one.reshape(data.shape)
            got[:, place] = run(sample.tensors | given).ravel()
            want[:, place] = answer(sample, **given).ravel()
            off = abs(got[:, place] - want[:, place]) > 2**-6 * abs(want[:, place]).max()
            if (off & (abs(got[:, place]) > 1e-5 * abs(want[:, place]).max())).any():
                return None
        got[abs(got) < 1e-5 * abs(want).max()] = 0
        # The account stands only if it gives the result that failed.
        missing, sizes = (m @ v.ravel() for m, v in ((want - got, data), (abs(got), abs(data))))
        room = 4 * (sample.budget.ravel() + sample.settings.format.roundoff * sizes)
        explains = (abs((sample.want - sample.got).ravel() - missing) <= room).all()
        return cls(sample, role, got, want) if explains else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sample.tensors[self.role].shape

    def nouns(self) -> tuple[str, ...]:
        return self.sample.case.operands(self.sample.settings)[self.role].axes

    def overwritten(self) -> Finding | None:
        """Says whether, of several contributions along some axes, only the last or the first is left."""
        shape, nouns, sample = self.shape, self.nouns(), self.sample
        places = np.unravel_index(np.arange(prod(shape)), shape)
        gathers = sample.direction == "forward" and sample.case.operator.windows != "transposed"
        spatial = "taps" if gathers else "overlapping windows"
        orders = {spatial: np.ravel_multi_index(places[2:], shape[2:])}
        orders |= {f"{noun}s": along for noun, along in zip(nouns, places, strict=True)}
        due = self.want != 0
        for parts, order in orders.items():
            for which, sign in (("last", 1), ("first", -1)):
                ranks = np.where(due, sign * order, -np.inf)
                kept = due & (ranks == ranks.max(1, keepdims=True))
                # Where only two contribute and nothing overlaps, one may simply be left out.
                is_telling = parts == "overlapping windows" or len(np.unique(order)) > 2
                if is_telling and np.array_equal(kept, self.got != 0):
                    return Finding(Cause.OVERWRITES, {"parts": parts, "which": which})
        return None

    def never_read(self) -> Finding | None:
        """Says whether whole slices of the source are never read, and all else is right."""
        read = np.asarray(self.got.any(0)).reshape(self.shape)
        lost = np.asarray(((self.want != 0) & (self.got == 0)).any(0)).reshape(self.shape)
        for dim, noun in enumerate(self.nouns()):
            others = tuple(d for d in range(read.ndim) if d != dim)
            gone = np.asarray(lost.any(others))
            if gone.any() and read.any() and not (gone & read.any(others)).any():
                places = _listed(noun, np.flatnonzero(gone).tolist())
                return Finding(Cause.NEVER_READS, {"places": places, "role": self.role})
        return None


def _listed(noun: str, places: Sequence[int]) -> str:
    if len(places) == 1:
        return f"{noun} {places[0]}"
    if len(places) > 2 and places[-1] - places[0] == len(places) - 1:
        return f"{noun}s {places[0]} to {places[-1]}"
    return f"{noun}s {names_text(places)}"
