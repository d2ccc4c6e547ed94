"""The rounding schemes as staircases, the share of its range that a layer uses, and saturation."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from plotly.graph_objects import Figure

from convlab import reference
from convlab.epilogues.requantize import SCHEMES, Sums
from convlab.judge.integers.grading import IntegerRun, integer_run
from convlab.judge.integers.saturation import lost_to_saturation
from convlab.judge.integers.values import Drawn, draw, filled
from convlab.judge.verdict import Judgement
from convlab.problem.quantization import Quantization, fixed_point
from convlab.problem.row import Row
from convlab.problem.settings import INTEGER_TYPES, SETTING_RANGES
from convlab.problem.support import why_unsupported
from convlab.reference.workspace import HOST
from convlab.runner.request import TrialRequest, seconds
from convlab.text.errors import ConvlabError, NotApplicableError, plural, shown
from convlab.text.values import rational
from convlab.views import plots
from convlab.views.lab import Lab
from convlab.views.markup import TINTS, Html, Markup, figures, page, tag
from convlab.views.registry import bounded, view
from convlab.views.tensor_files import judge_upload

if TYPE_CHECKING:
    from convlab.judge.trial import Trial

OUT_SCALES = ("1/8", "1/4", "1/2", "1", "2", "4", "8")
_MOST_STEPS = 1000
_MOST_TERMS_TO_PAIR = 200_000_000


@dataclass(frozen=True)
class StaircaseParams:
    multiplier: str = "3/32"
    around: int = bounded(0, -(2**31), 2**31 - 1)
    """The sum in the middle of the plot."""
    reach: int = bounded(50, 2, 2000)
    """How many sums are shown on each side of it."""


@dataclass(frozen=True)
class LayerParams:
    sweep: str = "op = conv; channels = 16; size = (12, 12); kernel = 3; padding = 1; bias = true; dtype = uint8"


@dataclass(frozen=True)
class RangeParams(LayerParams):
    out_scale: Literal["1/8", "1/4", "1/2", "1", "2", "4", "8"] = "1"
    """The factor on the output's scale."""
    upload: str = ""


def _multiplier(text: str) -> float:
    try:
        value = float(rational("multiplier", text) if "/" in text else text.replace(",", "."))
    except ValueError:
        value = np.nan
    if not 2**-30 <= value <= 256:
        raise ConvlabError(
            f"the multiplier must be a number or a fraction from 2⁻³⁰ to 256, not {shown(text)}"
        )
    return value


@view("staircase", "Schemes", "quantization")
def staircase(params: StaircaseParams, lab: Lab) -> Figure:
    multiplier = _multiplier(params.multiplier)
    totals = np.arange(params.around - params.reach, params.around + params.reach + 1)
    if abs(totals).max() * multiplier > _MOST_STEPS:
        raise ConvlabError(
            f"these sums give outputs past {_MOST_STEPS:,} steps: lower the multiplier, or show smaller sums"
        )
    quant = Quantization(multiplier, 0, np.ones(1, np.float32), 0, 1.0, 0, INTEGER_TYPES["int32"])
    sums = Sums(totals.astype(np.float64), np.zeros_like(totals), quant)
    steps = {name: ways[0](sums).astype(int) for name, ways in SCHEMES.items()}
    stacked = np.array(list(steps.values()))
    parted = stacked.min(0) != stacked.max(0)
    traces = [
        plots.line(6, "sum × multiplier", totals, sums.real, dash="dot")
        | {"mode": "lines", "hovertemplate": "%{y:.4f}"}
    ]
    for series, (name, values) in enumerate(steps.items()):
        # Each is thinner than the one before, so that all three show where they agree.
        stairs = plots.line(series, name, totals, values, shape="hvh", width=8 - 3 * series)
        traces.append(stairs | {"mode": "lines", "hovertemplate": "%{y}"})
    marks: plots.Props = {
        "type": "scatter",
        "mode": "markers",
        "name": "they part",
        "hoverinfo": "skip",
    }
    marks["marker"] = plots.marker(5, size=13, symbol="circle-open", line={"width": 2})
    traces.append(marks | {"x": totals[parted], "y": sums.real[parted]})
    (q,), (e,) = fixed_point(quant.real_multiplier)
    pairs = (
        f"{a} and {b} on {int((steps[a] != steps[b]).sum())}" for a, b in combinations(steps, 2)
    )
    notes = [
        f"They part on {int(parted.sum())} of these {len(totals):,} sums: {', '.join(pairs)}.",
        "float multiplies in float32, and sends a tie to the even integer. "
        f"single multiplies by q = {q} and shifts right by {31 - e} bits, so a tie goes up. "
        + (
            "double rounds twice, after the product's top half and again after the rest of the shift. "
            "The first rounding can carry a value onto a tie, which then goes away from zero."
            if e < 0
            else "double has no second shift for a multiplier of ½ or more, so it equals single."
        ),
    ]
    axes = (
        {"title": "the accumulator's sum", "tickformat": ",d"},
        {"title": "steps from the output's zero point"},
    )
    return plots.figure(traces, *axes, notes, hovermode="x unified", height=420)


