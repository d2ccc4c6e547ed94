"""Reads and writes ONNX nodes: `helper.make_node("Conv", …)`, or for short `Conv(weight=[…], …)`."""

import ast
import re

from convlab.formats.code import keywords
from convlab.formats.onnx_model import NODE_TYPES, node_fields
from convlab.porting.calls import Call
from convlab.porting.layer import Framework, Given, Layer, Needs, Padding
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import whole

WEIGHT = "weight"
_AUTO_PADS = {"valid": "VALID", "same": "SAME_UPPER", "same_lower": "SAME_LOWER"}
_TYPES = {name: kind for name, kind in NODE_TYPES.items() if not kind.is_quantized}
_IGNORED = ("name", "doc_string", "domain", "overload", "storage_order")


def _node_type(call: Call) -> str:
    if call.name != "make_node":
        return call.name
    named = [keyword.value for keyword in call.node.keywords if keyword.arg == "op_type"]
    first = next(iter([*call.node.args, *named]), None)
    return str(first.value) if isinstance(first, ast.Constant) else ""


def _knows(call: Call) -> bool:
    return _node_type(call) in _TYPES and (call.name == "make_node" or not call.prefix)


def _arguments(call: Call) -> dict[str, ast.expr]:
    kind = _TYPES[_node_type(call)]
    if call.name != "make_node":
        return call.bind(
            f"{WEIGHT} {kind.attributes}" if kind.weight_input else kind.attributes, _IGNORED
        )
    bound = call.bind(f"op_type inputs outputs {kind.attributes}", _IGNORED)
    inputs, outputs = (getattr(bound.pop(name, None), "elts", ()) for name in ("inputs", "outputs"))
    del bound["op_type"]
    if kind.weight_input:
        has_bias = any(ast.unparse(name) != "''" for name in inputs[2:])
        # The weight's shape is asked for under the tensor's own name, since each node has another.
        name = "".join(str(one.value) for one in inputs[1:2] if isinstance(one, ast.Constant))
        weight = ast.Name(name if re.fullmatch(r"[\w./:-]+", name) else WEIGHT)
        bound |= {WEIGHT: weight, "bias": ast.Constant(has_bias)}
    return bound | ({"indices": ast.Constant(True)} if outputs[1:] else {})


def _weight(given: Given) -> Shape | None:
    weight = given.get(WEIGHT)
    if weight is not None and (not isinstance(weight, tuple) or not 3 <= len(weight) <= 5):
        raise ConvlabError(
            f"weight stands for the weight's shape, of 3 to 5 numbers, not {shown(weight)}"
        )
    return weight and tuple(whole("the weight's shape", size) for size in weight)


def _needs(call: Call, given: Given) -> Needs:
    if weight := _weight(given):
        is_conv = _node_type(call) == "Conv"
        return Needs(
            len(weight) - 2,
            weight[1] * whole("group", given.get("group", 1)) if is_conv else weight[0],
        )
    kernel = given.get("kernel_shape")
    return Needs(len(kernel) if isinstance(kernel, tuple) and 1 <= len(kernel) <= 3 else None)


def _read(call: Call, given: Given, shape: Shape) -> list[Layer]:
    name, weight = _node_type(call), _weight(given)
    if "kernel_shape" in _TYPES[name].attributes and not weight and "kernel_shape" not in given:
        raise ConvlabError(
            f"{name} needs kernel_shape" + (", or weight" if _TYPES[name].weight_input else "")
        )
    attributes = {
        n: list(v) if isinstance(v, tuple) else v for n, v in given.items() if v is not None
    }
    fields = node_fields(
        name, attributes | {"group": whole("group", given.get("group", 1))}, shape, weight
    )
    fields |= {flag: True for flag in ("bias", "indices") if given.get(flag)}
    return [Layer("onnx", call.text, fields, given)]


def _write(case: Case, padding: Padding, sets_divisor: bool) -> str | None:
    amount, is_global = padding.amount, bool(case.out_size)
    if (is_global and max(case.output_size) > 1) or (
        isinstance(amount, str) and amount not in _AUTO_PADS
    ):
        return None
    name = next(name for name, kind in _TYPES.items() if kind.op == case.op)
    inputs = [name for name in case.tensor_shapes() if name in ("x", "weight", "bias")]
    head = f'helper.make_node("{name}", {inputs}, ["y"]'.replace("'", '"')
    if is_global:
        return f"{head})"
    ones, zeros = [1] * case.rank, [0] * case.rank
    pads = (
        zeros * 2 if isinstance(amount, str) else [pair[side] for side in (0, 1) for pair in amount]
    )
    options = keywords(
        kernel_shape=(list(case.kernel), None),
        strides=(list(case.stride), ones),
        auto_pad=(_AUTO_PADS[amount] if isinstance(amount, str) else None, None),
        pads=(pads, zeros * 2),
        output_padding=(list(padding.output_padding or zeros), zeros),
        dilations=(list(case.dilation), ones),
        group=(case.groups, 1),
        ceil_mode=(int(case.ceil), 0),
        count_include_pad=(int(case.operator.averages and case.count_pad and sets_divisor), 0),
        p=(case.operator.degree(case) if case.operator.takes_powers else 2, 2),
    )
    return f"{head}{options})"


def _obvious_paddings(layer: Layer) -> list[Padding]:
    case, name = layer.case(), layer.padding_name
    return [Padding(name if name in ("same", "same_lower") else case.padding, case.output_padding)]


ONNX = Framework(
    "ONNX", _knows, _arguments, _needs, _read, _write, _obvious_paddings, ("same", "same_lower")
)
