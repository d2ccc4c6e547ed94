"""A case as Python that builds its ONNX nodes."""

from convlab.formats import explicit, onnx_nodes
from convlab.formats.code import ExportError
from convlab.formats.onnx_model import node_fields
from convlab.problem.case import Case
from convlab.problem.row import Row

_KINDS = {"float64": "DOUBLE", "float32": "FLOAT", "float16": "FLOAT16", "bfloat16": "BFLOAT16"}


def write(row: Row) -> str:
    """It ends with `model`. Weights are inputs, in torch's layout, which is ONNX's too."""
    case, chain = row.case, onnx_nodes.nodes(row.case)
    if (kind := _KINDS.get(row.settings.format.storage)) is None:
        raise ExportError(f"the ONNX export has no {row.settings.dtype}")
    shapes = case.tensor_shapes() | {"offset": (case.out_channels, *(1,) * case.rank)}
    inputs, nodes, constants, last = {"x": case.input_shape}, [], [], "x"
    for place, node in enumerate(chain):
        inputs |= {name: shapes[name] for name in node.tensors}
        names = [f"c{place}_{number}" for number in range(len(node.constants))]
        for name, value in zip(names, node.constants, strict=True):
            spec = (
                f"kind, [], [{value}]"
                if isinstance(value, float)
                else f"TensorProto.INT64, [{len(value)}], {value}"
            )
            constants.append(f"helper.make_tensor({name!r}, {spec})")
        main = "Conv" in node.op or "Pool" in node.op
        outputs = [
            "y" if node is chain[-1] else f"t{place}",
            *["indices"] * (main and case.indices),
        ]
        attributes = node.attributes | (
            {"doc_string": note} if main and (note := _note(row, node)) else {}
        )
        keywords = "".join(f", {name}={value!r}" for name, value in attributes.items())
        nodes.append(
            f"    helper.make_node({node.op!r}, {[last, *node.tensors, *names]}, {outputs}{keywords}),\n"
        )
        last = outputs[0]
    results = [f"helper.make_tensor_value_info('y', kind, {case.output_shape})"]
    results += [
        f"helper.make_tensor_value_info('indices', TensorProto.INT64, {case.output_shape})"
    ] * case.indices
    opset = f"helper.make_opsetid('', {onnx_nodes.OPSET})"
    lines = [
        "from onnx import TensorProto, helper\n",
        *["# ONNX counts an index from the start of the whole tensor, not of the plane."]
        * case.indices,
        f"kind = TensorProto.{kind}",
        f"nodes = [\n{''.join(nodes)}]",
        f"shapes = {inputs}",
        "inputs = [helper.make_tensor_value_info(name, kind, shapes[name]) for name in shapes]",
        f"outputs = [{', '.join(results)}]",
        f"graph = helper.make_graph(nodes, {case.op!r}, inputs, outputs, [{', '.join(constants)}])",
        f"model = helper.make_model(graph, opset_imports=[{opset}], ir_version=10)",
    ]
    return "\n".join(lines) + "\n"


def _note(row: Row, node: onnx_nodes.Node) -> str:
    """What the main node leaves to those around it."""
    case = row.case
    size = case.size
    if case.operator.windows == "sliding":
        outside = [
            [side if case.pad_mode != "zeros" else min(side, 0) for side in pair]
            for pair in case.padding
        ]
        size = tuple(n + sum(pair) for n, pair in zip(size, outside, strict=True))
    fields = node_fields(
        node.op, node.attributes, (case.batch, case.channels, *size), case.weight_shape
    )
    return explicit.comment(
        case, Case(**fields, bias="bias" in node.tensors, indices=case.indices), []
    )
