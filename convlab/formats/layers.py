"""One layer as PyTorch, Keras or ONNX spells it. The text is parsed, never executed."""

import ast
import re
from typing import Any

from convlab.formats.onnx_model import node_fields
from convlab.formats.torch_calls import ARGUMENTS, call_fields
from convlab.problem.case import Case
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
"""A layer and its input's shape, in each framework's own order."""

_SIZES = ("in_channels", "out_channels", "kernel_size")
_MODULES = {
    **ARGUMENTS,
    "conv": (*_SIZES, "stride", "padding", "dilation", "groups", "bias", "padding_mode"),
    "conv_transpose": (
        *_SIZES,
        "stride",
        "padding",
        "output_padding",
        "groups",
        "bias",
        "dilation",
    ),
    "max_pool": ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode"),
}
_KERAS = ("kernel_size", "strides", "padding")
_KERAS_MORE = ("data_format", "dilation_rate", "activation", "use_bias")
_KERAS_LAYERS = {
    "Conv": (
        "filters",
        *_KERAS,
        "data_format",
        "dilation_rate",
        "groups",
        "activation",
        "use_bias",
    ),
    "ConvTranspose": ("filters", *_KERAS, "output_padding", *_KERAS_MORE),
    "DepthwiseConv": (*_KERAS, "depth_multiplier", *_KERAS_MORE),
    **dict.fromkeys(
        ("MaxPooling", "MaxPool", "AveragePooling", "AvgPool"),
        ("pool_size", "strides", "padding", "data_format"),
    ),
    **dict.fromkeys(("GlobalMaxPooling", "GlobalAveragePooling"), ("data_format", "keepdims")),
}
_WINDOW = ("kernel_shape", "strides", "pads", "auto_pad", "dilations")
_NODES = {
    "Conv": ("weight", *_WINDOW, "group"),
    "ConvTranspose": ("weight", *_WINDOW, "group", "output_padding", "output_shape"),
    "MaxPool": (*_WINDOW, "ceil_mode"),
    "AveragePool": (*_WINDOW, "ceil_mode", "count_include_pad"),
    "LpPool": (*_WINDOW, "ceil_mode", "p"),
    "GlobalLpPool": ("p",),
    "GlobalMaxPool": (),
    "GlobalAveragePool": (),
}
_NO_GEOMETRY = re.compile(r"name|dtype|device|trainable|\w+_(initializer|regularizer|constraint)")


def _call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    try:
        match ast.parse(text.strip()[:2000], mode="eval").body:
            case ast.Call(
                func=ast.Name(id=name) | ast.Attribute(attr=name), args=args, keywords=keywords
            ):
                named = {
                    k.arg: ast.literal_eval(k.value)
                    for k in keywords
                    if k.arg and not _NO_GEOMETRY.fullmatch(k.arg)
                }
                return name, list(map(ast.literal_eval, args)), named
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise ConvlabError(
        f"{shown(text)} is not a layer with plain values, such as Conv2D(8, 3, strides=2)"
    )


def _bound(
    name: str, key: str, known: dict[str, tuple[str, ...]], args: list[Any], named: dict[str, Any]
) -> dict[str, Any]:
    if key not in known:
        raise ConvlabError(f"convlab does not know the layer {shown(name)} in this framework")
    order = known[key]
    for word in named.keys() - set(order[len(args) :]):
        raise ConvlabError(
            f"{name} does not take {shown(word)} here.{hint(word, order[len(args) :])}"
        )
    if len(args) > len(order):
        raise ConvlabError(f"{name} takes at most {len(order)} arguments")
    return dict(zip(order, args, strict=False)) | named


def _check_rank(name: str, rank: str | None, shape: tuple[int, ...]) -> None:
    if rank and int(rank) + 2 != len(shape):
        raise ConvlabError(f"{name} needs an input of {int(rank) + 2} axes, not {len(shape)}")


