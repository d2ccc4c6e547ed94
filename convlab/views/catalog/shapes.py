"""A case's tensors, its output-size formula, its padding, and its groups."""

from itertools import groupby
from math import prod

from convlab.problem.case import Case
from convlab.problem.geometry import Axis, Shape, axis_names
from convlab.problem.row import Row
from convlab.text.units import count_text, shape_text, size_text
from convlab.tiles.coverage import drawable, kinds
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, Markup, figures, key, page, tag
from convlab.views.registry import view

_MOST_CELLS = 96
_MOST_RUNS = 400


@view("shapes", "Shapes", "explore")
def shapes(params: CaseParams, lab: Lab) -> Html:
    return draw_shapes(lab.row(params.sweep))


def draw_shapes(row: Row) -> Html:
    case = row.case
    numbers = [("FLOPs" if case.flops > case.terms else "taps", count_text(case.flops))]
    numbers += [("read and written", size_text(row.bytes))]
    numbers += [("FLOPs a byte", f"{case.flops / row.bytes:.3g}")]
    if case.weight_shape:
        numbers += [("parameters", f"{prod(case.weight_shape) + case.bias * case.out_channels:,}")]
    names = axis_names(case.rank)
    transposed = case.operator.windows == "transposed"
    legend = (
        [("output", "output"), ("padding", "cropped"), ("unread", "reached by no window")]
        if transposed
        else [("input", "input"), ("padding", "padding"), ("unread", "read by no window")]
    )
    sizes = [
        tag("h4", "Output size"),
        tag("p.note", _formula(case)),
        [
            [tag("div", _worked(case, dim, name)), _strip(case, case.axes[dim])]
            for dim, name in enumerate(names)
        ],
        key(*legend),
    ]
    return page(
        tag("div.row", _tensors(case)),
        figures(numbers),
        tag(
            "div.row", tag("div.grow", sizes), tag("div", tag("h4", "Channels"), _channel_map(case))
        ),
    )


def _tensors(case: Case) -> list[Markup]:
    spatial = "×".join("DHW"[-case.rank :])
    tiled = case.operator.windows == "tiled"
    size = case.tile_counts if tiled else case.size
    tensors = [("input", "N×values×tiles×C" if tiled else f"N×C×{spatial}", case.input_shape, size)]
    if case.weight_shape:
        roles = "C×K/groups" if case.operator.windows == "transposed" else "K×C/groups"
        tensors.append(("weight", f"{roles}×kernel", case.weight_shape, case.kernel))
    tensors.append(
        (
            "output",
            f"N×{'K' if case.operator.has_weight else 'C'}×{spatial}",
            case.output_shape,
            case.output_size,
        )
    )
    longest = max(side for *_, plane in tensors for side in plane[-2:])
    return [
        tag(
            "div",
            tag("div.caption", f"{name} {shape_text(shape)}"),
            tag("small", roles),
            _stack(name, shape[1], plane, longest),
        )
        for name, roles, shape, plane in tensors
    ]


def _stack(name: str, channels: int, size: Shape, longest: int) -> Markup:
    """A plane to scale, with a few more behind it for the channels."""
    rows, columns = (1, *size)[-2:]
    height, width = (max(120 * side / longest, 7.0) for side in (rows, columns))
    behind = min(channels, 6) - 1
    left, top = 28, 6 + 5 * behind
    planes = [
        tag(
            f"rect.{name}",
            x=left + 5 * n,
            y=top - 5 * n,
            width=width,
            height=height,
            style="fill-opacity:.08" if n else None,
        )
        for n in range(behind, -1, -1)
    ]
    lines = []
    if width / columns >= 5:
        lines += [
            f"M{left + width * n / columns:.1f} {top}v{height:.1f}" for n in range(1, columns)
        ]
        lines += [f"M{left} {top + height * n / rows:.1f}h{width:.1f}" for n in range(1, rows)]
    return tag(
        "svg",
        planes,
        tag(f"path.{name}", d="".join(lines), stroke_opacity=0.5),
        tag("text", columns, x=left + width / 2, y=top + height + 14, text_anchor="middle"),
        tag("text", rows, x=left - 4, y=top + height / 2 + 4, text_anchor="end")
        if len(size) > 1
        else None,
        width=max(left + width + 5 * behind + 12, 150),
        height=top + height + 18,
    )


def _formula(case: Case) -> str:
    if case.out_size:
        return "Window i runs from ⌊i · size / out⌋ up to ⌈(i + 1) · size / out⌉."
    if case.operator.windows == "transposed":
        return "(size − 1) · stride + span − padding + output_padding, with span = dilation · (kernel − 1) + 1"
    left, right = "⌈⌉" if case.ceil else "⌊⌋"
    return f"{left}(size + padding − span) / stride{right} + 1, with span = dilation · (kernel − 1) + 1"


def _signed(number: int) -> str:
    return f"{'−' if number < 0 else '+'} {abs(number)}"


def _worked(case: Case, dim: int, name: str) -> Markup:
    axis, size, out = case.axes[dim], case.size[dim], case.output_size[dim]
    before, after = case.padding[dim]
    note = f" (span {axis.dilation} · {axis.kernel - 1} + 1)" if axis.dilation > 1 else ""
    if case.out_size:
        steps = f"windows of {'up to ' * axis.adaptive}{axis.kernel} over {size} give"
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


def _strip(case: Case, axis: Axis) -> Markup | None:
    if not drawable(axis):
        return None
    cells = kinds(axis, case.pad_mode)
    if case.operator.windows == "transposed":
        cells = ["output" if kind == "input" else kind for kind in cells]
    if len(cells) <= _MOST_CELLS:
        return tag("div.strip.cells", [tag(f"span.run.{kind}", style="flex:1") for kind in cells])
    runs = [(kind, len(list(same))) for kind, same in groupby(cells)]
    if len(runs) > _MOST_RUNS:
        return tag("p.note", f"{cells.count('unread'):,} of {axis.size:,} lie in no window.")
    return tag(
        "div.strip",
        [tag(f"span.run.{kind}", style=f"flex:{n}", title=f"{n} {kind}") for kind, n in runs],
    )


def _channel_map(case: Case) -> Markup:
    """Which input channels each output channel reads."""
    groups = case.groups if case.operator.has_weight else case.channels
    cell = min(150 / max(case.channels, case.out_channels), 18.0)
    width, height = max(cell * case.channels, 30.0), max(cell * case.out_channels, 30.0)
    drawn = min(groups, 64)
    blocks = [
        tag(
            "rect.weight",
            x=20 + n * width / drawn,
            y=18 + n * height / drawn,
            width=width / drawn,
            height=height / drawn,
        )
        for n in range(drawn)
    ]
    each = f"{case.channels // groups} in, {case.out_channels // groups} out"
    return tag(
        "div",
        tag(
            "svg",
            tag("rect", x=20, y=18, width=width, height=height, fill="none", stroke="var(--line)"),
            blocks,
            tag("text", f"{case.channels} in →", x=20, y=12),
            tag("text", f"{case.out_channels} out →", transform="translate(6 18) rotate(90)"),
            width=max(width + 24, 110),
            height=max(height + 22, 80),
        ),
        tag(
            "small",
            f"{groups:,} groups, each {each}" if groups > 1 else "each output reads every input",
        ),
    )
