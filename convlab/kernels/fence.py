"""Tensors set inside a larger, poisoned buffer, so that a stray read or write shows."""

from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.kernels.layout import strides
from convlab.reference.workspace import Array

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# A NaN in each type, and one that arithmetic does not produce by itself.
_BLANK = {2: 0x7FC5, 4: 0x7FC5A5A5, 8: 0x7FFDA5A5A5A5A5A5}


def bits(tensor: Tensor) -> Array:
    """As integers, which compare equal to themselves where NaN does not.

    On the CPU they are NumPy's, which compares them several times as fast.
    """
    integers = tensor.detach().view(_INTEGERS[tensor.element_size()])
    return integers.numpy() if integers.is_cpu else integers


@dataclass(frozen=True)
class Fenced:
    buffer: Tensor
    tensor: Tensor
    margin: int

    @classmethod
    def _empty(cls, shape: tuple[int, ...], steps: tuple[int, ...], like: Tensor) -> "Fenced":
        # A few planes wide, and a multiple of 256 so that the tensor stays aligned.
        margin = min(-(-2 * prod(shape[1:]) // 256) * 256 + 1024, 1 << 20)
        buffer = torch.empty(prod(shape) + 2 * margin, dtype=like.dtype, device=like.device)
        return cls(buffer, buffer.as_strided(shape, steps, margin).detach(), margin)

    @classmethod
    def around(cls, tensor: Tensor, poison: float) -> "Fenced":
        """A copy of a dense tensor."""
        fenced = cls._empty(tuple(tensor.shape), tensor.stride(), tensor)
        fenced.tensor.copy_(tensor)
        fenced.sides().fill_(poison)
        return fenced

    @classmethod
    def blank(cls, shape: tuple[int, ...], like: Tensor, layout: str) -> "Fenced":
        """An output for a kernel to write into."""
        fenced = cls._empty(shape, strides(shape, layout), like)
        bits(fenced.buffer)[:] = _BLANK[like.element_size()]
        return fenced

    def sides(self) -> Tensor:
        """What lies before the tensor and what lies after it, as two rows."""
        return self.buffer.as_strided((2, self.margin), (self.buffer.numel() - self.margin, 1))

    def check_written(self) -> None:
        blank = _BLANK[self.buffer.element_size()]
        kinds = (BrokenRule.WROTE_BEFORE_OUT, BrokenRule.WROTE_PAST_OUT)
        for side, kind in zip(bits(self.sides()), kinds, strict=True):
            if (written := side != blank).any():
                raise ViolationError(Finding(kind, {"count": int(written.sum())}))
        if (missed := bits(self.tensor) == blank).any():
            first = np.unravel_index(int((missed.reshape(-1) * 1).argmax()), tuple(missed.shape))
            finding = Finding(BrokenRule.LEFT_UNWRITTEN, {"count": int(missed.sum()), "at": first})
            raise ViolationError(finding, self.tensor.detach())
