"""The simplest rule that parts failing rows from passing ones."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from convlab.case import FLAGS, OPERATORS
from convlab.diagnose.sample import Finding
from convlab.errors import ConvlabError
from convlab.geometry import axis_names
from convlab.row import Row

_MOST_VALUES = 24
_MOST_PARTS = 150
_MOST_MISSES = 0.1
_NUMBERS = (
    "batch",
    "channels",
    "out_channels",
    "size",
    "kernel",
    "stride",
    "dilation",
    "padding",
    "out_size",
)
_NEGATIONS = {
    " is never ": " is ",
    " is ": " is not ",
    " differs ": " does not differ ",
    " reaches ": " does not reach ",
    " hangs ": " does not hang ",
}


@dataclass(frozen=True)
class Rule:
    words: str
    rows: int
    """A bit for each row where it holds."""
    cost: float


def _facts(row: Row) -> Iterator[tuple[str, Any, float]]:
    """Each with what it costs to mention: a field is simpler than what follows from it."""
    case, own = row.case, OPERATORS[row.case.op]
    yield from ((name, value, 1) for name, value in vars(row.settings).items() if name != "seed")
    for name in (
        "op",
        "batch",
        "channels",
        "out_channels",
        "groups",
        "pad_mode",
        "activation",
        *FLAGS,
    ):
        if name in own:
            yield name, getattr(case, name), 1
    yield "the number of axes", case.rank, 1.2
    pads = [side for pair in case.padding for side in pair]
    each = {
        "stride": case.stride,
        "dilation": case.dilation,
        "kernel": case.kernel,
        "padding": pads,
        "output_padding": case.output_padding,
        "tile": case.tile or (),
    }
    yield from ((name, max(values), 1) for name, values in each.items() if name in own and values)
    for dim, name in enumerate(axis_names(case.rank)):
        yield f"the output {name}", case.output_size[dim], 1.1
        yield f"the input {name}", case.size[dim], 1.15
        yield f"the padding along the {name}", max(case.padding[dim]), 1.2
        for field in ("kernel", "stride", "dilation"):
            if field in own:
                yield f"the {field} along the {name}", getattr(case, field)[dim], 1.2
        if case.tile:
            yield (
                f"the last tile along the {name} is partial",
                case.output_size[dim] % case.tile[dim] > 0,
                1.3,
            )
    if case.is_conv:
        yield "the input channel count of a group", case.channels // case.groups, 1.2
        yield "the output channel count of a group", case.out_channels // case.groups, 1.2
        yield "it is depthwise", case.groups == case.channels > 1, 1.3
    for name in ("size", "kernel", "stride", "dilation", "padding"):
        yield f"the {name} differs between axes", len(set(getattr(case, name))) > 1, 1.4
    yield "the padding is uneven", any(before != after for before, after in case.padding), 1.2
    yield "some padding is negative", min(pads) < 0, 1.3
    ends = [axis.overrun for axis in case.axes]
    yield "the last window reaches past the input", max(ends) > 0, 1.5
    yield (
        "the last window hangs out past the padding",
        any(e > a.after for e, a in zip(ends, case.axes, strict=True)),
        1.5,
    )
    yield "the end of the input is never read", min(ends) < 0, 1.5
    yield "the stride is past the kernel", any(a.stride > a.span for a in case.axes), 1.5
    yield (
        "the padding is past the kernel",
        any(max(a.before, a.after) >= a.span for a in case.axes),
        1.5,
    )
    if case.kernel:
        yield "the window is longer than the stride", any(a.span > a.stride for a in case.axes), 1.4
        yield "the kernel differs from the stride", case.kernel != case.stride, 1.4
        yield "the number of taps", prod(case.kernel), 1.4
    yield (
        "the input size is a multiple of the output size",
        all(a.size % a.out == 0 for a in case.axes),
        1.4,
    )
    if case.is_conv:
        yield "the number of terms in a sum", case.channels // case.groups * prod(case.kernel), 1.4
        yield "out_channels differs from channels", case.out_channels != case.channels, 1.3
    yield "the size of an output plane", prod(case.output_size), 1.6


def _negated(fact: str) -> str:
    if fact.startswith("some "):
        return fact.replace("some", "no", 1)
    for verb, negation in _NEGATIONS.items():
        if verb in fact:
            return fact.replace(verb, negation, 1)
    raise AssertionError(fact)


def _tests(name: str, values: list[Any]) -> Iterator[tuple[str, Callable[[Any], Any], float]]:
    if isinstance(values[0], bool):
        phrase = " " in name
        yield name if phrase else f"{name} is true", lambda v: v == 1, 0
        yield (_negated(name) if phrase else f"{name} is false", lambda v: v == 0, 0.3 * phrase)
        return
    few = values if len(values) <= _MOST_VALUES else []
    for value in few:
        yield f"{name} = {value}", lambda v, w=value: v == w, 0.3  # type: ignore[misc]
        yield f"{name} is not {value}", lambda v, w=value: v != w, 0.6  # type: ignore[misc]
    if isinstance(values[0], str):
        return
    yield f"{name} is odd", lambda v: v % 2 == 1, 0.15
    yield f"{name} is even", lambda v: v % 2 == 0, 0.25
    for step in (4, 8, 16, 32, 64, 3, 6):
        yield f"{name} is not a multiple of {step}", lambda v, s=step: v % s != 0, 0.2  # type: ignore[misc]
        yield f"{name} is a multiple of {step}", lambda v, s=step: v % s == 0, 0.4  # type: ignore[misc]
    for value in values[:500]:
        least = value == (0 if "padding" in name else 1)
        yield f"{name} > {value}", lambda v, w=value: v > w, 0 if least else 0.22  # type: ignore[misc]
        yield f"{name} < {value}", lambda v, w=value: v < w, 0.35  # type: ignore[misc]


def _bits(holds: np.ndarray) -> int:
    return int.from_bytes(np.packbits(holds, bitorder="little").tobytes(), "little")


def _atoms(rows: Sequence[Row]) -> list[Rule]:
    columns: dict[str, dict[int, Any]] = {}
    costs = {}
    for number, row in enumerate(rows):
        for name, value, costs[name] in _facts(row):
            columns.setdefault(name, {})[number] = value
    atoms = []
    for name, column in columns.items():
        places, values = np.array(list(column)), np.array(list(column.values()))
        for words, test, cost in _tests(name, sorted(set(column.values()))):
            holds = np.zeros(len(rows), bool)
            holds[places] = test(values)
            atoms.append(Rule(words, _bits(holds), costs[name] + cost))
    return _cheapest(atoms)


def _cheapest(rules: list[Rule]) -> list[Rule]:
    """One for each set of rows, the simplest first."""
    distinct: dict[int, Rule] = {}
    for rule in sorted(rules, key=lambda rule: rule.cost):
        distinct.setdefault(rule.rows, rule)
    return list(distinct.values())


def _both(a: Rule, b: Rule) -> Rule:
    return Rule(f"{a.words} and {b.words}", a.rows & b.rows, a.cost + b.cost)


def nearby(rows: Sequence[Row]) -> Iterator[Row]:
    """Seeded variations of a sweep's rows, in the numbers that the sweep itself varies."""
    chance, seen = random.Random(0), {row.text for row in rows[:2000]}
    fields = [row.case.fields() for row in chance.sample(list(rows), min(len(rows), 200))]
    varied = [name for name in _NUMBERS if len({repr(f[name]) for f in fields if name in f}) > 1]
    for _ in range(400 if varied else 0):
        row, donor = chance.choice(rows), chance.choice(fields)
        values = row.case.fields() | {n: getattr(row.settings, n) for n in row.named}
        for name in (n for n in varied if n in values and chance.random() < 0.6):
            step = chance.choice(
                (-3, -2, -1, 0, 1, 2, 3)
                if name in ("size", "channels", "out_channels")
                else (-1, 0, 1, 2)
            )
            value = donor.get(name, values[name])
            if isinstance(value, tuple) and name != "padding" and chance.random() < 0.4:
                # Unequal axes tell a rule about one of them from a rule about their product.
                value = tuple(max(round(n * chance.choice((0.4, 1, 2))), 1) for n in value)
            elif name == "padding" and chance.random() < 0.4:
                value = tuple(pair if chance.random() < 0.5 else (0, 0) for pair in value)
                step = 0
            values[name] = _moved(value, step * (row.case.groups if "channels" in name else 1))
        with suppress(ConvlabError):
            if (other := Row.of(values)).text not in seen:
                seen.add(other.text)
                yield other


