"""Places tensors inside a larger, poisoned buffer, so that an out-of-bounds access shows.

Reproducer scripts hold a copy of this file, so it imports nothing from convlab.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A NaN in each type, and one that arithmetic does not produce by itself.
_BLANK = {1: 0x5B, 2: 0x7FC5, 4: 0x7FC5A5A5, 8: 0x7FFDA5A5A5A5A5A5}


def integer_blank(size: int, is_repeat: bool) -> int:
    """Returns what an integer output holds before a call. A repeated call starts from another value."""
    return _BLANK[size] - 0x35 * is_repeat


def bits(tensor: Tensor) -> Any:
    """Views a tensor as integers, which equal themselves where NaN does not."""
    integers = tensor.detach().view(_INTEGERS[tensor.element_size()])
    # NumPy compares several times as fast.
    return integers.numpy() if integers.is_cpu else integers


def same_bits(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not (bits(a) != bits(b)).any()


def extent(shape: Any, strides: Any) -> int:
    """Counts the places in memory from a tensor's first element to its last."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


class Fenced:
    """A tensor with a margin on each side. Any gaps between its rows count as margin too."""

    def __init__(
        self, shape: Any, strides: Any, offset: int, dtype: torch.dtype, device: Any
    ) -> None:
        """`offset` is the number of elements by which it misses an aligned address."""
        # The margin is a few planes wide, and a multiple of 256 so that it leaves the alignment.
        margin = min(-(-2 * prod(shape[1:]) // 256) * 256 + 1024, 1 << 20) + offset
        size = extent(shape, strides)
        self._buffer = torch.empty(size + 2 * margin, dtype=dtype, device=device)
        self._margins = self._buffer.as_strided((2, margin), (size + margin, 1))
        self._with_gaps = self._buffer[margin : margin + size] if size > prod(shape) else None
        self._filler: Any = _BLANK[dtype.itemsize]
        self.tensor = self._buffer.as_strided(shape, strides, margin).detach()

    def as_input(self, values: Tensor, poison: float) -> "Fenced":
        """Fills the tensor with an input, and the margins with poison."""
        (self._margins if self._with_gaps is None else self._buffer).fill_(poison)
        self.tensor.copy_(values)
        self._filler = bits(self._buffer.new_full((1,), poison))
        return self

    def as_output(self, is_repeat: bool = False) -> "Fenced":
        """Makes it an output for a kernel to write into."""
        if not self.tensor.is_floating_point():
            self._filler = integer_blank(self.tensor.element_size(), is_repeat)
        bits(self._buffer)[:] = self._filler
        return self

    def written_outside(self) -> Any:
        """Marks what was overwritten, in one row before the tensor and one after it."""
        return bits(self._margins) != self._filler

    def written_in_gaps(self) -> int:
        """Counts the elements that were overwritten between the tensor's rows."""
        if self._with_gaps is None:
            return 0
        return int((bits(self._with_gaps) != self._filler).sum() - (~self.unwritten()).sum())

    def unwritten(self) -> Any:
        return bits(self.tensor) == self._filler
