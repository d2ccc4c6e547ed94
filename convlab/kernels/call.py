"""What a backend is handed, and what it is."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from convlab.problem.case import Case
from convlab.problem.settings import Settings

KernelOutput = Tensor | tuple[Tensor, Tensor]
"""With `indices`, the forward pass gives (values, indices)."""


@dataclass(frozen=True)
class Call:
    case: Case
    settings: Settings
    x: Tensor
    weight: Any = None
    bias: Any = None
    dy: Any = None
    notes: list[str] = field(default_factory=list)
    """A backend adds what it ran. These become the row's `algorithm`."""

    def changed(self, **changes: Any) -> "Call":
        """With other tensors, or other fields in its case."""
        tensors: dict[str, Any] = {n: changes.pop(n) for n in ("x", "weight") if n in changes}
        if not isinstance(changes.get("bias", False), bool):
            tensors["bias"] = changes.pop("bias")
        elif changes.get("bias") is False:
            tensors["bias"] = None
        return replace(self, case=self.case.replace(**changes) if changes else self.case, **tensors)


@dataclass(frozen=True)
class Kernel:
    """A backend. It declines a case by raising NotImplementedError with the reason."""

    run: Callable[[Call], KernelOutput]
    computes_gradients: bool = False
    """Whether `run` answers every direction. If not, gradients come from autograd."""
    backward: Callable[[Call], Callable[[], Tensor] | None] = lambda _: None
    """May give the gradient of the tensor that requires one, so that no forward pass is needed."""
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Library switches, held over the forward and the backward pass."""
    cpu_only: bool = False
    guarded: bool = False
    """Whether it is under development, and so gets the guards and the extra probes."""
    workspace: Callable[[Case], int] = lambda _: 0
    """About how many elements it allocates for a case, besides its inputs and its result."""


def only(call: Call, backend: str, *operators: str) -> None:
    if call.case.op not in operators:
        raise NotImplementedError(f"{backend} does {' and '.join(operators)}, not {call.case.op}")


def values_of(answer: KernelOutput) -> Tensor:
    return answer[0] if isinstance(answer, tuple) else answer


@contextmanager
def switched(owner: Any, name: str, value: bool) -> Iterator[None]:
    """Holds one of torch's switches. Its own `flags()` would reset the others, TF32 among them."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
