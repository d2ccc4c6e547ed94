"""Draws a window moving over small numbers, with its products and their sum."""

from math import prod

import numpy as np

from convlab import reference
from convlab.problem.case import Case
from convlab.text.errors import ConvlabError
from convlab.tiles.coverage import axes_for_script
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, canvas_panel, page, tag
from convlab.views.registry import view

_SIDES = (7, 9)
_MOST_CHANNELS = 3
_MOST_CELLS = 900


def _shrink(case: Case) -> Case:
    """Returns one output plane of one group, on the last two axes, small enough to read."""
    if case.operator.windows == "tiled":
        raise ConvlabError(
            "Winograd's output transform has no window: see the Winograd page's One tile"
        )
    sides = (4, 4) if case.operator.windows == "transposed" else _SIDES
    size = []
    for n, a, side in zip(case.size[-2:], case.axes[-2:], sides[-case.rank :], strict=True):
        two_windows = a.span + a.stride - min(a.before, 0) - min(a.after, 0)
        size.append(min(n, max(side, two_windows, a.before + 1, a.after + 1)))
    channels = min(case.channels // case.groups, _MOST_CHANNELS) if case.operator.has_weight else 1
    plane = case.one_plane(slice(-2, None), size=size, channels=channels)
    padded = prod(a.size + abs(a.before) + abs(a.after) for a in plane.axes)
    if max(padded, prod(plane.output_size)) > _MOST_CELLS:
        raise ConvlabError("this window or its padding is too large to show number by number")
    return plane


@view("walk", "Walk", "explore")
def walk(params: CaseParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case, rng = _shrink(row.case), np.random.default_rng(row.settings.seed % 2**64)
    tensors = {
        name: rng.integers(*((0, 10) if name == "x" else (-2, 3)), shape).astype(float)
        for name, shape in case.tensor_shapes().items()
    }
    output = reference.assembled(case, "forward", tensors)
    values = {n: t.reshape(1 if n == "bias" else case.channels, -1) for n, t in tensors.items()}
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
    }

    def planes(title: str) -> list[object]:
        count = case.channels
        return [canvas_panel(f"{title} {n}" if count > 1 else title) for n in range(count)]

    channels = row.case.channels // row.case.groups if case.operator.has_weight else 1
    is_cut = (case.size, case.channels) != (row.case.size, channels)
    note = "Or hover the output." + (" The case is cut down to fit." if is_cut else "")
    weights = planes("weight") if case.operator.has_weight else None
    return page(
        tag("div.bar", tag("button", "Play"), tag("button", "Step"), tag("span.note", note)),
        tag("div.readout"),
        tag("div.row", planes("input"), weights, canvas_panel("output")),
        script="walk",
        data=data,
    )
