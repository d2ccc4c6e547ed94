"""Writes a call's case and tensors as the numbers that convlab.h describes."""

import re
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from convlab.kernels.c import HEADER
from convlab.kernels.fence import Fenced, extent

_PER_CHANNEL = {"weight_scale": torch.float32, "multiplier": torch.int32, "shift": torch.int32}
INPUTS = ("x", "weight", "bias", "dy", "scale", "residual", *_PER_CHANNEL)
TENSORS = (*INPUTS, "out", "indices")
_MOST_AXES = 5


@cache
def _enumerations() -> dict[str, list[str]]:
    """Returns the values of each field, such as `op`, in the order in which the header lists them."""
    found = re.findall(r"/\* (\w+)[^\n]*\*/\nenum \{([^}]*)\}", HEADER.read_text(encoding="utf-8"))
    return {name: re.findall(r"convlab_(\w+)", values.lower()) for name, values in found}


def _number(name: str, value: str) -> int:
    if value not in _enumerations()[name]:
        raise NotImplementedError(f"convlab.h has no {name} {value}")
    return _enumerations()[name].index(value)


def call_numbers(case: Any, settings: Mapping[str, str]) -> bytes:
    """Returns the numbers of `convlab_call`. A reproducer's case has only plain fields."""
    numbers = [_number("op", case.op), *(_number(n, settings[n]) for n in ("direction", "layout"))]
    numbers += [case.rank, case.batch, case.channels, case.out_channels, case.groups]
    per_axis = (case.size, case.output_size, case.kernel, case.stride, case.dilation)
    for values in (*per_axis, *zip(*case.padding, strict=True), case.output_padding):
        numbers += [*values, 0, 0, 0][:3]
    numbers += [_number("pad_mode", case.pad_mode), _number("activation", case.activation)]
    numbers += [case.ceil, case.count_pad, case.lp_order]
    numbers += [_number(name, settings[name]) for name in ("weight_layout", "buffers")]
    numbers += [_number("dtype", settings["accumulate"])]
    return struct.pack(f"<{len(numbers)}qd", *numbers, case.leaky_slope)


def quant_numbers(quant: Any, requantize: str) -> bytes:
    """Returns the numbers of `convlab_quant`."""
    names = ("x_zero_point", "weight_zero_point", "out_zero_point", "out_min", "out_max")
    numbers = [getattr(quant, name, 0) for name in (*names, "x_scale", "out_scale")]
    return struct.pack("<6q2d", _number("requantize", requantize) if quant else 0, *numbers)


def quant_tensors(quant: Any) -> list[Tensor | None]:
    """Returns guarded copies of the tensors of `convlab_quant`."""
    if quant is None:
        return [None] * len(_PER_CHANNEL)
    shape = quant.weight_scale.shape
    return [
        Fenced(shape, (1,), 0, dtype, "cpu").as_input(getattr(quant, name), -1).tensor
        for name, dtype in _PER_CHANNEL.items()
    ]


def memory_of(tensor: Tensor, offset: int = 0, count: int | None = None) -> memoryview:
    """Returns the bytes of a tensor and its gaps as they lie in memory, or of `count` elements near it."""
    shape, start = (
        (count or extent(tensor.shape, tensor.stride()),),
        int(tensor.storage_offset()) + offset,
    )
    return memoryview(tensor.detach().as_strided(shape, (1,), start).view(torch.uint8).numpy())


def tensor_numbers(tensor: Tensor | None) -> bytes:
    """Describes a guarded tensor. Its copy gets the filler that stands just before it here."""
    if tensor is None:
        return bytes(8 * (5 + 2 * _MOST_AXES))
    filler = bytes(memory_of(tensor, -1, 1))
    dtype = _number("dtype", str(tensor.dtype).removeprefix("torch."))
    absent = [0] * (_MOST_AXES - tensor.ndim)
    axes = (*tensor.shape, *absent, *tensor.stride(), *absent)
    return struct.pack(
        "<2q8s12q", len(memory_of(tensor)), tensor.element_size(), filler, dtype, tensor.ndim, *axes
    )
