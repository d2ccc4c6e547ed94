"""Checks a case's per-axis fields, as they were given, for an operator to make its axes from."""

from fractions import Fraction
from typing import Any

from convlab.problem import geometry
from convlab.problem.geometry import Axis, Shape
from convlab.text.errors import ConvlabError, ImpossibleError, shown
from convlab.text.values import per_axis, rational, spelled, whole

MOST_POINTS = 31


class SpatialFields:
    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw, size = raw, raw["size"]
        self.rank = len(size) if isinstance(size, tuple) else 1
        if not 1 <= self.rank <= 3:
            raise ConvlabError(f"size {shown(spelled(size))} has {self.rank} axes; give 1 to 3")
        self.axis_names = geometry.axis_names(self.rank)
        self.checked = {name: self.numbers(name) for name in ("size", "stride", "dilation")}
        self.checked["output_padding"] = self.numbers("output_padding", least=0)

    def for_each_axis(self, name: str) -> tuple[Any, ...]:
        if self.raw[name] is None:
            raise ConvlabError(
                f"{self.raw['op']} needs {'an' if name[0] in 'aeiou' else 'a'} {name}"
            )
        return per_axis(name, self.raw[name], self.rank)

    def numbers(self, name: str, least: int = 1) -> Shape:
        return tuple([whole(name, item, least) for item in self.for_each_axis(name)])

    def windows(self) -> tuple[tuple[Any, ...], ...]:
        """Returns the names, sizes, kernels, strides, dilations and paddings of the axes."""
        size, stride, dilation, _ = self.checked.values()
        kernel = self.numbers("kernel")
        return self.axis_names, size, kernel, stride, dilation, self.for_each_axis("padding")

    def stored(self, axes: tuple[Axis, ...]) -> dict[str, Any]:
        """Returns the fields of a case that has these axes, in stored form."""
        return self.checked | {
            "kernel": tuple([axis.kernel for axis in axes]),
            "padding": tuple([(axis.before, axis.after) for axis in axes]),
            "output_size": tuple([axis.out for axis in axes]),
            "axes": axes,
        }


def default_tile(kernel: Shape) -> Shape:
    return tuple(2 if taps > 1 else 1 for taps in kernel)


def checked_points(given: Any, tile: int, kernel: int) -> tuple[Fraction, ...] | None:
    """Returns the finite interpolation points of F(tile, kernel). None stands for the default ones."""
    need = tile + kernel - 2
    if need > MOST_POINTS:
        raise ImpossibleError(
            f"F({tile}, {kernel}) needs {need} points; the limit is {MOST_POINTS}"
        )
    if given is None:
        return None
    points = tuple(rational("points", p) for p in (given if isinstance(given, tuple) else (given,)))
    if len(points) != need:
        raise ImpossibleError(
            f"F({tile}, {kernel}) needs {need} finite points (∞ is implied), not {len(points)}"
        )
    for place, point in enumerate(points):
        if point in points[:place]:
            raise ImpossibleError(f"the point {point} is repeated; points must all differ")
    return points
