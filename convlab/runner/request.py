"""What a worker is asked: a run, and a guess at what it costs."""

from dataclasses import dataclass
from math import prod
from typing import Any

from convlab.kernels.source import Source
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import Settings
from convlab.workers.job import Task


@dataclass(frozen=True)
class Request:
    case: Case
    settings: Settings
    source: Source | None = None
    compared: bool = False
    """Other runs have the same inputs: they share a reference, and their times are warm."""
    name_kernels: bool = True
    detail: Any = None
    """What else the function that is called needs."""


def seconds(row: Row) -> float:
    """Roughly how long a check takes on one core."""
    case = row.case
    image = case.channels * prod(case.size) + case.out_channels * prod(case.output_size)
    elements = case.batch * image + prod(case.weight_shape or ())
    per_term = 1e-10 if case.operator.multiplies else 6e-10
    once = (1e-3 if case.operator.has_weight else 3e-4) + 4e-9 * elements + per_term * case.terms
    return once * (2 if row.settings.format.is_half else 1)


def task_for(row: Row, request: Request, timeout: float | None = None, tag: Any = None) -> Task:
    estimate = seconds(row)
    timeout = timeout or min(round(60 + 100 * estimate), 86_400)
    kernel, modules = request.source or request.settings.backend, _lazy_imports(request)
    return Task(request, timeout, estimate, row.bytes, row.settings.device, tag, kernel, modules)


def _lazy_imports(request: Request) -> tuple[str, ...]:
    """Returns the slow imports that a run's first call would make in each new worker."""
    settings = request.settings
    needed = {
        "cloudpickle": request.source and request.source.pickled,
        # Not onnxruntime itself, which starts a thread.
        "onnx": settings.backend.startswith("onnxruntime"),
        # Autograd imports this module, and SymPy with it, to compare two shapes.
        "torch.fx.experimental.symbolic_shapes": settings.direction != "forward",
    }
    return tuple(module for module, wanted in needed.items() if wanted)
