"""The requests that workers answer, and estimates of their cost.

The parent process never imports torch, so a request imports whatever needs it inside its method.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from convlab.backends import COMPILE_SECONDS
from convlab.judge.verdict import Judgement
from convlab.kernels.source import Source
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import Settings
from convlab.problem.support import why_unsupported
from convlab.runner.versions import installed_versions
from convlab.text.errors import ConvlabError
from convlab.workers.job import Task

if TYPE_CHECKING:
    from convlab.judge.offline import DumpedKernel
    from convlab.judge.trial import Trial


@dataclass(frozen=True)
class Request[T](ABC):
    case: Case
    settings: Settings
    source: Source | None = field(default=None, kw_only=True)
    preload: ClassVar[tuple[str, ...]] = ()
    """The modules that it imports and a check does not. The fork server imports them once."""

    @abstractmethod
    def __call__(self) -> T: ...


class TrialRequest[T](Request[T | Judgement]):
    """A request that works on a trial. Its answer is `unsupported` if the kernel declines."""

    def __call__(self) -> T | Judgement:
        from convlab.runner.tasks import attempt

        return attempt(self, self.run)

    @abstractmethod
    def run(self, trial: "Trial") -> T | Judgement: ...


class Checked(NamedTuple):
    judgement: Judgement
    versions: dict[str, str]


@dataclass(frozen=True)
class Check(Request[Checked]):
    compared: bool = False
    """Whether other runs have the same inputs. They share a reference, and their times are warm."""
    name_kernels: bool = True
    best_message: bool = True
    """Whether to make the runs that cannot change the verdict, but may improve its message."""

    def __call__(self) -> Checked:
        from convlab.runner.tasks import check

        return check(self)


@dataclass(frozen=True)
class FolderRequest[T](Request[T]):
    folder: Path
    preload = ("convlab.judge.offline",)

    def dumped_kernel(self) -> "DumpedKernel":
        from convlab.judge.offline import DumpedKernel

        return DumpedKernel(self.case, self.settings, self.folder)


def why_not_dumped(case: Case, settings: Settings) -> str | None:
    if (reason := why_unsupported(case, settings)) or settings.buffers == "dense":
        return reason
    return (
        f"an .npy file is always dense, so it cannot test {settings.buffers} buffers. "
        "Run the kernel through exec: for those"
    )


class Dump(FolderRequest[int]):
    """Writes a row's inputs, and returns the number of sets. A type that convlab lacks has none."""

    def __call__(self) -> int:
        from convlab.runner.tasks import attempt

        if why_not_dumped(self.case, self.settings):
            return 0
        try:
            count = attempt(self, lambda _: self.dumped_kernel().dump())
        except OSError as error:
            raise ConvlabError(f"cannot write to {self.folder}: {error.strerror}") from None
        if isinstance(count, Judgement):
            raise ConvlabError(f"cannot dump {self.folder}: {count.message}")
        return count


class CompareDump(FolderRequest[Checked]):
    def __call__(self) -> Checked:
        reason = why_not_dumped(self.case, self.settings)
        judgement = Judgement("unsupported", reason) if reason else self.dumped_kernel().judge()
        return Checked(judgement, installed_versions())


def seconds(row: Row) -> float:
    """Estimates how long a check takes on one core."""
    case = row.case
    image = case.channels * prod(case.size) + case.out_channels * prod(case.output_size)
    elements = case.batch * image + prod(case.weight_shape or ())
    per_term = 1e-10 if case.operator.multiplies else 6e-10
    once = (1e-3 if case.operator.has_weight else 3e-4) + 4e-9 * elements + per_term * case.terms
    compiling = COMPILE_SECONDS.get(row.settings.backend, 0)
    return once * (2 if row.settings.format.is_half else 1) + compiling


def task_for[T](
    row: Row, request: Request[T], timeout: float | None = None, number: int = 0
) -> Task[T]:
    estimate, settings = seconds(row), request.settings
    timeout = timeout or min(round(60 + 100 * estimate), 86_400)
    # A run's first call would make these slow imports in each new worker.
    slow_imports = {
        "cloudpickle": request.source and request.source.pickled,
        # Not onnxruntime itself, which starts a thread.
        "scipy.special": row.case.activation == "gelu",
        "onnx": settings.backend.startswith("onnxruntime"),
        # Autograd imports this module, and SymPy with it, to compare two shapes.
        "torch.fx.experimental.symbolic_shapes": settings.direction != "forward",
    }
    modules = (request.__module__, *request.preload, *filter(slow_imports.get, slow_imports))
    kernel = request.source or settings.backend
    return Task(request, timeout, estimate, row.bytes, row.settings.device, number, kernel, modules)
