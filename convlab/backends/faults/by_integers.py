"""The planted faults of quantized kernels. Each changes one of the steps of `_integers`."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor

from convlab.backends import _integers as steps
from convlab.backends._steps import as_output, input_matrix, pad, weight_matrix
from convlab.kernels.call import Call, KernelFunction, KernelOutput, values_of


def correct(call: Call) -> KernelOutput:
    return steps.OPERATORS[call.case.op](call)


def through_real_values(fault: KernelFunction) -> KernelFunction:
    """Runs a floating-point fault on the real values that a quantized row stands for."""

    def run(call: Call) -> KernelOutput:
        case, quant = call.case, call.scales
        if call.settings.requantize != "any":
            raise NotImplementedError("on integers, this fault takes only requantize = any")
        # Real values and steps differ by a factor, which matters only to the clamp of relu6.
        unit = quant.out_scale if case.activation == "relu6" else 1
        tensors = {name: tensor.double() for name, tensor in steps.centred(call).tensors.items()}
        factors = torch.from_numpy(quant.real_multiplier * unit)
        if case.operator.has_weight:
            is_transposed = case.operator.windows == "transposed"
            by_group = (
                factors.view(case.groups, 1, -1)
                if is_transposed
                else factors.view(case.groups, -1, 1)
            )
            grouped = tensors["weight"].unflatten(0, (case.groups, -1))
            tensors["weight"] = (
                grouped * by_group.view(*by_group.shape, *(1,) * case.rank)
            ).flatten(0, 1)
        else:
            tensors["x"] *= factors[0]
        tensors |= {"bias": tensors["bias"] * factors} if case.bias else {}
        result = fault(call.with_tensors(**tensors))
        values = steps.stored((values_of(result) / unit).round(), call)
        return (values, result[1]) if isinstance(result, tuple) else values

    return run


def _in_convolutions(fault: KernelFunction) -> KernelFunction:
    return lambda call: fault(call) if call.case.operator.has_weight else correct(call)


def _with_sums(sums: Callable[[Call], Tensor]) -> KernelFunction:
    """Returns a kernel whose convolutions have other accumulators."""
    return _in_convolutions(lambda call: steps.stored(steps.rounded(sums(call), call), call))


def _with_quantization(call: Call, **changes: object) -> Call:
    return replace(call, quant=replace(call.scales, **changes))  # type: ignore[arg-type]


def _unrounded(call: Call) -> Tensor:
    if call.case.operator.averages:
        return steps.means(call)
    return steps.sums(call) * steps.along_channels(call.scales.real_multiplier, call)


def raw_zero_padding(call: Call) -> KernelOutput:
    case = call.case
    is_counted = case.operator.has_weight or (
        case.operator.averages and case.count_pad and not case.ceil
    )
    if case.operator.windows != "sliding" or case.pad_mode != "zeros" or not is_counted:
        return correct(call)
    x = pad(call.x, case.padding)
    return correct(call.with_tensors(x=x).with_fields(size=x.shape[2:], padding=0))


@_with_sums
def saturated_pairs(call: Call) -> Tensor:
    """Sums as x86's `vpmaddubsw` does, on the raw integers with the channels innermost."""
    plain, quant = steps.as_convolution(steps.centred(call)), call.scales
    channels = plain.weight.shape[1]
    x = input_matrix(plain) + quant.x_zero_point - call.settings.format.integers[0]
    # A transposed convolution's taps were reversed to make it a plain one.
    taps = torch.arange(prod(call.case.kernel))
    taps = taps.flip(0) if call.case.operator.windows == "transposed" else taps
    x = x.unflatten(3, (channels, -1))[..., taps].transpose(3, 4).flatten(3)
    weight = weight_matrix(plain) + quant.weight_zero_point
    weight = weight.unflatten(1, (channels, -1))[:, :, taps].transpose(1, 2).flatten(1, 2)
    lost = torch.zeros((*x.shape[:3], weight.shape[2]), dtype=torch.int32)
    for first in range(0, x.shape[3] - 1, 2):
        pair = x[..., first : first + 2] @ weight[:, first : first + 2]
        lost += pair - pair.clamp(-(2**15), 2**15 - 1)
    return steps.sums(call) - as_output(lost, plain)


@_with_sums
def narrow_accumulator(call: Call) -> Tensor:
    return steps.products(steps.centred(call)).to(torch.int16) + steps.bias(call).int()


def one_scale(call: Call) -> KernelOutput:
    scales = call.scales.weight_scale
    return correct(_with_quantization(call, weight_scale=np.full_like(scales, scales[0])))


def truncation(call: Call) -> KernelOutput:
    if call.case.operator.selects_largest:
        return correct(call)
    return steps.stored(_unrounded(call).trunc(), call)


@_in_convolutions
def short_multiplier(call: Call) -> KernelOutput:
    fraction, exponent = np.frexp(call.scales.real_multiplier)
    multiplier = np.ldexp(np.floor(fraction * 256) / 256, exponent)
    return steps.stored((steps.sums(call) * steps.along_channels(multiplier, call)).round(), call)


@_in_convolutions
def no_clamp(call: Call) -> KernelOutput:
    y = steps.rounded(steps.sums(call), call) + call.scales.out_zero_point
    low, high = call.scales.limits(call.case.activation)
    if call.case.activation != "none":
        y = y.clamp(low, high if call.case.activation == "relu6" else None)
    return y.to(steps.result_type(call))


@_in_convolutions
def bias_after_rounding(call: Call) -> KernelOutput:
    parts = steps.products(steps.centred(call)), steps.bias(call)
    return steps.stored(steps.rounded(parts[0], call) + steps.rounded(parts[1], call), call)


no_zero_point = _with_sums(lambda call: steps.sums(_with_quantization(call, x_zero_point=0)))
no_weight_zero_point = _with_sums(
    lambda call: steps.sums(_with_quantization(call, weight_zero_point=0))
)


@_in_convolutions
def zero_point_after_clamp(call: Call) -> KernelOutput:
    y = steps.stored(
        steps.rounded(steps.sums(call), call), _with_quantization(call, out_zero_point=0)
    )
    return (y.long() + call.scales.out_zero_point).to(y.dtype)


def relu_at_raw_zero(call: Call) -> KernelOutput:
    if call.case.activation == "none":
        return correct(call)
    top = call.scales.limits(call.case.activation)[1]
    return values_of(correct(call.with_fields(activation="none"))).clamp(min(0, top), top)
