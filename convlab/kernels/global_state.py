"""Reads and restores the settings of torch, NumPy and the process that a kernel can change."""

import ctypes
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

_C: Any = torch._C
_LIBC = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_SMALLEST_NORMAL = sys.float_info.min
# A setting is listed after those whose setters overwrite it.
_PRECISIONS = (("generic", "all"), *product(("cuda", "mkldnn"), ("all", "conv", "rnn", "matmul")))
_TORCH_FLAGS = (
    "mkldnn_enabled",
    "mkldnn_deterministic",
    "nnpack_enabled",
    "cudnn_enabled",
    "cudnn_benchmark",
    "cudnn_deterministic",
    "cublas_allow_fp16_accumulation",
    "cublas_allow_fp16_reduced_precision_reduction",
    "cublas_allow_bf16_reduced_precision_reduction",
    "deterministic_fill_uninitialized_memory",
    "qengine",
    "warnAlways",
)


class Switch(NamedTuple):
    """One global setting. Reading it takes about a microsecond or less."""

    read: Callable[[], Any]
    write: Callable[[Any], object]

    def set(self, value: Any) -> None:
        if self.read() != value:
            self.write(value)


@dataclass(frozen=True)
class FloatEnvironment:
    """The processor's rounding mode, its treatment of subnormal numbers, and its traps."""

    rounding: int
    flushes_subnormals: bool
    traps: int
    saved: ctypes.Array[ctypes.c_uint64] = field(compare=False)
    """C's `fenv_t`, which also holds flags that any arithmetic changes."""

    @classmethod
    def read(cls) -> "FloatEnvironment":
        _LIBC.fegetenv(saved := (ctypes.c_uint64 * 16)())
        traps = _LIBC.fegetexcept() if hasattr(_LIBC, "fegetexcept") else 0
        # With traps on, the division that shows flushing could raise SIGFPE.
        return cls(_LIBC.fegetround(), bool(traps) or _SMALLEST_NORMAL / 2 == 0, traps, saved)

    def write(self) -> None:
        _LIBC.fesetenv(self.saved)
        # Each thread has its own, and OpenMP's threads may have inherited the kernel's.
        if hasattr(_LIBC, "GOMP_parallel"):
            _LIBC.GOMP_parallel(_LIBC.fesetenv, self.saved, 0, 0)


@cache
def blas_libraries() -> list[Any]:
    """Returns a handle on the thread count of each BLAS that NumPy and torch have loaded."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def switches() -> tuple[Switch, ...]:
    """Returns every setting, in the order in which they must be written."""
    autocast = (
        (torch.is_autocast_enabled, torch.set_autocast_enabled),
        (torch.get_autocast_dtype, torch.set_autocast_dtype),
    )
    precision = _C._get_fp32_precision_getter, _C._set_fp32_precision_setter
    return (
        Switch(FloatEnvironment.read, FloatEnvironment.write),
        Switch(_warning_filters, _set_warning_filters),
        Switch(np.geterr, lambda actions: np.seterr(**actions)),
        Switch(np.get_printoptions, lambda options: np.set_printoptions(**options)),
        *(Switch(blas.get_num_threads, blas.set_num_threads) for blas in blas_libraries()),
        Switch(torch.get_num_threads, torch.set_num_threads),
        Switch(torch.is_grad_enabled, _C._set_grad_enabled),
        Switch(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        Switch(torch.get_default_dtype, torch.set_default_dtype),
        Switch(_default_device, torch.set_default_device),
        _mode_stack("function", _C._pop_torch_function_stack),
        _mode_stack("dispatch", partial(_C._pop_torch_dispatch_stack, None)),
        *(_switch_for(*pair, device) for device in ("cpu", "cuda", "mps") for pair in autocast),
        Switch(_determinism, _set_determinism),
        *(_torch_flag(name) for name in _TORCH_FLAGS if hasattr(_C, f"_get_{name}")),
        _older_tf32_flag("float32_matmul_precision"),
        _older_tf32_flag("cudnn_allow_tf32"),
        *(_switch_for(*precision, backend, operator) for backend, operator in _PRECISIONS),
        # This one is last because it can fail, if the kernel has removed the folder.
        Switch(_working_directory, os.chdir),
    )


def _switch_for(read: Callable[..., Any], write: Callable[..., Any], *scope: str) -> Switch:
    return Switch(partial(read, *scope), partial(write, *scope))


def _warning_filters() -> list[Any]:
    return list(warnings.filters)


def _set_warning_filters(filters: list[Any]) -> None:
    # `resetwarnings` would forget what has been shown, and every call would warn again.
    warnings.filters[:] = filters  # type: ignore[index]


def _working_directory() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109, as a Path takes four times as long
    except FileNotFoundError:
        return None


def _default_device() -> torch.device | None:
    """Returns the default device. Unlike `torch.get_default_device`, it is None if unset."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context.device if context else None


def _mode_stack(kind: str, pop: Callable[[], Any]) -> Switch:
    """Returns the switch for a stack of modes, which intercept every operator of torch."""
    length, item = getattr(_C, f"_len_torch_{kind}_stack"), getattr(_C, f"_get_{kind}_stack_at")
    push = getattr(_C, f"_push_on_torch_{kind}_stack")

    def write(modes: list[Any]) -> None:
        for _ in range(length()):
            pop()
        for mode in modes:
            push(mode)

    return Switch(lambda: list(map(item, range(length()))), write)


def _determinism() -> tuple[bool, bool]:
    return _C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()


def _set_determinism(flags: tuple[bool, bool]) -> None:
    # The public function would import torch's compiler, which takes seconds.
    _C._set_deterministic_algorithms(flags[0], warn_only=flags[1])


def _torch_flag(name: str) -> Switch:
    """Returns the switch behind a flag of `torch.backends`, some of which hold two values."""
    write = getattr(_C, f"_set_{name}")
    return Switch(
        getattr(_C, f"_get_{name}"),
        lambda value: write(*value) if isinstance(value, tuple) else write(value),
    )


def _older_tf32_flag(name: str) -> Switch:
    """Returns a switch that reads None if `fp32_precision` contradicts it, where torch raises."""
    flag = _torch_flag(name)

    def read() -> Any:
        try:
            return flag.read()
        except RuntimeError:
            return None

    return Switch(read, lambda value: value is None or flag.write(value))
