"""Reads and writes Keras's convolution and pooling layers, under all their names."""

import ast
import re
from dataclasses import replace
from typing import Any

from convlab.formats.code import keywords, short
from convlab.formats.keras import ACTIVATIONS
from convlab.porting.calls import Call
from convlab.porting.layer import Framework, Given, Layer, Needs, Padding
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError
from convlab.text.values import choice, whole

_WINDOW, _LAST = "kernel_size strides padding", "activation use_bias"
_PARAMETERS = {
    "Conv": f"filters {_WINDOW} data_format dilation_rate groups {_LAST}",
    "ConvTranspose": f"filters {_WINDOW} output_padding data_format dilation_rate {_LAST}",
    "DepthwiseConv": f"{_WINDOW} depth_multiplier data_format dilation_rate {_LAST}",
    "SeparableConv": f"filters {_WINDOW} data_format dilation_rate depth_multiplier {_LAST}",
    **dict.fromkeys(("MaxPool", "AvgPool"), "pool_size strides padding data_format"),
    **dict.fromkeys(("GlobalMaxPool", "GlobalAvgPool"), "data_format keepdims"),
}
_SPELLINGS = {"Deconvolution": "ConvTranspose", "Deconv": "ConvTranspose", "Convolution": "Conv"}
_SPELLINGS |= {"Pooling": "Pool", "Average": "Avg"}
_INPUT_SHAPES = ("input_shape", "batch_input_shape")
_IGNORED = re.compile(
    r"name|dtype|trainable|autocast|weights|init|\w+_(initializer|regularizer|constraint)"
)
# Keras 1 had these names, and took a kernel's sides as separate arguments.
_OLD_NAMES = {
    **{
        "nb_filter": "filters",
        "border_mode": "padding",
        "subsample": "strides",
        "bias": "use_bias",
    },
    **{"dim_ordering": "data_format", "filter_length": "kernel_size", "pool_length": "pool_size"},
    **{"subsample_length": "strides", "stride": "strides"},
}
_ACTIVATIONS = {word: name for name, word in ACTIVATIONS.items()}
_ACTIVATIONS |= {"linear": "none", "none": "none", "swish": "silu", "hard_swish": "hardswish"}


def _kind(call: Call) -> str:
    kind = re.sub(r"[123]D", "", call.name)
    for spelling, usual in _SPELLINGS.items():
        kind = kind.replace(spelling, usual)
    return kind


def _knows(call: Call) -> bool:
    # Paddle's and MXNet's layers have the same names under nn, and other arguments.
    is_other = call.prefix.endswith(("nn.", "self."))
    return bool(re.search(r"[123]D", call.name)) and _kind(call) in _PARAMETERS and not is_other


def _rank(call: Call) -> int:
    return int(re.findall(r"([123])D", call.name)[0])


def _as_keras_3(call: Call) -> Call:
    """Rewrites a call that uses the argument names of Keras 1."""
    node, rank = call.node, _rank(call)
    old = {keyword.arg for keyword in node.keywords} & {*_OLD_NAMES, "init", "W_regularizer"} - {
        "stride"
    }
    if not old:
        return call
    args, named = (
        list(node.args),
        {_OLD_NAMES.get(k.arg or "", k.arg): k.value for k in node.keywords},
    )
    if "Conv" in _kind(call) and rank > 1 and len(args) == rank + 1:
        args[1:] = [ast.Tuple(args[1:])]
    if "nb_row" in named and "nb_col" in named:
        named["kernel_size"] = ast.Tuple([named.pop("nb_row"), named.pop("nb_col")])
    rewritten = ast.Call(
        ast.Name(""), args, [ast.keyword(name, value) for name, value in named.items()]
    )
    return replace(call, arguments=ast.unparse(rewritten))


def _activation_name(node: ast.expr) -> str:
    """Returns `relu` of "relu", `tf.nn.relu` and `ReLU()`, and otherwise the source's own words."""
    if isinstance(node, ast.Constant):
        return str(node.value).lower()
    if isinstance(node, ast.Call) and not node.args and not node.keywords:
        node = node.func
    last = ast.unparse(node).rpartition(".")[2].lower()
    # Libraries differ in which GELU their function of that name computes.
    return last if last in _ACTIVATIONS and last != "gelu" else ast.unparse(node)


def _arguments(call: Call) -> dict[str, ast.expr]:
    bound = _as_keras_3(call).bind(" ".join([_PARAMETERS[_kind(call)], *_INPUT_SHAPES]), _IGNORED)
    if "activation" in bound:
        bound["activation"] = ast.Constant(_activation_name(bound["activation"]))
    return bound


def _needs(call: Call, given: Given) -> Needs:
    orders = ("channels_last", "channels_first", "tf", "th", "default")
    order = choice("data_format", given.get("data_format") or "channels_last", orders)
    shape = given.get("batch_input_shape") or given.get("input_shape")
    return Needs(_rank(call), None, order not in ("channels_first", "th"), shape)


