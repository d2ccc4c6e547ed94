"""A layer's tiles on a GPU: the waves that they run in, and what their halos cost."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from plotly.graph_objects import Figure

from convlab.judge.verdict import Judgement
from convlab.problem.row import Row
from convlab.text.errors import NotApplicableError, plural
from convlab.text.units import shape_text
from convlab.text.values import typed, whole
from convlab.tiles.coverage import tile_costs
from convlab.tiles.gemm import GPUS, gemm_of, parse_gemm_tile, schedule, tile_in_name
from convlab.views import plots
from convlab.views.lab import Lab
from convlab.views.registry import view
from convlab.views.timing import TimeCudaKernel, Timing

DEVICE = "this device"


@dataclass(frozen=True)
class LayerParams:
    sweep: str = "op = conv; batch = 128; channels = 256; size = (14, 14); kernel = 3; padding = 1; dtype = float16"


@dataclass(frozen=True)
class WaveParams(LayerParams):
    tile: str = "256x128"
    gpu: str = "A100"
    """One of `GPUS`, a number of multiprocessors, or `DEVICE`."""
    vary: Literal["batch", "out_channels", "channels"] = "batch"


def _varied(row: Row, name: str, count: int) -> dict[int, Row]:
    """Returns rows in which one field goes from small to twice its value."""
    current, groups = getattr(row.case, name), 1 if name == "batch" else row.case.groups
    largest = max(2 * current, 16)
    step = -(-largest // (count * groups)) * groups
    values = sorted({current, *range(step, largest + 1, step)})
    return {value: Row.of(row.values() | {name: value}) for value in values}


def _timing(row: Row, lab: Lab) -> Timing:
    if not row.settings.device.startswith("cuda"):
        row = Row.of(row.values() | {"device": "cuda"})
    found = lab.ask(TimeCudaKernel(row.case, row.settings), runs=0)
    if isinstance(found, Judgement):
        raise NotApplicableError(
            f"This cannot be measured: {found.message}. Pick a GPU from the list."
        )
    return found


@view("waves", "Waves", "tiles")
def waves(params: WaveParams, lab: Lab) -> Figure:
    row, tile = lab.row(params.sweep), parse_gemm_tile(params.tile)
    current, on_device = getattr(row.case, params.vary), params.gpu == DEVICE
    rows = _varied(row, params.vary, 32 if on_device else 128)
    if on_device:
        timings = {value: _timing(varied, lab) for value, varied in rows.items()}
        processors = timings[current].multiprocessors
    else:
        timings, name = {}, f"gpu ({', '.join(GPUS)}, or a count of SMs)"
        processors = GPUS.get(params.gpu) or whole(name, typed(params.gpu))
    x, times = list(rows), [timing.time_ms for timing in timings.values()]
    tiles = [tile_in_name(t.algorithm) or tile for t in timings.values()] or [tile for _ in x]
    gemms = [gemm_of(varied.case, row.settings.direction) for varied in rows.values()]
    each = [schedule(gemm, t, processors) for gemm, t in zip(gemms, tiles, strict=True)]
    notes = [
        f"{p.tiles:,} tiles of {shape_text(t)}, {plural(p.waves, 'wave')}"
        for p, t in zip(each, tiles, strict=True)
    ]
    traces = [
        plots.line(0, "busy: tiles and waves", x, [100 * p.tile_share * p.wave_share for p in each])
        | {"hovertext": notes},
        plots.line(2, "tiles alone", x, [100 * p.tile_share for p in each], dash="dot"),
        plots.line(1, "waves", x, [p.waves for p in each], shape="hv") | {"yaxis": "y2"},
    ]
    if times:
        # The model's time is in step with the work of its waves, at the scale that fits best.
        work = [p.waves * prod(t) * gemm.k for p, t, gemm in zip(each, tiles, gemms, strict=True)]
        model = [w * sum(times) / sum(work) for w in work]
        traces[2] = plots.line(1, "model", x, model, shape="hv") | {"yaxis": "y2"}
        traces.append(plots.line(3, "measured", x, times) | {"yaxis": "y2", "hovertext": notes})
    sizes = gemms[x.index(current)]
    title = f"{sizes.m:,}×{sizes.n:,}: {notes[x.index(current)]} on {processors} SMs"
    dashed = {"color": "#8a8f98", "dash": "dash", "width": 1}
    guide = {"type": "line", "x0": current, "x1": current, "y0": 0, "y1": 1, "yref": "paper"}
    return plots.figure(
        traces,
        {"title": params.vary},
        {"title": "share of the GPU at useful work (%)", "range": [0, 104]},
        yaxis2=plots.second_axis("time (ms)" if times else "waves"),
        shapes=[guide | {"line": dashed}],
        height=420,
        title={"text": title, "font": {"size": 13}, "x": 0, "y": 0.98, "yanchor": "top"},
        margin={"l": 10, "r": 10, "t": 84, "b": 10},
    )


@view("halo", "Spatial tiles", "tiles")
def halo(params: LayerParams, lab: Lab) -> Figure:
    row = lab.row(params.sweep)
    if row.case.operator.windows in ("transposed", "adaptive"):
        raise NotApplicableError(
            f"Spatial tiles are drawn for sliding windows, not for {row.case.op}."
        )
    sides = list(range(1, min(max(row.case.output_size), 64) + 1))
    reread, halos, elements = zip(*(tile_costs(row.case, side) for side in sides), strict=True)
    memory = [count * row.settings.format.bytes / 1024 for count in elements]
    traces = [
        plots.line(0, "times the input is read", sides, reread),
        plots.line(3, "halo's share of a tile", sides, halos),
        plots.line(1, "memory of a tile", sides, memory) | {"yaxis": "y2"},
    ]
    return plots.figure(
        traces,
        {"title": "side of an output tile"},
        {"title": "ratio", "rangemode": "tozero"},
        yaxis2=plots.second_axis("KiB of input and output, all channels"),
        height=420,
    )
