"""Writes a case as Keras 3 code, with an explicit pad or crop where no Keras argument fits."""

from collections.abc import Callable, Sequence
from functools import partial

from convlab.formats.code import (
    ExportError,
    activation_for,
    kernel_function,
    keywords,
    short,
    writer_for,
)
from convlab.formats.onnx_nodes import PAD_MODES
from convlab.problem.case import Case
from convlab.problem.row import Row

_IMPORTS = "import numpy as np\nfrom keras import layers, ops\n"
ACTIVATIONS = {
    **{name: name for name in ("relu", "relu6", "gelu", "silu", "sigmoid", "tanh")},
    "hardswish": "hard_silu",
}
"""The activations that a layer takes by name. Keras's "leaky_relu" has a slope of its own."""


def _sliced(dim: int, part: str) -> str:
    return f"[{':, ' * dim}{part}]"


def _pad(name: str, pairs: Sequence[tuple[int, int]], value: str = "") -> list[str]:
    grow = [(0, 0), *((max(b, 0), max(a, 0)) for b, a in pairs), (0, 0)]
    crop = ", ".join(f"{-b if b < 0 else ''}:{a if a < 0 else ''}" for b, a in pairs)
    filler = f", constant_values={value}" if value else ""
    lines = [f"{name} = ops.pad({name}, {grow}{filler})"] if any(map(any, grow)) else []
    return lines + ([f"{name} = {name}[:, {crop}]"] if min(map(min, pairs)) < 0 else [])


def _is_same_padding(case: Case) -> bool:
    if case.pad_mode != "zeros" or case.ceil or max(case.dilation) > 1:
        return False
    return any(map(any, case.padding)) and case.replace(padding="same") == case


def _epilogues(case: Case, has_bias: bool) -> list[str]:
    calls = {name: f"{function}(y)" for name, function in ACTIVATIONS.items()}
    calls |= {"gelu": "gelu(y, approximate=False)", "gelu_tanh": "gelu(y, approximate=True)"}
    calls["leaky_relu"] = f"leaky_relu(y, {case.leaky_slope})"
    steps = (
        case.channel_scale and "multiply(y, scale)",
        case.bias and not has_bias and "add(y, bias)",
        case.residual and "add(y, residual)",
        case.activation != "none" and activation_for(calls, case, "Keras"),
    )
    return [f"y = ops.{step}" for step in steps if step]


def _convolution(case: Case) -> list[str]:
    same, adds_bias = _is_same_padding(case), case.bias and not case.channel_scale
    activation = None if case.channel_scale or case.residual else ACTIVATIONS.get(case.activation)
    subsamples = max(case.stride) > 1 and max(case.dilation) > 1
    lines = [] if same or case.pad_mode != "zeros" else _pad("x", case.padding)
    for dim, axis in enumerate(case.axes if case.pad_mode != "zeros" else (), 1):
        kept = f"np.arange({axis.kept.start}, {axis.kept.stop})"
        sides, mode = (max(axis.before, 0), max(axis.after, 0)), PAD_MODES[case.pad_mode]
        lines.append(f'x = ops.take(x, np.pad({kept}, {sides}, "{mode}"), axis={dim})')
    options = keywords(
        strides=(1 if subsamples else case.stride, None),
        padding=("same" if same else "valid", "valid"),
        dilation_rate=(case.dilation, 1),
        groups=(case.groups, 1),
        use_bias=(adds_bias, True),
        activation=(activation, None),
    )
    lines += [
        f"layer = layers.Conv{case.rank}D({case.out_channels}, {short(case.kernel)}{options})",
        "layer.build(x.shape)",
        f"layer.set_weights([weight{', bias' if adds_bias else ''}])",
        "y = layer(x)",
    ]
    if subsamples:
        steps = ", ".join(f"::{stride}" for stride in case.stride)
        lines.append(f"y = y[:, {steps}]  # Keras takes a stride or a dilation, not both")
    return lines if activation else [*lines, *_epilogues(case, has_bias=adds_bias)]


