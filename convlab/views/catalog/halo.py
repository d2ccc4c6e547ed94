"""Shows what the halos of spatial tiles cost, by the side of the tile."""

import numpy as np
from plotly.graph_objects import Figure

from convlab.text.errors import NotApplicableError
from convlab.tiles.halo import Tiling
from convlab.views import plots
from convlab.views.catalog.waves import LayerParams
from convlab.views.lab import Lab
from convlab.views.registry import view

_EVERY_SIDE_UP_TO = 64
_MOST_TAPS = 500_000


def _sides(largest: int) -> list[int]:
    sampled = np.geomspace(1, largest, 48).round().astype(int).tolist()
    powers = [2**n for n in range(largest.bit_length())]
    return sorted({*range(1, min(largest, _EVERY_SIDE_UP_TO) + 1), *sampled, *powers})


@view("halo", "Spatial tiles", "tiles")
def halo(params: LayerParams, lab: Lab) -> Figure:
    row = lab.row(params.sweep)
    if row.case.operator.windows == "tiled":
        raise NotApplicableError(
            "Winograd's output transform reads no halo: its tiles stand alone."
        )
    if any(max(axis.out * axis.kernel, axis.size) > _MOST_TAPS for axis in row.case.axes):
        raise NotApplicableError("This case has too many taps along an axis to count them.")
    tiling = Tiling(row.case, row.settings.direction)
    sides = _sides(max(tiling.result_size))
    times_read, halos, elements = zip(*map(tiling.costs, sides), strict=True)
    memory = [count * row.settings.format.bytes / 1024 for count in elements]
    traces = [
        plots.line(0, f"times {tiling.source} is read", sides, times_read),
        plots.line(3, "halo's share of the reads", sides, halos),
        plots.line(1, "memory of a tile", sides, memory) | {"yaxis": "y2"},
    ]
    notes = [
        f"Each square tile of {tiling.result} loads the elements of {tiling.source} that its taps meet, "
        f"once each. Times read is all those loads over the size of {tiling.source}. Zero padding and "
        "the gaps of a dilation are not loaded.",
        "The halo is the part of those loads that another tile makes too. The memory holds one tile "
        f"and its loads, in all channels, in {row.settings.dtype}.",
    ]
    is_long = sides[-1] > _EVERY_SIDE_UP_TO
    ticks = {"type": "log", "tickvals": [s for s in sides if not s & (s - 1)]} if is_long else {}
    return plots.figure(
        traces,
        {"title": f"side of a tile of {tiling.result}", **ticks},
        {"title": "ratio", "rangemode": "tozero"},
        notes,
        yaxis2=plots.second_axis("memory (KiB)"),
        height=380,
    )
