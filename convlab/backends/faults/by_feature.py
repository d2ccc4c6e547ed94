"""The planted faults of epilogues, of declared types, and of tensors' places in memory."""

import torch
from torch import Tensor

from convlab.backends.faults.planting import edited, only_for, operand_fault
from convlab.backends.torch import forward as correct
from convlab.kernels.call import Call, KernelOutput, values_of
from convlab.kernels.layout import strides


def no_scale(call: Call) -> KernelOutput:
    return correct(call.with_fields(channel_scale=False))


def scale_after_bias(call: Call) -> KernelOutput:
    if not (call.case.channel_scale and call.case.bias):
        return correct(call)
    return correct(call.with_tensors(bias=call.tensors["bias"] * call.tensors["scale"]))


def no_residual(call: Call) -> KernelOutput:
    return correct(call.with_fields(residual=False))


def residual_after_activation(call: Call) -> KernelOutput:
    return (
        values_of(no_residual(call)) + call.tensors["residual"]
        if call.case.residual
        else correct(call)
    )


def other_gelu(call: Call) -> KernelOutput:
    activation = call.case.activation
    others = {"gelu": "gelu_tanh", "gelu_tanh": "gelu"}
    return correct(call.with_fields(activation=others.get(activation, activation)))


def default_slope(call: Call) -> KernelOutput:
    return correct(call.with_fields(leaky_slope=None))


def overflowing_tanh(call: Call) -> KernelOutput:
    if call.case.activation != "tanh":
        return correct(call)
    sums = values_of(correct(call.with_fields(activation="none")))
    grown = (2 * sums.to(torch.promote_types(sums.dtype, torch.float32))).exp()
    return ((grown - 1) / (grown + 1)).to(sums.dtype)


def first_image_bias_gradient(call: Call) -> KernelOutput:
    if call.settings.direction != "backward_bias":
        return correct(call)
    return edited(call, lambda y: torch.cat([y[:1], y[1:].detach()]))


@only_for("adaptive_max_pool")
def adaptive_window_index(call: Call) -> KernelOutput:
    result = correct(call)
    if not isinstance(result, tuple):
        return result
    first = torch.zeros((), dtype=torch.int64, device=call.x.device)
    for axis in call.case.axes:
        starts = first.new_tensor([axis.window(out).start for out in range(axis.out)])
        first = first[..., None] * axis.size + starts
    return result[0], result[1] - first


def narrow_result(call: Call) -> KernelOutput:
    narrow = getattr(torch, call.settings.format.storage)
    return edited(call, lambda y: y.to(narrow).to(y.dtype))


def _as_dense(tensor: Tensor) -> Tensor:
    """Reads a tensor's memory in the order of its axes there, as if it had no gaps."""
    order = tuple(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    return tensor.as_strided(tensor.shape, strides(tuple(tensor.shape), order))


oihw_weight = operand_fault("weight", lambda w: w.as_strided(w.shape, strides(tuple(w.shape))))
dense_input = operand_fault("x", _as_dense)
aligned_loads = operand_fault(
    "x", lambda x: x.as_strided(x.shape, x.stride(), int(x.storage_offset()) // 4 * 4)
)
