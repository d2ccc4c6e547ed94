"""Follows a stack's shape through the layers and functions that pad or enlarge it."""

import ast
import re
from typing import Any

from convlab.porting.calls import Call
from convlab.porting.layer import Given
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError
from convlab.text.values import per_axis, whole

_TORCH_PAD = re.compile(r"(Zero|Reflection|Replication|Constant|Circular)Pad[123]d|pad")
_KERAS_PAD = re.compile(r"(ZeroPadding|Cropping)[123]D")
_ENLARGES = re.compile(r"UpSampling[123]D|Upsample|interpolate|Resizing|PixelShuffle")
_PARAMETERS = {
    "pad": "input pad mode value",
    "interpolate": "input size scale_factor mode",
    "Upsample": "size scale_factor mode",
    "Resizing": "height width interpolation input_shape",
    "PixelShuffle": "upscale_factor",
}
_IGNORED = re.compile(r"name|data_format|interpolation|mode|align_corners|antialias|dim_ordering")
_AMOUNTS = ("pad", "padding", "cropping", "scale_factor", "upscale_factor")


def is_resize(call: Call) -> bool:
    if call.name.islower() and not call.prefix.endswith(("F.", "functional.")):
        return False
    return any(pattern.fullmatch(call.name) for pattern in (_TORCH_PAD, _KERAS_PAD, _ENLARGES))


def resize_arguments(call: Call) -> dict[str, ast.expr]:
    """Returns an `amount` of padding or enlargement, or else the new `size`."""
    bound = call.bind(
        _PARAMETERS.get(call.name, "padding value cropping size input_shape"), _IGNORED
    )
    if call.name == "Resizing":
        bound["size"] = ast.Tuple(
            [bound.get(side, ast.Constant(None)) for side in ("height", "width")]
        )
    elif call.name.startswith("UpSampling"):
        bound.setdefault("padding", bound.pop("size", ast.Constant(2)))
    amount = next((bound[name] for name in _AMOUNTS if name in bound), ast.Constant(1))
    return {"amount": amount} | {n: v for n, v in bound.items() if n in ("size", "input_shape")}


def resized(call: Call, given: Given, shape: Shape) -> Shape:
    (batch, channels, *size), amount = shape, given["amount"]
    if given.get("size") is not None:
        size = list(per_axis("size", given["size"], len(size)))
    elif _ENLARGES.fullmatch(call.name):
        factors = per_axis("the factor", amount, len(size))
        size = [int(side * factor) for side, factor in zip(size, factors, strict=True)]
        channels //= whole("the factor", amount) ** 2 if call.name == "PixelShuffle" else 1
    else:
        sign = -1 if call.name.startswith("Cropping") else 1
        totals = _padding_totals(call, amount, len(size))
        size = [side + sign * total for side, total in zip(size, totals, strict=True)]
    return tuple(whole("the size", side) for side in (batch, channels, *size))


def _padding_totals(call: Call, amount: Any, rank: int) -> list[int]:
    if _TORCH_PAD.fullmatch(call.name) and isinstance(amount, tuple):
        if len(amount) % 2 or len(amount) > 2 * rank:
            raise ConvlabError(f"{call.name} needs a pair of numbers for each of up to {rank} axes")
        # Torch lists the last axis first, and may leave the others out.
        totals = [before + after for before, after in zip(amount[::2], amount[1::2], strict=True)]
        return [0] * (rank - len(totals)) + totals[::-1]
    pairs = (amount,) if rank == 1 else per_axis("the padding", amount, rank)
    return [sum(pair) if isinstance(pair, tuple) else 2 * pair for pair in pairs]
