"""Makes and checks trials. Only workers import this module, and with it torch."""

import platform
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import psutil
import torch

from convlab.backends._load import load
from convlab.judge.decide import decide
from convlab.judge.references import ReferenceCache
from convlab.judge.trial import Trial
from convlab.judge.verdict import Judgement
from convlab.kernels.execute import DeclinedError
from convlab.problem.row import Row
from convlab.problem.support import why_unsupported
from convlab.runner.request import Check, Checked, Request
from convlab.runner.versions import installed_versions
from convlab.text.units import size_text
from convlab.workers.serve import heartbeat

_SMALL_BYTES = 1 << 26
_shared: dict[object, ReferenceCache] = {}


def trial_for[T](request: Request[T], compared: bool = False) -> Trial:
    """Raises NotImplementedError for a run that cannot be made here."""
    case, settings, shared = request.case, request.settings, None
    if reason := why_unsupported(case, settings):
        raise NotImplementedError(reason)
    if compared:
        # The declared types decide where `dy` is cleared.
        types = settings.format, settings.accumulate, settings.out_dtype
        key = (case, settings.direction, types, settings.fill, settings.seed)
        if key not in _shared:
            _shared.clear()
        shared = _shared.setdefault(key, ReferenceCache())
    if request.source:
        _free_bytes_at_start(torch.device("cpu"))
    trial = Trial(case, settings, load(request.source or settings.backend), shared, heartbeat)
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


def attempt[T](
    request: Request[Any], work: Callable[[Trial], T], compared: bool = False
) -> T | Judgement:
    """Returns the work's answer, or `unsupported` if the backend or the machine declines."""
    trial = None
    try:
        trial = trial_for(request, compared)
        return work(trial)
    except NotImplementedError as error:
        # Torch raises it too, when it cannot work on what a user's kernel has returned.
        if trial and trial.kernel.guarded and not isinstance(error, DeclinedError):
            raise
        return Judgement("unsupported", str(error).strip()[:1000] or "the kernel declined")


def check(request: Check) -> Checked:
    versions = dict(installed_versions())

    def work(trial: Trial) -> Judgement:
        versions["device"] = _device_name(trial.device)
        return decide(trial, request.compared, request.name_kernels, request.best_message)

    judgement = attempt(request, work, request.compared)
    if request.settings.backend.startswith("onnxruntime") and "onnxruntime" in sys.modules:
        versions["onnxruntime"] = sys.modules["onnxruntime"].__version__
    if request.settings.backend.startswith("litert") and "ai_edge_litert" in sys.modules:
        versions["litert"] = sys.modules["ai_edge_litert"].__version__
    return Checked(judgement, versions)


@cache
def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    return "MPS"


def release_references() -> None:
    _shared.clear()