def _drawn(row: Row) -> Drawn:
    if not row.settings.is_quantized:
        raise NotApplicableError("This view is about integers: choose the dtype int8 or uint8.")
    if reason := why_unsupported(row.case, row.settings):
        raise NotApplicableError(f"There is nothing to show: {reason}.")
    return draw(row.case, row.settings, filled(row.case, row.settings.fill))


def _run_without_kernel(row: Row, drawn: Drawn) -> IntegerRun:
    return integer_run(row.case, row.settings, drawn.quant, drawn.arrays, (None, None))


class _Usage(NamedTuple):
    """How often each integer occurs in each 8-bit tensor, and what became of the outputs."""

    counts: dict[str, tuple[range, int, np.ndarray]]
    """Each tensor's range, its zero point, and its counts."""
    below: int
    above: int
    largest_sum: float
    mean_square_error: float
    mean_square: float


def _usage(run: IntegerRun, factor: float) -> _Usage:
    case, settings = run.case, run.settings
    quant = replace(run.steps.quant, out_scale=run.steps.quant.out_scale * factor)
    run = integer_run(case, settings, quant, run.tensors, (None, None))
    zero_points = {"x": quant.x_zero_point, "weight": int(np.ravel(quant.weight_zero_point)[0])}
    counts = {}
    for name in case.operator.factors("forward"):
        values = settings.operand_format(name).integers
        shifted = HOST.peek(run.tensors[name]).ravel().astype(np.int16) - values[0]
        counts[name] = values, zero_points[name], np.bincount(shifted, minlength=256)
    values, (low, high), zero = (
        quant.out_format.integers,
        quant.limits(case.activation),
        quant.out_zero_point,
    )
    outputs, totals, largest = np.zeros(256, int), np.zeros(4), 0.0
    with reference.quiet():
        for block in run.reference():
            real = np.nan_to_num(run.steps.real(block), neginf=low)
            multiplier = quant.real_multiplier[block.index[1]].reshape(-1, *(1,) * case.rank)
            largest = max(largest, float(abs((real - zero) / multiplier).max()))
            # What an activation removes is no error.
            wanted = real.clip(
                None if case.activation == "none" else zero,
                zero + 6 / quant.out_scale if case.activation == "relu6" else None,
            )
            stored = np.rint(real).clip(low, high)
            lost = (np.rint(wanted) < values[0]).sum(), (np.rint(wanted) > values[-1]).sum()
            totals += (*lost, ((stored - wanted) ** 2).sum(), ((wanted - zero) ** 2).sum())
            outputs += np.bincount(stored.ravel().astype(int) - values[0], minlength=256)
    counts["output"] = values, zero, outputs
    return _Usage(counts, int(totals[0]), int(totals[1]), largest, *totals[2:])


def _histogram(name: str, values: range, zero_point: int, counts: np.ndarray) -> Markup:
    """Draws a bar for each integer. A bar that towers over the rest, as on a clamp, is cut short."""
    top = min(counts.max(), 2 * np.sort(counts)[-4] or counts.max())
    bars = [
        tag(
            "i",
            style=f"--share:{min(count / top, 1):.3f}",
            data_tip=f"{name} = {value}: {plural(count, 'element')}",
            **{"class": "cut" if count > top else None},
        )
        for value, count in zip(values, counts.tolist(), strict=True)
    ]
    used = tag(
        "small", f"uses {np.count_nonzero(counts)} of 256 integers; its zero point is {zero_point}"
    )
    ends = tag("div.ends", tag("small", values[0]), tag("small", values[-1]))
    return tag(
        "div",
        tag("div.caption", name, used),
        tag("div.histogram", bars, style=f"--bar:var(--{TINTS[name]})"),
        ends,
    )


