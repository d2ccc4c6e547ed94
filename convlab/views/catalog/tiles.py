"""Draws the result cut into tiles. Hovering highlights what an element and its tile read."""

from collections.abc import Sequence
from dataclasses import dataclass

from convlab.problem.case import Case
from convlab.problem.geometry import Axis, Shape
from convlab.problem.tensors import RESULT_NAMES
from convlab.text.errors import NotApplicableError, plural
from convlab.text.units import shape_text
from convlab.tiles.coverage import (
    axes_for_script,
    count_tiles,
    is_drawable,
    position_kinds,
    tile_of,
)
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import TINTS, Html, Markup, canvas_panel, key, page, tag
from convlab.views.registry import bounded, view


@dataclass(frozen=True)
class TileParams(CaseParams):
    tile: str = ""
    depth: int = bounded(0, 0, 2**40)


def _legend(axes: Sequence[Axis], case: Case, scatter: bool, size: Shape, tile: Shape) -> Markup:
    """Lists what the script draws of this case, and nothing else."""
    kinds = {kind for axis in axes[-2:] for kind in position_kinds(axis, case.pad_mode)}
    has_padding = "padding" in kinds or any(axis.overhang > 0 for axis in axes[-2:])
    sides = list(zip(axes, size, tile, strict=True))[-2:]
    has_halo = any(n > side and axis.windows_per_element > 1 for axis, n, side in sides)
    has_tiles = max(tile) > 1
    entries = {
        ("lit", "the element and its taps"): True,
        ("reads", "the rest of its tile, and what no other tile reads"): has_tiles,
        ("halo", "halo, which other tiles read too"): has_tiles
        and (has_halo or bool(case.out_size)),
        ("padding", "padding"): has_padding and not scatter,
        ("unread", "never read"): "unread" in kinds and not scatter,
        ("partial", "partial tile"): any(n % side for _, n, side in sides),
    }
    return key(*(entry for entry, is_drawn in entries.items() if is_drawn))


def _transformed_tiles(case: Case) -> list[Axis]:
    """Returns axes along which the transformed tiles lie side by side, each read by one output tile."""
    sides = zip(case.tile_counts, case.alphas, case.output_size, strict=True)
    return [Axis(count * alpha, out, alpha, stride=alpha) for count, alpha, out in sides]


@view("tiles", "Tiles", "explore")
def tiles(params: TileParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case, direction = row.case, row.settings.direction
    axes: Sequence[Axis]
    axes, source, scatter = case.operator_in(direction).dependence(case, direction)
    if not all(map(is_drawable, axes if direction == "backward_bias" else case.axes)):
        raise NotApplicableError("This case has too many taps along an axis to draw them.")
    tile, result = tile_of(case, params.tile), RESULT_NAMES[direction]
    repeats, remark = (1,) * case.rank, ""
    if direction == "backward_bias":
        tile, remark = repeats, "Each element of db sums one channel of dy, over the whole batch."
    elif case.operator.windows == "tiled":
        values = f"{shape_text(case.alphas)} transformed values"
        remark = f" Each comes from {values}, which stand for the window shown."
        if scatter:
            axes, repeats, tile = _transformed_tiles(case), tile, case.alphas
            result = f"{result} by tile"
            remark = f" Each is the gradient of {values}, and comes from one tile of dy alone."
    sizes = [tuple(axis.size for axis in axes), tuple(axis.out for axis in axes)]
    source_size, result_size = reversed(sizes) if scatter else sizes
    count, partial, used = count_tiles(result_size, tile)
    depth = min(params.depth, result_size[0] - 1) if case.rank == 3 else 0
    scripted = zip(axes_for_script(axes, case.pad_mode), repeats, strict=True)
    data = {
        "axes": [axis | {"repeat": repeat} for axis, repeat in scripted],
        "scatter": scatter,
        "tile": tile,
        "depth": depth,
        "source": source,
        "result": result,
        "tints": [TINTS[source], TINTS[RESULT_NAMES[direction]]],
        "height": 330,
    } | ({"element": "One element of db"} if direction == "backward_bias" else {})
    summary = f"{plural(count, 'tile')} of {shape_text(tile)}, {partial:,} partial: {used:.0%} of their cells are used."
    shading = "A stronger colour is read by more windows."
    if scatter:
        shading = "A stronger colour, or a higher number, means more terms."
    slice_note = tag("small", f"depth {depth} of {result_size[0]}" if case.rank == 3 else None)
    panels = [
        canvas_panel(source, tag("small", shape_text(source_size))),
        canvas_panel(result, tag("small", shape_text(result_size)), slice_note),
    ]
    is_wide = case.rank == 1 or result_size[-1] > 4 * result_size[-2]
    return page(
        tag(
            "p",
            summary if max(tile) > 1 else "",
            remark,
            " ",
            tag("span.note", f"Point at either picture. {shading}"),
        ),
        tag("div.readout"),
        tag("div.grid.wide" if is_wide else "div.grid", panels),
        _legend(axes, case, scatter, result_size, tile),
        script="tiles",
        data=data,
    )
