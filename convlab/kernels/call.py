"""Defines `Kernel`, which is a backend, and `Call`, which it is handed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.settings import Settings
from convlab.text.errors import names_text

KernelOutput = Tensor | tuple[Tensor, Tensor]
"""With `indices`, the forward pass gives (values, indices)."""
KernelFunction = Callable[["Call"], KernelOutput]


@dataclass(frozen=True)
class Call:
    case: Case
    settings: Settings
    tensors: Mapping[str, Tensor]
    """The operands by name, as `Case.operands` describes them."""
    notes: list[str] = field(default_factory=list)
    """The names of what a backend ran, which become the row's `algorithm`."""
    quant: Quantization | None = None
    is_repeat: bool = False
    """Whether an earlier call is being made again, with other values in the memory around it."""

    @property
    def scales(self) -> Quantization:
        """The quantization of a row that is known to have one."""
        assert self.quant
        return self.quant

    @property
    def x(self) -> Tensor:
        return self.tensors["x"]

    @property
    def weight(self) -> Tensor:
        return self.tensors["weight"]

    def with_tensors(self, **tensors: Tensor) -> "Call":
        return replace(self, tensors={**self.tensors, **tensors})

    def with_fields(self, **fields: Any) -> "Call":
        return replace(self, case=self.case.replace(**fields))


@dataclass(frozen=True)
class Kernel:
    """A backend. It declines a case by raising NotImplementedError with the reason."""

    run: KernelFunction
    computes_gradients: bool = False
    """Whether `run` answers every direction. If not, gradients come from autograd."""
    backward: Callable[[Call], Callable[[], Tensor] | None] = lambda _: None
    """An optional direct way to the gradient of the tensor that requires one, without a forward pass."""
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Library switches, held over the forward and the backward pass."""
    cpu_only: bool = False
    guarded: bool = False
    """Whether it is under development, and so gets the guards and the extra probes."""
    has_one_type: bool = True
    """Whether it computes in the type of its tensors, so that convlab must convert them and the
    result for `out_dtype` and `accumulate`."""
    takes_strides: bool = True
    """Whether it sees a tensor's memory, and not a copy of its values."""
    workspace: Mapping[str, Callable[[Case], int]] = field(default_factory=dict, hash=False)
    """The number of elements that it allocates besides its inputs and result, by operator."""
    quantized: KernelFunction | None = None
    """What a built-in backend runs in place of `run` on an integer dtype, always on the CPU."""

    def for_settings(self, settings: Settings) -> "Kernel":
        """Returns the kernel that runs a row's dtype. A user's kernel is handed every dtype itself."""
        if not settings.is_quantized or not self.has_one_type:
            return self
        if self.quantized is None:
            raise NotImplementedError(f"{settings.backend} has no {settings.dtype}")
        return replace(self, run=self.quantized, cpu_only=True, has_one_type=False)


def by_operator(backend: str, table: Mapping[str, KernelFunction]) -> KernelFunction:
    """Returns a `run` that looks a case's operator up, and declines one that the table lacks."""

    def run(call: Call) -> KernelOutput:
        if call.case.op not in table:
            supported = names_text(list(table))
            raise NotImplementedError(f"{backend} does {supported}, not {call.case.op}")
        return table[call.case.op](call)

    return run


def values_of(answer: KernelOutput) -> Tensor:
    return answer[0] if isinstance(answer, tuple) else answer


@contextmanager
def switched(owner: Any, name: str, value: bool) -> Iterator[None]:
    """Sets one of torch's switches for a block. Torch's `flags()` would reset the others, such as TF32."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
