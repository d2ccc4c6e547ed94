"""JAX's convolution and `reduce_window`, in the row's layout. Needs the `jax` extra."""

import os
from functools import partial, reduce
from importlib.util import find_spec
from typing import Any

import numpy as np

from convlab.kernels.arrays import call_kernel
from convlab.kernels.call import Call, Kernel, KernelOutput, by_operator
from convlab.kernels.declaration import kernel
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.problem.tensors import axis_order

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _convolved(case: Case, settings: Settings, x: Any, weight: Any, **window: Any) -> Any:
    from jax import lax

    axes = "DHW"[-case.rank :]
    precision = "default" if settings.dtype == "tf32" else "highest"
    convolve: Any = partial(
        lax.conv_general_dilated,
        rhs_dilation=case.dilation,
        feature_group_count=case.groups,
        precision=precision,
        **window,
    )
    # JAX's own channels-last networks hold their weights as HWIO.
    is_usual = (settings.layout, settings.weight_layout) == ("channels_last", "auto")
    order = axis_order(settings.layout, x.ndim)
    weight_order = axis_order("hwio" if is_usual else settings.weight_order, x.ndim)
    images = "".join(f"NC{axes}"[dim] for dim in order)
    labels = images, "".join(f"OI{axes}"[dim] for dim in weight_order), images
    y = convolve(x.transpose(order), weight.transpose(weight_order), dimension_numbers=labels)
    return y.transpose(np.argsort(order))


def _conv(case: Case, settings: Settings, x: Any, weight: Any) -> Any:
    import jax.numpy as jnp

    padding = case.padding
    if case.pad_mode != "zeros":
        x = x[(..., *(slice(axis.kept.start, axis.kept.stop) for axis in case.axes))]
        x = jnp.pad(x, np.maximum([(0, 0), (0, 0), *padding], 0), _PAD_MODES[case.pad_mode])
        padding = ((0, 0),) * case.rank
    return _convolved(case, settings, x, weight, window_strides=case.stride, padding=padding)


def _conv_transpose(case: Case, settings: Settings, x: Any, weight: Any) -> Any:
    """Convolves the dilated input with the mirrored weight, whose channels change places in each group."""
    grouped = weight.reshape(case.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    mirrored = grouped.reshape(case.out_channels, -1, *case.kernel)[
        (..., *[slice(None, None, -1)] * case.rank)
    ]
    padding = [(axis.span - 1 - axis.before, axis.span - 1 - axis.overrun) for axis in case.axes]
    window = {"window_strides": (1,) * case.rank, "padding": padding, "lhs_dilation": case.stride}
    return _convolved(case, settings, x, mirrored, **window)


def _pool(case: Case, settings: Settings, x: Any) -> Any:
    from jax import lax

    is_maximum = case.operator.selects_largest
    if case.indices or (is_maximum and max(case.dilation) > 1 and settings.direction != "forward"):
        raise NotImplementedError("JAX gives no indices, and no gradient of a dilated maximum")
    start, combine = (-np.inf, lax.max) if is_maximum else (0.0, lax.add)
    x = x[(..., *(slice(axis.kept.start, axis.kept.stop) for axis in case.axes))]
    padding = [(max(axis.before, 0), max(axis.overrun, 0)) for axis in case.axes]
    window = (1, 1, *case.kernel), (1, 1, *case.stride), [(0, 0), (0, 0), *padding]
    y = lax.reduce_window(x, start, combine, *window, window_dilation=(1, 1, *case.dilation))
    if is_maximum:
        return y
    return y / reduce(np.multiply.outer, case.operator.divisors(case)).clip(min=1).astype(y.dtype)


def _activated(case: Case, y: Any) -> Any:
    from jax import nn

    if case.activation in ("gelu", "gelu_tanh"):
        return nn.gelu(y, approximate=case.activation == "gelu_tanh")
    if case.activation == "leaky_relu":
        return nn.leaky_relu(y, case.leaky_slope)
    names = {"none": "identity", "hardswish": "hard_swish"}
    return getattr(nn, names.get(case.activation, case.activation))(y)


def _run(compute: Any, call: Call) -> KernelOutput:
    if not find_spec("jax"):
        raise NotImplementedError("JAX is not installed: install convlab's jax extra")
    # JAX would otherwise take most of a GPU's memory, which the reference needs too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    case = call.case
    call.notes.append(f"jax {jax.__version__}")

    def layer(bias: Any = None, scale: Any = None, residual: Any = None, **arrays: Any) -> Any:
        y = compute(case, call.settings, **arrays)
        y = y if scale is None else y * scale.reshape(-1, *(1,) * case.rank)
        y = y if bias is None else y + bias.reshape(-1, *(1,) * case.rank)
        return _activated(case, y if residual is None else y + residual)

    return call_kernel(
        kernel(layer, arrays="jax"), {name: call.tensors[name] for name in case.tensor_shapes()}
    )


_OPERATORS = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _pool,
    "avg_pool": _pool,
}
KERNEL = Kernel(
    by_operator("jax", {op: partial(_run, one) for op, one in _OPERATORS.items()}),
    takes_strides=False,
)
