"""Lays a `TensorSpec` out in memory as a torch tensor."""

from functools import lru_cache

import torch
from torch import Tensor

from convlab.problem.settings import Settings
from convlab.problem.tensors import TensorSpec

# The elements that a strided buffer leaves after each row, plane and so on. An odd number also
# misaligns every row.
_GAP = 3


def torch_dtype(spec: TensorSpec) -> torch.dtype:
    return getattr(torch, spec.format.storage)


@lru_cache(maxsize=256)
def strides(shape: tuple[int, ...], order: tuple[int, ...] = (), gap: int = 0) -> tuple[int, ...]:
    """Returns the strides of a tensor whose axes lie in memory in `order`, or else in C order."""
    steps, step = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        steps[dim], step = step, step * shape[dim] + gap
    return tuple(steps)


def placement(spec: TensorSpec, settings: Settings) -> tuple[tuple[int, ...], int]:
    """Returns a tensor's strides, and by how many elements it misses an aligned address."""
    gap = _GAP if settings.buffers == "strided" else 0
    return strides(spec.shape, spec.memory_order(settings), gap), int(
        settings.buffers == "misaligned"
    )


def in_layout(tensor: Tensor, spec: TensorSpec, settings: Settings) -> Tensor:
    """Returns a dense tensor whose axes lie in memory as the settings say."""
    steps = strides(spec.shape, spec.memory_order(settings))
    if tensor.stride() == steps:
        return tensor
    return tensor.new_empty_strided(spec.shape, steps).copy_(tensor)
