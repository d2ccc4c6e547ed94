"""The planted faults of shapes and indices, and those that only lose bits."""

from math import inf

import torch
from torch import Tensor

from convlab.backends import im2col
from convlab.backends._steps import covered, cut, finish, pad, windows
from convlab.backends.faults.planting import CONVOLUTIONS, SLIDING, edited, only_for
from convlab.backends.torch import forward as right
from convlab.kernels.call import Call, KernelOutput, values_of


def _cleared(tensor: Tensor, *index: object, value: float = 0) -> Tensor:
    tensor = tensor.clone()
    tensor[index] = value  # type: ignore[index]
    return tensor


def _on_padded(call: Call, x: Tensor) -> KernelOutput:
    """The values that an input gives which is padded already."""
    case = call.case
    values = values_of(right(call.with_tensors(x=x).with_fields(size=x.shape[2:], padding=0)))
    values = cut(values, map(slice, case.output_size))
    return edited(call, lambda _: values)


def partial_tile(call: Call) -> KernelOutput:
    tile, width = (call.case.tile or (4,))[-1], call.case.output_size[-1]
    return edited(call, lambda y: _cleared(y, ..., slice(width // tile * tile, None)))


def channel_tail(call: Call) -> KernelOutput:
    return edited(call, lambda y: _cleared(y, slice(None), slice(y.shape[1] // 4 * 4, None)))


@only_for("conv")
def input_channel_tail(call: Call) -> KernelOutput:
    tail = slice(call.weight.shape[1] // 4 * 4, None)
    return right(call.with_tensors(weight=_cleared(call.weight, slice(None), tail)))


@only_for(*CONVOLUTIONS)
def last_tap(call: Call) -> KernelOutput:
    return right(call.with_tensors(weight=_cleared(call.weight, ..., -1)))


def _nearest_middle(marks: Tensor) -> int:
    places = marks.nonzero()[:, 0]
    return int(places[(places - len(marks) // 2).abs().argmin()])


@only_for("conv")
def one_term(call: Call) -> KernelOutput:
    rows, filters = im2col.rows(call), im2col.filters(call)
    products = rows @ filters
    # A term on padding is zero, and leaving it out would change nothing.
    is_real = im2col.rows(call.with_tensors(x=torch.ones_like(call.x)))[0, 0] != 0
    if not is_real.any():
        return right(call)
    window = _nearest_middle(is_real.any(1))
    term = _nearest_middle(is_real[window])
    products[0, 0, window, 0] = _cleared(rows[0, 0, window], term) @ filters[0, :, 0]
    return finish(im2col.as_output(products, call), call)


@only_for(*CONVOLUTIONS)
def flipped_kernel(call: Call) -> KernelOutput:
    spatial = tuple(range(2, call.x.ndim))
    return right(call.with_tensors(weight=call.weight.flip(spatial)))


@only_for(*CONVOLUTIONS)
def transposed_kernel(call: Call) -> KernelOutput:
    if call.case.rank < 2:
        return right(call)
    return right(call.with_tensors(weight=call.weight.transpose(-1, -2).reshape(call.weight.shape)))


@only_for(*SLIDING, "conv_transpose")
def padding_side(call: Call) -> KernelOutput:
    return right(call.with_fields(padding=[pair[::-1] for pair in call.case.padding]))


@only_for("conv")
def replicate_border(call: Call) -> KernelOutput:
    plain = all(axis.kept for axis in call.case.axes)
    return right(call.with_fields(pad_mode="replicate") if plain else call)


@only_for("conv")
def row_wrap(call: Call) -> KernelOutput:
    case = call.case
    if case.rank < 2 or case.pad_mode != "zeros" or min(case.padding[-1]) < 0:
        return right(call)
    (before, after), width = case.padding[-1], case.size[-1]
    rows = pad(call.x.flatten(-2), [(before, after)]).unfold(-1, before + width + after, width)
    return _on_padded(call, pad(rows, [*case.padding[:-1], (0, 0)]))


@only_for("max_pool")
def zero_padding_max(call: Call) -> KernelOutput:
    return _on_padded(call, pad(call.x, call.case.padding))


@only_for("avg_pool")
def other_divisor(call: Call) -> KernelOutput:
    return right(call.with_fields(count_pad=not call.case.count_pad))


@only_for("avg_pool")
def ceil_overhang(call: Call) -> KernelOutput:
    case = call.case
    if not case.ceil or not case.count_pad:
        return right(call)
    ends = [(0, max(a.overhang, 0)) for a in case.axes]
    return _on_padded(call, pad(pad(call.x, case.padding), ends))


@only_for(*SLIDING)
def no_dilation(call: Call) -> KernelOutput:
    dense = values_of(right(call.with_fields(dilation=1)))
    return edited(call, lambda _: cut(dense, map(slice, call.case.output_size)))


def no_bias(call: Call) -> KernelOutput:
    return right(call.with_fields(bias=False))


def bias_after_activation(call: Call) -> KernelOutput:
    if "activation" not in call.case.operator.fields:
        return right(call)
    return finish(
        values_of(right(call.with_fields(bias=False))), call.with_fields(activation="none")
    )


def swapped_groups(call: Call) -> KernelOutput:
    return right(
        call.with_tensors(x=call.x.unflatten(1, (call.case.groups, -1)).flip(1).flatten(1, 2))
    )


@only_for(*SLIDING)
def shifted(call: Call) -> KernelOutput:
    case, fill = call.case, -inf if call.case.operator.selects else 0
    if case.operator.averages or case.ceil or case.pad_mode != "zeros":
        return right(call.with_tensors(x=pad(call.x, [(-1, 1)], value=fill)))
    before, after = case.padding[-1]
    return right(call.with_fields(padding=[*case.padding[:-1], (before - 1, after + 1)]))


def batch_stride(call: Call) -> KernelOutput:
    return right(call.with_tensors(x=torch.cat([call.x[:-1], call.x[:1]])))


@only_for(*CONVOLUTIONS)
def tile_seam(call: Call) -> KernelOutput:
    seam = torch.arange(call.case.output_size[-1], device=call.x.device) % 8 == 7
    return edited(call, lambda y: torch.where(seam, values_of(last_tap(call)), y))


def odd_stride(call: Call) -> KernelOutput:
    width = call.case.output_size[-1]
    if max(call.case.stride) == 1 or width % 2 == 0 or width == 1:
        return right(call)
    return edited(call, lambda y: torch.cat([y[..., :-1], y[..., -2:-1]], -1))


def window_index(call: Call) -> KernelOutput:
    answer = right(call)
    if not isinstance(answer, tuple):
        return answer
    taps = windows(covered(call.x, call.case, -inf, -inf), call.case)
    return answer[0], taps.flatten(-call.case.rank).argmax(-1)


@only_for("max_pool")
def gradient_to_ties(call: Call) -> KernelOutput:
    case = call.case
    if case.ceil or not call.x.requires_grad:
        return right(call)
    taps = windows(pad(call.x, case.padding, value=-inf), case).flatten(-case.rank)
    return torch.where(taps == taps.amax(-1, keepdim=True), taps, 0).sum(-1)


def scaled(call: Call) -> KernelOutput:
    return edited(call, lambda y: y * 1.03)


def half_sum(call: Call) -> KernelOutput:
    if call.case.op != "conv":
        return _in_half(call)
    rows, filters = im2col.rows(call), im2col.filters(call)
    total = torch.zeros((), dtype=torch.float16, device=rows.device)
    for term in range(rows.shape[-1]):
        product = rows[..., term, None].float() * filters[:, None, term].float()
        total = (total + product).half()
    return finish(im2col.as_output(total.to(rows.dtype), call), call)


def _in_half(call: Call) -> KernelOutput:
    """For the other operators, only the finished sum passes through float16."""
    if call.case.operator.selects or call.settings.format.is_half:
        return right(call)
    return edited(call, lambda y: y.half().to(y.dtype))


def tf32_inputs(call: Call) -> KernelOutput:
    def rounded(tensor: Tensor) -> Tensor:
        bits = tensor.detach().float().contiguous().view(torch.int32)
        cut = ((bits + 0x1000) & -0x2000).view(torch.float32).to(tensor.dtype)
        return tensor + (cut - tensor.detach()).nan_to_num(0, 0, 0)

    if call.case.operator.selects:
        return right(call)
    factors = call.case.operator.factors("forward")
    return right(call.with_tensors(**{name: rounded(call.tensors[name]) for name in factors}))
