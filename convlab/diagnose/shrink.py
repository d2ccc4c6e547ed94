"""The smallest case that still fails: one key says what is simpler, and each move tries one thing."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

from convlab.problem.fields import DEFAULTS
from convlab.problem.row import Row
from convlab.problem.settings import Settings
from convlab.text.errors import ConvlabError

Changes = dict[str, Any]

_PER_AXIS = {
    "size": 1,
    "kernel": 1,
    "out_size": 1,
    "stride": 1,
    "dilation": 1,
    "output_padding": 0,
    "tile": 1,
}


def simplicity(row: Row) -> tuple[int, ...]:
    case = row.case
    shapes = [*case.tensor_shapes().values(), case.output_shape]
    numbers = [
        *case.size,
        *case.kernel,
        *case.stride,
        *case.dilation,
        *case.output_padding,
        *(case.tile or ()),
    ]
    pads = sum(abs(side) for pair in case.padding for side in pair)
    return (sum(map(prod, shapes)), sum(numbers) + pads + case.groups + len(row.brief()))


def _smaller(value: int, least: int) -> list[int]:
    """The boldest step first. Steps of a block's size keep a remainder as it is."""
    tries = [
        least,
        least + 1,
        least + 2,
        value // 2,
        *(value - step for step in (64, 16, 8, 4, 3, 2, 1)),
    ]
    return sorted({n for n in tries if least <= n < value})


def _at(values: tuple[Any, ...], dim: int, value: Any) -> tuple[Any, ...]:
    return (*values[:dim], value, *values[dim + 1 :])


def _moves(row: Row) -> Iterator[Changes]:
    case, own = row.case, row.case.fields()
    yield from ({"batch": n} for n in _smaller(case.batch, 1))
    inputs, outputs = case.channels // case.groups, case.out_channels // case.groups
    for n in _smaller(case.groups, 1):
        yield {"groups": n, "channels": inputs * n, "out_channels": outputs * n}
    yield from ({"channels": n * case.groups} for n in _smaller(inputs, 1))
    if "out_channels" in own:
        yield from ({"out_channels": n * case.groups} for n in _smaller(outputs, 1))
    for dim in range(case.rank):
        for size in _smaller(case.size[dim], 1):
            yield {"size": _at(case.size, dim, size)}
        # An axis flattened whole, then a window that shrinks together with its input.
        flat = {
            name: _at(own[name], dim, least) for name, least in _PER_AXIS.items() if name in own
        }
        yield flat | ({"padding": _at(case.padding, dim, 0)} if case.kernel else {})
        for taps in _smaller(case.kernel[dim], 1) if case.kernel else ():
            less = (case.kernel[dim] - taps) * case.dilation[dim]
            yield {
                "kernel": _at(case.kernel, dim, taps),
                "size": _at(case.size, dim, max(case.size[dim] - less, 1)),
            }
        for name, least in _PER_AXIS.items():
            for n in _smaller(own[name][dim], least) if name in own and name != "size" else ():
                yield {name: _at(own[name], dim, n)}
                if name in ("stride", "dilation"):
                    out, axis = case.axes[dim].out, case.axes[dim]
                    saved = (own[name][dim] - n) * (
                        out - 1 if name == "stride" else axis.kernel - 1
                    )
                    yield {
                        name: _at(own[name], dim, n),
                        "size": _at(case.size, dim, max(case.size[dim] - saved, 1)),
                    }
        before, after = case.padding[dim]
        pairs = [(0, 0), *((n, n) for n in _smaller(min(before, after), 0))]
        # Even padding stays even: it is the plainer case, and the only one that many kernels take.
        if before != after:
            pairs += [(n, after) for n in _smaller(before, 0)] + [
                (before, n) for n in _smaller(after, 0)
            ]
        yield from ({"padding": _at(case.padding, dim, pair)} for pair in pairs if case.kernel)
    # Modes are kept: a kernel written for one would fail on another for a different reason.
    yield from (
        {str(name): DEFAULTS[name]} for name in ("bias", "ceil", "indices", "points") if name in own
    )
    if "tile" in case.operator.fields and case.operator.has_weight:
        yield {"tile": None, "points": None}
    yield from ({name: getattr(Settings, name)} for name in ("layout", "fill", "seed"))


def shrink(
    row: Row,
    fails: Callable[[Row], bool],
    may_try: Callable[[Row], bool],
    enough: Callable[[Row], bool] = lambda _: False,
) -> Row:
    """Stops when `may_try` refuses a row. The number of axes is kept, as most kernels need."""
    tried = set()
    row = Row.of(row.brief())
    while not enough(row):
        for move in _moves(row):
            try:
                other = Row.of(Row.of(row.values() | move).brief())
            except ConvlabError:
                continue
            if simplicity(other) < simplicity(row) and other.text not in tried:
                if not may_try(other):
                    return row
                tried.add(other.text)
                if fails(other):
                    row = other
                    break
        else:
            break
    return row
