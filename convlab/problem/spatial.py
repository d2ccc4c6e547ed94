"""A case's per-axis fields, checked and put in stored form."""

from fractions import Fraction
from functools import lru_cache
from typing import Any

from convlab.problem import geometry
from convlab.text.errors import ConvlabError, ImpossibleError, shown
from convlab.text.values import per_axis, rational, spelled, whole

Shape = tuple[int, ...]

MOST_POINTS = 31
SPATIAL = (
    *("size", "kernel", "stride", "dilation", "padding", "output_padding"),
    *("out_size", "tile", "points"),
)


def default_tile(kernel: Shape) -> Shape:
    return tuple(2 if taps > 1 else 1 for taps in kernel)


class Key(str):
    """Raw values as a cache key."""

    values: list[Any]

    def __new__(cls, values: list[Any]) -> "Key":
        key = super().__new__(cls, repr(values))
        key.values = values
        return key


@lru_cache(maxsize=4096)
def spatial_fields(op: str, ceil: bool, pad_mode: str, key: Key) -> dict[str, Any]:
    """The per-axis fields in stored form, and the axes. Rows of a sweep mostly share them."""
    raw = dict(zip(SPATIAL, key.values, strict=True))
    rank = len(raw["size"]) if isinstance(raw["size"], tuple) else 1
    if not 1 <= rank <= 3:
        raise ConvlabError(f"size {shown(spelled(raw['size']))} has {rank} axes; give 1 to 3")

    def numbers(name: str, least: int = 1) -> Shape:
        if raw[name] is None:
            raise ConvlabError(f"{op} needs {'an' if name == 'out_size' else 'a'} {name}")
        return tuple([whole(name, item, least) for item in per_axis(name, raw[name], rank)])

    names = geometry.axis_names(rank)
    size, stride, dilation = numbers("size"), numbers("stride"), numbers("dilation")
    extra = numbers("output_padding", least=0)
    held: dict[str, Any] = {
        "size": size,
        "stride": stride,
        "dilation": dilation,
        "output_padding": extra,
    }
    if op.startswith("adaptive"):
        out_size = numbers("out_size")
        axes = tuple(map(geometry.adaptive_axis, size, out_size))
        return held | {
            "kernel": (),
            "padding": ((0, 0),) * rank,
            "out_size": out_size,
            "output_size": out_size,
            "axes": axes,
        }

    kernel = numbers("kernel")
    window = (names, size, kernel, stride, dilation, per_axis("padding", raw["padding"], rank))
    if op == "conv_transpose":
        axes = tuple(map(geometry.transposed_axis, *window, extra))
    else:
        axes = tuple(map(geometry.sliding_axis, *window, (ceil,) * rank))
    if pad_mode != "zeros":
        for name, axis in zip(names, axes, strict=True):
            geometry.check_pad_mode(name, axis, pad_mode)
    padding = tuple([(a.before, a.after + more) for a, more in zip(axes, extra, strict=True)])
    tile = None if raw["tile"] is None else numbers("tile")
    if op == "winograd_output":
        if max(stride + dilation) > 1:
            raise ImpossibleError(
                f"winograd_output needs stride and dilation 1, not {stride} and {dilation}"
            )
        tile = tile or default_tile(kernel)
    points = None
    if op == "winograd_output" or raw["points"] is not None:
        pairs = zip(tile or default_tile(kernel), kernel, strict=True)
        points = checked_points(raw["points"], *max(pairs, key=sum))
    return held | {
        "kernel": kernel,
        "padding": padding,
        "tile": tile,
        "points": points,
        "output_size": tuple([a.size if op == "conv_transpose" else a.out for a in axes]),
        "axes": axes,
    }


def checked_points(given: Any, tile: int, kernel: int) -> tuple[Fraction, ...] | None:
    """The finite interpolation points of F(tile, kernel); None stands for the default ones."""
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
