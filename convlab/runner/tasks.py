"""What runs inside a worker. Only workers import this module, and with it torch."""

import platform
import sys
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np
import psutil
import torch

from convlab import __version__
from convlab.backends._load import load
from convlab.judge.decide import decide
from convlab.judge.references import ReferenceCache
from convlab.judge.trial import Trial
from convlab.judge.verdict import Judgement
from convlab.kernels.execute import DeclinedError, gpu
from convlab.problem.row import Row
from convlab.runner.request import Request
from convlab.text.tracebacks import kernel_traceback
from convlab.text.units import size_text
from convlab.workers.serve import pulse

__all__ = ["gpu", "kernel_traceback"]

T = TypeVar("T")

_SMALL_BYTES = 1 << 26
_shared: dict[object, ReferenceCache] = {}


def trial_for(request: Request) -> Trial:
    """Raises NotImplementedError for a run that cannot be made here."""
    case, settings, shared = request.case, request.settings, None
    if settings.why_unsupported:
        raise NotImplementedError(settings.why_unsupported)
    if request.compared:
        key = (case, settings.direction, settings.format, settings.fill, settings.seed)
        if key not in _shared:
            _shared.clear()
        shared = _shared.setdefault(key, ReferenceCache())
    if request.source:
        _free_bytes_at_start(torch.device("cpu"))
    trial = Trial(case, settings, load(request.source or settings.backend), shared, pulse)
    _require_memory(trial, may_leak=request.source is not None)
    return trial


def _require_memory(trial: Trial, may_leak: bool) -> None:
    """Declines a case whose tensors cannot fit, unless they did before the kernel ran."""
    # A guarded kernel works on copies of its inputs, and two earlier runs are kept beside the next.
    need = Row(trial.case, trial.settings).bytes * (5 if trial.kernel.guarded else 1)
    if workspace := trial.kernel.workspace.get(trial.case.op):
        need += workspace(trial.case) * trial.settings.format.bytes
    at_start = _free_bytes_at_start(trial.device) if may_leak else 0
    if need <= _SMALL_BYTES or need <= (free := _free_bytes(trial.device)):
        return
    shortage = f"it needs {size_text(need)}, and {size_text(free)} is free"
    if need <= at_start:
        raise MemoryError(
            f"{shortage}. {size_text(at_start)} was free before the kernel ran, so it may leak"
        )
    raise NotImplementedError(f"out of memory: {shortage}")


@cache
def _free_bytes_at_start(device: torch.device) -> int:
    """Returns what was free when this process first asked, which is before its kernel ran."""
    return _free_bytes(device)


def _free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def attempt(request: Request, work: Callable[[Trial], T]) -> T | Judgement:
    """The work's answer, or `unsupported` if the backend or the machine declines."""
    trial = None
    try:
        trial = trial_for(request)
        return work(trial)
    except NotImplementedError as error:
        # Torch raises it too, when it cannot work on what a user's kernel has returned.
        if trial and trial.kernel.guarded and not isinstance(error, DeclinedError):
            raise
        return Judgement("unsupported", str(error).strip()[:1000] or "the kernel declined")


def check(request: Request) -> tuple[Judgement, dict[str, str]]:
    """The verdict, and the versions that gave it."""
    devices = []

    def work(trial: Trial) -> Judgement:
        devices.append(_device_name(trial.device))
        return decide(trial, request.compared, request.name_kernels)

    judgement = attempt(request, work)
    found = versions() | ({"device": devices[0]} if devices else {})
    if request.settings.backend.startswith("onnxruntime") and "onnxruntime" in sys.modules:
        found["onnxruntime"] = sys.modules["onnxruntime"].__version__
    return judgement, found


@cache
def versions() -> dict[str, str]:
    return {"convlab": __version__, "torch": str(torch.__version__), "numpy": np.__version__}


@cache
def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    return "MPS"


def device_fault() -> str | None:
    """Returns the error of a CUDA device that has faulted. Every later call on it would fail too."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def end_batch() -> None:
    _shared.clear()
