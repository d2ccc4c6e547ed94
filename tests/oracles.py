"""Two answers that share nothing with the reference: nested loops, and torch in float64."""

from itertools import product
from math import ceil, erf, floor, pi, prod, sqrt, tanh

import numpy as np
import torch
from torch.nn import functional as F

from convlab.tiles.winograd import transform


def transforms(case):
    return [transform(m, r, case.points) for m, r in zip(case.tile, case.kernel, strict=True)]


def _source(case, axis, position):
    """The input element at a position counted from the unpadded input, or None for padding."""
    (before, after), size = case.padding[axis], case.size[axis]
    kept = list(range(size))[max(-before, 0) : max(size + min(after, 0), 0)]
    if position in kept:
        return position
    if case.pad_mode == "zeros":
        return None
    mode = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[case.pad_mode]
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)[position + before]


def _window(case, out):
    """For each axis, the (tap, position) pairs of one window."""
    if case.out_size:
        return [
            list(enumerate(range(floor(o * i / n), ceil((o + 1) * i / n))))
            for o, i, n in zip(out, case.size, case.out_size, strict=True)
        ]
    return [
        [(t, o * case.stride[a] + t * case.dilation[a] - case.padding[a][0]) for t in range(k)]
        for a, (o, k) in enumerate(zip(out, case.kernel, strict=True))
    ]


