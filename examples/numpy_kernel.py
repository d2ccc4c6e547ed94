"""Max pooling in NumPy, written into the buffer that convlab hands it.

convlab run edge-cases-max-pool --backend examples/numpy_kernel.py:max_pool --device cpu
"""

import numpy as np
from torch import Tensor

from convlab import Case


def max_pool(case: Case, x: Tensor, out: Tensor) -> None:
    if case.op != "max_pool" or case.indices or x.element_size() < 4 or x.device.type != "cpu":
        raise NotImplementedError(
            "only max_pool without indices, in float32 or float64, on the CPU"
        )
    source, target = x.numpy(), out.numpy()
    for position in np.ndindex(*case.output_shape[2:]):
        window = source
        for dim, index in enumerate(position):
            (before, after), step = case.padding[dim], case.dilation[dim]
            taps = index * case.stride[dim] - before + step * np.arange(case.kernel[dim])
            inside = (taps >= 0) & (taps < case.size[dim] + min(after, 0))
            window = window.take(taps[inside], dim + 2)
        target[(..., *position)] = window.max(tuple(range(2, x.ndim)), initial=-np.inf)