def _moved(value: Any, step: int) -> Any:
    """Padding that is not negative stays so."""
    return (
        tuple(_moved(item, step) for item in value)
        if isinstance(value, tuple)
        else max(value + step, min(value, 0))
    )


def when(
    failing: Sequence[Row], passing: Sequence[Row], trials: Sequence[tuple[Row, bool]] = ()
) -> Finding | None:
    """`trials` are further rows, and whether each fails. They choose among rules that fit the sweep."""
    if not passing:
        every = Finding("It fails on every row", f"{len(failing):,} of {len(failing):,}")
        return every if len(failing) > 1 else None
    count = len(failing) + len(passing)
    atoms = _atoms([*failing, *passing, *(row for row, _ in trials)])
    sweep, target = (1 << count) - 1, (1 << len(failing)) - 1
    further = sum(fails << place for place, (_, fails) in enumerate(trials))

    def wrongly(rule: Rule) -> int:
        return (rule.rows & sweep).bit_count() - len(failing)

    def misses(rule: Rule) -> float:
        return ((rule.rows >> count) ^ further).bit_count() / max(len(trials), 1)

    needed = [
        atom for atom in atoms if atom.rows & target == target and wrongly(atom) < len(passing)
    ][:_MOST_PARTS]
    pairs = _cheapest([_both(a, b) for a, b in combinations(needed, 2)])
    rules = needed + pairs
    # With few rows, some long rule will always fit by chance.
    if min(len(failing), len(passing)) >= 6:
        tight = sorted(pairs, key=wrongly)[:_MOST_PARTS]
        rules += [
            _both(pair, atom)
            for pair in tight
            for atom in needed
            if pair.rows & atom.rows & sweep == target
        ]
        enough = [a for a in atoms if a.rows & target and not a.rows & sweep & ~target][
            :_MOST_PARTS
        ]
        rules += [
            Rule(f"{a.words} or {b.words}", a.rows | b.rows, a.cost + b.cost + 0.1)
            for a, b in combinations(enough, 2)
            if (a.rows | b.rows) & sweep == target
        ]
    # Each part of a rule has to earn its place.
    best = min(
        rules,
        key=lambda r: (
            r.cost + 15 * misses(r) + 2.5 * bool(wrongly(r)) + 10 * wrongly(r) / len(passing)
        ),
        default=None,
    )
    if best is None or wrongly(best) > len(passing) / 2:
        return None
    refuted = misses(best) > _MOST_MISSES
    if refuted and min(len(failing), len(passing)) < 6:
        return None
    counts = f"{len(failing):,} of {len(failing):,} failing rows, {wrongly(best):,} of {len(passing):,} passing"
    claim = f"fails {'only' if wrongly(best) else 'exactly'} when {best.words}"
    return Finding(
        f"In this sweep, though not on all shapes near it, it {claim}"
        if refuted
        else f"It {claim}",
        counts,
    )