def _transposed_padding(fields: dict[str, Any]) -> Any:
    """Returns the crop of a transposed layer, which depends on whether it has an output_padding."""
    unpadded, has_extra = Case(**fields | {"padding": 0}), fields["output_padding"] is not None
    axes, extras = unpadded.axes, unpadded.output_padding
    if fields["padding"] == "valid":
        return [(0, 0 if has_extra else min(a.span - a.stride, 0)) for a in axes]
    if not has_extra or fields["padding"] != "same":
        return fields["padding"]
    totals = [axis.span - axis.span % 2 for axis in axes]
    befores = [max((total - n) // 2, 0) for total, n in zip(totals, extras, strict=True)]
    return [(before, total - before) for before, total in zip(befores, totals, strict=True)]


def _pooling(call: Call, given: Given, fields: dict[str, Any]) -> Layer:
    kind = _kind(call)
    op = "max_pool" if "Max" in kind else "avg_pool"
    if kind.startswith("Global"):
        fields = fields | {"op": f"adaptive_{op}", "out_size": 1, "padding": None}
        return Layer("keras", call.text, fields, given, drops_axes=not given.get("keepdims"))
    fields |= {"op": op, "kernel": given.get("pool_size", 2), "count_pad": op == "max_pool"}
    return Layer(
        "keras", call.text, fields | {"stride": given.get("strides") or fields["kernel"]}, given
    )


def _read(call: Call, given: Given, shape: Shape) -> list[Layer]:
    kind, (batch, channels, *size) = _kind(call), shape
    padding = choice("padding", given.get("padding", "valid"), ("valid", "same", "causal"))
    fields: dict[str, Any] = {
        "batch": batch,
        "channels": channels,
        "size": size,
        "padding": padding,
    }
    if "Pool" in kind:
        return [_pooling(call, given, fields)]
    for name in ("filters", "kernel_size"):
        if name in _PARAMETERS[kind] and given.get(name) is None:
            raise ConvlabError(f"{call.name} needs {name}")
    fields |= {"op": "conv", "kernel": given["kernel_size"], "stride": given.get("strides", 1)}
    fields["dilation"] = given.get("dilation_rate", 1)
    result = {"out_channels": given.get("filters"), "bias": bool(given.get("use_bias", True))}
    activation, notes = given.get("activation", "none"), []
    if activation in _ACTIVATIONS:
        result["activation"] = _ACTIVATIONS[activation]
    else:
        notes.append(f"The activation {activation} is left out here. Apply it to the result.")
    if call.name.startswith("Convolution") and "strides" in given and len(call.node.args) == 3:
        notes.append(
            "The third argument is read as the stride. In Keras 1 it was the kernel's width."
        )
    layer = Layer("keras", call.text, fields | result, given, tuple(notes))
    if kind == "Conv":
        return [replace(layer, fields=fields | result | {"groups": given.get("groups", 1)})]
    if kind == "ConvTranspose":
        fields |= result | {"op": "conv_transpose", "output_padding": given.get("output_padding")}
        return [replace(layer, fields=fields | {"padding": _transposed_padding(fields)})]
    between = channels * whole("depth_multiplier", given.get("depth_multiplier", 1))
    fields |= {"groups": channels, "out_channels": between}
    if kind == "DepthwiseConv":
        return [replace(layer, fields=result | fields, is_keras_depthwise=True)]
    note = f"{call.name} is two layers, a depthwise and then a pointwise one. This is the {{}} one alone."
    first = Layer(
        "keras", call.text, fields, given, (note.format("depthwise"),), is_keras_depthwise=True
    )
    pointwise = {"op": "conv", "batch": batch, "channels": between, "kernel": 1, **result}
    pointwise["size"] = first.case().output_size
    second = replace(layer, fields=pointwise, notes=(note.format("pointwise"), *notes))
    return [replace(first, label="depthwise step"), replace(second, label="pointwise step")]


def is_depthwise(case: Case) -> bool:
    return case.op == "conv" and case.groups == case.channels > 1


def _write(case: Case, padding: Padding, _: bool) -> str | None:
    pooling = "MaxPooling" if case.operator.selects_largest else "AveragePooling"
    if not isinstance(padding.amount, str) or case.operator.takes_powers:
        return None
    if case.out_size:
        return f"Global{pooling}{case.rank}D()" if max(case.out_size) == 1 else None
    has_weight = case.operator.has_weight
    options: dict[str, tuple[Any, Any]] = {
        "strides": (case.stride, 1 if has_weight else short(case.kernel))
    }
    options |= {
        "padding": (padding.amount, "valid"),
        "output_padding": (padding.output_padding, None),
    }
    options |= {"dilation_rate": (case.dilation, 1), "use_bias": (case.bias, has_weight)}
    options["activation"] = ACTIVATIONS.get(case.activation), None
    head = f"{pooling}{case.rank}D("
    if is_depthwise(case) and case.rank < 3:
        head = f"DepthwiseConv{case.rank}D("
        options["depth_multiplier"] = case.out_channels // case.channels, 1
    elif has_weight:
        head = f"Conv{case.rank}D{'' if case.op == 'conv' else 'Transpose'}({case.out_channels}, "
        options["groups"] = case.groups, 1
    return f"{head}{short(case.kernel)}{keywords(**options)})"


def _obvious_paddings(layer: Layer) -> list[Padding]:
    case = layer.case()
    if layer.padding_name == "causal" and case.rank == 1:
        return [Padding("causal")]
    return [
        Padding(
            "same" if layer.padding_name == "same" or max(map(max, case.padding)) > 0 else "valid"
        )
    ]


KERAS = Framework(
    "Keras",
    _knows,
    _arguments,
    _needs,
    _read,
    _write,
    _obvious_paddings,
    ("valid", "same", "causal"),
    False,
)
