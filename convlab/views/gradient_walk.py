"""Spells out each element of a small gradient as a sum over dy, with the cells that it reads."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from convlab import reference
from convlab.problem.case import Case
from convlab.problem.tensors import RESULT_NAMES, SHAPED_LIKE
from convlab.views.markup import TINTS

_OPERANDS = ("x", "weight", "dy")


def _meetings(case: Case) -> Iterator[dict[str, int]]:
    """Yields the flat indices into x, the weight and dy that meet in each term of the forward pass."""
    is_transposed, along = case.operator.windows == "transposed", []
    for axis in case.axes:
        triples = []
        for out in range(axis.out):
            for tap, position in enumerate(axis.window(out)):
                is_copy = case.pad_mode != "zeros" and position not in axis.kept
                element = axis.source(position, case.pad_mode) if is_copy else position
                if element in axis.kept:
                    triples.append((out, tap, element) if is_transposed else (element, tap, out))
        along.append(triples)
    widths = case.size[-1], case.axes[-1].kernel, case.output_size[-1]
    for down, across in product(*[[(0, 0, 0)], *along][-2:]):
        flat = (row * n + column for row, column, n in zip(down, across, widths, strict=True))
        yield dict(zip(_OPERANDS, flat, strict=True))


def _number(value: float) -> str:
    return f"{value + 0.0:.3g}".replace("-", "−")


def _factor(value: float) -> str:
    return f"({_number(value)})" if value < 0 else _number(value)


def gradient_walk(case: Case, direction: str, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Returns the data of the script `walkBackward`, for a case with one plane."""
    dy, like, name = tensors["dy"], SHAPED_LIKE[direction], RESULT_NAMES[direction]
    result = reference.assembled(case, direction, tensors)
    # A gradient is linear in dy, so the reference gives each factor when dy has a single 1.
    units = np.eye(dy.size).reshape(-1, *dy.shape)
    factors = [reference.assembled(case, direction, tensors | {"dy": one}).ravel() for one in units]
    reads: list[list[dict[str, int]]] = [[] for _ in range(result.size)]
    for meeting in _meetings(case):
        reads[meeting.get(like, 0)].append(meeting)
    operands = [n for n in _OPERANDS if n in tensors and (n != like or case.is_gated(direction))]
    if like == "bias":
        reads, operands = [[{"dy": place} for place in range(dy.size)]], ["dy"]
    steps = []
    for index, meetings in enumerate(reads):
        lit = {operand: sorted({one[operand] for one in meetings}) for operand in operands}
        terms = [f"{_number(dy.flat[out])}·{_factor(factors[out][index])}" for out in lit["dy"]]
        place = ", ".join(map(str, np.unravel_index(index, result.shape[2:] or (1,))))
        total = (
            f"{' + '.join(terms)} = {_number(result.flat[index])}"
            if terms
            else "0: no window reads it"
        )
        steps.append({"text": f"{name}[{place}] = {total}", "lit": lit | {name: [index]}})
    shown = {operand: tensors[operand] for operand in operands} | {name: result}
    planes = [
        {"name": n, "tint": TINTS[n], "shape": (1, 1, *t.shape[2:])[-2:], "values": t}
        for n, t in shown.items()
    ]
    return {"planes": planes, "steps": steps}
