"""Hands tensors to a kernel in its own array library, and reads its result as a tensor.

Reproducer scripts hold a copy of this file, so it imports nothing from convlab.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch


def library_of(kernel: Any) -> str:
    return getattr(kernel, "convlab_arrays", "torch")


def as_tensor(value: Any) -> Any:
    """Returns a NumPy or DLPack array as a tensor, and anything else as it is."""
    if isinstance(value, np.ndarray):
        # The copy has no negative strides and the machine's byte order, as torch requires.
        array = value.astype(value.dtype.newbyteorder("="))
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        with suppress(TypeError):
            return torch.from_numpy(array)
        return value
    if isinstance(value, torch.Tensor) or not hasattr(value, "__dlpack__"):
        return value
    return torch.utils.dlpack.from_dlpack(value).clone()


def _as_numpy(tensor: torch.Tensor) -> Any:
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    from ml_dtypes import bfloat16

    return tensor.view(torch.int16).numpy().view(bfloat16)


def _as_array(library: str, tensor: torch.Tensor) -> Any:
    """Returns a view of a tensor's memory, so that the guards around it still work. JAX gets a copy."""
    if library == "numpy":
        return _as_numpy(tensor.detach())
    if library == "jax":
        import jax

        return jax.dlpack.from_dlpack(tensor.detach().clone(memory_format=torch.contiguous_format))
    if not tensor.is_cuda:
        raise NotImplementedError("CuPy arrays need a CUDA device")
    import cupy

    return cupy.from_dlpack(tensor.detach())


class _ThroughJax(torch.autograd.Function):
    """Lets autograd ask JAX for the gradient of a function of one tensor."""

    @staticmethod
    def forward(context: Any, function: Callable[[Any], Any], tensor: torch.Tensor) -> Any:
        import jax

        y, context.pullback = jax.vjp(function, _as_array("jax", tensor))
        return as_tensor(y)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        import jax

        with jax.enable_x64(gradients[0].dtype == torch.float64):
            return None, as_tensor(context.pullback(_as_array("jax", gradients[0]))[0])


def call_kernel(kernel: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls a kernel as it has declared. Returns its result as a tensor, or a pair of them."""
    library = library_of(kernel)
    tensors = {name: one for name, one in arguments.items() if isinstance(one, torch.Tensor)}
    if (quant := arguments.get("quant")) and library != "torch":
        arrays = {n: _as_array(library, v) for n, v in vars(quant).items() if torch.is_tensor(v)}
        arguments = arguments | {"quant": type(quant)(**vars(quant) | arrays)}
    try:
        if library == "jax":
            answer = _call_jax(kernel, arguments, tensors)
        elif library == "torch":
            answer = kernel(**arguments)
        else:
            answer = kernel(**arguments | {n: _as_array(library, t) for n, t in tensors.items()})
    except getattr(kernel, "convlab_unsupported", ()) as error:
        raise NotImplementedError(f"{type(error).__name__}: {error}") from error
    is_pair = isinstance(answer, tuple | list) and len(answer) == 2
    return tuple(map(as_tensor, answer)) if is_pair else as_tensor(answer)


def _call_jax(
    kernel: Callable[..., Any], arguments: dict[str, Any], tensors: dict[str, Any]
) -> Any:
    import jax

    # JAX turns float64 into float32 unless it is told not to.
    # A quantized kernel needs int64 for its multiplier.
    wide_types = (torch.float64, torch.int8, torch.uint8)
    with jax.enable_x64(any(tensor.dtype in wide_types for tensor in tensors.values())):
        arrays = arguments | {name: _as_array("jax", tensor) for name, tensor in tensors.items()}
        leaf = next((name for name, tensor in tensors.items() if tensor.requires_grad), None)
        if leaf is None:
            return kernel(**arrays)

        def values(array: Any) -> Any:
            answer = kernel(**arrays | {leaf: array})
            return answer[0] if isinstance(answer, tuple | list) else answer

        return _ThroughJax.apply(values, tensors[leaf])
