"""Follows a stack's size through the layers that pad or enlarge it."""

import ast
import re
from typing import Any

from convlab.porting.calls import Call
from convlab.porting.layer import Given
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError
from convlab.text.values import per_axis, whole

_TORCH_PAD = re.compile(r"(Zero|Reflection|Replication|Constant|Circular)Pad[123]d")
_KERAS_PAD = re.compile(r"(ZeroPadding|Cropping)[123]D")
_ENLARGES = re.compile(r"UpSampling[123]D|Upsample")
_IGNORED = re.compile(r"name|data_format|interpolation|mode|align_corners|value|dim_ordering")


def is_resize(call: Call) -> bool:
    return any(pattern.fullmatch(call.name) for pattern in (_TORCH_PAD, _KERAS_PAD, _ENLARGES))


def resize_arguments(call: Call) -> dict[str, ast.expr]:
    if call.name == "Upsample":
        return call.bind("size scale_factor", _IGNORED)
    bound = call.bind("padding value cropping size input_shape", _IGNORED)
    amount = next((bound[name] for name in ("padding", "cropping", "size") if name in bound), None)
    default = ast.Constant(2 if _ENLARGES.fullmatch(call.name) else 1)
    return {"amount": amount or default} | {n: v for n, v in bound.items() if n == "input_shape"}


def resized(call: Call, given: Given, size: Shape) -> Shape:
    rank, amount = len(size), given.get("amount", given.get("scale_factor"))
    if given.get("size") is not None:
        return tuple(whole("size", side) for side in per_axis("size", given["size"], rank))
    if _ENLARGES.fullmatch(call.name):
        return tuple(
            whole("the size", int(n * f))
            for n, f in zip(size, per_axis("the factor", amount, rank), strict=True)
        )
    pairs: tuple[Any, ...]
    if _TORCH_PAD.fullmatch(call.name) and isinstance(amount, tuple):
        if len(amount) != 2 * rank:
            raise ConvlabError(f"{call.name} needs {2 * rank} numbers")
        pairs = tuple(zip(amount[::2], amount[1::2], strict=True))[::-1]
    else:
        pairs = (amount,) if rank == 1 else per_axis("the padding", amount, rank)
    totals = (sum(pair) if isinstance(pair, tuple) else 2 * pair for pair in pairs)
    sign = -1 if call.name.startswith("Cropping") else 1
    return tuple(whole("the size", n + sign * total) for n, total in zip(size, totals, strict=True))
