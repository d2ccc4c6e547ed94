"""Draws a window moving over small numbers, with its products and their sum."""

from math import ceil, gcd, prod
from typing import Any

import numpy as np

from convlab import reference
from convlab.epilogues.activations import activation_of
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import Settings
from convlab.problem.tensors import RESULT_NAMES
from convlab.text.errors import NotApplicableError, plural
from convlab.text.units import shape_text
from convlab.tiles.coverage import axes_for_script
from convlab.views.gradient_walk import gradient_walk
from convlab.views.integer_walk import integer_walk
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, Markup, canvas_panel, page, tag
from convlab.views.registry import view

_SIDES = (7, 9)
_MOST_CHANNELS = 3
_MOST_CELLS = 900
_RANGES = {"x": (0, 10), "dy": (1, 5), "scale": (2, 4)}


def has_windows(case: Case) -> bool:
    return case.operator.windows != "tiled"


def _adaptive_sizes(size: int, out: int, side: int) -> tuple[int, int]:
    """Returns a shorter size and output size, in the same ratio or as near to it as fits."""
    if size <= side and out <= 2 * side:
        return size, out
    unit = gcd(size, out)
    if max(size, out) // unit <= 2 * side:
        count = min(max(side * unit // size, 1 + (size // unit <= side)), unit)
        return count * size // unit, count * out // unit
    if size < out:
        return 2, ceil(2 * out / size)
    fewer = min(max(side * out // size, 2), out)
    return ceil(fewer * size / out), fewer


def _shrink(case: Case, channels: int) -> Case:
    """Returns one output plane of one group, on the last two axes, small enough to read."""
    sides = ((4, 4) if case.operator.windows == "transposed" else _SIDES)[-case.rank :]
    changes: dict[str, Any] = {"channels": channels, "size": []}
    if case.out_size:
        pairs = map(_adaptive_sizes, case.size[-2:], case.out_size[-2:], sides)
        changes["size"], changes["out_size"] = zip(*pairs, strict=True)
    else:
        for n, a, side in zip(case.size[-2:], case.axes[-2:], sides, strict=True):
            two_windows = a.span + a.stride - min(a.before, 0) - min(a.after, 0)
            changes["size"].append(min(n, max(side, two_windows, a.before + 1, a.after + 1)))
    plane = case.one_plane(slice(-2, None), **changes)
    padded = prod(a.size + abs(a.before) + abs(a.after) for a in plane.axes)
    if max(padded, prod(plane.output_size)) > _MOST_CELLS:
        raise NotApplicableError(
            "This window or its padding is too large to show number by number."
        )
    return plane


def _controls(row: Row, case: Case, result: str) -> Markup:
    given = row.case
    channels = given.channels // given.groups if given.operator.has_weight else 1
    note = f"Or point at an element of {result}."
    if row.settings.backend != Settings.backend:
        note += f" These are the true values, not those of {row.settings.backend}."
    if given.rank == 3:
        note += " The depth axis is left out."
    if (case.size, case.channels) != (given.size[-2:], channels):
        sizes = f"{shape_text(case.size)} → {shape_text(case.output_size)}"
        note += f" To fit, the case is cut down to {plural(case.channels, 'channel')} of {sizes}."
    return tag("div.bar", tag("button", "Play"), tag("button", "Step"), tag("span.note", note))


@view("walk", "Walk", "explore")
def walk(params: CaseParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    given, direction = row.case, row.settings.direction
    if not has_windows(given):
        raise NotApplicableError(
            "Winograd's output transform has no window: see One tile on the Winograd page."
        )
    has_channels = given.operator.has_weight and direction == "forward"
    # Integers of three digits need wider cells.
    most = _MOST_CHANNELS - row.settings.is_quantized
    case = _shrink(given, min(given.channels // given.groups, most) if has_channels else 1)
    if row.settings.is_quantized:
        return _forward(case, _controls(row, case, "the output"), *integer_walk(case, row.settings))
    rng = np.random.default_rng(row.settings.seed % 2**64)
    tensors = {
        name: rng.integers(*_RANGES.get(name, (-2, 3)), shape).astype(float)
        for name, shape in case.tensor_shapes(direction).items()
    }
    if direction == "forward":
        output = reference.assembled(case, "forward", tensors)
        if activation_of(case).is_curved:
            # The far tail of a curve would not fit into a cell.
            output = output.round(3) + 0.0
        return _forward(case, _controls(row, case, "the output"), tensors, output, {})
    data = gradient_walk(case, direction, tensors)
    panels = tag("div.row", [canvas_panel(plane["name"]) for plane in data["planes"]])
    controls = _controls(row, case, RESULT_NAMES[direction])
    return page(controls, tag("div.readout"), panels, script="walkBackward", data=data)


def _forward(
    case: Case,
    controls: Markup,
    tensors: dict[str, np.ndarray],
    output: np.ndarray,
    more: dict[str, Any],
) -> Html:
    values = {
        n: t.reshape(case.channels if n in ("x", "weight") else 1, -1) for n, t in tensors.items()
    }
    data = {
        "axes": axes_for_script(case.axes, case.pad_mode),
        **{name: value.tolist() for name, value in values.items()},
        "output": [value if np.isfinite(value) else None for value in output.ravel().tolist()],
        "kind": "max"
        if case.operator.selects_largest
        else "mean"
        if case.operator.averages
        else case.op,
        "formula": case.operator.formula(case),
        "count_pad": case.count_pad,
        "activation": case.activation,
        **more,
    }

    def planes(title: str) -> list[object]:
        count = case.channels
        return [canvas_panel(f"{title} {n}" if count > 1 else title) for n in range(count)]

    weights = planes("weight") if case.operator.has_weight else None
    return page(
        controls,
        tag("div.readout"),
        tag(
            "div.row",
            planes("input"),
            weights,
            canvas_panel("residual") if case.residual else None,
            canvas_panel("output"),
        ),
        script="walk",
        data=data,
    )
