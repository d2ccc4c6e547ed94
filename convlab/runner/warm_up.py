"""The workers' runtime. It warms torch up, since a process's first check is slow."""

import os
from collections.abc import Callable

import numpy as np
import torch

from convlab.kernels.execute import gpu
from convlab.kernels.global_state import blas_libraries, switches
from convlab.problem.case import Case
from convlab.problem.operator import OPERATORS
from convlab.problem.settings import Settings
from convlab.runner import tasks
from convlab.runner.request import Check

_THREADS = torch.get_num_threads()
# Only forward passes on the CPU: autograd would look for devices, and start a thread for each.
_CASES = [Case(op, **fields) for op, operator in OPERATORS.items() for fields in operator.warm_up]


class TorchRuntime:
    gpu = staticmethod(gpu)
    end_batch = staticmethod(tasks.release_references)

    def prepare_to_fork(self) -> None:
        """Has the libraries build their tables once for all workers, without starting a thread."""
        torch.set_num_threads(1)
        switches()
        self.warm_up(lambda: True)

    def can_fork(self) -> bool:
        return not torch.cuda.is_initialized()

    def resume_after_fork(self) -> None:
        """Gives a forked worker its share of the cores, and new seeds."""
        torch.set_num_threads(_THREADS)
        for library in blas_libraries():
            library.set_num_threads(int(os.environ["OPENBLAS_NUM_THREADS"]))
        np.random.seed()
        torch.default_generator.seed()

    def warm_up(self, is_idle: Callable[[], bool]) -> None:
        for case in _CASES:
            if is_idle():
                tasks.check(Check(case, Settings(device="cpu")))

    def device_fault(self) -> str | None:
        """Returns the error of a faulted CUDA device, on which every later call would fail too."""
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError as error:
            return str(error).strip().partition("\n")[0] or type(error).__name__
        return None
