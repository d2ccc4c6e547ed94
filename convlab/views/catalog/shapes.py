"""Draws a case's tensors, its output-size formula, its padding, and its groups."""

from collections.abc import Iterator
from itertools import groupby
from math import prod

from convlab.problem.case import Case
from convlab.problem.geometry import Axis, Shape, axis_names
from convlab.text.units import count_text, shape_text, size_text
from convlab.tiles.coverage import is_drawable, position_kinds
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, Markup, figures, key, page, tag
from convlab.views.registry import view

_MOST_CELLS = 96
_MOST_RUNS = 400


@view("shapes", "Shapes", "explore")
def shapes(params: CaseParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case = row.case
    numbers = [("FLOPs" if case.flops > case.terms else "taps", count_text(case.flops))]
    numbers += [("read and written", size_text(row.bytes))]
    numbers += [("FLOPs a byte", f"{case.flops / row.bytes:.3g}")]
    if case.weight_shape:
        parameters = prod(case.weight_shape) + (case.out_channels if case.bias else 0)
        numbers += [("parameters", f"{parameters:,}")]
    legend = [("input", "input"), ("padding", "padding"), ("unread", "read by no window")]
    if case.operator.windows == "transposed":
        legend = [("output", "output"), ("padding", "cropped"), ("unread", "reached by no window")]
    sizes = [tag("h4", "Output size"), tag("p.note", _formula(case))]
    for dim, name in enumerate(axis_names(case.rank)):
        sizes.append(tag("div", _worked_formula(case, dim, name)))
        if is_drawable(case.axes[dim]):
            sizes.append(_strip(case, case.axes[dim]))
    channels = tag("div", tag("h4", "Channels"), _channel_map(case))
    details = tag("div.row", tag("div.grow", sizes, key(*legend)), channels)
    return page(tag("div.row", _tensors(case)), figures(numbers), details)


def _tensors(case: Case) -> Iterator[Markup]:
    spatial = "×".join("DHW"[-case.rank :])
    tiled = case.operator.windows == "tiled"
    size = case.tile_counts if tiled else case.size
    tensors = [("input", "N×values×tiles×C" if tiled else f"N×C×{spatial}", case.input_shape, size)]
    if case.weight_shape:
        roles = "C×K/groups" if case.operator.windows == "transposed" else "K×C/groups"
        tensors.append(("weight", f"{roles}×kernel", case.weight_shape, case.kernel))
    roles = "N×K" if case.operator.has_weight else "N×C"
    tensors.append(("output", f"{roles}×{spatial}", case.output_shape, case.output_size))
    longest = max(side for *_, plane in tensors for side in plane[-2:])
    for name, roles, shape, plane in tensors:
        caption = tag("div.caption", f"{name} {shape_text(shape)}")
        yield tag("div", caption, tag("small", roles), _stack(name, shape[1], plane, longest))


def _stack(name: str, channels: int, size: Shape, longest: int) -> Markup:
    """Draws a plane to scale, with a few more behind it for the channels."""
    rows, columns = (1, *size)[-2:]
    height, width = (max(120 * side / longest, 7.0) for side in (rows, columns))
    behind = min(channels, 6) - 1
    left, top = 28, 6 + 5 * behind
    parts = []
    for n in range(behind, -1, -1):
        x, y, style = left + 5 * n, top - 5 * n, "fill-opacity:.08" if n else None
        parts.append(tag(f"rect.{name}", x=x, y=y, width=width, height=height, style=style))
    grid = []
    if width / columns >= 5:
        grid += [f"M{left + width * n / columns:.1f} {top}v{height:.1f}" for n in range(1, columns)]
        grid += [f"M{left} {top + height * n / rows:.1f}h{width:.1f}" for n in range(1, rows)]
    bottom = top + height
    parts.append(tag(f"path.{name}", d="".join(grid), stroke_opacity=0.5))
    parts.append(tag("text", columns, x=left + width / 2, y=bottom + 14, text_anchor="middle"))
    if len(size) > 1:
        parts.append(tag("text", rows, x=left - 4, y=top + height / 2 + 4, text_anchor="end"))
    return tag("svg", parts, width=max(left + width + 5 * behind + 12, 150), height=bottom + 18)


def _formula(case: Case) -> str:
    if case.out_size:
        return "Window i runs from ⌊i · size / out⌋ up to ⌈(i + 1) · size / out⌉."
    if case.operator.windows == "transposed":
        return "(size − 1) · stride + span − padding + output_padding, with span = dilation · (kernel − 1) + 1"
    left, right = "⌈⌉" if case.ceil else "⌊⌋"
    return f"{left}(size + padding − span) / stride{right} + 1, with span = dilation · (kernel − 1) + 1"


def _signed(number: int) -> str:
    return f"{'−' if number < 0 else '+'} {abs(number)}"


def _worked_formula(case: Case, dim: int, name: str) -> Markup:
    axis, size, out = case.axes[dim], case.size[dim], case.output_size[dim]
    before, after = case.padding[dim]
    note = f" (span {axis.dilation} · {axis.kernel - 1} + 1)" if axis.dilation > 1 else ""
    if case.out_size:
        steps = f"windows of {'up to ' if axis.adaptive else ''}{axis.kernel} over {size} give"
    elif case.operator.windows == "transposed":
        terms = " ".join(map(_signed, (axis.span, -before, -after, case.output_padding[dim])))
        steps = f"({size} − 1) · {axis.stride} {terms} ="
    else:
        left, right = "⌈⌉" if case.ceil else "⌊⌋"
        terms = " ".join(map(_signed, (before, after, -axis.span)))
        steps = f"{left}({size} {terms}) / {axis.stride}{right} + 1"
        if case.ceil and -((axis.span - size - before - after) // axis.stride) + 1 != out:
            steps += " − 1"
            note += " (the last window would start past the input)"
        steps += " ="
    return tag("span", f"{name}: {steps} ", tag("b", out), tag("small", note))


def _strip(case: Case, axis: Axis) -> Markup:
    """Draws a padded axis as a strip, coloured by the kind of each position."""
    cells = position_kinds(axis, case.pad_mode)
    if case.operator.windows == "transposed":
        cells = ["output" if kind == "input" else kind for kind in cells]
    if len(cells) <= _MOST_CELLS:
        return tag("div.strip.cells", [tag(f"span.run.{kind}", style="flex:1") for kind in cells])
    runs = [(kind, len(list(same))) for kind, same in groupby(cells)]
    if len(runs) > _MOST_RUNS:
        return tag("p.note", f"{cells.count('unread'):,} of {axis.size:,} lie in no window.")
    spans = [tag(f"span.run.{kind}", style=f"flex:{n}", title=f"{n} {kind}") for kind, n in runs]
    return tag("div.strip", spans)


def _channel_map(case: Case) -> Markup:
    """Draws which input channels each output channel reads."""
    groups = case.groups if case.operator.has_weight else case.channels
    cell = min(150 / max(case.channels, case.out_channels), 18.0)
    width, height = max(cell * case.channels, 30.0), max(cell * case.out_channels, 30.0)
    drawn = min(groups, 64)
    parts = [tag("rect", x=20, y=18, width=width, height=height, fill="none", stroke="var(--line)")]
    for n in range(drawn):
        x, y = 20 + n * width / drawn, 18 + n * height / drawn
        parts.append(tag("rect.weight", x=x, y=y, width=width / drawn, height=height / drawn))
    parts.append(tag("text", f"{case.channels} in →", x=20, y=12))
    parts.append(tag("text", f"{case.out_channels} out →", transform="translate(6 18) rotate(90)"))
    svg = tag("svg", parts, width=max(width + 24, 110), height=max(height + 22, 80))
    each = f"{case.channels // groups} in, {case.out_channels // groups} out"
    note = f"{groups:,} groups, each {each}" if groups > 1 else "each output reads every input"
    return tag("div", svg, tag("small", note))
