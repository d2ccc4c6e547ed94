"""Draws seeded random cases that agree with a partial sweep."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from convlab.problem.case import Case
from convlab.problem.fields import DEFAULTS, FIELDS, of_kind
from convlab.problem.operator import OPERATORS
from convlab.problem.row import Row
from convlab.sweeps.sweep import LeftOut, Sweep
from convlab.text.errors import ConvlabError, ImpossibleError

_EDGES = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
_MOST_TERMS = 20_000_000
_MOST_MISSES = 2000
_FEATURES = ("pad_mode", "activation", "channel_scale", "residual", "indices")


class Features:
    """Draws the fields that many kernels lack, and learns to favour the values that one takes."""

    def __init__(self) -> None:
        self._tried, self._taken = Counter[tuple[str, str, Any]](), Counter[tuple[str, str, Any]]()

    def draw(self, rng: random.Random, op: str) -> dict[str, Any]:
        values = {}
        for name in (name for name in _FEATURES if name in OPERATORS[op].fields):
            choices = list(FIELDS[name].choices or (False, True))
            weights = [self._weight((op, name, value), len(choices)) for value in choices]
            (values[name],) = rng.choices(choices, weights)
        return values

    def _weight(self, key: tuple[str, str, Any], choices: int) -> float:
        """Starts with two in three draws at the default. A value that is declined becomes rare."""
        usual = 2 * (choices - 1) if key[2] == DEFAULTS[key[1]] else 1
        return usual * ((self._taken[key] + 1) / (self._tried[key] + 1)) ** 2

    def record(self, case: Case, is_taken: bool) -> None:
        keys = [(case.op, name, getattr(case, name)) for name in _FEATURES]
        self._tried.update(keys)
        self._taken.update(keys if is_taken else ())


def _draw_rank(rng: random.Random, fixed: dict[str, Any], rank: int | None) -> int:
    names = set(OPERATORS["conv"].fields) - {"points"}
    ranks = [len(v) for name, v in fixed.items() if isinstance(v, tuple) and name in names]
    if not ranks and "size" not in fixed:
        return rank or rng.choice((1, 2, 2, 2, 3))
    fixed_rank = ranks[0] if ranks else 1
    if rank and rank != fixed_rank:
        raise ConvlabError(
            f"--rank is {rank}, but the sweep's own values have another number of axes"
        )
    return fixed_rank


def _draw_values(
    rng: random.Random, fixed: dict[str, Any], rank: int, features: Features | None
) -> dict[str, Any]:
    """Draws the fields that `fixed` lacks."""
    op = str(fixed.get("op", "conv")).lower()
    names = OPERATORS[op].fields if op in OPERATORS else ("op",)
    is_tiled = op in OPERATORS and OPERATORS[op].windows == "tiled"

    def amount(most: int) -> int:
        edges = [n for n in _EDGES if n <= most]
        if edges and rng.random() < 0.3:
            return rng.choice(edges)
        return rng.randint(1, rng.choice((4, most // 2 + 1)))

    def each(*choices: Any) -> Any:
        same = rng.choice(choices)
        return same if rng.random() < 0.6 else tuple(rng.choice(choices) for _ in range(rank))

    groups = fixed.get("groups", rng.choice((1, 1, 1, 2, 3, 4, 8)) if "groups" in names else 1)
    groups = groups if type(groups) is int else 1
    steps = (1,) if is_tiled else (1, 1, 1, 2, 2, 3)
    uneven = tuple((rng.randint(0, 3), rng.randint(0, 3)) for _ in range(rank))
    values = {
        "op": op,
        "batch": rng.choice((1, 1, 2, 3)),
        "groups": groups,
        "channels": groups * amount(33),
        "out_channels": groups * amount(33),
        "size": tuple(amount((130, 66, 18)[rank - 1]) for _ in range(rank)),
        "kernel": each(1, 2, 3, 3, 3, 4, 5, 7),
        "stride": each(*steps),
        "dilation": each(1, 1, *steps),
        "padding": uneven if rng.random() < 0.15 else each(0, 0, 1, 1, 2, 3),
        "output_padding": each(0, 0, 1),
        "out_size": each(1, 2, 3, 5, 7),
        **{name: rng.random() < 0.5 for name in ("bias", "ceil", "count_pad")},
        **({"tile": each(2, 2, 3, 4)} if is_tiled else {}),
        **{
            name: rng.choice(FIELDS[name].samples)
            for name in of_kind("count", names)
            if FIELDS[name].samples
        },
    }
    if features and op in OPERATORS:
        values |= features.draw(rng, op)
        if (values | fixed).get("activation") == "leaky_relu":
            values["leaky_slope"] = rng.choice(FIELDS["leaky_slope"].samples)
    if fixed.get("direction") == "backward_bias":
        values["bias"] = True
    return {name: value for name, value in values.items() if name in names} | fixed


def random_rows(
    sweep: Sweep, seed: int, rank: int | None = None, features: Features | None = None
) -> Iterator[Row]:
    """Yields rows without end. Fields that the sweep does not set are random.

    Padding modes, epilogues other than the bias, and indices are drawn only by `features`.
    """
    if rank not in (None, 1, 2, 3):
        raise ConvlabError(f"rank must be 1, 2 or 3, not {rank}")
    choices = list(islice(sweep.combinations(), 100_000))
    if not choices:
        raise ConvlabError("the sweep has no rows")
    rng, left_out, misses = random.Random(seed), LeftOut(), 0
    while True:
        fixed = rng.choice(choices)
        try:
            row = Row.of(_draw_values(rng, fixed, _draw_rank(rng, fixed, rank), features))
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
