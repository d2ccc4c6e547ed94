"""Finds the `Kernel` of a backend's name, or of a user's code."""

import importlib
from functools import cache

from convlab.backends.faults import FAULTS, FEATURE_FAULTS, VALUE_FAULTS
from convlab.kernels.call import Kernel
from convlab.kernels.load import user_kernel
from convlab.kernels.source import Source


@cache
def load(backend: str | Source) -> Kernel:
    if isinstance(backend, Source):
        return user_kernel(backend)
    if backend in FAULTS:
        module = (
            "by_value"
            if backend in VALUE_FAULTS
            else "by_feature"
            if backend in FEATURE_FAULTS
            else "by_shape"
        )
        kernels = importlib.import_module(f"convlab.backends.faults.{module}")
        return Kernel(getattr(kernels, backend.removeprefix("fault_")), guarded=True)
    kernel: Kernel = importlib.import_module(f"convlab.backends.{backend}").KERNEL
    return kernel
