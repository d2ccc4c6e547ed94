"""The window walking over small numbers, with its products and their sum."""

from math import prod

import numpy as np

from convlab import reference
from convlab.problem.case import Case
from convlab.text.errors import ConvlabError
from convlab.tiles.coverage import described
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, page, tag
from convlab.views.registry import view

_SIDES = (7, 9)
_MOST_CHANNELS = 3
_MOST_CELLS = 900


def small(case: Case) -> Case:
    """One output plane of one group, on the last two axes and an input small enough to read."""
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
    little = case.one_plane(slice(-2, None), size=size, channels=channels)
    padded = prod(a.size + abs(a.before) + abs(a.after) for a in little.axes)
    if max(padded, prod(little.output_size)) > _MOST_CELLS:
        raise ConvlabError("this window or its padding is too large to show number by number")
    return little


@view("walk", "Walk", "explore")
def walk(params: CaseParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case, chance = small(row.case), np.random.default_rng(row.settings.seed % 2**64)
    tensors = {
        name: chance.integers(*((0, 10) if name == "x" else (-2, 3)), shape).astype(float)
        for name, shape in case.tensor_shapes().items()
    }
    output = reference.assembled(case, "forward", tensors)
    data = {
        "axes": described(case.axes, case.pad_mode),
        **{
            name: tensor.reshape(case.channels if name != "bias" else 1, -1).tolist()
            for name, tensor in tensors.items()
        },
        "output": [value if np.isfinite(value) else None for value in output.ravel().tolist()],
        "kind": "max" if case.operator.selects else "mean" if case.operator.averages else case.op,
        "formula": case.operator.formula(case),
        "count_pad": case.count_pad,
        "activation": case.activation,
    }

    def planes(title: str) -> list[object]:
        numbered = [f"{title} {n}" if case.channels > 1 else title for n in range(case.channels)]
        return [tag("div", tag("div.caption", name), tag("canvas")) for name in numbered]

    cut = (case.size, case.channels) != (
        row.case.size,
        row.case.channels // row.case.groups if case.operator.has_weight else 1,
    )
    return page(
        tag(
            "div.bar",
            tag("button", "Play"),
            tag("button", "Step"),
            tag("span.note", "Or hover the output.", " The case is cut down to fit." * cut),
        ),
        tag("div.readout"),
        tag(
            "div.row",
            planes("input"),
            planes("weight") if case.operator.has_weight else None,
            tag("div", tag("div.caption", "output"), tag("canvas")),
        ),
        script="walk",
        data=data,
    )
