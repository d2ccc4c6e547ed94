"""Reads the convolution and pooling nodes of an ONNX model, but never external weights."""

import re
from collections import Counter
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

from convlab.formats.imports import Import
from convlab.formats.onnx_graph import flattened, is_standard, nested_nodes, type_name
from convlab.formats.onnx_quantization import Quantizations
from convlab.formats.onnx_shapes import Shapes
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.operator import OPERATORS
from convlab.text.errors import ConvlabError, plural, shown
from convlab.text.values import choice, frozen, per_axis, spelled, whole

NAME = "an ONNX model"


class NodeType(NamedTuple):
    """An ONNX node type: convlab's operator, its attributes, and the positions of its inputs."""

    op: str
    attributes: str = ""
    weight_input: int | None = None
    bias_input: int | None = 2
    is_quantized: bool = False


_WINDOW = "kernel_shape strides pads auto_pad dilations"
NODE_TYPES = {
    "Conv": NodeType("conv", f"{_WINDOW} group", 1),
    "ConvInteger": NodeType("conv", f"{_WINDOW} group", 1, None, is_quantized=True),
    "QLinearConv": NodeType("conv", f"{_WINDOW} group", 3, 8, is_quantized=True),
    "ConvTranspose": NodeType("conv_transpose", f"{_WINDOW} group output_padding output_shape", 1),
    "MaxPool": NodeType("max_pool", f"{_WINDOW} ceil_mode"),
    "AveragePool": NodeType("avg_pool", f"{_WINDOW} ceil_mode count_include_pad"),
    "LpPool": NodeType("lp_pool", f"{_WINDOW} ceil_mode p"),
    "GlobalLpPool": NodeType("lp_pool", "p"),
    "GlobalMaxPool": NodeType("adaptive_max_pool"),
    "GlobalAveragePool": NodeType("adaptive_avg_pool"),
}
# The attributes that map directly to a field, each with ONNX's default.
_FIELDS = {
    "strides": ("stride", 1),
    "dilations": ("dilation", 1),
    "group": ("groups", 1),
    "output_padding": ("output_padding", 0),
    "ceil_mode": ("ceil", False),
    "count_include_pad": ("count_pad", False),
    "p": ("lp_order", 2),
}
_PADDINGS = {"notset": None, "valid": "valid", "same_upper": "same", "same_lower": "same_lower"}
# Nodes that belong with convolution or pooling but are neither, so an import is whole without them.
_RELATED = re.compile(r"unpool|roialign|col2im|im2col", re.IGNORECASE)
_LAYER = re.compile(r"conv(?!er|ex)|pool", re.IGNORECASE)


def is_format(data: bytes) -> bool:
    """Returns whether data starts with a model's IR version field, which no text does."""
    return data[:1] == b"\x08"