def loops(case, x, weight=None, bias=None, scale=None, residual=None):
    """The forward result, one element at a time."""
    y = np.zeros(case.output_shape)
    inputs, outputs = case.channels // case.groups, case.out_channels // case.groups
    if case.op == "conv_transpose":
        for n, c, *at in np.ndindex(x.shape):
            for taps in product(*_window(case, at)):
                tap, to = zip(*taps, strict=True)
                if all(0 <= p < size for p, size in zip(to, y.shape[2:], strict=True)):
                    for k in range(outputs):
                        y[n, c // inputs * outputs + k, *to] += x[n, c, *at] * weight[c, k, *tap]
    elif case.op == "winograd_output":
        matrices = [t.AT for t in transforms(case)]
        counts = [ceil(o / m) for o, m in zip(y.shape[2:], case.tile, strict=True)]
        for n, c, *out in np.ndindex(y.shape):
            tile, within = zip(*map(divmod, out, case.tile), strict=True)
            for z, value in enumerate(np.ndindex(*(len(m[0]) for m in matrices))):
                factor = prod(m[i][j] for m, i, j in zip(matrices, within, value, strict=True))
                y[n, c, *out] += float(factor) * x[n, z, np.ravel_multi_index(tile, counts), c]
    else:
        for n, k, *out in np.ndindex(y.shape):
            found, counted = [], 0
            for taps in product(*_window(case, out)):
                tap, positions = zip(*taps, strict=True)
                at = [_source(case, axis, p) for axis, p in enumerate(positions)]
                ends = zip(positions, case.size, case.padding, strict=True)
                counted += all(p < size + after for p, size, (_, after) in ends)
                if None in at:
                    continue
                if case.op == "conv":
                    first = k // outputs * inputs
                    found += [x[n, first + c, *at] * weight[k, c, *tap] for c in range(inputs)]
                else:
                    found.append(x[n, k, *at])
            if "max" in case.op:
                y[n, k, *out] = np.max(found, initial=-np.inf)
            elif case.op == "lp_pool":
                y[n, k, *out] = np.linalg.norm([0, *found], case.lp_order)
            elif "avg" in case.op:
                y[n, k, *out] = sum(found) / max(counted if case.count_pad else len(found), 1)
            else:
                assert case.op == "conv"
                y[n, k, *out] = sum(found)
    for at in np.ndindex(y.shape):
        z = y[at] * (scale[at[1]] if case.channel_scale else 1)
        z += (bias[at[1]] if case.bias else 0) + (residual[at] if case.residual else 0)
        y[at] = _activated(case, z)
    return y


def _activated(case, z):
    """The textbook formulas. At -inf, where they are 0 times infinity, they give the limit."""
    if z == -np.inf and case.activation in ("gelu", "gelu_tanh", "silu", "hardswish"):
        return 0.0
    return {
        "none": lambda: z,
        "relu": lambda: np.maximum(z, 0),
        "relu6": lambda: np.clip(z, 0, 6),
        "leaky_relu": lambda: z if z > 0 else z * case.leaky_slope,
        "gelu": lambda: z / 2 * (1 + erf(z / sqrt(2))),
        "gelu_tanh": lambda: z / 2 * (1 + tanh(sqrt(2 / pi) * (z + 0.044715 * z**3))),
        "silu": lambda: z * (1 + tanh(z / 2)) / 2,
        "hardswish": lambda: z * np.clip(z + 3, 0, 6) / 6,
        "sigmoid": lambda: (1 + tanh(z / 2)) / 2,
        "tanh": lambda: tanh(z),
    }[case.activation]()


def _padded(x, pairs, mode="constant", value=0.0):
    """Negative padding crops, before anything is padded."""
    flat = [side for pair in reversed(pairs) for side in pair]
    grown = [max(side, 0) for side in flat]
    cut = [min(side, 0) for side in flat]
    if mode == "constant":
        return F.pad(F.pad(x, grown, value=value), cut)
    return F.pad(F.pad(x, cut), grown, mode)


def _torch_forward(case, x, weight, bias, scale, residual):
    def function(name):
        return getattr(F, f"{name}{case.rank}d")

    if case.op == "conv":
        x = _padded(x, case.padding, case.pad_mode.replace("zeros", "constant"))
        y = function("conv")(x, weight, None, case.stride, 0, case.dilation, case.groups)
    elif case.op == "conv_transpose":
        y = function("conv_transpose")(
            x, weight, None, case.stride, 0, 0, case.groups, case.dilation
        )
        crops = zip(case.padding, case.output_padding, strict=True)
        y = _padded(y, [(-before, extra - after) for (before, after), extra in crops])
    elif case.out_size:
        y = function(case.op)(x, case.out_size)
    elif case.op == "winograd_output":
        y = x.reshape(case.batch, *case.alphas, *case.tile_counts, -1).movedim(-1, 1)
        for axis, t in enumerate(transforms(case)):
            matrix = torch.tensor([[float(e) for e in row] for row in t.AT], dtype=x.dtype)
            y = torch.tensordot(y.movedim(2 + case.rank - axis, -1), matrix, ([2], [1])).flatten(-2)
        y = y[(..., *map(slice, case.output_size))]
    else:
        window = {"stride": case.stride, "dilation": case.dilation}
        crop = (..., *map(slice, case.output_size))
        overhang = [(0, s) for s in case.stride]
        if case.op == "max_pool":
            x = _padded(_padded(x, case.padding, value=-np.inf), overhang, value=-np.inf)
            y = function("max_pool")(x, case.kernel, **window)[crop]
        elif case.op == "lp_pool":
            ones = x.new_ones(case.channels, 1, *case.kernel)
            powers = _padded(_padded(x.abs() ** case.lp_order, case.padding), overhang)
            total = function("conv")(powers, ones, groups=case.channels, **window)[crop]
            y = total.clamp(min=1e-300) ** (1 / case.lp_order) * (total != 0)
        else:
            assert case.op == "avg_pool"
            ones = x.new_ones(case.channels, 1, *case.kernel)
            counted = _padded(torch.ones_like(x), case.padding, value=float(case.count_pad))
            total, count = (
                function("conv")(_padded(t, overhang), ones, groups=case.channels, **window)[crop]
                for t in (_padded(x, case.padding), counted)
            )
            y = total / count.clamp(min=1)
    return torch_epilogue(case, y, bias, scale, residual)


def torch_epilogue(case, y, bias=None, scale=None, residual=None):
    shape = (-1, *(1,) * case.rank)
    y = y * scale.reshape(shape) if case.channel_scale else y
    y = y + bias.reshape(shape) if case.bias else y
    y = y + residual if case.residual else y
    special = {
        "none": lambda t: t,
        "leaky_relu": lambda t: F.leaky_relu(t, case.leaky_slope),
        "gelu_tanh": lambda t: F.gelu(t, approximate="tanh"),
    }
    return (special.get(case.activation) or getattr(F, case.activation))(y)


def torch_float64(case, direction, x, weight=None, bias=None, scale=None, residual=None, dy=None):
    x, weight, bias, scale, residual = (
        None if t is None else torch.tensor(t, requires_grad=True)
        for t in (x, weight, bias, scale, residual)
    )
    y = _torch_forward(case, x, weight, bias, scale, residual)
    if direction != "forward":
        leaf = {"backward_data": x, "backward_weight": weight, "backward_bias": bias}[direction]
        (y,) = torch.autograd.grad(y, leaf, torch.tensor(dy))
    return y.detach().numpy()
