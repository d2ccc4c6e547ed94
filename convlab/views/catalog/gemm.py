"""Draws a convolution as a tiled matrix product."""

from dataclasses import asdict, dataclass
from math import prod
from typing import Literal

from convlab.text.errors import NotApplicableError, plural
from convlab.text.units import size_text
from convlab.tiles.coverage import axes_for_script
from convlab.tiles.gemm import gemm_of, parse_gemm_tile, schedule
from convlab.views.lab import Lab
from convlab.views.markup import Html, key, page, tag
from convlab.views.registry import view

_MOST_CELLS = 1_000_000
_MOST_ZEROS_SOUGHT = 40_000
_ROLES = {
    "forward": ("input", "weight", "output", "N·P·Q", "K", "C·R·S"),
    "backward_data": ("dy", "weight", "dx", "N·H·W", "C", "K·R·S"),
    "backward_weight": ("input", "dy", "dw", "C·R·S", "K", "N·P·Q"),
}


@dataclass(frozen=True)
class GemmParams:
    sweep: str = "op = conv; batch = 2; channels = 3; size = (5, 6); kernel = 3; padding = 1; out_channels = 10"
    tile: str = "16x4"
    form: Literal["im2col", "implicit"] = "im2col"


@view("gemm", "GEMM", "tiles")
def gemm(params: GemmParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case, direction, tile = row.case, row.settings.direction, parse_gemm_tile(params.tile)
    sizes = gemm_of(case, direction)
    pixels = case.batch * max(prod(case.size), prod(case.output_size))
    if max(pixels, sizes.m, sizes.n, sizes.k) > _MOST_CELLS:
        problem = f"A side of this product is past {_MOST_CELLS:,}, too long to draw"
        raise NotApplicableError(f"{problem}: lower the batch.")
    source, other, result, m, n, k = _ROLES[direction]
    stored = sizes.groups * sizes.m * sizes.k
    ratio = stored / prod(case.output_shape if direction == "backward_data" else case.input_shape)
    memory = f"{size_text(stored * row.settings.format.bytes)}, {ratio:.3g}× the {source}"
    implicit = params.form == "implicit"
    words = (
        f"Implicit GEMM never stores A ({memory}): each tile gathers its rows from the {source}."
        if implicit
        else f"im2col writes A out in full: {memory}."
    )
    count = plural(schedule(sizes, tile, 1).tiles // sizes.groups, "tile")

    def panel(title: str, note: str, *below: object) -> object:
        caption = tag("div.caption.clipped", title, tag("small", note))
        return tag("div", caption, tag("canvas"), below)

    data = {
        "axes": axes_for_script(case.axes, case.pad_mode),
        **asdict(sizes),
        "batch": case.batch,
        "tile": tile,
        "direction": direction,
        "implicit": implicit,
        "shows_zeros": sizes.m * sizes.k <= _MOST_ZEROS_SOUGHT,
        "source": source,
        "result": result,
    }
    shape = tag("b", f"M = {m} = {sizes.m:,}, N = {n} = {sizes.n:,}, K = {k} = {sizes.k:,}")
    groups = f" for each of {sizes.groups} groups" if sizes.groups > 1 else ""
    notes = {"A": f"M×K, from the {source}", "B": f"K×N, {other}", "C": f"M×N, {count}"}
    grid = "display:grid;grid-template-columns:minmax(0,4fr) minmax(0,3fr) minmax(0,3fr);gap:14px"
    matrices = tag("div", [panel(name, note) for name, note in notes.items()], style=grid)
    channels = tag("small", "channels of a group"), tag("canvas")
    tensors = panel(source, "batch elements side by side", channels), panel(result, "", channels)
    summary, readout = tag("p", shape, f"{groups}. {words}"), tag("div.readout")
    legend = [("lit", "what is pointed at"), ("reads", "what it reads")]
    has_zeros = any(a.before > 0 or a.overrun > 0 for a in case.axes) and case.pad_mode == "zeros"
    if sizes.m * sizes.k <= _MOST_ZEROS_SOUGHT and (has_zeros or direction == "backward_data"):
        legend.append(("zero", "a zero in A, where a tap meets no element"))
    body = summary, readout, matrices, key(*legend), tag("div.grid", tensors)
    return page(body, script="gemm", data=data)
