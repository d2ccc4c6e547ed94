"""Writes a call's case and tensors as the numbers that convlab.h describes."""

import re
import struct
from functools import cache
from typing import Any

import torch
from torch import Tensor

from convlab.kernels.c import HEADER

TENSORS = ("x", "weight", "bias", "dy", "out", "indices")
INPUTS = TENSORS[:4]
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


def call_numbers(case: Any, direction: str, layout: str) -> list[int]:
    """Returns the fields of `convlab_call` from `op` on. A reproducer's case has only plain fields."""
    numbers = [_number("op", case.op), _number("direction", direction), _number("layout", layout)]
    numbers += [case.rank, case.batch, case.channels, case.out_channels, case.groups]
    per_axis = (case.size, case.output_size, case.kernel, case.stride, case.dilation)
    for values in (*per_axis, *zip(*case.padding, strict=True), case.output_padding):
        numbers += [*values, 0, 0, 0][:3]
    numbers += [_number("pad_mode", case.pad_mode), _number("activation", case.activation)]
    return [*numbers, case.ceil, case.count_pad, case.lp_order]


def memory_of(tensor: Tensor, offset: int = 0, count: int | None = None) -> memoryview:
    """Returns the bytes of a dense tensor in their order in memory, or of `count` elements near it."""
    shape, start = (count or tensor.numel(),), int(tensor.storage_offset()) + offset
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
        "<2q8s12q", tensor.nbytes, tensor.element_size(), filler, dtype, tensor.ndim, *axes
    )
