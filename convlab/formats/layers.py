"""Reads one layer written for PyTorch, Keras or ONNX. The text is parsed, never executed."""

import ast
import re
from contextlib import suppress
from typing import Any, NamedTuple

from convlab.formats.onnx_model import NODE_TYPES, node_fields
from convlab.formats.torch_calls import ARGUMENTS, call_fields
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import choice, whole

EXAMPLES = {
    "keras": ('Conv2D(8, 3, strides=2, padding="same")', "1x8x8x3"),
    "pytorch": ("nn.AvgPool2d(3, stride=2, padding=1, ceil_mode=True)", "1x3x8x8"),
    "onnx": (
        'ConvTranspose(weight=[3, 8, 3, 3], strides=[2, 2], auto_pad="SAME_UPPER")',
        "1x3x4x4",
    ),
}
"""A layer and its input's shape, in each framework's axis order."""

# Each layer's parameters, in order.
_SHARED = "in_channels out_channels kernel_size stride padding"
_TORCH_LAYERS = ARGUMENTS | {
    "conv": f"{_SHARED} dilation groups bias padding_mode",
    "conv_transpose": f"{_SHARED} output_padding groups bias dilation",
    "max_pool": "kernel_size stride padding dilation return_indices ceil_mode",
}
_WINDOW, _OPTIONS = "kernel_size strides padding", "data_format dilation_rate activation use_bias"
_KERAS_POOLS = ("MaxPooling", "MaxPool", "AveragePooling", "AvgPool")
_KERAS_LAYERS = {
    "Conv": f"filters {_WINDOW} data_format dilation_rate groups activation use_bias",
    "ConvTranspose": f"filters {_WINDOW} output_padding {_OPTIONS}",
    "DepthwiseConv": f"{_WINDOW} depth_multiplier {_OPTIONS}",
    **dict.fromkeys(_KERAS_POOLS, "pool_size strides padding data_format"),
    **dict.fromkeys(("GlobalMaxPooling", "GlobalAveragePooling"), "data_format keepdims"),
}
_ONNX_LAYERS = {
    name: f"weight {kind.attributes}" if kind.weight_input else kind.attributes
    for name, kind in NODE_TYPES.items()
    if not kind.is_quantized
}
_IGNORED = re.compile(r"name|dtype|device|trainable|\w+_(initializer|regularizer|constraint)")


class _Call(NamedTuple):
    name: str
    args: list[Any]
    kwargs: dict[str, Any]

    def bind(self, parameters: str | None) -> dict[str, Any]:
        """Returns the arguments by name. `parameters` is None for an unknown layer."""
        name, args, kwargs = self
        if parameters is None:
            raise ConvlabError(f"convlab does not know the layer {shown(name)} in this framework")
        order = parameters.split()
        rest = order[len(args) :]
        for word in kwargs.keys() - set(rest):
            raise ConvlabError(f"{name} does not take {shown(word)} here.{hint(word, rest)}")
        if len(args) > len(order):
            raise ConvlabError(f"{name} takes at most {len(order)} arguments")
        return dict(zip(order, args, strict=False)) | kwargs


def _parse(text: str) -> _Call:
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        match ast.parse(text.strip()[:2000], mode="eval").body:
            case ast.Call(ast.Name(id=name) | ast.Attribute(attr=name), args, keywords):
                kwargs = {
                    k.arg: ast.literal_eval(k.value)
                    for k in keywords
                    if k.arg and not _IGNORED.fullmatch(k.arg)
                }
                return _Call(name, list(map(ast.literal_eval, args)), kwargs)
    raise ConvlabError(
        f"{shown(text)} is not a layer with plain values, such as Conv2D(8, 3, strides=2)"
    )


def _check_rank(name: str, rank: str | None, shape: Shape) -> None:
    if rank and int(rank) + 2 != len(shape):
        raise ConvlabError(f"{name} needs an input of {int(rank) + 2} axes, not {len(shape)}")


