"""Where the reference computes, and the few array operations that the array API lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
"""A NumPy array or a torch tensor."""
Index = tuple[slice, ...]


@dataclass(frozen=True)
class Centred:
    """A quantized tensor less its zero point. That is subtracted from each part as it is read."""

    integers: Array
    zero_point: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.integers.shape)

    def swapaxes(self, first: int, second: int) -> "Centred":
        return Centred(self.integers.swapaxes(first, second), self.zero_point)


@dataclass(frozen=True)
class Workspace:
    """NumPy on the host. Tensors of any type and device are read into it a block at a time."""

    chunk: int = 1 << 17
    """Elements in a block: a few such arrays stay in the processor's cache."""
    xp: Any = np
    device: Any = "cpu"
    real: Any = np.float64
    """The type that it computes in."""

    def zeros(self, shape: Sequence[int]) -> Array:
        return self.xp.zeros(tuple(shape), dtype=self.real, device=self.device)

    def empty(self, shape: Sequence[int]) -> Array:
        return self.xp.empty(tuple(shape), dtype=self.real, device=self.device)

    def read(self, tensor: Array, index: Index = (), like: Array = None) -> Array:
        """Copies part of a tensor as `real`, or in the type and memory order of `like`."""
        part = self.peek(tensor, index)
        if like is None:
            return part.astype(self.real, order="C")
        copy = np.empty_like(like, shape=part.shape)
        copy[...] = part
        return copy

    def peek(self, tensor: Array, index: Index = ()) -> Array:
        """Returns part of a tensor, not to be written to, in float32 where that holds it exactly."""
        if isinstance(tensor, Centred):
            return np.subtract(
                self.peek(tensor.integers, index), tensor.zero_point, dtype=np.float32
            )
        if not isinstance(tensor, np.ndarray) and tensor.is_cpu and tensor.element_size() >= 4:
            # NumPy slices in a tenth of torch's time.
            return tensor.numpy(force=True)[index]
        part = tensor[index]
        if not isinstance(part, np.ndarray):
            half = part.is_floating_point() and part.element_size() < 4
            return (part.float() if half else part).numpy(force=True)
        return part.astype(np.float32) if part.dtype == np.float16 else part

    def planes(self, tensor: Array, index: Index, width: int = 0) -> Array:
        """Reads like `peek`, but puts the planes innermost where rows are short, as NumPy is slow there.

        `width` is that of the rows that most of the work is on, if those are longer.
        """
        part = self.peek(tensor, index)
        if max(part.shape[-1], width) >= min(64, part.shape[0] * part.shape[1]):
            return np.ascontiguousarray(part)
        spatial = range(2, part.ndim)
        moved = np.ascontiguousarray(part.transpose(*spatial, 0, 1))
        return moved.transpose(-2, -1, *range(len(spatial)))

    def full(self, shape: Sequence[int], value: float, like: Array) -> Array:
        array = np.empty_like(like, shape=shape)
        array.fill(value)
        return array

    def widened(self, array: Array) -> Array:
        return array.astype(self.real, copy=False)

    def dense(self, array: Array) -> Array:
        """Returns an array as `real` and in C order. It may be the array itself."""
        return np.ascontiguousarray(array, self.real)

    def constant(self, values: Any) -> Array:
        return self.xp.asarray(np.asarray(values), device=self.device)

    def strided(
        self, array: Array, shape: Sequence[int], steps: Sequence[tuple[int, int]]
    ) -> Array:
        """Returns a view whose axes each move a number of places along an axis of `array`."""
        strides = array.strides
        return np.ndarray(shape, array.dtype, array, 0, [strides[a] * by for a, by in steps])

    def max_value(self, array: Array) -> float:
        """Returns the largest element, or NaN if there is one."""
        # On a small array, `argmax` takes a third of the time of `max`.
        flat = array.ravel("K")
        return float(flat[flat.argmax()])

    def argmax_index(self, scores: Array) -> tuple[int, ...]:
        """Returns the place of a highest score, searched in the order of memory."""
        order = sorted(range(scores.ndim), key=scores.strides.__getitem__, reverse=True)
        rest, place = int(scores.transpose(order).argmax()), [0] * scores.ndim
        for dim in reversed(order):
            rest, place[dim] = divmod(rest, scores.shape[dim])
        return tuple(place)

    def normal_cdf(self, array: Array) -> Array:
        # SciPy takes a tenth of a second to import, and only GELU needs it.
        from scipy.special import ndtr

        return ndtr(array)

    def to_host(self, array: Array) -> Array:
        return array


class TorchWorkspace(Workspace):
    """Torch's slices and matmul on the tensors' own device: never a vendor's convolution."""

    def read(self, tensor: Array, index: Index = (), like: Array = None) -> Array:
        part = self.peek(tensor, index)
        return part.to(self.real if like is None else like.dtype, copy=True).contiguous()

    def peek(self, tensor: Array, index: Index = ()) -> Array:
        if isinstance(tensor, Centred):
            return self.peek(tensor.integers, index).float() - tensor.zero_point
        part = tensor[index].detach().to(self.device)
        return part.float() if part.is_floating_point() and part.element_size() < 4 else part

    def planes(self, tensor: Array, index: Index, width: int = 0) -> Array:
        return self.peek(tensor, index)

    def full(self, shape: Sequence[int], value: float, like: Array) -> Array:
        return like.new_full(tuple(shape), value)

    def widened(self, array: Array) -> Array:
        return array.double()

    def dense(self, array: Array) -> Array:
        return array.double().contiguous()

    def strided(
        self, array: Array, shape: Sequence[int], steps: Sequence[tuple[int, int]]
    ) -> Array:
        return array.as_strided(shape, [array.stride(axis) * places for axis, places in steps])

    def max_value(self, array: Array) -> float:
        return float(array.max())

    def argmax_index(self, scores: Array) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(int((scores * 1).argmax()), tuple(scores.shape))))

    def normal_cdf(self, array: Array) -> Array:
        return (-array * 0.5**0.5).erfc() / 2

    def to_host(self, array: Array) -> Array:
        return array.numpy(force=True)


HOST = Workspace()
FOR_SMALL_INTEGERS = Workspace(chunk=1 << 18, real=np.float32)
"""Their products and sums are exact in float32, where they take half the time."""


def on_torch(device: Any, chunk: int = 1 << 23) -> Workspace:
    import array_api_compat.torch

    xp: Any = array_api_compat.torch
    return TorchWorkspace(chunk, xp, device, xp.float64)


def workspace_for(device: Any) -> Workspace:
    """Returns a workspace on the data's CUDA device, or else the host's, since MPS has no float64."""
    return on_torch(device) if device.type == "cuda" else HOST
