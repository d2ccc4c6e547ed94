"""The planted faults of shapes and indices, and those that only lose bits."""

from math import inf

import torch
from torch import Tensor

from convlab.backends._steps import (
    apply_epilogues,
    as_output,
    input_matrix,
    pad,
    pad_with_overhang,
    slice_spatial,
    weight_matrix,
)
from convlab.backends.faults.planting import (
    SLIDING,
    edited,
    only_for,
    operand_fault,
    result_fault,
    without_bias,
)
from convlab.backends.torch import forward as correct
from convlab.formats.lowering import windows
from convlab.kernels.call import Call, KernelOutput, values_of


def _zeroed(tensor: Tensor, *index: object) -> Tensor:
    tensor = tensor.clone()
    tensor[index] = 0  # type: ignore[index]
    return tensor


def _on_padded(call: Call, x: Tensor) -> KernelOutput:
    """Returns the result for an input that is padded already."""
    case = call.case
    values = values_of(correct(call.with_tensors(x=x).with_fields(size=x.shape[2:], padding=0)))
    values = slice_spatial(values, map(slice, case.output_size))
    return edited(call, lambda _: values)


def _without_channel_tail(tensor: Tensor) -> Tensor:
    return _zeroed(tensor, slice(None), slice(tensor.shape[1] // 4 * 4, None))


scaled = result_fault(lambda y: y * 1.03)
channel_tail = result_fault(_without_channel_tail)
input_channel_tail = only_for("conv")(operand_fault("weight", _without_channel_tail))
last_tap = operand_fault("weight", lambda w: _zeroed(w, ..., -1))
flipped_kernel = operand_fault("weight", lambda w: w.flip(tuple(range(2, w.ndim))))
transposed_kernel = operand_fault("weight", lambda w: w.mT.reshape(w.shape) if w.ndim > 3 else w)
batch_stride = operand_fault("x", lambda x: torch.cat([x[:-1], x[:1]]))


def partial_tile(call: Call) -> KernelOutput:
    tile, width = (call.case.tile or (4,))[-1], call.case.output_size[-1]
    return edited(call, lambda y: _zeroed(y, ..., slice(width // tile * tile, None)))


def _nearest_middle(marks: Tensor) -> int:
    places = marks.nonzero()[:, 0]
    return int(places[(places - len(marks) // 2).abs().argmin()])


@only_for("conv")
def one_term(call: Call) -> KernelOutput:
    rows, filters = input_matrix(call), weight_matrix(call)
    products = rows @ filters
    # A term on padding is zero, and leaving it out would change nothing.
    is_real = input_matrix(call.with_tensors(x=torch.ones_like(call.x)))[0, 0] != 0
    if not is_real.any():
        return correct(call)
    window = _nearest_middle(is_real.any(1))
    term = _nearest_middle(is_real[window])
    products[0, 0, window, 0] = _zeroed(rows[0, 0, window], term) @ filters[0, :, 0]
    return apply_epilogues(as_output(products, call), call)


@only_for(*SLIDING, "conv_transpose")
def padding_side(call: Call) -> KernelOutput:
    return correct(call.with_fields(padding=[pair[::-1] for pair in call.case.padding]))


@only_for("conv")
def replicate_border(call: Call) -> KernelOutput:
    has_border = all(axis.kept for axis in call.case.axes)
    return correct(call.with_fields(pad_mode="replicate") if has_border else call)


@only_for("conv")
def row_wrap(call: Call) -> KernelOutput:
    case = call.case
    if case.rank < 2 or case.pad_mode != "zeros" or min(case.padding[-1]) < 0:
        return correct(call)
    (before, after), width = case.padding[-1], case.size[-1]
    rows = pad(call.x.flatten(-2), [(before, after)]).unfold(-1, before + width + after, width)
    return _on_padded(call, pad(rows, [*case.padding[:-1], (0, 0)]))


@only_for("max_pool")
def zero_padding_max(call: Call) -> KernelOutput:
    return _on_padded(call, pad(call.x, call.case.padding))


@only_for("avg_pool")
def other_divisor(call: Call) -> KernelOutput:
    return correct(call.with_fields(count_pad=not call.case.count_pad))


@only_for("avg_pool")
def ceil_overhang(call: Call) -> KernelOutput:
    case = call.case
    if not case.ceil or not case.count_pad:
        return correct(call)
    ends = [(0, max(a.overhang, 0)) for a in case.axes]
    return _on_padded(call, pad(pad(call.x, case.padding), ends))


@only_for(*SLIDING)
def no_dilation(call: Call) -> KernelOutput:
    if max(call.case.dilation) == 1:
        return correct(call)
    sums = call.with_fields(
        dilation=1, bias=False, channel_scale=False, residual=False, activation="none"
    )
    dense = slice_spatial(values_of(correct(sums)), map(slice, call.case.output_size))
    return edited(call, lambda _: apply_epilogues(dense, call))


def no_bias(call: Call) -> KernelOutput:
    return without_bias(call)


def bias_after_activation(call: Call) -> KernelOutput:
    if "activation" not in call.case.operator.fields:
        return correct(call)
    only_bias = call.with_fields(channel_scale=False, residual=False, activation="none")
    return apply_epilogues(values_of(no_bias(call)), only_bias)


def swapped_groups(call: Call) -> KernelOutput:
    groups = call.x.unflatten(1, (call.case.groups, -1))
    return correct(call.with_tensors(x=groups.flip(1).flatten(1, 2)))


@only_for(*SLIDING)
def shifted(call: Call) -> KernelOutput:
    case, fill = call.case, -inf if call.case.operator.selects_largest else 0
    if case.operator.averages or case.ceil or case.pad_mode != "zeros":
        return correct(call.with_tensors(x=pad(call.x, [(-1, 1)], value=fill)))
    before, after = case.padding[-1]
    return correct(call.with_fields(padding=[*case.padding[:-1], (before - 1, after + 1)]))


@only_for("conv", "conv_transpose")
def tile_seam(call: Call) -> KernelOutput:
    seam = torch.arange(call.case.output_size[-1], device=call.x.device) % 8 == 7
    return edited(call, lambda y: torch.where(seam, values_of(last_tap(call)), y))


def odd_stride(call: Call) -> KernelOutput:
    width = call.case.output_size[-1]
    if max(call.case.stride) == 1 or width % 2 == 0 or width == 1:
        return correct(call)
    return edited(call, lambda y: torch.cat([y[..., :-1], y[..., -2:-1]], -1))


@only_for("max_pool")
def window_index(call: Call) -> KernelOutput:
    result = correct(call)
    if not isinstance(result, tuple):
        return result
    taps = windows(pad_with_overhang(call.x, call.case, -inf, -inf), call.case)
    return result[0], taps.flatten(-call.case.rank).argmax(-1)


@only_for("max_pool")
def gradient_to_ties(call: Call) -> KernelOutput:
    case = call.case
    if case.ceil or not call.x.requires_grad:
        return correct(call)
    taps = windows(pad(call.x, case.padding, value=-inf), case).flatten(-case.rank)
    return torch.where(taps == taps.amax(-1, keepdim=True), taps, 0).sum(-1)


def half_sum(call: Call) -> KernelOutput:
    if call.case.op != "conv":
        # Only the complete sum passes through float16.
        is_exact = call.case.operator.selects_largest or call.settings.format.is_half
        return correct(call) if is_exact else edited(call, lambda y: y.half().to(y.dtype))
    rows, filters = input_matrix(call), weight_matrix(call)
    total = torch.zeros((), dtype=torch.float16, device=rows.device)
    for term in range(rows.shape[-1]):
        product = rows[..., term, None].float() * filters[:, None, term].float()
        total = (total + product).half()
    return apply_epilogues(as_output(total.to(rows.dtype), call), call)


def tf32_inputs(call: Call) -> KernelOutput:
    def rounded(tensor: Tensor) -> Tensor:
        bits = tensor.detach().float().contiguous().view(torch.int32)
        tf32 = ((bits + 0x1000) & -0x2000).view(torch.float32).to(tensor.dtype)
        return tensor + (tf32 - tensor.detach()).nan_to_num(0, 0, 0)

    if call.case.operator.selects_largest:
        return correct(call)
    factors = call.case.operator.factors("forward")
    return correct(call.with_tensors(**{name: rounded(call.tensors[name]) for name in factors}))