def _pytorch(
    name: str, args: list[Any], named: dict[str, Any], shape: tuple[int, ...]
) -> dict[str, Any]:
    match = re.fullmatch(r"(\w+?)([123])d", name)
    op = re.sub(r"(?<=.)[A-Z](?=[a-z])", r"_\g<0>", match[1]).lower() if match else name
    given = _bound(name, op, _MODULES, args, named)
    _check_rank(name, match and match[2], shape)
    if given.get("in_channels", shape[1]) != shape[1]:
        raise ConvlabError(
            f"{name} takes {given['in_channels']} channels, and the input has {shape[1]}"
        )
    fields = call_fields(op, shape, {"bias": op.startswith("conv")} | given)
    if fields.get("padding") == "same" and (op != "conv" or max(Case(**fields).stride) > 1):
        raise ConvlabError("PyTorch takes padding='same' only for a plain convolution at stride 1")
    return fields


def _keras(
    name: str, args: list[Any], named: dict[str, Any], shape: tuple[int, ...]
) -> dict[str, Any]:
    kind, rank = re.sub(r"[123]D", "", name), re.search(r"([123])D", name)
    given = _bound(name, kind, _KERAS_LAYERS, args, named)
    _check_rank(name, rank and rank[1], shape)
    first = given.get("data_format") == "channels_first"
    channels, size = (shape[1], shape[2:]) if first else (shape[-1], shape[1:-1])
    fields: dict[str, Any] = {"batch": shape[0], "channels": channels, "size": size}
    pool = "max_pool" if "Max" in kind else "avg_pool"
    if kind.startswith("Global"):
        return fields | {"op": f"adaptive_{pool}", "out_size": 1}
    fields["padding"] = choice(
        "padding", given.get("padding", "valid"), ("valid", "same", "causal")
    )
    if "Pool" in kind:
        kernel = given.get("pool_size", 2)
        return fields | {
            "op": pool,
            "kernel": kernel,
            "stride": given.get("strides") or kernel,
            "count_pad": pool == "max_pool",
        }
    depthwise = kind == "DepthwiseConv"
    fields |= {
        "op": "conv",
        "kernel": given.get("kernel_size"),
        "stride": given.get("strides", 1),
        "dilation": given.get("dilation_rate", 1),
        "groups": channels if depthwise else given.get("groups", 1),
        "out_channels": channels * whole("depth_multiplier", given.get("depth_multiplier", 1))
        if depthwise
        else given.get("filters"),
        "bias": given.get("use_bias", True),
    }
    if kind != "ConvTranspose":
        return fields | {"activation": given.get("activation")}
    if given.get("activation"):
        raise ConvlabError("convlab has no activation on a transposed convolution: leave it out")
    fields |= {"op": "conv_transpose", "output_padding": given.get("output_padding")}
    axes, extra = Case(**fields | {"padding": 0}).axes, given.get("output_padding") is not None
    if fields["padding"] == "valid":
        fields["padding"] = [(0, 0 if extra else min(axis.span - axis.stride, 0)) for axis in axes]
    elif extra:
        more = Case(**fields | {"padding": 0}).output_padding
        totals = [axis.span - axis.span % 2 for axis in axes]
        befores = [max((total - n) // 2, 0) for total, n in zip(totals, more, strict=True)]
        fields["padding"] = [(b, total - b) for b, total in zip(befores, totals, strict=True)]
    return fields


def _onnx(
    name: str, args: list[Any], named: dict[str, Any], shape: tuple[int, ...]
) -> dict[str, Any]:
    given = _bound(name, name, _NODES, args, named)
    weight = given.get("weight")
    if weight is not None and (not isinstance(weight, list | tuple) or len(weight) != len(shape)):
        raise ConvlabError(f"weight is the weight's shape, with {len(shape)} axes")
    return node_fields(
        name,
        given | {"group": whole("group", given.get("group", 1))},
        shape,
        tuple(weight) if weight else None,
    )


def read_layer(framework: str, text: str, shape: Any) -> Case:
    if not isinstance(shape, tuple) or not 3 <= len(shape) <= 5:
        raise ConvlabError(
            f"the input's shape needs 3 to 5 numbers, as in 1x3x8x8, not {shown(shape)}"
        )
    reader = {"pytorch": _pytorch, "keras": _keras, "onnx": _onnx}[framework]
    try:
        return Case(**reader(*_call(text), tuple(whole("the input's shape", n) for n in shape)))
    except TypeError:
        raise ConvlabError(
            f"an argument of {shown(text)} is not of the kind that it takes"
        ) from None
