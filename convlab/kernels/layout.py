"""The order of a tensor's elements in memory."""

from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=256)
def strides(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    """Returns the strides of a dense (batch, channel, *spatial) tensor."""
    sizes = list(shape)
    order = list(range(len(sizes)))
    if layout == "channels_last" and len(sizes) > 2:
        order.append(order.pop(1))
    steps, step = [0] * len(sizes), 1
    for dim in reversed(order):
        steps[dim], step = step, step * sizes[dim]
    return tuple(steps)


def in_layout(tensor: Tensor, layout: str) -> Tensor:
    steps = strides(tensor.shape, layout)
    if tensor.stride() == steps:
        return tensor
    empty = torch.empty_strided(tensor.shape, steps, dtype=tensor.dtype, device=tensor.device)
    return empty.copy_(tensor)
