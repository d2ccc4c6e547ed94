"""The steps of torch's lowering that other backends take too, on real tensors."""

from collections.abc import Iterable
from functools import partial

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
