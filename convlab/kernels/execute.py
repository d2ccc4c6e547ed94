"""Calls a backend in any direction, on any device, and times it."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.kernels.call import Call, Kernel, KernelOutput, values_of
from convlab.kernels.dense import unreadable_form
from convlab.problem.settings import Settings
from convlab.problem.tensors import SHAPED_LIKE

_LONG_SECONDS = 0.2
_CPU = torch.device("cpu")


class AutogradError(RuntimeError):
    """A gradient was asked for, and autograd cannot follow the kernel. The verdict is `crashed`."""

    def __init__(self, reason: object) -> None:
        advice = "autograd cannot follow this kernel: let it take dy and compute the gradient"
        super().__init__(f"{advice}. {reason}")


class DeclinedError(NotImplementedError):
    """The kernel's own call raised NotImplementedError. One raised over its result is a crash."""


@contextmanager
def _kernel_may_decline() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise DeclinedError(str(error)) from error


def require_dense(tensor: Tensor) -> Tensor:
    """Returns a kernel's result, unless it is sparse or its values cannot be read."""
    if form := unreadable_form(tensor):
        raise ViolationError(Finding(BrokenRule.NOT_DENSE, {"form": form}))
    return tensor


@dataclass(frozen=True)
class KernelResult:
    values: Tensor
    indices: Tensor | None = None
    algorithm: str = ""
    time_ms: float | None = None


@cache
def gpu() -> str | None:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def device_for(settings: Settings, kernel: Kernel) -> torch.device:
    name = settings.device
    if name == "auto":
        needs_cpu = kernel.cpu_only or (gpu() == "mps" and settings.dtype == "float64")
        name = "cpu" if needs_cpu else gpu() or "cpu"
    if name == "cpu":
        return _CPU
    device = torch.device(name)
    if device.type != gpu() or (device.index or 0) >= max(torch.cuda.device_count(), 1):
        raise NotImplementedError(f"there is no {name} device on this machine")
    if kernel.cpu_only:
        types = f" in {settings.dtype}" if settings.is_quantized else ""
        raise NotImplementedError(f"{settings.backend} runs on the CPU only{types}")
    if device.type == "mps" and settings.dtype == "float64":
        raise NotImplementedError("MPS has no float64")
    return torch.device(device.type, device.index or 0)


def working_type(settings: Settings) -> torch.dtype | None:
    """Returns the type in which a kernel of one type meets `out_dtype` and `accumulate`, if another."""
    formats = (settings.format, settings.result_format, settings.accumulator)
    if settings.format == settings.result_format and settings.accumulate != "float64":
        return None
    return torch.float64 if any(kind.storage == "float64" for kind in formats) else torch.float32


def execute(
    kernel: Kernel, call: Call, warm: bool = False, name_kernels: bool = False
) -> KernelResult:
    """Runs and times a kernel. With `warm`, a second call is timed. `name_kernels` asks CUDA what ran."""
    device = call.x.device
    if call.x.is_cuda:
        torch.cuda.set_device(device.index)
        torch.backends.cudnn.allow_tf32 = call.settings.dtype == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = call.settings.dtype == "tf32"
    if call.settings.buffers != "dense" and not kernel.takes_strides:
        raise DeclinedError(
            f"it gets dense copies of its tensors, so {call.settings.buffers} buffers would test nothing"
        )
    wide = working_type(call.settings) if kernel.has_one_type else None
    if wide:
        call = call.with_tensors(**{name: tensor.to(wide) for name, tensor in call.tensors.items()})
        call.notes.append(f"computed in {wide}".replace("torch.", ""))
    needs_autograd = kernel.guarded and call.settings.direction != "forward"
    # Leaving inference mode also turns grad mode on, whatever the kernel's import has set.
    with kernel.context(), torch.inference_mode(False) if needs_autograd else nullcontext():
        with _kernel_may_decline():
            step = _step(kernel, call)
            answer, seconds = _timed(step, device)
        # The first answer is the one judged. A kernel may write the next into the same buffer.
        values, indices = answer if isinstance(answer, tuple) else (answer, None)
        if kernel.guarded:
            # A gradient from autograd can be sparse, although the kernel's output is dense.
            require_dense(values)
        if kernel.guarded and (warm or name_kernels):
            values = values.clone()
        notes = list(dict.fromkeys(call.notes))
        with _kernel_may_decline():
            if name_kernels and call.x.is_cuda:
                notes += _cuda_kernels(step)
            if warm and (device.type != "cpu" or seconds < _LONG_SECONDS):
                seconds = _timed(step, device)[1]
    if wide:
        values = values.to(getattr(torch, call.settings.result_format.storage))
    return KernelResult(values.detach(), indices, ", ".join(notes), seconds * 1e3)


def _step(kernel: Kernel, call: Call) -> Callable[[], KernelOutput]:
    """Returns the work to time. For a gradient from autograd, that is the backward pass alone."""
    direction = call.settings.direction
    if direction == "forward" or kernel.computes_gradients:
        return lambda: kernel.run(call)
    name, dy = SHAPED_LIKE[direction], call.tensors["dy"]
    if not kernel.has_one_type and call.settings.result_format != call.settings.format:
        raise NotImplementedError(
            "autograd gives a gradient in its tensor's dtype: for out_dtype, take dy"
        )
    leaf = call.tensors[name].detach().requires_grad_()
    tracked = call.with_tensors(**{name: leaf})
    if direct := kernel.backward(tracked):
        return direct
    try:
        y = values_of(kernel.run(tracked))
    except (RuntimeError, TypeError, BufferError) as error:
        is_declined = isinstance(error, NotImplementedError)
        if kernel.guarded and not is_declined and _succeeds(kernel, call):
            raise AutogradError(error).with_traceback(error.__traceback__) from None
        raise
    if y.shape != dy.shape:
        shapes = {"tensor": "output", "got": tuple(y.shape), "want": call.case.output_shape}
        raise ViolationError(Finding(BrokenRule.WRONG_SHAPE, shapes))
    if not y.requires_grad:
        raise AutogradError(f"Its output is detached from {name}")

    def backward() -> Tensor:
        try:
            return torch.autograd.grad(y, leaf, dy, retain_graph=True, materialize_grads=True)[0]
        except RuntimeError as error:
            # An operator without a derivative is not the kernel's own choice to decline.
            if kernel.guarded and _raised_in_torch(error):
                raise AutogradError(error) from None
            raise

    return backward


def _succeeds(kernel: Kernel, call: Call) -> bool:
    """Says whether a kernel runs a call without raising."""
    try:
        kernel.run(call)
    except Exception:
        return False
    return True


def _raised_in_torch(error: Exception) -> bool:
    """Says whether a backward pass raised in torch's code, with none of the kernel's running."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
    home = Path(torch.__file__).parent
    return all(Path(frame.f_code.co_filename).is_relative_to(home) for frame in frames)


def _timed(step: Callable[[], KernelOutput], device: torch.device) -> tuple[KernelOutput, float]:
    wait = None if device == _CPU else getattr(torch, device.type).synchronize
    if wait:
        wait()
    start = time.perf_counter()
    answer = step()
    if wait:
        wait()
    return answer, time.perf_counter() - start


def _cuda_kernels(step: Callable[[], KernelOutput]) -> list[str]:
    """Names the CUDA kernels that a step launches, the longest-running first."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    events = [event for event in profile.key_averages() if event.self_device_time_total > 0]
    events.sort(key=lambda event: -event.self_device_time_total)
    return [event.key.removeprefix("void ")[:200] for event in events[:4]]
