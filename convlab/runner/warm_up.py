"""What is done ahead of a worker's first task, since a process's first check is slow."""

import os
from collections.abc import Callable

import numpy as np
import torch

from convlab.kernels.global_state import blas_libraries, switches
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.runner import tasks
from convlab.runner.request import Request

_THREADS = torch.get_num_threads()
# Only forward passes on the CPU: autograd would look for devices, and start a thread for each.
_CASES = (
    Case(op="max_pool", channels=2, size=(9, 9), kernel=3, padding=1),
    Case(op="conv", batch=2, channels=4, out_channels=4, size=(9, 9), kernel=3, bias=True),
    Case(op="avg_pool", channels=2, size=(9, 9), kernel=3, padding=1),
    # oneDNN takes 30 ms to generate the matmul that it uses for small groups.
    Case(op="conv", batch=2, channels=4, out_channels=8, size=(9, 9), kernel=3, groups=2),
)


def prepare_to_fork() -> None:
    """Has the libraries build their tables once for all workers, without starting a thread."""
    torch.set_num_threads(1)
    switches()
    rehearse()


def resume_after_fork() -> None:
    """Gives a forked worker what a new interpreter has: its share of the cores, and its own seeds."""
    torch.set_num_threads(_THREADS)
    for library in blas_libraries():
        library.set_num_threads(int(os.environ["OPENBLAS_NUM_THREADS"]))
    np.random.seed()
    torch.default_generator.seed()


def rehearse(is_idle: Callable[[], bool] = lambda: True) -> None:
    """Checks a few tiny cases, for as long as there is nothing else to do."""
    for case in _CASES:
        if is_idle():
            tasks.check(Request(case, Settings(device="cpu")))
