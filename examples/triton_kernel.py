"""Depthwise 2-D convolution in Triton: one program for each run of 128 outputs of a plane.

    convlab hunt "op = conv; groups = [1, 3, 8]; channels = groups" --rank 2 \\
        --backend examples/triton_kernel.py:depthwise

Without a GPU, set TRITON_INTERPRET=1.
"""

import triton
import triton.language as tl
from torch import Tensor

from convlab import Case

BLOCK = 128


@triton.jit
def _depthwise(
    x,
    weight,
    bias,
    out,
    channels,
    filters,
    height,
    width,
    out_height,
    out_width,
    stride_h,
    stride_w,
    dilation_h,
    dilation_w,
    top,
    left,
    rows: tl.constexpr,
    columns: tl.constexpr,
    has_bias: tl.constexpr,
    block: tl.constexpr,
):
    plane = tl.program_id(0)
    k = plane % filters
    source = x + ((plane // filters) * channels + k // (filters // channels)) * height * width
    at = tl.program_id(1) * block + tl.arange(0, block)
    wanted = at < out_height * out_width
    total = tl.zeros([block], tl.float32)
    for i in tl.static_range(rows):
        for j in tl.static_range(columns):
            h = at // out_width * stride_h + i * dilation_h - top
            w = at % out_width * stride_w + j * dilation_w - left
            inside = wanted & (h >= 0) & (h < height) & (w >= 0) & (w < width)
            taps = tl.load(source + h * width + w, mask=inside, other=0.0).to(tl.float32)
            total += taps * tl.load(weight + (k * rows + i) * columns + j).to(tl.float32)
    if has_bias:
        total += tl.load(bias + k).to(tl.float32)
    tl.store(out + plane * out_height * out_width + at, total.to(out.dtype.element_ty), mask=wanted)


def depthwise(case: Case, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    plain = (case.op, case.rank, case.pad_mode, case.activation) == ("conv", 2, "zeros", "none")
    dense = all(tensor.is_contiguous() for tensor in (x, weight, out))
    if not plain or not dense or case.groups != case.channels or x.element_size() > 4:
        raise NotImplementedError("only depthwise 2-D convolution, channels first, up to float32")
    height, width = case.output_shape[2:]
    grid = (case.batch * case.out_channels, triton.cdiv(height * width, BLOCK))
    sizes = (case.channels, case.out_channels, *case.size, height, width)
    window = (*case.stride, *case.dilation, case.padding[0][0], case.padding[1][0], *case.kernel)
    _depthwise[grid](
        x, weight, weight if bias is None else bias, out, *sizes, *window, case.bias, BLOCK
    )
