"""Helpers that turn torch's correct kernel into a faulty one."""

from collections.abc import Callable

from torch import Tensor

from convlab.backends.torch import forward as correct
from convlab.kernels.call import Call, KernelOutput
from convlab.problem.operator import OPERATORS

Forward = Callable[[Call], KernelOutput]
Edit = Callable[[Tensor], Tensor]

SLIDING = [name for name, operator in OPERATORS.items() if operator.windows == "sliding"]


def only_for(*operators: str) -> Callable[[Forward], Forward]:
    """Plants a fault in some operators, and leaves the others correct."""
    return lambda fault: lambda call: fault(call) if call.case.op in operators else correct(call)


def edited(call: Call, edit: Edit) -> KernelOutput:
    """Returns the correct result with its values edited, and its indices as they are."""
    result = correct(call)
    return (edit(result[0]), result[1]) if isinstance(result, tuple) else edit(result)


def result_fault(edit: Edit) -> Forward:
    """Returns a kernel that edits the correct result."""
    return lambda call: edited(call, edit)


def operand_fault(name: str, edit: Edit) -> Forward:
    """Returns a kernel that first edits an operand, if the operator has it."""
    return lambda call: correct(
        call.with_tensors(**{name: edit(call.tensors[name])}) if name in call.tensors else call
    )


def without_bias(call: Call) -> KernelOutput:
    """Returns the result with no bias. Autograd still finds its gradient, which is zero."""
    if call.settings.direction == "backward_bias":
        return correct(call.with_tensors(bias=0 * call.tensors["bias"]))
    return correct(call.with_fields(bias=False))
