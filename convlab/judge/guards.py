"""Guards for kernels under development: what they do to memory, and whether they repeat."""

from collections.abc import Callable, Mapping
from math import inf, nan

from torch import Tensor

from convlab.backends.protocol.call import ViolationError
from convlab.backends.protocol.execute import Outcome
from convlab.backends.protocol.fence import Fenced, bits
from convlab.case import Case


def poison_for(case: Case) -> float:
    """What surrounds an input. A maximum may pass over NaN, but not over infinity."""
    return inf if case.is_max else nan


def fenced_call(
    call: Callable[[Mapping[str, Tensor]], Outcome], tensors: Mapping[str, Tensor], poison: float
) -> Outcome:
    """Calls a kernel on fenced copies of its inputs, and sees that it leaves them as they were."""
    fenced = {role: Fenced.around(tensor, poison) for role, tensor in tensors.items()}
    outcome = call({role: copy.tensor for role, copy in fenced.items()})
    for role, copy in fenced.items():
        if not same(copy.tensor, tensors[role]):
            raise ViolationError(f"it modified its input {role}")
        if (bits(copy.sides()) != bits(copy.buffer.new_full((1,), poison))).any():
            raise ViolationError(f"it wrote outside its input {role}")
    return outcome


def same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not (bits(a) != bits(b)).any()
