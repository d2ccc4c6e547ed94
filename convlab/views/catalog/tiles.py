"""Draws the result cut into tiles. Hovering highlights what an element and its tile read."""

from dataclasses import dataclass

from convlab.problem.tensors import RESULT_NAMES
from convlab.text.errors import ConvlabError, plural
from convlab.text.units import shape_text
from convlab.tiles.coverage import axes_for_script, count_tiles, is_drawable, tile_of
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, canvas_panel, key, page, tag
from convlab.views.registry import bounded, view

_LEGEND = {
    "lit": "taps",
    "halo": "halo",
    "padding": "padding",
    "unread": "never read",
    "partial": "partial tile",
}


@dataclass(frozen=True)
class TileParams(CaseParams):
    tile: str = ""
    depth: int = bounded(0, 0, 2**40)


@view("tiles", "Tiles", "explore")
def tiles(params: TileParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case, direction = row.case, row.settings.direction
    if not all(map(is_drawable, case.axes)):
        raise ConvlabError("this case has too many taps along an axis to draw them")
    axes, source, scatter = case.operator.dependence(case, direction)
    sizes = [tuple(axis.size for axis in axes), tuple(axis.out for axis in axes)]
    source_size, result_size = reversed(sizes) if scatter else sizes
    tile, result = tile_of(case, params.tile), RESULT_NAMES[direction]
    count, partial, used = count_tiles(result_size, tile)
    depth = min(params.depth, result_size[0] - 1) if case.rank == 3 else 0
    data = {
        "axes": axes_for_script(axes, case.pad_mode),
        "scatter": scatter,
        "tile": tile,
        "depth": depth,
        "source": source,
        "result": result,
        "height": 330,
    }
    summary = f"{plural(count, 'tile')} of {shape_text(tile)}, {partial:,} partial: {used:.0%} of their cells are used."
    if case.operator.windows == "tiled":
        summary += f" Each comes from {shape_text(case.alphas)} transformed values, which stand for the window shown."
    shading = "Darker input is read by more windows."
    if scatter:
        shading = "Darker, or a higher number, means more terms."
    slice_note = tag("small", f"slice {depth} of {result_size[0]}" if case.rank == 3 else None)
    panels = [
        canvas_panel(source, tag("small", shape_text(source_size))),
        canvas_panel(result, tag("small", shape_text(result_size)), slice_note),
    ]
    is_wide = case.rank == 1 or result_size[-1] > 4 * result_size[-2]
    return page(
        tag("p", summary, " ", tag("span.note", f"Hover either side. {shading}")),
        tag("div.grid.wide" if is_wide else "div.grid", panels),
        tag("div.readout"),
        key(*_LEGEND.items()),
        script="tiles",
        data=data,
    )
