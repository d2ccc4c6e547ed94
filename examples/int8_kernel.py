"""A quantized 2-D convolution in NumPy, which rounds as `single` does.

convlab run edge-cases-int8 --backend examples/int8_kernel.py:conv --requantize single
"""

from typing import Any

import numpy as np

import convlab


@convlab.kernel(arrays="numpy")
def conv(case: convlab.Case, x: Any, weight: Any, bias: Any, quant: Any, out_dtype: str) -> Any:
    is_plain = (case.op, case.rank, case.groups, case.pad_mode) == ("conv", 2, 1, "zeros")
    if not is_plain or np.min(case.padding) < 0:
        raise NotImplementedError("only plain 2-D convolution")
    # Once the zero point is subtracted, padding is 0.
    padded = np.pad(x.astype(np.int64) - quant.x_zero_point, [(0, 0), (0, 0), *case.padding])
    weight = weight.astype(np.int64) - quant.weight_zero_point
    total = np.zeros(case.output_shape, np.int64)
    for r, s in np.ndindex(*case.kernel):
        start = padded[:, :, r * case.dilation[0] :, s * case.dilation[1] :]
        taps = start[:, :, :: case.stride[0], :: case.stride[1]]
        taps = taps[:, :, : total.shape[2], : total.shape[3]]
        total += np.einsum("nchw,kc->nkhw", taps, weight[:, :, r, s])
    if bias is not None:
        total += bias[:, None, None]
    right = 31 - quant.shift[:, None, None]
    steps = (total * quant.multiplier[:, None, None] + (1 << right - 1)) >> right
    return (steps + quant.out_zero_point).clip(quant.out_min, quant.out_max).astype(out_dtype)
