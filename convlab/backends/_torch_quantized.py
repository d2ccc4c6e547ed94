"""Runs torch's quantized operators. Its quantized tensors, which are deprecated, stay within this file."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from convlab.backends._steps import pad, pad_with_overhang, padded_input, slice_spatial
from convlab.formats.lowering import torch_can_pad
from convlab.kernels.call import Call, KernelFunction, KernelOutput, by_operator
from convlab.problem.geometry import Shape

_NAMESPACE: Any = torch.ops.quantized


def _quantized(integers: Tensor, scale: float, zero_point: int) -> Tensor:
    return torch._make_per_tensor_quantized_tensor(integers, scale, zero_point)


def _weight(call: Call) -> Tensor:
    scales, zero = (
        torch.from_numpy(call.scales.weight_scale).double(),
        call.scales.weight_zero_point,
    )
    if call.settings.weight_dtype != "int8":
        raise NotImplementedError("torch's quantized weights are int8")
    if call.settings.weight_scales == "per_tensor":
        return _quantized(call.weight, float(scales[0]), zero)
    if call.case.operator.windows == "transposed":
        raise NotImplementedError("torch's transposed convolution needs weight_scales = per_tensor")
    return torch._make_per_channel_quantized_tensor(
        call.weight, scales, torch.full(scales.shape, zero), 0
    )


def _shift(type_name: str) -> int:
    """Returns what turns an integer of a type into the uint8 that stands for the same value."""
    return 128 if type_name == "int8" else 0


def _evenly_padded(call: Call) -> tuple[Tensor, Shape, Shape]:
    """Returns an input and an even padding that give the row's windows, after some that are skipped.

    Torch then still pads with the zero point itself, and keeps its quick depthwise kernel.
    """
    case, none = call.case, (0,) * call.case.rank
    if case.even_padding:
        return call.x, case.even_padding, none
    if case.pad_mode != "zeros" or min(map(min, case.padding)) < 0:
        call.notes.append("padded explicitly")
        is_constant = case.pad_mode == "zeros"
        return (
            pad(call.x, case.padding, value=call.scales.x_zero_point)
            if is_constant
            else padded_input(call),
            none,
            none,
        )
    call.notes.append("padded evenly and cropped")
    even = tuple(map(max, case.padding))
    skipped = tuple(-((a.before - n) // a.stride) for a, n in zip(case.axes, even, strict=True))
    more = [
        (a.before + k * a.stride - n, 0) for a, n, k in zip(case.axes, even, skipped, strict=True)
    ]
    return pad(call.x, more, value=call.scales.x_zero_point), even, skipped


def _convolution(call: Call) -> Tensor:
    case, quant, settings = call.case, call.scales, call.settings
    if settings.has_raw_sums:
        raise NotImplementedError("torch's quantized convolutions give no int32 sums")
    is_transposed = case.operator.windows == "transposed"
    if is_transposed and not case.even_padding:
        raise NotImplementedError("torch's transposed convolution needs even padding")
    x, padding, skipped = _evenly_padded(call)
    if shift := _shift(settings.dtype):
        call.notes.append("shifted to uint8")
        x = x.view(torch.uint8) ^ shift
    # Torch takes the bias in real units.
    units = quant.x_scale * torch.from_numpy(quant.weight_scale).double()
    bias = (call.tensors["bias"] * units).float() if case.bias else None
    name, more = f"{case.op}{case.rank}d", [case.output_padding] if is_transposed else []
    window = case.stride, padding, *more, case.dilation, case.groups
    packed = getattr(_NAMESPACE, f"{name}_prepack")(_weight(call), bias, *window)
    fuses = case.activation == "relu" and not is_transposed
    out_shift = _shift(settings.result_format.storage)
    y = getattr(_NAMESPACE, f"{name}_relu" if fuses else name)(
        _quantized(x, quant.x_scale, quant.x_zero_point + shift),
        packed,
        quant.out_scale,
        quant.out_zero_point + out_shift,
    )
    y = (y.int_repr() ^ out_shift).view(torch.int8) if out_shift else y.int_repr()
    y = slice_spatial(
        y, (slice(n, n + out) for n, out in zip(skipped, case.output_size, strict=True))
    )
    # Torch fuses no other activation into a convolution.
    return y if case.activation == "none" or fuses else y.clamp(*quant.limits(case.activation))


def _pooling(call: Call) -> KernelOutput:
    case, quant, x = call.case, call.scales, call.x
    if (quant.out_zero_point, call.settings.result_format) != (
        quant.x_zero_point,
        call.settings.format,
    ):
        raise NotImplementedError("torch's pooling keeps its input's type and zero point")
    if case.indices or (case.out_size and case.operator.selects_largest):
        raise NotImplementedError("torch's quantized maximum is not adaptive, and gives no indices")
    if case.operator.averages and max(case.dilation) > 1:
        raise NotImplementedError("torch's quantized average has no dilation")
    options: dict[str, Any] = {"output_size": case.out_size}
    if not case.out_size:
        x, options = _with_windows(call)
    # It has no 1-D pooling, so such a row gets a height of 1.
    if case.rank == 1:
        x = x[:, :, None]
        options = {
            n: (int(n != "padding"), *v) if type(v) is tuple else v for n, v in options.items()
        }
    call.notes.append(name := f"{case.op}{max(case.rank, 2)}d")
    y = getattr(F, name)(_quantized(x, quant.x_scale, quant.x_zero_point), **options).int_repr()
    return y[:, :, 0] if case.rank == 1 else y


def _with_windows(call: Call) -> tuple[Tensor, dict[str, Any]]:
    """Returns the input, padded if torch cannot pad it, and the arguments of its pooling."""
    case, x = call.case, call.x
    options: dict[str, Any] = {"kernel_size": case.kernel, "stride": case.stride}
    options |= (
        {"count_include_pad": case.count_pad}
        if case.operator.averages
        else {"dilation": case.dilation}
    )
    if torch_can_pad(case):
        return x, options | {"padding": case.even_padding, "ceil_mode": case.ceil}
    if case.operator.averages and (not case.count_pad or any(a.overhang > 0 for a in case.axes)):
        raise NotImplementedError("torch cannot leave this padding out of an average's divisor")
    call.notes.append("padded explicitly")
    filler = (
        call.scales.x_zero_point if case.operator.averages else call.settings.format.integers[0]
    )
    return pad_with_overhang(x, case, filler, filler), options


def runner(engine: str | None = None) -> KernelFunction:
    """Returns the function that runs integer rows on an engine, or else on torch's default one."""
    convolutions = dict.fromkeys(("conv", "conv_transpose"), _convolution)
    pools = dict.fromkeys(
        ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"), _pooling
    )
    compute = by_operator("torch", convolutions | pools)

    def run(call: Call) -> KernelOutput:
        engines: Any = torch.backends.quantized
        before = engines.engine
        if (chosen := engine or before) not in engines.supported_engines:
            raise NotImplementedError(f"this build of torch has no {chosen} engine")
        if chosen == "qnnpack" and call.case.rank == 3 and not call.case.operator.averages:
            raise NotImplementedError(f"QNNPACK has no 3-D {call.case.operator.title}")
        if (
            chosen == "qnnpack"
            and not call.case.operator.has_weight
            and set(call.case.kernel) == {1}
        ):
            raise NotImplementedError("QNNPACK has no pooling of one element")
        call.notes.append(f"{chosen} engine")
        engines.engine = chosen
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                return compute(call)
        finally:
            engines.engine = before

    return run
