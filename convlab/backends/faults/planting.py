"""What the planted faults are built with."""

from collections.abc import Callable
from functools import wraps

from torch import Tensor

from convlab.backends.torch import forward as right
from convlab.kernels.call import Call, KernelOutput

Forward = Callable[[Call], KernelOutput]

CONVOLUTIONS = ("conv", "conv_transpose")
SLIDING = ("conv", "max_pool", "avg_pool", "lp_pool")


def only_for(*operators: str) -> Callable[[Forward], Forward]:
    """Plants a fault in some operators, and leaves the others right."""

    def plant(fault: Forward) -> Forward:
        return wraps(fault)(lambda call: fault(call) if call.case.op in operators else right(call))

    return plant


def edited(call: Call, edit: Callable[[Tensor], Tensor]) -> KernelOutput:
    """Returns the right answer with its values edited, and its indices as they are."""
    answer = right(call)
    return (edit(answer[0]), answer[1]) if isinstance(answer, tuple) else edit(answer)
