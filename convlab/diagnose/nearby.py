"""Generates rows near those of a sweep, on which a rule is tested."""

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


def nearby_rows(failing: Sequence[Row], passing: Sequence[Row]) -> Iterator[Row]:
    """Yields seeded variations, in the numbers that the sweep varies or else in its sizes."""
    rng, rows = random.Random(0), [*failing, *passing]
    seen = {row.text for row in rows}
    fields = [row.case.fields() for row in rng.sample(rows, min(len(rows), 200))]
    varied = [name for name in _NUMBERS if len({repr(f[name]) for f in fields if name in f}) > 1]
    groups = {f["groups"] for f in fields if "groups" in f}
    if len(failing) < 3 or not varied:
        varied = list(dict.fromkeys([*varied, "size", "batch"]))
    for _ in range(_ATTEMPTS):
        row = rng.choice(rng.choice((failing, passing)))
        values, other_fields = _values(row), rng.choice((row.case.fields(), rng.choice(fields)))
        for name in varied:
            if name in values and rng.random() < 0.6:
                unit = row.case.groups if "channels" in name else 1
                values[name] = _varied(rng, name, other_fields.get(name, values[name]), unit)
        if len(groups) > 1 and "groups" in values and rng.random() < 0.4:
            values |= group_fields(values, rng.randint(1, max(groups) + 1))
        with suppress(ConvlabError):
            if (other := Row.of(values)).text not in seen:
                seen.add(other.text)
                yield other


def _values(row: Row) -> dict[str, Any]:
    return row.case.fields() | {
        name: value for name, value in vars(row.settings).items() if name in row.named
    }


def group_fields(fields: dict[str, Any], groups: int) -> dict[str, int]:
    """Returns the fields for another number of groups, with as many channels in each."""
    each = {name: fields[name] // fields["groups"] for name in ("channels", "out_channels")}
    return {"groups": groups} | {name: count * groups for name, count in each.items()}


def _varied(rng: random.Random, name: str, value: Any, unit: int) -> Any:
    """Returns a field's value changed at random, in steps of `unit`."""
    is_large = name in _SIZES
    step = rng.choice((-4, -3, -2, -1, 0, 1, 2, 3, 4, 8, 16) if is_large else (-1, 0, 1, 2))
    if name == "padding" and rng.random() < 0.4:
        return tuple(pair if rng.random() < 0.5 else (0, 0) for pair in value)
    if isinstance(value, tuple) and name != "padding" and rng.random() < 0.4:
        # Unequal axes tell a rule about one of them from a rule about their product.
        value = tuple(max(round(n * rng.choice((0.4, 1, 2))), 1) for n in value)
    if isinstance(value, int) and is_large and rng.random() < 0.25:
        value = max(value // unit // rng.choice((2, 4, 8)), 1) * unit
    return _plus(value, step * unit)


def _plus(value: Any, step: int) -> Any:
    """Adds a step to every number. Padding that is not negative stays so."""
    if isinstance(value, tuple):
        return tuple(_plus(item, step) for item in value)
    return max(value + step, min(value, 0))


def rows_approaching(row: Row, fact: Fact, target: float) -> Iterator[Row]:
    """Yields rows that differ from one in a single number, whose fact comes ever nearer a target."""
    values, start = _values(row), facts_of(row)[fact]
    for name in (name for name in (*_NUMBERS, "groups", "tile") if name in values):
        per_axis = isinstance(values[name], tuple)
        for dim in (*reversed(range(row.case.rank)), None) if per_axis else (None,):
            current = values[name][dim or 0] if per_axis else values[name]
            unit = row.case.groups if "channels" in name else 1
            current = max(current) if name == "padding" else current // unit
            for far in (-1, 4 * current + 2 * round(abs(target - start)) + 8):
                near = current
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
    """Returns the row with a field set along one axis or all, if that is valid."""
    old = values[name]
    new = number if dim is None else (*old[:dim], number, *old[dim + 1 :])
    if name == "size" and dim is None:
        new = (number,) * len(old)
    try:
        return Row.of(values | (group_fields(values, number) if name == "groups" else {name: new}))
    except ConvlabError:
        return None
