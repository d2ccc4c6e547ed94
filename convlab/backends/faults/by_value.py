"""The planted faults that depend on the values: each is correct on some inputs of every shape."""

from dataclasses import replace

import torch
from torch import Tensor

from convlab.backends._steps import TORCH, apply_epilogues
from convlab.backends.faults.planting import (
    edited,
    only_for,
    operand_fault,
    result_fault,
    without_bias,
)
from convlab.backends.torch import forward as correct
from convlab.formats.lowering import activate
from convlab.kernels.call import Call, KernelOutput, values_of


def _flushed(tensor: Tensor, threshold: float) -> Tensor:
    return torch.where(tensor.abs() < threshold, 0, tensor)


clamped_result = result_fault(lambda y: y.clamp(-100, 100))
wrapped_result = result_fault(lambda y: y.where(y.abs() < 512, (y + 512).remainder(1024) - 512))
fixed_point = result_fault(lambda y: y - (y.double() % 2**-12).nan_to_num().to(y.dtype).detach())
clamped_input = operand_fault("x", lambda x: x.clamp(-128, 127))
flushed_input = operand_fault("x", lambda x: _flushed(x, 1e-3))
flushed_weight = operand_fault("weight", lambda w: _flushed(w, 1e-4))


@only_for("conv")
def activation_per_block(call: Call) -> KernelOutput:
    case = call.case
    if case.activation == "none":
        return correct(call)
    blocks = torch.arange(call.weight.shape[1], device=call.x.device) // 4
    wide = torch.promote_types(call.x.dtype, torch.float32)
    y = apply_epilogues(
        call.x.new_zeros(case.output_shape, dtype=wide), call.with_fields(activation="none")
    )
    plain = replace(call, case=case.linear_part).with_tensors(x=call.x.to(wide))
    for block in range(int(blocks[-1]) + 1):
        weight = call.weight * (blocks == block).view(-1, *(1,) * case.rank)
        part = plain.with_tensors(weight=weight.to(wide))
        y = activate(TORCH, case, y + values_of(correct(part)))
    return y.to(call.x.dtype)


def relu_for_relu6(call: Call) -> KernelOutput:
    return correct(call.with_fields(activation="relu") if call.case.activation == "relu6" else call)


def relu6_for_relu(call: Call) -> KernelOutput:
    return correct(call.with_fields(activation="relu6") if call.case.activation == "relu" else call)


@only_for("max_pool", "adaptive_max_pool")
def finite_minimum(call: Call) -> KernelOutput:
    return edited(call, lambda y: y.clamp(min=-10_000))


@only_for("avg_pool", "adaptive_avg_pool")
def zeros_not_counted(call: Call) -> KernelOutput:
    wide = call.x.to(torch.promote_types(call.x.dtype, torch.float32))
    means, nonzero, every = (
        values_of(correct(call.with_tensors(x=x)))
        for x in (wide, wide.ne(0).to(wide), torch.ones_like(wide))
    )
    return torch.where(nonzero > 0, means * (every / nonzero.clamp(min=1e-9)), 0).to(call.x.dtype)


def negative_input_skipped(call: Call) -> KernelOutput:
    has_positive = (call.x.flatten(1) > 0).any(1).view(-1, *(1,) * (call.x.ndim - 1))
    return correct(call.with_tensors(x=torch.where(has_positive, call.x, 0)))


def no_bias_on_zeros(call: Call) -> KernelOutput:
    return correct(call) if call.x.any() else without_bias(call)
