"""Shrinks a failing case, one change at a time, to the smallest that still fails."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

from convlab.diagnose.nearby import group_fields
from convlab.epilogues import FUSED_FIELDS
from convlab.problem.case import Case
from convlab.problem.fields import DEFAULTS
from convlab.problem.row import Row
from convlab.problem.settings import ZERO_POINTS, Settings
from convlab.text.errors import ConvlabError

Changes = dict[str, Any]

_PER_AXIS = ("size", "kernel", "out_size", "stride", "dilation", "output_padding", "tile")
_LEAST = dict.fromkeys(_PER_AXIS, 1) | {"output_padding": 0}
_RESET: tuple[str, ...] = ("bias", "ceil", "indices", "points", *FUSED_FIELDS)


def _sort_key(row: Row) -> tuple[int, int]:
    """Orders rows by their number of elements, and then by the size of their other numbers."""
    case = row.case
    shapes = [*case.tensor_shapes().values(), case.output_shape]
    numbers = case.size + case.kernel + case.stride + case.dilation + case.output_padding
    pads = sum(abs(side) for pair in case.padding for side in pair)
    total = sum(numbers) + sum(case.tile or ()) + pads + case.groups + len(row.brief())
    return sum(map(prod, shapes)), total


def _smaller(value: int, least: int = 1) -> list[int]:
    """Lists smaller values to try, the smallest first. Subtracting a block keeps a remainder."""
    reduced = (value - step for step in (64, 16, 8, 4, 3, 2, 1))
    tries = {least, least + 1, least + 2, value // 2, *reduced}
    return sorted(n for n in tries if least <= n < value)


def _axis_changes(case: Case, dim: int) -> Iterator[Changes]:
    """Yields the changes that make a case smaller along one axis."""
    fields, size, axis = case.fields(), case.size[dim], case.axes[dim]
    minima = {name: least for name, least in _LEAST.items() if name in fields}

    def change(**values: Any) -> Changes:
        return {n: (*fields[n][:dim], v, *fields[n][dim + 1 :]) for n, v in values.items()}

    yield from (change(size=n) for n in _smaller(size))
    # The whole axis is flattened, and then a window shrinks together with its input.
    yield change(**minima) | (change(padding=0) if case.kernel else {})
    for taps in _smaller(case.kernel[dim]) if case.kernel else ():
        saved = (case.kernel[dim] - taps) * case.dilation[dim]
        yield change(kernel=taps, size=max(size - saved, 1))
    for name, least in minima.items():
        for n in _smaller(fields[name][dim], least) if name != "size" else ():
            yield change(**{name: n})
            if name in ("stride", "dilation"):
                steps = axis.out - 1 if name == "stride" else axis.kernel - 1
                yield change(**{name: n}, size=max(size - (fields[name][dim] - n) * steps, 1))
    before, after = case.padding[dim]
    pairs = [(0, 0), *((n, n) for n in _smaller(min(before, after), 0))]
    # Even padding stays even: it is the simpler case, and the only one that many kernels take.
    if before != after:
        pairs += [(n, after) for n in _smaller(before, 0)]
        pairs += [(before, n) for n in _smaller(after, 0)]
    yield from (change(padding=pair) for pair in pairs if case.kernel)


def _changes(case: Case) -> Iterator[Changes]:
    """Yields the changes that may make a row smaller or simpler."""
    fields, groups = case.fields(), case.groups
    yield from ({"batch": n} for n in _smaller(case.batch))
    yield from (group_fields(fields, n) for n in _smaller(groups))
    for name in ("channels", "out_channels"):
        if name in fields:
            yield from ({str(name): n * groups} for n in _smaller(fields[name] // groups))
    for dim in range(case.rank):
        yield from _axis_changes(case, dim)
    # Modes are kept: a kernel written for one would fail on another for a different reason.
    yield from ({n: DEFAULTS[n]} for n in _RESET if n in fields)
    if "tile" in case.operator.fields and case.operator.has_weight:
        yield {"tile": None, "points": None}
    yield from (
        {name: getattr(Settings, name)}
        for name in ("layout", "fill", "seed", "weight_layout", "buffers", *ZERO_POINTS)
    )


def shrink(
    row: Row,
    fails: Callable[[Row], bool],
    may_try: Callable[[Row], bool],
    enough: Callable[[Row], bool] = lambda _: False,
) -> Row:
    """Returns the smallest failing row that is found before `may_try` refuses a row."""
    # The number of axes is kept, as most kernels need.
    tried = set()
    row = Row.of(row.brief())
    while not enough(row):
        for change in _changes(row.case):
            try:
                other = Row.of(Row.of(row.values() | change).brief())
            except ConvlabError:
                continue
            if _sort_key(other) < _sort_key(row) and other.text not in tried:
                if not may_try(other):
                    return row
                tried.add(other.text)
                if fails(other):
                    row = other
                    break
        else:
            break
    return row