def _transposed(case: Case) -> list[str]:
    spans = tuple(axis.span for axis in case.axes)
    lines = []
    if max(case.dilation) > 1:
        taps = ", ".join(f"::{step}" for step in case.dilation)
        lines += [
            f"dilated = np.zeros({spans} + weight.shape[-2:], weight.dtype)",
            f"dilated[{taps}] = weight",
            "weight = dilated",
        ]
    arguments = f"{case.out_channels // case.groups}, {short(spans)}, strides={short(case.stride)}"
    layer = f"layer = layers.Conv{case.rank}DTranspose({arguments}, use_bias=False)"
    run = [layer, "layer.build(x.shape)", "layer.set_weights([weight])"]
    if case.groups == 1:
        lines += [*run, "y = layer(x)"]
    else:
        split = f"zip(ops.split(x, {case.groups}, -1), np.split(weight, {case.groups}, -1))"
        lines += [
            "parts = []  # Keras has no grouped transposed convolution",
            f"for x, weight in {split}:",
            *(f"    {line}" for line in (*run, "parts.append(layer(x))")),
            "y = ops.concatenate(parts, -1)",
        ]
    # Unpadded, Keras gives (size - 1) * stride + max(span, stride).
    lines += _pad("y", [(-a.before, -a.after - max(a.stride - a.span, 0)) for a in case.axes])
    return [*lines, *_epilogues(case, has_bias=False)]


def _adaptive_pooling(kind: str, reduce: str, case: Case) -> list[str]:
    if max(case.output_size) == 1:
        return [f"y = layers.Global{kind}Pooling{case.rank}D(keepdims=True)(x)"]
    lines = []
    for dim, a in enumerate(case.axes, 1):
        window = _sliced(dim, f"i * {a.size} // {a.out} : -(-(i + 1) * {a.size} // {a.out})")
        pooled = f"ops.{reduce}(x{window}, {dim})"
        lines.append(f"x = ops.stack([{pooled} for i in range({a.out})], {dim})")
    return [*lines, "y = x"]


def _pooling(kind: str, reduce: str, case: Case) -> list[str]:
    if case.out_size:
        return _adaptive_pooling(kind, reduce, case)
    is_max = reduce == "max"
    window = f"{short(case.kernel)}, strides={short(case.stride)}"
    if is_max and _is_same_padding(case):
        return [f'y = layers.MaxPooling{case.rank}D({window}, padding="same")(x)']
    lines = [f"pool = layers.{kind}Pooling{case.rank}D({window})"]
    if max(case.dilation) > 1:
        lines = ["def pool(t):  # Keras has no dilated pooling"]
        for dim, a in enumerate(case.axes, 1):
            tap = _sliced(dim, f"i : i + {(a.out - 1) * a.stride + 1} : {a.stride}")
            taps = f"[t{tap} for i in range(0, {a.span}, {a.dilation})]"
            lines.append(f"    t = ops.{reduce}(ops.stack({taps}), 0)")
        lines.append("    return t")
    fill = "-np.inf" if is_max else ""
    overhang = [(0, a.overhang if case.ceil else 0) for a in case.axes]
    pads = _pad("x", case.padding, fill) + _pad("x", overhang, fill)
    if is_max or not pads or (case.count_pad and not case.ceil):
        return [*pads, *lines, "y = pool(x)"]
    counted = ["counted = ops.ones_like(x)"]
    counted += _pad("counted", case.padding, "1" if case.count_pad else "")
    counted += _pad("counted", overhang)
    return [*counted, *pads, *lines, "y = ops.divide_no_nan(pool(x), pool(counted))"]


_LAYERS: dict[str, Callable[[Case], list[str]]] = {
    "conv": _convolution,
    "conv_transpose": _transposed,
    **dict.fromkeys(("max_pool", "adaptive_max_pool"), partial(_pooling, "Max", "max")),
    **dict.fromkeys(("avg_pool", "adaptive_avg_pool"), partial(_pooling, "Average", "mean")),
}


def weight_order(case: Case) -> tuple[int, ...]:
    """Returns the permutation of axes that turns torch's weight into Keras's."""
    return (*range(2, case.rank + 2), 1, 0)


def write(row: Row) -> str:
    """Writes a function `kernel` on channels-last arrays."""
    case = row.case
    if case.indices:
        raise ExportError("Keras has no indices of maxima")
    lines = writer_for(_LAYERS, case, "Keras")(case)
    note = f"# x: {(case.batch, *case.size, case.channels)}, channels last"
    if case.weight_shape:
        note += f"; weight: torch's, after transpose{weight_order(case)}"
    return kernel_function(_IMPORTS, case, note, *lines, "return y")