def node_fields(
    name: str, given: Mapping[str, Any], shape: Shape, weight: Shape | None
) -> dict[str, Any]:
    """Returns a case's fields from a node's type, attributes, and input and weight shapes."""
    op, attributes, rank = NODE_TYPES[name].op, NODE_TYPES[name].attributes.split(), len(shape) - 2
    if rank < 1:
        raise ConvlabError(f"its input has shape {shape}, with no spatial axis")
    is_transposed = OPERATORS[op].windows == "transposed"
    if weight is not None:
        _check_weight(weight, shape, given, is_transposed)
    fields: dict[str, Any] = {"op": op, "batch": shape[0], "channels": shape[1], "size": shape[2:]}
    for attribute, (field, default) in _FIELDS.items():
        if attribute in attributes:
            value = given.get(attribute, default)
            fields[field] = bool(value) if isinstance(default, bool) else value
    if "kernel_shape" not in attributes:
        is_adaptive = OPERATORS[op].windows == "adaptive"
        return fields | ({"out_size": 1} if is_adaptive else {"kernel": shape[2:]})
    auto = _PADDINGS[choice("auto_pad", given.get("auto_pad") or "NOTSET", _PADDINGS)]
    pads = given.get("pads", [0] * 2 * rank)
    if not isinstance(pads, list | tuple) or len(pads) != 2 * rank:
        raise ConvlabError(f"pads needs {2 * rank} numbers, all beginnings and then all ends")
    fields["kernel"] = given.get("kernel_shape", weight and weight[2:])
    fields["padding"] = auto or list(zip(pads[:rank], pads[rank:], strict=True))
    if auto:
        fields["ceil"] = False
    if not is_transposed:
        return fields | {"out_channels": weight and weight[0]}
    fields["out_channels"] = weight and weight[1] * fields["groups"]
    if "output_shape" in given:
        full = Case(**fields | {"padding": 0}).output_size
        wanted = given["output_shape"]
        if not isinstance(wanted, list | tuple) or len(wanted) not in (rank, rank + 2):
            raise ConvlabError(f"output_shape needs {plural(rank, 'number')}")
        wanted = [whole("output_shape", size) for size in wanted[-rank:]]
        totals = [have - want for have, want in zip(full, wanted, strict=True)]
        befores = [max(total // 2 if auto == "same" else -(-total // 2), 0) for total in totals]
        fields["padding"] = [(b, total - b) for b, total in zip(befores, totals, strict=True)]
    return fields


def _check_weight(
    weight: Shape, shape: Shape, given: Mapping[str, Any], is_transposed: bool
) -> None:
    """Refuses a weight that does not fit the node, since a case would derive another from it."""
    has = f"its weight has shape {weight}"
    if len(weight) != len(shape):
        raise ConvlabError(f"{has}, and needs {len(shape)} axes")
    first, second, *kernel = (whole("a size of the weight", size) for size in weight)
    groups = whole("group", given.get("group", 1))
    if (channels := first if is_transposed else second * groups) != shape[1]:
        grouped = f" with group {groups}" if groups > 1 and not is_transposed else ""
        raise ConvlabError(
            f"{has}, which{grouped} takes {plural(channels, 'input channel')}, "
            f"but its input has {shape[1]}"
        )
    if first % groups:
        side = "input" if is_transposed else "output"
        raise ConvlabError(
            f"{has}, whose {plural(first, f'{side} channel')} cannot be parted into {groups} groups"
        )
    stated = per_axis("kernel_shape", frozen(given.get("kernel_shape", kernel)), len(kernel))
    if list(stated) != kernel:
        raise ConvlabError(
            f"{has}, whose kernel is {spelled(kernel)}, but kernel_shape is {spelled(stated)}"
        )


def read(data: bytes, result: Import, sizes: Mapping[str, int]) -> None:
    model = _load(data)
    quantizations = Quantizations(model, result)
    shapes = Shapes(model, sizes, result)
    related: Counter[str] = Counter()
    for number, node in enumerate(nested_nodes(model.graph), 1):
        with result.at([f"{number}, {shown(node.name or node.op_type)}"]):
            if _RELATED.search(node.op_type):
                related[type_name(node)] += 1
                result.passed_over += 1
            elif _LAYER.search(node.op_type):
                _read_layer(node, node.op_type, shapes, quantizations, result)
            elif _is_global_mean(node, shapes):
                _read_layer(node, "GlobalAveragePool", shapes, quantizations, result)
            else:
                result.passed_over += 1
    for name, count in related.items():
        result.remark(f"Passed over {plural(count, f'{name} node')}: convlab has no such operator.")


def _load(data: bytes) -> Any:
    if not find_spec("onnx"):
        raise ConvlabError("this is an ONNX model: install convlab's onnx extra to read it")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return flattened(onnx.load_model_from_string(data))
    except (DecodeError, onnx.checker.ValidationError, RuntimeError) as error:
        raise ConvlabError(f"cannot read the ONNX model: {str(error).strip()[:200]}") from None


def _read_layer(
    node: Any, name: str, shapes: Shapes, quantizations: Quantizations, result: Import
) -> None:
    """Adds the row of a node, which computes what the node type `name` does."""
    if name not in NODE_TYPES or not is_standard(node):
        raise ConvlabError(f"convlab has no {type_name(node)}")
    kind, inputs = NODE_TYPES[name], dict(enumerate(node.input))
    source, weight = shapes.require(inputs.get(0, ""), "input"), None
    if kind.weight_input:
        weight = shapes.require(inputs.get(kind.weight_input, ""), "weight").shape
    bias = inputs.get(kind.bias_input, "") if kind.bias_input else ""
    fields = node_fields(name, _attributes(node), source.shape, weight)
    fields["bias"] = bool(bias)
    fields["indices"] = "indices" in OPERATORS[kind.op].fields and any(node.output[1:])
    case = Case(**fields)
    if bias and (tensor := shapes.get(bias)) and tensor.shape != (case.out_channels,):
        raise ConvlabError(
            f"its bias has shape {tensor.shape}, "
            f"but its weight gives {plural(case.out_channels, 'output channel')}"
        )

    def type_of(tensor_name: str) -> str | None:
        found = shapes.get(tensor_name)
        return found and _element_name(found.elem_type)

    settings = quantizations.settings(node, case.operator.has_weight, type_of)
    settings = settings or {"dtype": result.dtype(_element_name(source.elem_type))}
    result.add(fields | settings, label=node.name, comment=node.doc_string)
    # Inference can miss ceil_mode's last-window rule. A ReduceMean may drop its spatial axes.
    if name == node.op_type:
        shapes.correct(node, case.output_shape)


def _element_name(elem_type: int) -> str:
    from onnx import TensorProto

    if elem_type not in TensorProto.DataType.values():
        raise ConvlabError(f"its input has type number {elem_type}, which this onnx does not know")
    return TensorProto.DataType.Name(elem_type).lower()


def _attributes(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    values = {}
    for attribute in node.attribute:
        if attribute.ref_attr_name or not attribute.type:
            raise ConvlabError(f"its attribute {shown(attribute.name)} has no value")
        value = get_attribute_value(attribute)
        values[attribute.name] = value.decode(errors="replace") if type(value) is bytes else value
    return values


def _is_global_mean(node: Any, shapes: Shapes) -> bool:
    """Returns whether a node is a ReduceMean over the spatial axes: torch's global average."""
    if node.op_type != "ReduceMean" or not is_standard(node) or not node.input:
        return False
    axes = shapes.constant(node.input[1]) if node.input[1:] else _attributes(node).get("axes")
    if not isinstance(axes, list) or len(axes) not in (2, 3) or set(map(type, axes)) != {int}:
        return False
    # Without the input's shape the axes decide, so that the node is reported as unread.
    source = shapes.get(node.input[0])
    ndim = len(source.shape) if source else len(axes) + 2
    return ndim == len(axes) + 2 and sorted(axis % ndim for axis in axes) == list(range(2, ndim))
