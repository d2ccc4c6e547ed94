"""Draws a case's tensors, its output-size formula, its padding, and its groups."""

from collections.abc import Iterator
from itertools import groupby
from math import prod

from convlab.problem.case import Case
from convlab.problem.geometry import Shape, axis_names
from convlab.sweeps.case_edits import padding_name
from convlab.text.units import count_text, shape_text, size_text
from convlab.tiles.coverage import is_drawable, position_kinds
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, Markup, figures, key, page, tag
from convlab.views.registry import view

_MOST_CELLS = 96
_MOST_RUNS = 400
_PLANE_PIXELS = 190
_PADDING_REASONS = {
    "causal": "lets no output see a later input",
    "full": "takes every window that touches an element",
}


@view("shapes", "Shapes", "explore")
def shapes(params: CaseParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case = row.case
    numbers = [("FLOPs" if case.flops > case.terms else "taps", count_text(case.flops))]
    numbers += [("read and written", size_text(row.bytes))]
    numbers += [("FLOPs a byte", f"{case.flops / row.bytes:.3g}")]
    if case.weight_shape:
        parameters = prod(case.weight_shape) + case.out_channels * (case.bias + case.channel_scale)
        numbers += [("parameters", f"{parameters:,}")]
    transposed, name = case.operator.windows == "transposed", padding_name(params.sweep)
    sizes, drawn = [tag("h4", "Output size"), tag("p.note", _formula(case))], set[str]()
    for dim, axis_name in enumerate(axis_names(case.rank)):
        sizes.append(tag("div", _worked_formula(case, dim, axis_name)))
        if name and name != "valid":
            sizes.append(tag("div.note", _why_this_padding(case, dim, name)))
        if is_drawable(case.axes[dim]):
            cells = position_kinds(case.axes[dim], case.pad_mode)
            cells = ["output" if transposed and kind == "input" else kind for kind in cells]
            sizes.append(_strip(cells))
            drawn.update(cells)
    meanings = {
        "input": "input",
        "output": "output",
        "padding": "cropped" if transposed else "padding",
    }
    meanings["unread"] = f"{'reached' if transposed else 'read'} by no window"
    legend = key(*(entry for entry in meanings.items() if entry[0] in drawn))
    # A slide shows the channels only where there are several.
    is_single = case.channels == case.out_channels == 1
    channels = tag(
        "div.secondary" if is_single else "div", tag("h4", "Channels"), _channel_map(case)
    )
    details = tag("div.row", tag("div.grow", sizes, legend), channels)
    return page(
        tag("div.halves", tag("div.row", _tensors(case)), details),
        _epilogue(case),
        figures(numbers),
    )


def _epilogue(case: Case) -> Markup | None:
    """Writes out what follows the sum, with the shapes of its tensors, if that is more than a bias."""
    if not any(epilogue.field != "bias" for epilogue in case.epilogues):
        return None
    shapes = case.tensor_shapes()
    steps = {"scale": " · ", "bias": " + ", "residual": " + "}
    formula = "sum" + "".join(sign + name for name, sign in steps.items() if name in shapes)
    formula = formula if case.activation == "none" else f"{case.activation}({formula})"
    facts = [f"{name} of shape {shape_text(shapes[name])}" for name in steps if name in shapes]
    facts += [f"slope {case.leaky_slope:g} below 0"] if case.activation == "leaky_relu" else []
    return tag("p", tag("b", f"output = {formula}"), " ", tag("span.note", ", ".join(facts)))


def _why_this_padding(case: Case, dim: int, name: str) -> str:
    axis, size, out = case.axes[dim], case.size[dim], case.output_size[dim]
    before, after = case.padding[dim]
    total, split = before + after, f"{before} before and {after} after"
    if total % 2 and name.startswith("same"):
        split += f", since {name} puts the odd one {'after' if name == 'same' else 'before'}"
    if case.operator.windows == "transposed" and name != "full":
        wanted = f"{name} asks for size · stride = {size} · {axis.stride} = {out} outputs"
        return f"{wanted}. Uncropped there are {out + total}, so it crops {total}: {split}."
    if name in _PADDING_REASONS:
        return f"{name} {_PADDING_REASONS[name]}, and span − 1 = {axis.span - 1}: {split}."
    windows = -(-size // axis.stride)
    reach = (windows - 1) * axis.stride + axis.span
    wanted = f"{name} asks for ⌈{size} / {axis.stride}⌉ = {windows} windows"
    covered = f"They cover ({windows} − 1) · {axis.stride} + {axis.span} = {reach}"
    if not total:
        return f"{wanted}. {covered}, which fits in {size} without padding."
    return f"{wanted}. {covered}, which is {total} more than {size}: {split}."


def _tensors(case: Case) -> Iterator[Markup]:
    spatial = "×".join("DHW"[-case.rank :])
    tiled, transposed = (case.operator.windows == kind for kind in ("tiled", "transposed"))
    size = case.tile_counts if tiled else case.size
    tensors = [("input", "N×values×tiles×C" if tiled else f"N×C×{spatial}", case.input_shape, size)]
    if case.weight_shape:
        roles = "C × (K / groups)" if transposed else "K × (C / groups)"
        tensors.append(("weight", f"{roles} × the kernel's sides", case.weight_shape, case.kernel))
    roles = "N×K" if case.operator.has_weight else "N×C"
    tensors.append(("output", f"{roles}×{spatial}", case.output_shape, case.output_size))
    padded = "" if tiled else "output" if transposed else "input"
    pairs = [(max(before, 0), max(after, 0)) for before, after in ((0, 0), *case.padding)[-2:]]
    longest = max(side for *_, plane in tensors for side in plane[-2:]) + max(map(sum, pairs))
    for name, roles, shape, plane in tensors:
        caption = tag("div.caption", f"{name} {shape_text(shape)}")
        padding = pairs if name == padded else [(0, 0)] * 2
        picture = _stack(name, shape[1], plane, padding, _PLANE_PIXELS / longest)
        yield tag("div", caption, tag("small", roles), picture)


def _rectangle(x: float, y: float, width: float, height: float) -> str:
    return f"M{x:.1f} {y:.1f}h{width:.1f}v{height:.1f}H{x:.1f}z"


def _stack(
    name: str, channels: int, size: Shape, padding: list[tuple[int, int]], cell: float
) -> Markup:
    """Draws a plane to scale inside its padding, with a few more behind it for the channels."""
    rows, columns = (1, *size)[-2:]
    height, width = (max(cell * side, 7.0) for side in (rows, columns))
    (above, below), (before, after) = (
        [max(cell * n, 3.0) if n else 0.0 for n in pair] for pair in padding
    )
    behind = min(channels, 6) - 1
    left, top = 30 + before, 4 + 5 * behind + above
    frame = {"width": before + width + after, "height": above + height + below}
    parts = []
    for n in range(behind, 0, -1):
        x, y = left - before + 5 * n, top - above - 5 * n
        edge = f"M{x:.1f} {y + 5:.1f}v-5h{frame['width']:.1f}v{frame['height']:.1f}h-5"
        parts.append(tag(f"path.{name}", d=edge, style="fill:none;stroke-opacity:.6"))
    if any(map(any, padding)):
        outer = _rectangle(left - before, top - above, **frame)
        inner = _rectangle(left, top, width, height)
        stripe = tag("path", d="M-1 1L1 -1M0 5L5 0M4 6L6 4", stroke="var(--line)", stroke_width=1.5)
        parts.append(
            tag("pattern", stripe, id="stripes", width=5, height=5, patternUnits="userSpaceOnUse")
        )
        style = "fill:url(#stripes);fill-rule:evenodd;stroke:var(--line)"
        parts.append(tag("path", d=outer + inner, style=style, data_padding=""))
    parts.append(tag(f"rect.{name}", x=left, y=top, width=width, height=height))
    grid = []
    if cell >= 5:
        grid += [
            f"M{left + width * n / columns:.1f} {top:.1f}v{height:.1f}" for n in range(1, columns)
        ]
        grid += [f"M{left:.1f} {top + height * n / rows:.1f}h{width:.1f}" for n in range(1, rows)]
    bottom = top + height + below
    parts.append(tag(f"path.{name}", d="".join(grid), stroke_opacity=0.5))
    parts.append(tag("text", columns, x=left + width / 2, y=bottom + 14, text_anchor="middle"))
    if len(size) > 1:
        parts.append(
            tag("text", rows, x=left - before - 4, y=top + height / 2 + 4, text_anchor="end")
        )
    wide = max(left + width + after + 5 * behind + 8, 130)
    return tag("svg", parts, width=wide, height=bottom + 18, viewBox=f"0 0 {wide} {bottom + 18}")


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


def _strip(cells: list[str]) -> Markup:
    """Draws a padded axis as a strip, coloured by the kind of each position."""
    if len(cells) <= _MOST_CELLS:
        return tag("div.strip.cells", [tag(f"span.run.{kind}", style="flex:1") for kind in cells])
    runs = [(kind, len(list(same))) for kind, same in groupby(cells)]
    if len(runs) > _MOST_RUNS:
        size = len(cells) - cells.count("padding")
        return tag("p.note", f"{cells.count('unread'):,} of {size:,} lie in no window.")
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
    note = f"{groups:,} groups, each {each}" if groups > 1 else "each reads every input channel"
    return tag("div", svg, tag("small", note))
