"""Makes up rows near a sweep's, with which a rule is put to the test."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from convlab.diagnose.conditions import Fact, facts_of
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError

_SIZES = ("size", "channels", "out_channels")
_NUMBERS = (*_SIZES, "batch", "kernel", "stride", "dilation", "padding", "out_size")
_ATTEMPTS = 600


def nearby(failing: Sequence[Row], passing: Sequence[Row]) -> Iterator[Row]:
    """Yields seeded variations, in the numbers that the sweep varies or else in its sizes."""
    chance, rows = random.Random(0), [*failing, *passing]
    seen = {row.text for row in rows}
    fields = [row.case.fields() for row in chance.sample(rows, min(len(rows), 200))]
    varied = [name for name in _NUMBERS if len({repr(f[name]) for f in fields if name in f}) > 1]
    groups = {f["groups"] for f in fields if "groups" in f}
    if len(failing) < 3 or not varied:
        varied = list(dict.fromkeys([*varied, "size", "batch"]))
    for _ in range(_ATTEMPTS):
        row = chance.choice(chance.choice((failing, passing)))
        values, donor = _values(row), chance.choice((row.case.fields(), chance.choice(fields)))
        for name in varied:
            if name in values and chance.random() < 0.6:
                unit = row.case.groups if "channels" in name else 1
                values[name] = _varied(chance, name, donor.get(name, values[name]), unit)
        if len(groups) > 1 and "groups" in values and chance.random() < 0.4:
            values = _with_groups(values, chance.randint(1, max(groups) + 1))
        with suppress(ConvlabError):
            if (other := Row.of(values)).text not in seen:
                seen.add(other.text)
                yield other


def _values(row: Row) -> dict[str, Any]:
    return row.case.fields() | {name: getattr(row.settings, name) for name in row.named}


def _with_groups(values: dict[str, Any], groups: int) -> dict[str, Any]:
    """Changes the number of groups, and keeps the channels of each."""
    each = {name: values[name] // values["groups"] for name in ("channels", "out_channels")}
    return values | {"groups": groups} | {name: count * groups for name, count in each.items()}


def _varied(chance: random.Random, name: str, value: Any, unit: int) -> Any:
    is_large = name in _SIZES
    step = chance.choice((-4, -3, -2, -1, 0, 1, 2, 3, 4, 8, 16) if is_large else (-1, 0, 1, 2))
    if name == "padding" and chance.random() < 0.4:
        return tuple(pair if chance.random() < 0.5 else (0, 0) for pair in value)
    if isinstance(value, tuple) and name != "padding" and chance.random() < 0.4:
        # Unequal axes tell a rule about one of them from a rule about their product.
        value = tuple(max(round(n * chance.choice((0.4, 1, 2))), 1) for n in value)
    if isinstance(value, int) and is_large and chance.random() < 0.25:
        value = max(value // unit // chance.choice((2, 4, 8)), 1) * unit
    return _moved(value, step * unit)


def _moved(value: Any, step: int) -> Any:
    """Adds a step to every number. Padding that is not negative stays so."""
    if isinstance(value, tuple):
        return tuple(_moved(item, step) for item in value)
    return max(value + step, min(value, 0))


def rows_approaching(row: Row, fact: Fact, target: float) -> Iterator[Row]:
    """Yields rows that differ from one in a single number, whose fact comes ever nearer a target."""
    values, start = _values(row), facts_of(row)[fact]
    for name in (name for name in (*_NUMBERS, "groups", "tile") if name in values):
        per_axis = isinstance(values[name], tuple)
        for dim in (*reversed(range(row.case.rank)), None) if per_axis else (None,):
            now = values[name][dim or 0] if per_axis else values[name]
            unit = row.case.groups if "channels" in name else 1
            now = max(now) if name == "padding" else now // unit
            for far in (-1, 4 * now + 2 * round(abs(target - start)) + 8):
                near = now
                while abs(far - near) > 1:
                    middle = (near + far) // 2
                    other = _with_number(values, name, dim, middle * unit)
                    reached = None if other is None else facts_of(other).get(fact)
                    if other is not None and reached not in (None, start):
                        yield other
                    if reached is not None and (reached - target) * (start - target) > 0:
                        near = middle
                    else:
                        far = middle


def _with_number(values: dict[str, Any], name: str, dim: int | None, number: int) -> Row | None:
    old = values[name]
    new = number if dim is None else (*old[:dim], number, *old[dim + 1 :])
    if name == "size" and dim is None:
        new = (number,) * len(old)
    try:
        return Row.of(_with_groups(values, number) if name == "groups" else values | {name: new})
    except ConvlabError:
        return None
