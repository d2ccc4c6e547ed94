"""Judges the convolution, pooling or linear node of a segment, from the tensors that it really had."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convlab.formats.imports import quantized_values
from convlab.formats.onnx_model import NODE_TYPES, node_fields
from convlab.judge.compare import checked_settings
from convlab.networks.judged import judged, judged_linear
from convlab.networks.network import Judged
from convlab.networks.onnx_segments import Graph, attributes_of
from convlab.problem.case import Case
from convlab.problem.settings import QUANTIZED_DTYPES, Settings
from convlab.text.errors import ConvlabError

Read = Callable[[list[str]], list[np.ndarray]]
"""Gives the values of some tensors of the segment."""
_PLAIN_TYPES = {
    f"QLinear{name}": name for name in ("Conv", "MatMul", "AveragePool", "GlobalAveragePool")
}
_PLAIN_TYPES |= {"QGemm": "Gemm", "ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_LINEAR = ("Gemm", "MatMul")


def plain_type(node: Any) -> str | None:
    """Returns the standard float node that computes what a node does, if the judge knows that one."""
    name = _PLAIN_TYPES.get(node.op_type, node.op_type)
    return name if name in NODE_TYPES or name in _LINEAR else None


def kind_of(node: Any) -> str:
    name = plain_type(node)
    return (
        node.op_type.lower()
        if name is None
        else "linear"
        if name in _LINEAR
        else NODE_TYPES[name].op
    )


def case_of(node: Any, tensors: dict[str, np.ndarray]) -> Case:
    weight = tensors["weight"].shape if "weight" in tensors else None
    fields = node_fields(plain_type(node) or "", attributes_of(node), tensors["x"].shape, weight)
    return Case(**fields, bias="bias" in tensors)


class _Operand(NamedTuple):
    """The names of a tensor and, if it holds integers, of its scale and its zero point."""

    values: str = ""
    scale: str = ""
    zero_point: str = ""


def _operands(graph: Graph, node: Any) -> dict[str, _Operand]:
    inputs = [*node.input, *[""] * 9]
    if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm"):
        bias = inputs[6 if node.op_type == "QGemm" else 8]
        return {
            "x": _Operand(*inputs[:3]),
            "weight": _Operand(*inputs[3:6]),
            "bias": _Operand(bias),
        }
    if node.op_type.endswith("Integer"):
        return {
            "x": _Operand(inputs[0], "", inputs[2]),
            "weight": _Operand(inputs[1], "", inputs[3]),
        }

    def operand(name: str) -> _Operand:
        maker = graph.makers.get(name)
        if maker and maker.op_type == "DequantizeLinear":
            return _Operand(*maker.input)
        return _Operand(name, *(graph.scaling_names(name) or ()))

    names = (
        ("x", "weight", "bias") if kind_of(node) in ("conv", "conv_transpose", "linear") else ("x",)
    )
    return {role: operand(name) for role, name in zip(names, inputs, strict=False)}


def judge_segment(
    graph: Graph, nodes: list[Any], output: str, got: np.ndarray, read: Read, dtype: str | None
) -> Judged | None:
    """`got` has the real values of the tensor `output`. `dtype` overrides the type of a float node."""
    steps = [node for node in nodes if node.output[0] in graph.varying and not graph.converts(node)]
    if len(main := [node for node in steps if plain_type(node)]) != 1:
        return None
    node, operands = (
        main[0],
        {role: one for role, one in _operands(graph, main[0]).items() if one.values},
    )
    after = steps[steps.index(node) + 1 :]
    # A layer that convlab cannot express, such as a product of two batches of matrices, gets no verdict.
    with suppress(ConvlabError):
        names = [name for one in operands.values() for name in one if name]
        values = dict(zip(names, read(names), strict=True))
        if node.op_type.endswith("Integer"):
            return _judge_integers(node, operands, values, read([node.output[0]])[0], {})
        activation = _activation(graph, after)
        scaling = graph.scaling(output) or graph.scaling(
            "".join(getattr(graph.makers[output], "input", [""])[:1])
        )
        if scaling and all(one.scale for role, one in operands.items() if role != "bias"):
            quant = {"out_scale": scaling.scale, "out_zero_point": scaling.zero_point}
            return _judge_integers(node, operands, values, scaling.integers(got), quant, activation)
        if not scaling and not any(one.scale for one in operands.values()):
            tensors = {role: values[one.values] for role, one in operands.items()}
            settings = replace(
                checked_settings(dtype=dtype or tensors["x"].dtype.name), backend="onnxruntime"
            )
            return _judge(node, settings, tensors, got, None, activation)
    return None


def _activation(graph: Graph, after: list[Any]) -> str:
    if [node.op_type for node in after] in ([], ["Relu"]):
        return "relu" if after else "none"
    limits = [graph.constant(name) for name in after[0].input[1:]]
    if len(after) == 1 and after[0].op_type == "Clip" and limits == [0, 6]:
        return "relu6"
    raise ConvlabError("other nodes follow it within the layer")


def _judge_integers(
    node: Any,
    operands: dict[str, _Operand],
    values: dict[str, np.ndarray],
    got: np.ndarray,
    quant: dict[str, Any],
    activation: str = "none",
) -> Judged | None:
    tensors = {role: values[one.values] for role, one in operands.items()}
    for role in operands.keys() - {"bias"}:
        parts = {
            f"{role}_scale": operands[role].scale,
            f"{role}_zero_point": operands[role].zero_point,
        }
        quant = quant | {name: values[tensor] for name, tensor in parts.items() if tensor}
    if "bias" in operands and operands["bias"].scale:
        # Its scale need not be that of the sums.
        tensors["bias"] = tensors["bias"] * values[operands["bias"].scale].astype(np.float64)
    x, weight = (tensors.get(role, np.zeros(1, "int8")) for role in ("x", "weight"))
    if not {x.dtype.name, weight.dtype.name} <= set(QUANTIZED_DTYPES):
        return None
    x_zero, out_zero, weight_zero = (
        int(np.ravel(quant.get(f"{role}_zero_point", 0))[0]) for role in ("x", "out", "weight")
    )
    described = quantized_values(
        x.dtype.name,
        got.dtype.name,
        weight.dtype.name,
        (x_zero, out_zero, weight_zero),
        np.size(quant.get("weight_scale", 1)) > 1,
        max(-int(weight.min()), int(weight.max())) if "weight" in tensors else 255,
    )
    form = "qdq" if node.op_type == "Conv" else "operator"
    return _judge(
        node, Settings("onnxruntime", **described, onnx_form=form), tensors, got, quant, activation
    )


def _judge(
    node: Any,
    settings: Settings,
    tensors: dict[str, np.ndarray],
    got: np.ndarray,
    quant: Any,
    activation: str,
) -> Judged | None:
    if kind_of(node) != "linear":
        return judged(
            case_of(node, tensors).replace(activation=activation),
            settings,
            tensors,
            (got, None),
            quant,
        )
    given, weight = attributes_of(node), tensors["weight"]
    is_plain = not given.get("transA") and given.get("alpha", 1) == given.get("beta", 1) == 1
    weight = weight if given.get("transB") else weight.T
    if (
        not is_plain
        or weight.ndim != 2
        or np.size(tensors.get("bias", weight[:, 0])) != len(weight)
    ):
        return None
    return judged_linear(settings, tensors | {"weight": weight}, got, quant, activation)
