"""A 2-D convolution in plain torch, one tap at a time, with a fused residual and activation.

convlab run edge-cases-conv --backend examples/torch_kernel.py:conv
convlab explain edge-cases-conv --backend examples/torch_kernel.py:hasty_conv
"""

from itertools import product

import torch
from torch import Tensor

from convlab import Case

ACTIVATIONS = {"none": torch.clone, "relu": torch.relu, "gelu": torch.nn.functional.gelu}


def conv(
    case: Case, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    if (case.op, case.rank, case.pad_mode) != ("conv", 2, "zeros"):
        raise NotImplementedError("only 2-D convolution with zeros as its padding")
    if case.activation not in ACTIVATIONS:
        raise NotImplementedError(f"no {case.activation}")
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
    if bias is not None:
        y += bias[:, None, None]
    if residual is not None:
        y += residual
    return ACTIVATIONS[case.activation](y).to(x.dtype)


def hasty_conv(case: Case, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same, with a mistake for `convlab explain` to find."""
    y = conv(case, x, weight, bias, None)
    y[..., y.shape[-1] // 8 * 8 :] = 0
    return y
