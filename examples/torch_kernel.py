"""A 2-D convolution in plain torch, one tap at a time.

convlab run edge-cases-conv --backend examples/torch_kernel.py:conv
convlab explain edge-cases-conv --backend examples/torch_kernel.py:hasty_conv
"""

from itertools import product

import torch
from torch import Tensor

from convlab import Case


def conv(case: Case, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if (case.op, case.rank, case.pad_mode, case.activation) != ("conv", 2, "zeros", "none"):
        raise NotImplementedError("only plain 2-D convolution")
    (top, bottom), (left, right) = case.padding
    wide = torch.promote_types(x.dtype, torch.float32)
    padded = torch.nn.functional.pad(x.to(wide), (left, right, top, bottom))
    filters = weight.to(wide).unflatten(0, (case.groups, -1))
    height, width = case.output_shape[2:]
    y = padded.new_zeros(case.output_shape)
    for i, j in product(*map(range, case.kernel)):
        taps = padded[
            ..., i * case.dilation[0] :: case.stride[0], j * case.dilation[1] :: case.stride[1]
        ]
        taps = taps[..., :height, :width].unflatten(1, (case.groups, -1))
        y += torch.einsum("ngchw,gkc->ngkhw", taps, filters[..., i, j]).flatten(1, 2)
    return (y if bias is None else y + bias[:, None, None]).to(x.dtype)


def hasty_conv(case: Case, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same, with a mistake for `convlab explain` to find."""
    y = conv(case, x, weight, bias)
    y[..., y.shape[-1] // 8 * 8 :] = 0
    return y
