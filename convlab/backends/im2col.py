"""Convolution as a matrix product: copy each window into a row, then multiply by the filters."""

from math import prod

from torch import Tensor

from convlab.backends._steps import apply_epilogues, padded_input
from convlab.formats.lowering import windows
from convlab.kernels.call import Call, Kernel, by_operator
from convlab.problem.case import Case


def input_matrix(call: Call) -> Tensor:
    """Returns the input as (batch, group, window, channel * tap)."""
    case = call.case
    taps = windows(padded_input(call), case)  # batch, channel, *output, *kernel
    taps = taps.reshape(case.batch, case.groups, -1, prod(case.output_size), prod(case.kernel))
    return taps.transpose(2, 3).flatten(3)


def weight_matrix(call: Call) -> Tensor:
    """Returns the weight as (group, channel * tap, filter)."""
    return call.weight.flatten(1).unflatten(0, (call.case.groups, -1)).transpose(1, 2)


def as_output(products: Tensor, call: Call) -> Tensor:
    """Rearranges (batch, group, window, filter) into the output's shape."""
    return products.transpose(2, 3).reshape(call.case.output_shape)


def forward(call: Call) -> Tensor:
    call.notes.append("im2col and matmul")
    return apply_epilogues(as_output(input_matrix(call) @ weight_matrix(call), call), call)


def workspace(case: Case) -> int:
    """Counts the elements of `input_matrix`."""
    return case.batch * case.channels * prod(case.output_size) * prod(case.kernel)


KERNEL = Kernel(by_operator("im2col", {"conv": forward}), workspace={"conv": workspace})