def _pytorch(call: _Call, shape: Shape) -> dict[str, Any]:
    match = re.fullmatch(r"(\w+?)([123])d", name := call.name)
    op = re.sub(r"(?<=.)[A-Z](?=[a-z])", r"_\g<0>", match[1]).lower() if match else name
    given = call.bind(_TORCH_LAYERS.get(op))
    _check_rank(name, match and match[2], shape)
    if (channels := given.get("in_channels", shape[1])) != shape[1]:
        raise ConvlabError(f"{name} takes {channels} channels, and the input has {shape[1]}")
    fields = call_fields(op, shape, {"bias": op.startswith("conv")} | given)
    if fields.get("padding") == "same" and (op != "conv" or max(Case(**fields).stride) > 1):
        raise ConvlabError("PyTorch takes padding='same' only for a plain convolution at stride 1")
    return fields


def _keras(call: _Call, shape: Shape) -> dict[str, Any]:
    kind, rank = re.sub(r"[123]D", "", call.name), re.search(r"([123])D", call.name)
    given = call.bind(_KERAS_LAYERS.get(kind))
    _check_rank(call.name, rank and rank[1], shape)
    first = given.get("data_format") == "channels_first"
    channels, size = (shape[1], shape[2:]) if first else (shape[-1], shape[1:-1])
    fields: dict[str, Any] = {"batch": shape[0], "channels": channels, "size": size}
    pool = "max_pool" if "Max" in kind else "avg_pool"
    if kind.startswith("Global"):
        return fields | {"op": f"adaptive_{pool}", "out_size": 1}
    paddings = ("valid", "same", "causal")
    fields["padding"] = choice("padding", given.get("padding", "valid"), paddings)
    if "Pool" in kind:
        fields |= {"op": pool, "kernel": given.get("pool_size", 2), "count_pad": pool == "max_pool"}
        return fields | {"stride": given.get("strides") or fields["kernel"]}
    fields |= {
        "op": "conv",
        "kernel": given.get("kernel_size"),
        "stride": given.get("strides", 1),
        "dilation": given.get("dilation_rate", 1),
        "groups": given.get("groups", 1),
        "out_channels": given.get("filters"),
        "bias": given.get("use_bias", True),
    }
    if kind == "DepthwiseConv":
        multiplier = whole("depth_multiplier", given.get("depth_multiplier", 1))
        fields |= {"groups": channels, "out_channels": channels * multiplier}
    if kind != "ConvTranspose":
        return fields | {"activation": given.get("activation")}
    if given.get("activation"):
        raise ConvlabError("convlab has no activation on a transposed convolution: leave it out")
    fields |= {"op": "conv_transpose", "output_padding": given.get("output_padding")}
    unpadded, has_extra = Case(**fields | {"padding": 0}), fields["output_padding"] is not None
    axes, extras = unpadded.axes, unpadded.output_padding
    if fields["padding"] == "valid":
        fields["padding"] = [(0, 0 if has_extra else min(a.span - a.stride, 0)) for a in axes]
    elif has_extra:
        totals = [axis.span - axis.span % 2 for axis in axes]
        befores = [max((total - n) // 2, 0) for total, n in zip(totals, extras, strict=True)]
        fields["padding"] = [(b, total - b) for b, total in zip(befores, totals, strict=True)]
    return fields


def _onnx(call: _Call, shape: Shape) -> dict[str, Any]:
    given = call.bind(_ONNX_LAYERS.get(call.name))
    weight = given.get("weight")
    if weight is not None and (not isinstance(weight, list | tuple) or len(weight) != len(shape)):
        raise ConvlabError(f"weight is the weight's shape, with {len(shape)} axes")
    given["group"] = whole("group", given.get("group", 1))
    return node_fields(call.name, given, shape, tuple(weight) if weight else None)


def read_layer(framework: str, text: str, shape: Any) -> Case:
    if not isinstance(shape, tuple) or not 3 <= len(shape) <= 5:
        raise ConvlabError(
            f"the input's shape needs 3 to 5 numbers, as in 1x3x8x8, not {shown(shape)}"
        )
    reader = {"pytorch": _pytorch, "keras": _keras, "onnx": _onnx}[framework]
    try:
        return Case(**reader(_parse(text), tuple(whole("the input's shape", n) for n in shape)))
    except TypeError:
        raise ConvlabError(
            f"an argument of {shown(text)} is not of the kind that it takes"
        ) from None
