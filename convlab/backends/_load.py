"""Finds the `Kernel` of a backend's name, or of a user's code."""

import importlib
from functools import cache
from typing import Any

from convlab.backends.faults import (
    FAULTS,
    FEATURE_FAULTS,
    INTEGER_FAULTS,
    STRUCTURAL_FAULTS,
    VALUE_FAULTS,
)
from convlab.kernels.call import Kernel
from convlab.kernels.load import user_kernel
from convlab.kernels.source import Source


def _planted(backend: str) -> Kernel:
    def function_in(module: str, name: str = backend.removeprefix("fault_")) -> Any:
        return getattr(importlib.import_module(f"convlab.backends.faults.{module}"), name)

    if backend in INTEGER_FAULTS:
        return Kernel(load("torch").run, guarded=True, quantized=function_in("by_integers"))
    if backend in VALUE_FAULTS or backend in FEATURE_FAULTS:
        return Kernel(
            function_in("by_value" if backend in VALUE_FAULTS else "by_feature"), guarded=True
        )
    run, on_integers = function_in("by_shape"), function_in("by_integers", "through_real_values")
    return Kernel(
        run, guarded=True, quantized=on_integers(run) if backend in STRUCTURAL_FAULTS else None
    )


@cache
def load(backend: str | Source) -> Kernel:
    if isinstance(backend, Source):
        return user_kernel(backend)
    if backend in FAULTS:
        return _planted(backend)
    kernel: Kernel = importlib.import_module(f"convlab.backends.{backend}").KERNEL
    return kernel
