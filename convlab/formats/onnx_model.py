"""Reads the convolution and pooling nodes of an ONNX model, but never external weights."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from math import prod
from typing import Any, NamedTuple

from convlab.formats.imports import Import
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.operator import OPERATORS
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import choice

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
    if weight is not None and len(weight) != len(shape):
        raise ConvlabError(f"its weight has shape {weight}, and needs {len(shape)} axes")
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
    if OPERATORS[op].windows != "transposed":
        return fields | {"out_channels": weight and weight[0]}
    fields["out_channels"] = weight and weight[1] * fields["groups"]
    if "output_shape" in given:
        full = Case(**fields | {"padding": 0}).output_size
        wanted = list(given["output_shape"])[-rank:]
        if len(wanted) != rank:
            raise ConvlabError(f"output_shape needs {rank} numbers")
        totals = [have - want for have, want in zip(full, wanted, strict=True)]
        befores = [max(total // 2 if auto == "same" else -(-total // 2), 0) for total in totals]
        fields["padding"] = [(b, total - b) for b, total in zip(befores, totals, strict=True)]
    return fields


def _set_symbolic_sizes(model: Any, sizes: Mapping[str, int], result: Import) -> None:
    weights = {tensor.name for tensor in model.graph.initializer}
    missing: dict[str, None] = {}
    symbolic = set()
    for value in (value for value in model.graph.input if value.name not in weights):
        for place, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                symbolic.add(name := dim.dim_param or f"{value.name}.{place}")
                if name in sizes or place == 0:
                    dim.dim_value = sizes.get(name, 1)
                    if name not in sizes:
                        result.remark("A symbolic batch is taken as 1.")
                else:
                    missing[name] = None
    if unknown := sizes.keys() - symbolic:
        raise ConvlabError(f"the model has no symbolic size {shown(min(unknown))}")
    if missing:
        wanted = ",".join(f"{name}=N" for name in missing)
        raise ConvlabError(
            f"the model's input has symbolic sizes: give them, as in --sizes {wanted}"
        )
    # The stored shapes of later tensors may still be symbolic.
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _tensors(model: Any) -> dict[str, tuple[Shape, int]]:
    """Returns the shape and type of each tensor whose shape is fully known."""
    from onnx.shape_inference import infer_shapes

    tensors = {}
    for graph in _graphs(infer_shapes(model, data_prop=True).graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            kind = value.type.tensor_type
            if kind.HasField("shape") and all(dim.dim_value > 0 for dim in kind.shape.dim):
                tensors[value.name] = tuple(dim.dim_value for dim in kind.shape.dim), kind.elem_type
        tensors |= {t.name: (tuple(t.dims), t.data_type) for t in graph.initializer}
    return tensors


def _attributes(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    values = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    return {n: v.decode(errors="replace") if isinstance(v, bytes) else v for n, v in values.items()}


def _is_global_mean(node: Any, graph: Any, ndim: int) -> bool:
    """Returns whether a ReduceMean is over the spatial axes, as torch exports a global average."""
    from onnx.numpy_helper import to_array

    tensors = [t for t in graph.initializer if t.name in node.input[1:]]
    for other in graph.node:
        if other.op_type == "Constant" and other.output[0] in node.input[1:]:
            tensors += [a.t for a in other.attribute if a.HasField("t")]
    constants = (to_array(t).ravel().tolist() for t in tensors if not t.external_data)
    axes: list[int] = _attributes(node).get("axes") or next(constants, [])
    return ndim in (4, 5) and sorted(axis % ndim for axis in axes) == list(range(2, ndim))


def _replace_ceil_by_pads(node: Any, case: Case) -> None:
    """Gives a node explicit pads, since shape inference can miss ceil_mode's last-window rule."""
    from onnx.helper import make_attribute

    pads = [axis.before for axis in case.axes] + [max(axis.overrun, 0) for axis in case.axes]
    kept = [a for a in node.attribute if a.name not in ("ceil_mode", "pads", "auto_pad")]
    del node.attribute[:]
    node.attribute.extend([*kept, make_attribute("pads", pads)])


def read(data: bytes, result: Import, sizes: Mapping[str, int]) -> None:
    if not find_spec("onnx"):
        raise ConvlabError("this is an ONNX model: install convlab's onnx extra to read it")
    import onnx
    import onnx.inliner
    from google.protobuf.message import DecodeError
    from onnx.shape_inference import InferenceError

    try:
        model = onnx.load_model_from_string(data)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        for tensor in model.graph.initializer:
            # Inference copies the model, and needs no weights.
            if prod(tensor.dims) > 1024:
                tensor.ClearField("raw_data")
        _set_symbolic_sizes(model, sizes, result)
        tensors = _tensors(model)
    except (DecodeError, InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise ConvlabError(f"cannot read the ONNX model: {str(error).strip()[:200]}") from None
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    for number, node in enumerate(nodes, 1):
        op, source = node.op_type, tensors.get(node.input[0]) if node.input else None
        if op == "ReduceMean" and source and _is_global_mean(node, model.graph, len(source[0])):
            op = "GlobalAveragePool"
        if not any(word in op for word in ("Conv", "Pool")):
            result.passed_over += 1
            continue
        with result.at([f"{number}, {shown(node.name or op)}"]):
            if op not in NODE_TYPES or node.domain not in ("", "ai.onnx"):
                raise ConvlabError(f"convlab has no {node.domain} {op}".replace("  ", " "))
            kind, inputs = NODE_TYPES[op], dict(enumerate(node.input))
            weight = tensors.get(inputs.get(kind.weight_input, "")) if kind.weight_input else None
            if source is None or (kind.weight_input and weight is None):
                raise ConvlabError("the shape of its input or weight cannot be inferred")
            fields = node_fields(op, _attributes(node), source[0], weight and weight[0])
            fields["bias"] = bool(kind.bias_input and inputs.get(kind.bias_input))
            fields["indices"] = "indices" in OPERATORS[kind.op].fields and any(node.output[1:])
            dtype = result.dtype(onnx.TensorProto.DataType.Name(source[1]).lower())
            result.add(fields | {"dtype": dtype}, label=node.name, comment=node.doc_string)
            case = Case(**fields)
            inferred = tensors.get(node.output[0]) if "ceil" in case.operator.fields else None
            if inferred and inferred[0] != case.output_shape:
                _replace_ceil_by_pads(node, case)
                tensors = _tensors(model)
