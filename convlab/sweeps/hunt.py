"""Seeded random cases, within what a partial sweep lays down."""

import random
from collections.abc import Iterator
from itertools import islice
from typing import Any

from convlab.problem.fields import FIELDS
from convlab.problem.operator import OPERATORS
from convlab.problem.row import Row
from convlab.sweeps.sweep import LeftOut, Sweep
from convlab.text.errors import ConvlabError, ImpossibleError

_EDGES = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
_MOST_TERMS = 20_000_000
_MOST_MISSES = 2000


def _drawn(chance: random.Random, fixed: dict[str, Any], rank: int | None) -> dict[str, Any]:
    """Padding modes, activations and indices are left off unless the sweep asks for them."""
    given = [
        v
        for n, v in fixed.items()
        if isinstance(v, tuple) and n in OPERATORS["conv"].fields and n != "points"
    ]
    if rank and ("size" in fixed or given) and rank != (len(given[0]) if given else 1):
        raise ConvlabError(
            f"--rank is {rank}, but the sweep's own values have another number of axes"
        )
    rank = (
        len(given[0]) if given else 1 if "size" in fixed else rank or chance.choice((1, 2, 2, 2, 3))
    )
    op = str(fixed.get("op", "conv")).lower()
    names = OPERATORS[op].fields if op in OPERATORS else ("op",)
    is_tiled = op in OPERATORS and OPERATORS[op].windows == "tiled"

    def amount(most: int) -> int:
        edges = [n for n in _EDGES if n <= most]
        return (
            chance.choice(edges)
            if edges and chance.random() < 0.3
            else chance.randint(1, chance.choice((4, most // 2 + 1)))
        )

    def each(*choices: Any) -> Any:
        same = chance.choice(choices)
        return same if chance.random() < 0.6 else tuple(chance.choice(choices) for _ in range(rank))

    groups = fixed.get("groups", chance.choice((1, 1, 1, 2, 3, 4, 8)) if "groups" in names else 1)
    groups = groups if type(groups) is int else 1
    steps = (1,) if is_tiled else (1, 1, 1, 2, 2, 3)
    uneven = tuple((chance.randint(0, 3), chance.randint(0, 3)) for _ in range(rank))
    values = {
        "op": op,
        "batch": chance.choice((1, 1, 2, 3)),
        "groups": groups,
        "channels": groups * amount(33),
        "out_channels": groups * amount(33),
        "size": tuple(amount((130, 66, 18)[rank - 1]) for _ in range(rank)),
        "kernel": each(1, 2, 3, 3, 3, 4, 5, 7),
        "stride": each(*steps),
        "dilation": each(1, 1, *steps),
        "padding": uneven if chance.random() < 0.15 else each(0, 0, 1, 1, 2, 3),
        "output_padding": each(0, 0, 1),
        "out_size": each(1, 2, 3, 5, 7),
        **{name: chance.random() < 0.5 for name in ("bias", "ceil", "count_pad")},
        **({"tile": each(2, 2, 3, 4)} if is_tiled else {}),
        **{name: chance.choice(FIELDS[name].samples) for name in names if FIELDS[name].samples},
    }
    return {name: value for name, value in values.items() if name in names} | fixed


def random_rows(sweep: Sweep, seed: int, rank: int | None = None) -> Iterator[Row]:
    """Without end. What the sweep names takes the sweep's values; the rest is drawn."""
    if rank not in (None, 1, 2, 3):
        raise ConvlabError(f"rank must be 1, 2 or 3, not {rank}")
    choices = list(islice(sweep.combinations(), 100_000))
    if not choices:
        raise ConvlabError("the sweep has no rows")
    chance, left_out, misses = random.Random(seed), LeftOut(), 0
    while True:
        fixed = chance.choice(choices)
        try:
            row = Row.of(_drawn(chance, fixed, rank))
            if row.case.terms > _MOST_TERMS and misses < _MOST_MISSES // 2:
                raise ImpossibleError("too large to be quick")
        except ImpossibleError as error:
            left_out(error)
            misses += 1
            if misses > _MOST_MISSES:
                raise ConvlabError(f"the sweep allows no possible case. {left_out}") from None
        else:
            misses = 0
            yield row
