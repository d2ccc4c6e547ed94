"""A layer's tiles on a GPU: the waves that they run in."""

from bisect import bisect_right
from dataclasses import dataclass
from math import prod
from typing import Literal

from plotly.graph_objects import Figure

from convlab.judge.verdict import Judgement
from convlab.problem.geometry import Shape
from convlab.problem.row import Row
from convlab.text.errors import NotApplicableError, names_text, plural
from convlab.text.units import shape_text
from convlab.text.values import typed, whole
from convlab.tiles.gemm import GPUS, gemm_of, parse_gemm_tile, schedule, tile_in_name
from convlab.views import plots
from convlab.views.lab import Lab
from convlab.views.registry import view
from convlab.views.timing import TimeCudaKernel, Timing

DEVICE = "this device"
_FEWEST_WAVES = 3
_MOST_NAMED = 6
_NEARLY_FULL = 0.9
_LARGEST_SOUGHT = 2**24


@dataclass(frozen=True)
class LayerParams:
    sweep: str = "op = conv; batch = 128; channels = 256; size = (14, 14); kernel = 3; padding = 1; dtype = float16"


@dataclass(frozen=True)
class WaveParams(LayerParams):
    tile: str = "256x128"
    gpu: str = "A100"
    """One of `GPUS`, a number of multiprocessors, or `DEVICE`."""
    vary: Literal["batch", "out_channels", "channels"] = "batch"


def _with_value(row: Row, name: str, value: int) -> Row:
    return Row.of(row.values() | {name: value})


class _Range:
    """The values of one field that the chart shows, among them each that ends a wave."""

    def __init__(self, row: Row, name: str, tile: Shape, processors: int, count: int) -> None:
        self._row, self._name, self._tile, self._processors = row, name, tile, processors
        self._unit = 1 if name == "batch" else row.case.groups
        current = getattr(row.case, name)
        waves, first = self._waves(current), self._waves(self._unit)
        last = max(self._waves(2 * current), waves + 1, first + _FEWEST_WAVES - 1)
        reach = count // 8
        shown = range(first, last + 1)
        if len(shown) > 2 * reach:
            shown = range(max(waves - reach, first), waves + reach)
        self.peaks = sorted({peak for wave in shown if (peak := self._last_within(wave))})
        """The largest values that fit in each number of waves. One more starts another wave."""
        low = self.peaks[0] if self.peaks and shown.start > first else self._unit
        high = self.peaks[-1] + self._unit if self.peaks else max(2 * current, 16 * self._unit)
        step = -(-(high - low + 1) // (count * self._unit)) * self._unit
        drops = [peak + self._unit for peak in self.peaks]
        self.values = sorted({current, *range(low, high + 1, step), *self.peaks, *drops})

    def _waves(self, value: int) -> int:
        gemm = gemm_of(self._row.case.replace(**{self._name: value}), self._row.settings.direction)
        return schedule(gemm, self._tile, self._processors).waves

    def _last_within(self, waves: int) -> int | None:
        values = range(self._unit, _LARGEST_SOUGHT, self._unit)
        count = bisect_right(values, waves, key=self._waves)
        return values[count - 1] if 0 < count < len(values) else None


def _peaks_note(name: str, fullness: dict[int, float], current: int) -> str:
    """Names the values that fill their last wave, given the share of it that each peak fills."""
    if not fullness:
        return f"Here {name} lengthens each tile's sum, and does not change the number of tiles."
    least = min(max(fullness.values()), _NEARLY_FULL)
    full = (peak for peak, share in fullness.items() if share >= least)
    nearest = sorted(sorted(full, key=lambda peak: abs(peak - current))[:_MOST_NAMED])
    percent = int(100 * min(fullness[peak] for peak in nearest))
    filled = "full" if percent == 100 else f"at least {percent}% full"
    return f"The last wave is {filled} at {name} {names_text(nearest)}. The next value starts another wave."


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
    if on_device:
        timing = _timing(row, lab)
        processors, tile = timing.multiprocessors, tile_in_name(timing.algorithm) or tile
    else:
        name = f"gpu ({', '.join(GPUS)}, or a count of SMs)"
        processors = GPUS.get(params.gpu) or whole(name, typed(params.gpu))
    shown = _Range(row, params.vary, tile, processors, 24 if on_device else 256)
    rows = {value: _with_value(row, params.vary, value) for value in shown.values}
    timings = {value: _timing(varied, lab) for value, varied in rows.items() if on_device}
    x, times = list(rows), [timing.time_ms for timing in timings.values()]
    tiles = [tile_in_name(t.algorithm) or tile for t in timings.values()] or [tile for _ in x]
    gemms = [gemm_of(varied.case, row.settings.direction) for varied in rows.values()]
    each = [schedule(gemm, t, processors) for gemm, t in zip(gemms, tiles, strict=True)]
    notes = [
        f"{p.tiles:,} tiles of {shape_text(t)}, {plural(p.waves, 'wave')}"
        for p, t in zip(each, tiles, strict=True)
    ]
    traces = [
        plots.line(0, "useful work", x, [100 * p.tile_share * p.wave_share for p in each])
        | {"hovertext": notes},
        plots.line(
            2, "useful part of the tiles", x, [100 * p.tile_share for p in each], dash="dot"
        ),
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
    definitions = (
        "An SM, or multiprocessor, is one of the GPU's cores. In this model it computes one tile at a "
        "time, and a wave is one round of tiles on all SMs. The useful part of the tiles is the share "
        "of their cells that lie inside the result. Useful work is lower still where SMs stand idle "
        "in the last wave. The upright grey line marks this layer."
    )
    fullness = {
        value: ((p.tiles - 1) % processors + 1) / processors
        for value, p in zip(x, each, strict=True)
        if value in shown.peaks
    }
    dashed = {"color": "#8a8f98", "dash": "dash", "width": 1}
    guide = {"type": "line", "x0": current, "x1": current, "y0": 0, "y1": 1, "yref": "paper"}
    return plots.figure(
        traces,
        {"title": params.vary},
        {"title": "share (%)", "range": [0, 104]},
        [_peaks_note(params.vary, fullness, current), definitions],
        yaxis2=plots.second_axis("time (ms)" if times else "waves"),
        shapes=[guide | {"line": dashed}],
        height=400,
        title={"text": title, "font": {"size": 13}, "x": 0, "y": 0.98, "yanchor": "top"},
        margin={"l": 10, "r": 10, "t": 84, "b": 10},
    )