@view("ranges", "Range", "quantization")
def ranges(params: RangeParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)

    def measured() -> _Usage:
        run = (
            judge_upload(row, lab.upload(params.upload))[2]
            if params.upload
            else _run_without_kernel(row, _drawn(row))
        )
        if not isinstance(run, IntegerRun) or run.settings.has_raw_sums:
            raise NotApplicableError(
                "The file has no int8 or uint8 result of the case's shape."
                if params.upload
                else "Raw int32 sums have no scale, so there is no range to show."
            )
        return _usage(run, float(rational("out_scale", params.out_scale)))

    usage = lab.cached(
        ("ranges", row.text, params.upload, params.out_scale), 3 * seconds(row), measured
    )
    count = prod(row.case.output_shape)
    error = (usage.mean_square_error / usage.mean_square) ** 0.5 if usage.mean_square else 0
    numbers = [
        ("of outputs clamped at the bottom", f"{usage.below / count:.1%}"),
        ("at the top", f"{usage.above / count:.1%}"),
    ]
    numbers.append(("relative error, from rounding and clamping", f"{error:.2%}"))
    if row.case.operator.has_weight:
        numbers.append(
            ("of the accumulator's 32 bits used", str(round(usage.largest_sum).bit_length() + 1))
        )
    source = "your file" if params.upload else f"convlab's own inputs (fill = {row.settings.fill})"
    return page(
        figures(numbers),
        [_histogram(name, *found) for name, found in reversed(usage.counts.items())],
        tag(
            "p.note",
            f"These are the true outputs for {source}. A finer output scale clamps more of "
            "them, and a coarser one leaves integers unused. A bar that would tower over the "
            "rest is cut short, and orange.",
        ),
    )


@dataclass(frozen=True)
class _ShareWrong(TrialRequest[float]):
    def run(self, trial: "Trial") -> float:
        inputs = trial.inputs.draw()
        outcome = trial.result(inputs)
        run = outcome and trial.references.as_run(inputs, outcome)
        return run.stats.over / run.size if run else 1.0


def _share_saturated(row: Row) -> float:
    """Returns the share of outputs that would be wrong if pairs of products saturated."""
    case, settings, (arrays, quant) = row.case, row.settings, _drawn(row)
    run = _run_without_kernel(row, Drawn(arrays, quant))
    x = arrays["x"].astype(np.float64) - quant.x_zero_point
    lost = lost_to_saturation(
        case, x, arrays["weight"], quant.x_zero_point - settings.format.integers[0]
    )
    got = np.empty(case.output_shape)
    with reference.quiet():
        for block in run.reference():
            got[block.index] = run.steps.allowed_in(
                replace(block, value=block.value - lost[block.index])
            ).want
    return replace(run, values=got).stats.over / got.size


@view("saturation", "Saturation", "quantization")
def saturation(params: LayerParams, lab: Lab) -> Figure:
    row, bits = lab.row(params.sweep), list(SETTING_RANGES["weight_bits"])
    if not row.case.operator.has_weight or row.settings.weight_dtype != "int8":
        raise NotApplicableError("Only a convolution with int8 weights has such pairs of products.")
    if row.case.terms > _MOST_TERMS_TO_PAIR:
        raise NotApplicableError(
            f"This view takes layers of up to {_MOST_TERMS_TO_PAIR:,} products."
        )
    rows = [Row.of(row.values() | {"weight_bits": count}) for count in bits]
    cost = row.case.terms * 4e-9 * len(bits)
    model = lab.cached(("saturation", row.text), cost, lambda: list(map(_share_saturated, rows)))
    answers = [lab.ask(_ShareWrong(one.case, one.settings), runs=1) for one in rows]
    hover = {"hovertemplate": "%{y:.1%}"}
    traces = [plots.line(5, "if pairs saturate", bits, model, width=6) | hover]
    notes = [
        "Without VNNI, x86 adds two uint8 × int8 products in 16 bits. With 8-bit weights that sum can "
        "reach 2 · 255 · 128 = 65,280 in size, and is cut off at 32,768. With 7 bits it stays within 32,640."
    ]
    if declined := [one for one in answers if isinstance(one, Judgement)]:
        reason = declined[0].message.partition("\n")[0]
        notes.append(f"{row.settings.backend} is {declined[0].verdict} on this layer: {reason}")
    else:
        traces.append(
            plots.line(0, f"{row.settings.backend}, measured here", bits, answers) | hover
        )
    return plots.figure(
        traces,
        {"title": "weight_bits", "dtick": 1},
        {"title": "outputs that are wrong", "tickformat": ".0%", "range": [-0.03, 1.03]},
        notes,
        hovermode="x unified",
    )
