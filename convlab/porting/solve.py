"""Solves the output-size formula for the padding, and finds the layers that take that padding."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from convlab.porting.layer import Layer, Padding
from convlab.porting.stack import FRAMEWORKS
from convlab.porting.translate import read_back
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.operator import OPERATORS
from convlab.text.errors import ImpossibleError, NotApplicableError

_MOST_FOR_AN_AXIS = 4
_MOST_STRIDE = 64
_MOST_LAYERS = 3


class AxisPadding(NamedTuple):
    pair: tuple[int, int]
    output_padding: int = 0

    def words(self, is_transposed: bool) -> str:
        """Says what the pair does. A transposed convolution's padding crops, and so the reverse extends."""
        grows, shrinks = (
            ("crops the output", "extends the output")
            if is_transposed
            else ("pads the input", "crops the input")
        )
        before, after = self.pair
        if before == after:
            return f"{grows if before > 0 else shrinks} on both sides" if before else "nothing"
        sides = {"at the start": before, "at the end": after}
        if min(self.pair) > 0:
            return f"{grows} unevenly"
        return ", and ".join(
            f"{grows if n > 0 else shrinks} {side}" for side, n in sides.items() if n
        )


def unpadded_form(layer: Layer) -> Case:
    """Returns the layer with a padding under which it fits, whether or not its own does."""
    windows = OPERATORS[layer.fields["op"]].windows
    if windows in ("adaptive", "tiled"):
        raise NotApplicableError(f"{layer.fields['op']} has no padding argument to solve for.")
    if windows == "transposed":
        return layer.case(padding=0, output_padding=0)
    return layer.case(padding="full", pad_mode="zeros")


def paddings_for(case: Case, dim: int, out: int) -> list[AxisPadding]:
    """Returns the simplest few paddings that give axis `dim` the size `out`."""
    axis, size, is_transposed = (
        case.axes[dim],
        case.size[dim],
        case.operator.windows == "transposed",
    )
    stride, solutions = min(axis.stride, _MOST_STRIDE), {}
    if is_transposed:
        totals = [
            ((size - 1) * axis.stride + axis.span + extra - out, extra) for extra in range(stride)
        ]
    else:
        totals = [
            ((out - 1) * axis.stride + axis.span - size + more, 0)
            for more in range(1 - stride, stride + axis.span * case.ceil)[: 4 * _MOST_STRIDE]
        ]
    for total, extra in totals:
        # Under `ceil` a window must start before the input ends, which can take more at the start.
        for before in (max(total // 2, 0), max(total, 0)):
            pairs, extras = list(case.padding), list(case.output_padding)
            pairs[dim], extras[dim] = (before, total - before), extra
            with suppress(ImpossibleError):
                if case.replace(padding=pairs, output_padding=extras).output_size[dim] == out:
                    solutions[total, extra] = AxisPadding(pairs[dim], extra)
                    break

    def plainest(one: AxisPadding) -> tuple[bool, bool, int, int]:
        return one.pair[0] != one.pair[1], min(one.pair) < 0, abs(sum(one.pair)), one.output_padding

    return sorted(solutions.values(), key=plainest)[:_MOST_FOR_AN_AXIS]


def _candidates(case: Case, target: str, wanted: Shape) -> Iterator[Padding]:
    framework, is_transposed = FRAMEWORKS[target], case.operator.windows == "transposed"
    yield from (Padding(name) for name in framework.named_paddings if name != "causal")
    if framework.takes_numbers:
        for axes in product(*(paddings_for(case, dim, out) for dim, out in enumerate(wanted))):
            yield Padding(tuple(a.pair for a in axes), tuple(a.output_padding for a in axes))
    elif is_transposed:
        starts = [
            out - (n - 1) * a.stride for out, n, a in zip(wanted, case.size, case.axes, strict=True)
        ]
        yield Padding("valid", tuple(s - a.span for s, a in zip(starts, case.axes, strict=True)))
        yield Padding("same", tuple(s - a.span % 2 for s, a in zip(starts, case.axes, strict=True)))


def layers_for(layer: Layer, target: str, wanted: Shape) -> list[str]:
    """Returns a few layers of the target that are like this one, run, and give the wanted size."""
    case, texts = unpadded_form(layer), []
    if case.op == "conv":
        with suppress(ImpossibleError):
            case = layer.case(padding="same")
    for padding in _candidates(case, target, wanted):
        text = FRAMEWORKS[target].write(case, padding, True)
        found = read_back(text, target, case) if text and text not in texts else None
        if (
            found
            and found.outcome == "right"
            and found.layer
            and found.layer.case().output_size == wanted
        ):
            texts.append(found.text)
            if len(texts) == _MOST_LAYERS:
                break
    return texts
