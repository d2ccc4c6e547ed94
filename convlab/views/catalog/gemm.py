"""Draws a convolution as a tiled matrix product."""

from dataclasses import asdict, dataclass
from math import prod
from typing import Literal

from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.row import Row
from convlab.text.errors import names_text, plural
from convlab.text.units import shape_text, size_text
from convlab.tiles.coverage import axes_for_script
from convlab.tiles.gemm import Gemm, gemm_of, parse_gemm_tile, schedule
from convlab.views.lab import Lab
from convlab.views.markup import Html, Markup, figures, key, page, tag
from convlab.views.registry import view

_MOST_CELLS = 1_000_000
_MOST_ZEROS_SOUGHT = 40_000
_MOST_TILES_DRAWN = 16
_TENSORS = {
    "forward": ("input", "weight", "output"),
    "backward_data": ("dy", "weight", "dx"),
    "backward_weight": ("input", "dy", "dw"),
}


@dataclass(frozen=True)
class GemmParams:
    sweep: str = "op = conv; batch = 2; channels = 3; size = (5, 6); kernel = 3; padding = 1; out_channels = 10"
    tile: str = "16x4"
    form: Literal["im2col", "implicit"] = "im2col"


def _sides(case: Case, direction: str, sizes: Gemm) -> Markup:
    """Says what each side of the product counts, in words, so that no letter has two meanings."""
    inputs = plural(case.channels // case.groups, "input channel")
    outputs = plural(case.out_channels // case.groups, "output channel")
    plane = case.size if direction == "backward_data" else case.output_size
    positions = f"{plural(case.batch, 'image')} of {shape_text(plane)} positions"
    taps = f"{shape_text(case.kernel)} taps"
    m, n, k = {
        "forward": (positions, outputs, f"{inputs} of {taps}"),
        "backward_data": (positions, inputs, f"{outputs} of {taps}"),
        "backward_weight": (f"{inputs} of {taps}", outputs, positions),
    }[direction]
    meanings = (f"rows of C: {m}", f"columns of C: {n}", f"terms of each sum: {k}")
    values = (f"M = {sizes.m:,}", f"N = {sizes.n:,}", f"K = {sizes.k:,}")
    return figures(zip(meanings, values, strict=True))


def _storage(row: Row, sizes: Gemm, is_implicit: bool) -> str:
    case, direction = row.case, row.settings.direction
    source, stored = _TENSORS[direction][0], sizes.groups * sizes.m * sizes.k
    ratio = stored / prod(case.output_shape if direction == "backward_data" else case.input_shape)
    memory = f"{size_text(stored * row.settings.format.bytes)}, {ratio:.3g}× the {source}"
    groups = f"There is one product for each of {sizes.groups} groups. " if sizes.groups > 1 else ""
    if is_implicit:
        return f"{groups}Implicit GEMM never stores A ({memory}): each tile gathers its rows from the {source}."
    return f"{groups}im2col writes A out in full: {memory}."


def _drawn_batch(case: Case, direction: str, tile: Shape) -> int:
    """Returns how many images are drawn: enough for the rows that are shown, or a few."""
    if direction == "backward_weight":
        return min(case.batch, max(2000 // prod(case.output_size), 1), _MOST_TILES_DRAWN)
    per_image = gemm_of(case.replace(batch=1), direction).m
    return min(case.batch, -(-_MOST_TILES_DRAWN * tile[0] // per_image))


def _panel(title: str, note: str, *below: object) -> Markup:
    return tag("div", tag("div.caption.clipped", title, tag("small", note)), tag("canvas"), below)


@view("gemm", "GEMM", "tiles")
def gemm(params: GemmParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    case, direction, tile = row.case, row.settings.direction, parse_gemm_tile(params.tile)
    sizes, (source, other, result) = gemm_of(case, direction), _TENSORS[direction]
    count = plural(schedule(sizes, tile, 1).tiles // sizes.groups, "tile")
    words = f"C = A · B, in {count} of {shape_text(tile)}. {_storage(row, sizes, params.form == 'implicit')}"
    summary = _sides(case, direction, sizes), tag("p", words)
    batch = _drawn_batch(case, direction, tile)
    drawn = gemm_of(case.replace(batch=batch), direction)
    pixels = batch * max(prod(case.size), prod(case.output_size))
    if max(pixels, drawn.m, drawn.n, drawn.k) > _MOST_CELLS:
        reason = f"One image, or one side of its product, has more than {_MOST_CELLS:,} elements"
        return page(summary, tag("p.note", f"{reason}, which is too many to draw."))
    rows, columns = (
        min(n, _MOST_TILES_DRAWN * side) for n, side in zip((drawn.m, drawn.n), tile, strict=True)
    )
    parts = {"rows": (rows, sizes.m), "columns": (columns, sizes.n), "terms": (drawn.k, sizes.k)}
    cut = [
        f"the first {n:,} of {whole:,} {name}" for name, (n, whole) in parts.items() if n < whole
    ]
    shows_zeros = rows * drawn.k <= _MOST_ZEROS_SOUGHT
    data = {
        "axes": axes_for_script(case.axes, case.pad_mode),
        **asdict(drawn),
        "shown": (rows, columns),
        "batch": batch,
        "tile": tile,
        "direction": direction,
        "implicit": params.form == "implicit",
        "shows_zeros": shows_zeros,
        "source": source,
        "result": result,
    }
    notes = {"A": f"M×K, from the {source}", "B": f"K×N, {other}", "C": f"M×N, {result}"}
    matrices = tag("div.product", [_panel(name, note) for name, note in notes.items()])
    legend = [("lit", "what is pointed at"), ("reads", "what it reads")]
    has_zeros = any(a.before > 0 or a.overrun > 0 for a in case.axes) and case.pad_mode == "zeros"
    if shows_zeros and (has_zeros or direction == "backward_data"):
        legend.append(("zero", "a zero in A, where a tap meets no element"))
    images = "images side by side" if batch == case.batch else f"{batch} of {case.batch} images"
    channels = tag("small", "channels of a group"), tag("canvas")
    return page(
        summary,
        tag("p.note", f"The picture has {names_text(cut)}.") if cut else None,
        tag("p.note", "A is too large to mark its zeros.")
        if has_zeros and not shows_zeros
        else None,
        tag("div.readout"),
        matrices,
        key(*legend),
        tag("div.grid", _panel(source, images, channels), _panel(result, "", channels)),
        script="gemm",
        data=data,
    )
