"""The convolution and pooling nodes of an ONNX model. External weights are never read."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from math import prod
from typing import Any

from convlab.formats.imports import Import
from convlab.problem.case import Case
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import choice

NAME = "an ONNX model"

_WEIGHT_AT = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}
_POOLS = {
    "MaxPool": "max_pool",
    "AveragePool": "avg_pool",
    "LpPool": "lp_pool",
    "GlobalLpPool": "lp_pool",
}
_GLOBAL = {"GlobalMaxPool": "adaptive_max_pool", "GlobalAveragePool": "adaptive_avg_pool"}
_PADDINGS = {"notset": None, "valid": "valid", "same_upper": "same", "same_lower": "same_lower"}


def holds(data: bytes) -> bool:
    """A model starts with its IR version, as a protobuf field that no text starts with."""
    return data[:1] == b"\x08"


def node_fields(
    op: str, given: Mapping[str, Any], shape: tuple[int, ...], weight: tuple[int, ...] | None
) -> dict[str, Any]:
    """A node's case, from its attributes and the shapes of its input and weight."""
    rank = len(shape) - 2
    if rank < 1:
        raise ConvlabError(f"its input has shape {shape}, with no spatial axis")
    fields: dict[str, Any] = {"batch": shape[0], "channels": shape[1], "size": shape[2:]}
    if op in _GLOBAL:
        return fields | {"op": _GLOBAL[op], "out_size": 1}
    if op.endswith("LpPool"):
        fields["lp_order"] = given.get("p", 2)
        given = {"kernel_shape": shape[2:]} if op == "GlobalLpPool" else given
    auto = _PADDINGS[choice("auto_pad", given.get("auto_pad") or "NOTSET", _PADDINGS)]
    pads = given.get("pads", [0] * 2 * rank)
    if not isinstance(pads, list | tuple) or len(pads) != 2 * rank:
        raise ConvlabError(f"pads needs {2 * rank} numbers, all beginnings and then all ends")
    fields |= {
        "kernel": given.get("kernel_shape", weight and weight[2:]),
        "stride": given.get("strides", 1),
        "dilation": given.get("dilations", 1),
        "padding": auto or list(zip(pads[:rank], pads[rank:], strict=True)),
    }
    if op in _POOLS:
        counts = op != "AveragePool" or bool(given.get("count_include_pad", 0))
        return fields | {
            "op": _POOLS[op],
            "ceil": bool(given.get("ceil_mode", 0)) and not auto,
            "count_pad": counts,
        }
    groups = given.get("group", 1)
    if op != "ConvTranspose":
        return fields | {"op": "conv", "groups": groups, "out_channels": weight and weight[0]}
    fields |= {
        "op": "conv_transpose",
        "groups": groups,
        "out_channels": weight and weight[1] * groups,
        "output_padding": given.get("output_padding", 0),
    }
    if "output_shape" in given:
        full = Case(**fields | {"padding": 0}).output_size
        wanted = list(given["output_shape"])[-rank:]
        if len(wanted) != rank:
            raise ConvlabError(f"output_shape needs {rank} numbers")
        totals = [have - want for have, want in zip(full, wanted, strict=True)]
        befores = [max(total // 2 if auto == "same" else -(-total // 2), 0) for total in totals]
        fields["padding"] = [
            (before, total - before) for before, total in zip(befores, totals, strict=True)
        ]
    return fields


def _fix_sizes(model: Any, sizes: Mapping[str, int], found: Import) -> None:
    held = {tensor.name for tensor in model.graph.initializer}
    asked: dict[str, None] = {}
    known = set()
    for value in (value for value in model.graph.input if value.name not in held):
        for place, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                known.add(name := dim.dim_param or f"{value.name}.{place}")
                if name in sizes or place == 0:
                    dim.dim_value = sizes.get(name, 1)
                    if name not in sizes:
                        found.remark("A symbolic batch is taken as 1.")
                else:
                    asked[name] = None
    if unknown := sizes.keys() - known:
        raise ConvlabError(f"the model has no symbolic size {shown(min(unknown))}")
    if asked:
        wanted = ",".join(f"{name}=N" for name in asked)
        raise ConvlabError(
            f"the model's input has symbolic sizes: give them, as in --sizes {wanted}"
        )
    # What the file says of later shapes may still be symbolic.
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _tensors(model: Any) -> dict[str, tuple[tuple[int, ...], int]]:
    """The shape and type of each tensor whose shape is known in full."""
    from onnx.shape_inference import infer_shapes

    tensors = {}
    for graph in _graphs(infer_shapes(model, data_prop=True).graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            kind = value.type.tensor_type
            if kind.HasField("shape") and all(dim.dim_value > 0 for dim in kind.shape.dim):
                tensors[value.name] = tuple(dim.dim_value for dim in kind.shape.dim), kind.elem_type
        tensors |= {
            tensor.name: (tuple(tensor.dims), tensor.data_type) for tensor in graph.initializer
        }
    return tensors


def _attributes(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    values = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    return {
        name: v.decode(errors="replace") if isinstance(v, bytes) else v
        for name, v in values.items()
    }


def _is_global_mean(node: Any, model: Any, shape: tuple[int, ...]) -> bool:
    """Torch exports global average pooling as a ReduceMean over the spatial axes."""
    from onnx.numpy_helper import to_array

    constants = [
        t for t in model.graph.initializer if t.name in node.input[1:] and not t.external_data
    ]
    constants += [
        a.t
        for n in model.graph.node
        if n.op_type == "Constant" and n.output[0] in node.input[1:]
        for a in n.attribute
        if a.HasField("t") and not a.t.external_data
    ]
    axes = _attributes(node).get("axes") or (
        to_array(constants[0]).ravel().tolist() if constants else []
    )
    return len(shape) in (4, 5) and sorted(axis % len(shape) for axis in axes) == list(
        range(2, len(shape))
    )


def _pin_output_size(node: Any, case: Case) -> None:
    """Shape inference can miss ceil_mode's last rule, so the node's size is said by its pads."""
    from onnx.helper import make_attribute

    ends = [max(axis.overrun, 0) for axis in case.axes]
    kept = [a for a in node.attribute if a.name not in ("ceil_mode", "pads", "auto_pad")]
    del node.attribute[:]
    node.attribute.extend(
        [*kept, make_attribute("pads", [axis.before for axis in case.axes] + ends)]
    )


def read(data: bytes, found: Import, sizes: Mapping[str, int]) -> None:
    if not find_spec("onnx"):
        raise ConvlabError("this is an ONNX model: install convlab's onnx extra to read it")
    import onnx
    import onnx.inliner
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(data)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        for tensor in model.graph.initializer:
            # Inference copies the model, and needs no weights.
            if prod(tensor.dims) > 1024:
                tensor.ClearField("raw_data")
        _fix_sizes(model, sizes, found)
        tensors = _tensors(model)
    except (
        DecodeError,
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        RuntimeError,
    ) as error:
        raise ConvlabError(f"cannot read the ONNX model: {str(error).strip()[:200]}") from None
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    for number, node in enumerate(nodes, 1):
        op, source = node.op_type, tensors.get(node.input[0]) if node.input else None
        if op == "ReduceMean" and source and _is_global_mean(node, model, source[0]):
            op = "GlobalAveragePool"
        if not any(word in op for word in ("Conv", "Pool")):
            found.passed_over += 1
            continue
        with found.at([f"{number}, {shown(node.name or op)}"]):
            if op not in (*_WEIGHT_AT, *_POOLS, *_GLOBAL) or node.domain not in ("", "ai.onnx"):
                raise ConvlabError(f"convlab has no {node.domain} {op}".replace("  ", " "))
            names = [*node.input, *[""] * 9]
            weight = tensors.get(names[_WEIGHT_AT[op]]) if op in _WEIGHT_AT else None
            if source is None or (op in _WEIGHT_AT and weight is None):
                raise ConvlabError("the shape of its input or weight cannot be inferred")
            given = _attributes(node)
            fields = node_fields(op, given, source[0], weight and weight[0])
            fields["bias"] = bool(
                names[8] if op == "QLinearConv" else names[2] and op != "ConvInteger"
            )
            fields["indices"] = op == "MaxPool" and any(node.output[1:])
            dtype = found.dtype(onnx.TensorProto.DataType.Name(source[1]).lower())
            found.add(fields | {"dtype": dtype}, label=node.name, comment=node.doc_string)
            case = Case(**fields)
            if (
                op in _POOLS
                and tensors.get(node.output[0], [case.output_shape])[0] != case.output_shape
            ):
                _pin_output_size(node, case)
                tensors = _tensors(model)
