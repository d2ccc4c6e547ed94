"""The simplest rule that parts failing rows from passing ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from convlab.case import FLAGS, OPERATORS
from convlab.diagnose.sample import Finding
from convlab.geometry import axis_names
from convlab.row import Row

_MOST_VALUES = 24
_MOST_PARTS = 150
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
    ends = [axis.window(axis.out - 1).stop - axis.size for axis in case.axes]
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
        yield (
            _negated(name) if phrase else f"{name} is false",
            lambda v: v == 0,
            0.3 * phrase,
        )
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


def when(failing: Sequence[Row], passing: Sequence[Row]) -> Finding | None:
    if not passing:
        return (
            Finding("It fails on every row", f"{len(failing):,} of {len(failing):,}")
            if len(failing) > 1
            else None
        )
    atoms, target = _atoms([*failing, *passing]), (1 << len(failing)) - 1
    needed = [atom for atom in atoms if atom.rows & target == target][:_MOST_PARTS]
    pairs = _cheapest([_both(a, b) for a, b in combinations(needed, 2)])
    rules = needed + pairs
    # With few rows, some long rule will always fit by chance.
    if min(len(failing), len(passing)) >= 6:
        tight = sorted(pairs, key=lambda rule: rule.rows.bit_count())[:_MOST_PARTS]
        rules += [
            _both(pair, atom)
            for pair in tight
            for atom in needed
            if pair.rows & atom.rows == target
        ]
        enough = [atom for atom in atoms if atom.rows and not atom.rows & ~target][:_MOST_PARTS]
        rules += [
            Rule(f"{a.words} or {b.words}", target, a.cost + b.cost + 0.1)
            for a, b in combinations(enough, 2)
            if a.rows | b.rows == target
        ]
    if not rules:
        return None
    # A rule that is not exact has to earn each of its parts.
    best = min(
        rules,
        key=lambda r: (
            r.rows != target,
            r.cost
            if r.rows == target
            else (r.rows.bit_count() - len(failing)) / len(passing) + 0.1 * r.cost,
        ),
    )
    wrongly = best.rows.bit_count() - len(failing)
    if wrongly > len(passing) / 2:
        return None
    counts = f"{len(failing):,} of {len(failing):,} failing rows, {wrongly:,} of {len(passing):,} passing"
    return Finding(f"It fails {'only' if wrongly else 'exactly'} when {best.words}", counts)
