"""Convolution as a matrix product: copy each window into a row, then multiply by the filters."""

from math import prod

from torch import Tensor

from convlab.backends import _integers
from convlab.backends._steps import apply_epilogues, as_output, input_matrix, weight_matrix
from convlab.kernels.call import Call, Kernel, by_operator
from convlab.problem.case import Case


def forward(call: Call) -> Tensor:
    call.notes.append("im2col and matmul")
    return apply_epilogues(as_output(input_matrix(call) @ weight_matrix(call), call), call)


def workspace(case: Case) -> int:
    """Counts the elements of `input_matrix`."""
    return case.batch * case.channels * prod(case.output_size) * prod(case.kernel)


KERNEL = Kernel(
    by_operator("im2col", {"conv": forward}),
    workspace={"conv": workspace},
    quantized=by_operator("im2col", _integers.OPERATORS),
)
