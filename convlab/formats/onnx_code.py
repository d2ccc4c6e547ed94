"""Writes a case as Python that builds its ONNX model."""

from convlab.formats import explicit, onnx_nodes
from convlab.formats.code import ExportError
from convlab.formats.onnx_model import NODE_TYPES, node_fields
from convlab.problem.case import Case
from convlab.problem.row import Row

_KINDS = {"float64": "DOUBLE", "float32": "FLOAT", "float16": "FLOAT16", "bfloat16": "BFLOAT16"}


def write(row: Row) -> str:
    """Writes code that defines `model`. Weights are inputs, in the layout of torch and ONNX."""
    case, chain = row.case, onnx_nodes.nodes(row.case)
    if (kind := _KINDS.get(row.settings.format.storage)) is None:
        raise ExportError(f"the ONNX export has no {row.settings.dtype}")
    if row.settings.result_format != row.settings.format:
        raise ExportError("ONNX's operators give the type that they take, so it has no out_dtype")
    shapes = onnx_nodes.tensor_shapes(case)
    input_shapes, nodes, tensors = {"x": case.input_shape}, "", []
    names = [*(f"t{place}" for place in range(len(chain) - 1)), "y"]
    for node, inputs, outputs, constants in onnx_nodes.connect(case, chain, names):
        input_shapes |= {name: shapes[name] for name in node.tensors}
        for name, value in constants.items():
            spec = f"kind, [], [{value}]"
            if isinstance(value, list):
                spec = f"TensorProto.INT64, [{len(value)}], {value}"
            tensors.append(f"helper.make_tensor({name!r}, {spec})")
        keywords = "".join(f", {name}={value!r}" for name, value in node.attributes.items())
        if node.op in NODE_TYPES and (comment := _comment(case, node)):
            keywords += f", doc_string={comment!r}"
        nodes += f"    helper.make_node({node.op!r}, {inputs}, {outputs}{keywords}),\n"
    lines = ["from onnx import TensorProto, helper\n"]
    results = f"helper.make_tensor_value_info('y', kind, {case.output_shape})"
    if case.indices:
        lines += ["# ONNX counts an index from the start of the whole tensor, not of the plane."]
        results += (
            f", helper.make_tensor_value_info('indices', TensorProto.INT64, {case.output_shape})"
        )
    opset = f"helper.make_opsetid('', {onnx_nodes.OPSET})"
    lines += [
        f"kind = TensorProto.{kind}",
        f"nodes = [\n{nodes}]",
        f"shapes = {input_shapes}",
        "inputs = [helper.make_tensor_value_info(name, kind, shapes[name]) for name in shapes]",
        f"outputs = [{results}]",
        f"graph = helper.make_graph(nodes, {case.op!r}, inputs, outputs, [{', '.join(tensors)}])",
        f"model = helper.make_model(graph, opset_imports=[{opset}], ir_version=10)",
    ]
    return "\n".join(lines) + "\n"


def _comment(case: Case, node: onnx_nodes.Node) -> str:
    """Describes how a case differs from its convolution or pooling node alone."""
    shape = list(case.input_shape)
    for dim, pair in enumerate(case.padding if case.operator.windows == "sliding" else (), 2):
        shape[dim] += sum(side for side in pair if side < 0 or case.pad_mode != "zeros")
    fields = node_fields(node.op, node.attributes, tuple(shape), case.weight_shape)
    return explicit.comment(case, Case(**fields, bias="bias" in node.tensors, indices=case.indices))
