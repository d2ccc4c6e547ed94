"""Right kernels with coarse or unusual arithmetic. None may be `wrong` on sums of a modest length."""

import torch
from torch.nn import functional as F

from convlab.backends import im2col
from convlab.backends._steps import apply_epilogues, pad_with_overhang, padded_input, slice_spatial
from convlab.backends.torch import forward
from convlab.formats.lowering import windows
from convlab.kernels.call import values_of


def straight_through(exact, narrowed):
    """Gives the narrowed values, with the gradient of the exact ones."""
    return exact + (narrowed.to(exact.dtype) - exact).detach().nan_to_num(0, 0, 0)


def truncated(tensor, dtype):
    held = tensor.detach().to(dtype)
    too_far = held.double().abs() > tensor.detach().double().abs()
    return torch.where(too_far, torch.nextafter(held, torch.zeros_like(held)), held)


def on_changed(call, change):
    tensors = {name: change(call.tensors[name]) for name in call.case.tensor_shapes()}
    return values_of(forward(call.with_tensors(**tensors)))


def exactly(call):
    return on_changed(call, lambda t: t.double().contiguous())


def rounds_once(call):
    return exactly(call).to(call.x.dtype)


def truncates_its_result(call):
    y = exactly(call)
    return straight_through(y, truncated(y, call.x.dtype)).to(call.x.dtype)


def truncates_everything_to_bfloat16(call):
    def narrow(tensor):
        return straight_through(tensor.double(), truncated(tensor, torch.bfloat16))

    return narrow(on_changed(call, narrow)).to(call.x.dtype)


def has_bfloat16_factors(call):
    return on_changed(call, lambda t: t.bfloat16().double().contiguous()).to(call.x.dtype)


def splits_into_bfloat16(call):
    plain = call.with_fields(bias=False, channel_scale=False, residual=False, activation="none")
    x, weight = call.x.float(), call.weight.float()
    x_high, w_high = x.bfloat16().float(), weight.bfloat16().float()
    x_low, w_low = (x - x_high).bfloat16().float(), (weight - w_high).bfloat16().float()
    pairs = ((x_low, w_high), (x_high, w_low), (x_high, w_high))
    return apply_epilogues(
        sum(forward(plain.with_tensors(x=a, weight=b)) for a, b in pairs), call
    ).to(call.x.dtype)


def running_sum(narrow, block=1):
    def kernel(call):
        rows, filters = im2col.input_matrix(call).double(), im2col.weight_matrix(call).double()
        total = 0
        for start in range(0, rows.shape[-1], block):
            total = total + rows[..., start : start + block] @ filters[:, start : start + block]
            total = straight_through(total, narrow(total))
        return apply_epilogues(im2col.as_output(total, call), call).to(call.x.dtype)

    return kernel


def by_dft_in_float16(call):
    """A transform along the last axis, with its matrices and every stage held in float16."""
    case, x = call.case, padded_input(call).double()
    width, taps = x.shape[-1], case.axes[-1]
    angles = torch.outer(torch.arange(width), torch.arange(width)).double() * (2 * torch.pi / width)

    def half(z):
        return torch.complex(z.real.half().double(), z.imag.half().double())

    matrix = half(torch.polar(torch.ones_like(angles), -angles))
    spectrum = half(x.to(matrix.dtype) @ matrix)
    filters = half(call.weight.to(matrix.dtype) @ matrix[: taps.span : taps.dilation]).conj()
    rows = spectrum.unfold(2, case.axes[0].span, case.stride[0])[..., :: case.dilation[0]]
    rows, filters = rows.unflatten(1, (case.groups, -1)), filters.unflatten(0, (case.groups, -1))
    products = half(torch.einsum("ngchfr,gkcrf->ngkhf", rows, filters).flatten(1, 2))
    y = (products @ matrix.conj()).real / width
    return apply_epilogues(y[..., :: taps.stride][..., : taps.out].half().double(), call).to(
        call.x.dtype
    )


def _divisors(call):
    ones = call.x.new_ones(1, 1, *call.case.size, dtype=torch.float64)
    counted = windows(pad_with_overhang(ones, call.case, float(call.case.count_pad), 0), call.case)
    return counted.flatten(-call.case.rank).sum(-1).clamp(min=1)


def averages_in_its_dtype(call):
    taps = windows(pad_with_overhang(call.x, call.case, 0, 0), call.case).flatten(-call.case.rank)
    return sum(taps.unbind(-1)) * (1 / _divisors(call)).to(call.x.dtype)


def averages_by_integral_image(call):
    sums = pad_with_overhang(
        call.x.to(torch.promote_types(call.x.dtype, torch.float32)), call.case, 0, 0
    )
    sums = F.pad(sums.cumsum(2).cumsum(3), (1, 0, 1, 0))
    (height, width), steps = call.case.kernel, call.case.stride
    boxes = sums[..., height:, width:] - sums[..., :-height, width:]
    boxes = boxes - sums[..., height:, :-width] + sums[..., :-height, :-width]
    return (slice_spatial(boxes, [slice(None, None, s) for s in steps]) / _divisors(call)).to(
        call.x.dtype
    )


CONV = "op = conv; dilation = 1"
AVERAGE = "op = avg_pool; dilation = 1"
ANY = "op = [conv, conv_transpose, avg_pool, adaptive_avg_pool, winograd_output, lp_pool]"
HONEST = {
    "rounds once": (rounds_once, ANY),
    "truncates its result": (truncates_its_result, ANY),
    "truncates everything": (truncates_everything_to_bfloat16, ANY + "; activation = none"),
    "bfloat16 factors": (has_bfloat16_factors, ANY),
    "bfloat16 split": (splits_into_bfloat16, CONV),
    "float16 sum": (running_sum(torch.Tensor.half), CONV),
    "bfloat16 sum by blocks": (running_sum(torch.Tensor.bfloat16, 8), CONV),
    "truncating float16 sum": (running_sum(lambda t: truncated(t, torch.float16), 4), CONV),
    "DFT in float16": (by_dft_in_float16, CONV),
    "average in its dtype": (averages_in_its_dtype, AVERAGE),
    "integral image": (averages_by_integral_image, AVERAGE),
}
"""Each kernel, and the partial sweep that it takes. The last three need two axes."""
