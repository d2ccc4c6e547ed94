"""The steps of torch's lowering that other backends take too, on real tensors."""

from collections.abc import Iterable
from functools import partial
from math import prod

import torch
from torch import Tensor

from convlab.formats import lowering
from convlab.kernels.call import Call


class TorchTarget(lowering.Target):
    torch, F = torch, torch.nn.functional


TORCH = TorchTarget()
pad = partial(lowering.pad, TORCH, "")
pad_with_overhang = partial(lowering.pad_with_overhang, TORCH, "")


def padded_input(call: Call) -> Tensor:
    return lowering.pad_input(TORCH, call.case, call.x)


def apply_epilogues(y: Tensor, call: Call) -> Tensor:
    return lowering.apply_epilogues(TORCH, call.case, y, call.tensors)


def slice_spatial(tensor: Tensor, parts: Iterable[slice]) -> Tensor:
    return tensor[(slice(None), slice(None), *parts)]


def input_matrix(call: Call) -> Tensor:
    """Returns the input as (batch, group, window, channel * tap)."""
    case = call.case
    taps = lowering.windows(padded_input(call), case)  # batch, channel, *output, *kernel
    taps = taps.reshape(case.batch, case.groups, -1, prod(case.output_size), prod(case.kernel))
    return taps.transpose(2, 3).flatten(3)


def weight_matrix(call: Call) -> Tensor:
    """Returns the weight as (group, channel * tap, filter)."""
    return call.weight.flatten(1).unflatten(0, (call.case.groups, -1)).transpose(1, 2)


def as_output(products: Tensor, call: Call) -> Tensor:
    """Rearranges (batch, group, window, filter) into the output's shape."""
    return products.transpose(2, 3).reshape(call.case.output_shape)
