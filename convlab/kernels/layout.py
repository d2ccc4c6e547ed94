"""Lays a `TensorSpec` out in memory as a torch tensor."""

from functools import lru_cache

import torch
from torch import Tensor

from convlab.problem.tensors import TensorSpec


def torch_dtype(spec: TensorSpec) -> torch.dtype:
    return getattr(torch, spec.format.storage)


@lru_cache(maxsize=256)
def strides(shape: tuple[int, ...], channels_last: bool = False) -> tuple[int, ...]:
    """Returns the strides of a dense (batch, channel, *spatial) tensor."""
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(1))
    steps, step = [0] * len(shape), 1
    for dim in reversed(order):
        steps[dim], step = step, step * shape[dim]
    return tuple(steps)


def strides_of(spec: TensorSpec, layout: str) -> tuple[int, ...]:
    return strides(spec.shape, spec.is_channels_last(layout))


def in_layout(tensor: Tensor, spec: TensorSpec, layout: str) -> Tensor:
    steps = strides_of(spec, layout)
    if tensor.stride() == steps:
        return tensor
    return tensor.new_empty_strided(spec.shape, steps).copy_(tensor)
