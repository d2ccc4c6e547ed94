"""The planted faults of shapes and indices, and those that only lose bits."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import torch
from torch import Tensor

from convlab.backends import im2col
from convlab.backends._steps import covered, cut, finish, pad, windows
from convlab.backends.torch import forward as right
from convlab.kernels.call import Call, KernelOutput, values_of
from convlab.problem.case import OPERATORS


def edited(call: Call, edit: Callable[[Tensor], Tensor]) -> KernelOutput:
    """Returns the right answer with its values edited, and its indices as they are."""
    answer = right(call)
    return (edit(answer[0]), answer[1]) if isinstance(answer, tuple) else edit(answer)


def _cleared(tensor: Tensor, *index: object, value: float = 0) -> Tensor:
    tensor = tensor.clone()
    tensor[index] = value  # type: ignore[index]
    return tensor


def _slides(call: Call) -> bool:
    return call.case.op in ("conv", "max_pool", "avg_pool")


def _on_padded(call: Call, x: Tensor) -> KernelOutput:
    """The values that an input gives which is padded already."""
    case = call.case
    values = values_of(right(call.changed(x=x, size=x.shape[2:], padding=0)))
    values = cut(values, map(slice, case.output_size))
    return edited(call, lambda _: values)


def partial_tile(call: Call) -> KernelOutput:
    tile, width = (call.case.tile or (4,))[-1], call.case.output_size[-1]
    return edited(call, lambda y: _cleared(y, ..., slice(width // tile * tile, None)))


def channel_tail(call: Call) -> KernelOutput:
    return edited(call, lambda y: _cleared(y, slice(None), slice(y.shape[1] // 4 * 4, None)))


def input_channel_tail(call: Call) -> KernelOutput:
    if call.case.op != "conv":
        return right(call)
    tail = slice(call.weight.shape[1] // 4 * 4, None)
    return right(call.changed(weight=_cleared(call.weight, slice(None), tail)))


def last_tap(call: Call) -> KernelOutput:
    return right(call.changed(weight=_cleared(call.weight, ..., -1)) if call.case.is_conv else call)


def _nearest_middle(marks: Tensor) -> int:
    places = marks.nonzero()[:, 0]
    return int(places[(places - len(marks) // 2).abs().argmin()])


def one_term(call: Call) -> KernelOutput:
    if call.case.op != "conv":
        return right(call)
    rows, filters = im2col.rows(call), im2col.filters(call)
    products = rows @ filters
    # A term on padding is zero, and leaving it out would change nothing.
    is_real = im2col.rows(call.changed(x=torch.ones_like(call.x)))[0, 0] != 0
    if not is_real.any():
        return right(call)
    window = _nearest_middle(is_real.any(1))
    term = _nearest_middle(is_real[window])
    products[0, 0, window, 0] = _cleared(rows[0, 0, window], term) @ filters[0, :, 0]
    return finish(im2col.as_output(products, call), call)


def flipped_kernel(call: Call) -> KernelOutput:
    spatial = tuple(range(2, call.x.ndim))
    return right(call.changed(weight=call.weight.flip(spatial)) if call.case.is_conv else call)


def transposed_kernel(call: Call) -> KernelOutput:
    if not call.case.is_conv or call.case.rank < 2:
        return right(call)
    return right(call.changed(weight=call.weight.transpose(-1, -2).reshape(call.weight.shape)))


def padding_side(call: Call) -> KernelOutput:
    case = call.case
    if case.op not in ("conv", "conv_transpose", "max_pool", "avg_pool"):
        return right(call)
    return right(call.changed(padding=[pair[::-1] for pair in case.padding]))


def replicate_border(call: Call) -> KernelOutput:
    plain = call.case.op == "conv" and all(axis.kept for axis in call.case.axes)
    return right(call.changed(pad_mode="replicate") if plain else call)


def row_wrap(call: Call) -> KernelOutput:
    case = call.case
    if case.op != "conv" or case.rank < 2 or case.pad_mode != "zeros" or min(case.padding[-1]) < 0:
        return right(call)
    (before, after), width = case.padding[-1], case.size[-1]
    rows = pad(call.x.flatten(-2), [(before, after)]).unfold(-1, before + width + after, width)
    return _on_padded(call, pad(rows, [*case.padding[:-1], (0, 0)]))


def zero_padding_max(call: Call) -> KernelOutput:
    if call.case.op != "max_pool":
        return right(call)
    return _on_padded(call, pad(call.x, call.case.padding))


def other_divisor(call: Call) -> KernelOutput:
    averages = call.case.op == "avg_pool"
    return right(call.changed(count_pad=not call.case.count_pad) if averages else call)


def ceil_overhang(call: Call) -> KernelOutput:
    case = call.case
    if case.op != "avg_pool" or not case.ceil or not case.count_pad:
        return right(call)
    ends = [(0, max(a.overrun - a.after, 0)) for a in case.axes]
    return _on_padded(call, pad(pad(call.x, case.padding), ends))


def no_dilation(call: Call) -> KernelOutput:
    if not _slides(call):
        return right(call)
    dense = values_of(right(call.changed(dilation=1)))
    return edited(call, lambda _: cut(dense, map(slice, call.case.output_size)))


def no_bias(call: Call) -> KernelOutput:
    return right(call.changed(bias=False))


def bias_after_activation(call: Call) -> KernelOutput:
    if "activation" not in OPERATORS[call.case.op]:
        return right(call)
    return finish(values_of(right(call.changed(bias=False))), call.changed(activation="none"))


def swapped_groups(call: Call) -> KernelOutput:
    return right(call.changed(x=call.x.unflatten(1, (call.case.groups, -1)).flip(1).flatten(1, 2)))


def shifted(call: Call) -> KernelOutput:
    if not _slides(call):
        return right(call)
    case, fill = call.case, -inf if call.case.is_max else 0
    if case.op == "avg_pool" or case.ceil or case.pad_mode != "zeros":
        return right(call.changed(x=pad(call.x, [(-1, 1)], value=fill)))
    before, after = case.padding[-1]
    return right(call.changed(padding=[*case.padding[:-1], (before - 1, after + 1)]))


def batch_stride(call: Call) -> KernelOutput:
    return right(call.changed(x=torch.cat([call.x[:-1], call.x[:1]])))


def tile_seam(call: Call) -> KernelOutput:
    if not call.case.is_conv:
        return right(call)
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


def gradient_to_ties(call: Call) -> KernelOutput:
    case = call.case
    if case.op != "max_pool" or case.ceil or not call.x.requires_grad:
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
    if call.case.is_max or call.settings.format.is_half:
        return right(call)
    return edited(call, lambda y: y.half().to(y.dtype))


def tf32_inputs(call: Call) -> KernelOutput:
    def rounded(tensor: Tensor) -> Tensor:
        bits = tensor.detach().float().contiguous().view(torch.int32)
        cut = ((bits + 0x1000) & -0x2000).view(torch.float32).to(tensor.dtype)
        return tensor + (cut - tensor.detach()).nan_to_num(0, 0, 0)

    if call.case.is_max:
        return right(call)
    weight = None if call.weight is None else rounded(call.weight)
    return right(replace(call, x=rounded(call.x), weight=weight))
