"""Builds the ONNX model of a quantized row, as ONNX Runtime's own quantizer would write it."""

from typing import Any

import numpy as np

from convlab.formats import onnx_nodes
from convlab.formats.code import ExportError
from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.settings import Settings

# ONNX Runtime fuses the pairs around an AveragePool only up to this version.
OPSET = 21


class _Graph:
    """Nodes that each take the output of the one before."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.last = "x"

    def add(self, op: str, *inputs: Any, source: Any = None, **attributes: Any) -> str:
        """Adds a node on the last output and returns its own, or else on `source`, off the chain."""
        from onnx import helper

        names = [self._name(one) for one in (self.last if source is None else source, *inputs)]
        self.nodes.append(
            helper.make_node(op, names, [name := f"y{len(self.nodes)}"], **attributes)
        )
        self.last = name if source is None else self.last
        return name

    def add_pair(self, scale: Any, zero_point: Any) -> None:
        self.add("QuantizeLinear", scale, zero_point)
        self.add("DequantizeLinear", scale, zero_point)

    def _name(self, value: Any) -> str:
        from onnx import numpy_helper

        if not isinstance(value, str):
            self.constants.append(
                numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}")
            )
        return value if isinstance(value, str) else self.constants[-1].name


def is_paired(case: Case, settings: Settings) -> bool:
    """Says whether a row is written as a float node between QuantizeLinear and DequantizeLinear pairs.

    Such a model takes and gives real values. ONNX Runtime fuses the pairs with the node where it
    can, and may choose other kernels than for QLinearConv.
    """
    has_integer_node = case.operator.has_weight and case.operator.windows == "sliding"
    return not has_integer_node or (settings.onnx_form == "qdq" and not settings.has_raw_sums)


def model(
    case: Case, settings: Settings, quant: Quantization, arrays: dict[str, Any], auto: str | None
) -> Any:
    """Returns a ModelProto whose one input is `x`."""
    from onnx import helper

    graph, types = _Graph(), [arrays["x"].dtype, np.dtype(quant.out_format.storage)]
    of_x = np.float32(quant.x_scale), types[0].type(quant.x_zero_point)
    of_out = np.float32(quant.out_scale), types[1].type(quant.out_zero_point)
    chain = onnx_nodes.nodes(case.replace(bias=False, activation="none"), auto)
    if is_paired(case, settings):
        types = [np.dtype(np.float32)] * 2
        graph.add_pair(*of_x)
        _add_float_nodes(graph, chain, case, settings, quant, arrays)
        graph.add_pair(*of_out)
    else:
        for node in chain[:-1]:
            graph.add(node.op, *node.constants, **node.attributes)
        _add_convolution(graph, chain[-1], settings, quant, arrays, (*of_x, *of_out))
        if case.activation != "none":
            graph.add("Clip", *map(types[1].type, quant.limits(case.activation)))

    def described(name: str, kind: Any, shape: Any = (None,) * (case.rank + 2)) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), shape)

    results = [described(graph.last, types[1])]
    results += [described("indices", np.dtype(np.int64))] if case.indices else []
    source = described("x", types[0], case.input_shape)
    proto = helper.make_graph(graph.nodes, case.op, [source], results, graph.constants)
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)


def _add_float_nodes(
    graph: _Graph,
    chain: list[onnx_nodes.Node],
    case: Case,
    settings: Settings,
    quant: Quantization,
    arrays: dict[str, Any],
) -> None:
    if settings.has_raw_sums:
        raise ExportError("ONNX has no transposed convolution that gives int32 sums")
    if case.bias and not chain[-1].tensors:
        raise ExportError("ONNX cannot add a bias to the zeros that this padding adds")
    for node in chain:
        inputs = (
            _real_weight_and_bias(graph, case, settings, quant, arrays)
            if node.tensors
            else node.constants
        )
        # ONNX Runtime's fused average has no such attribute, and refuses even its default.
        is_plain = max(case.dilation) == 1
        graph.add(
            node.op,
            *inputs,
            **{n: v for n, v in node.attributes.items() if n != "dilations" or not is_plain},
        )
    if case.indices:
        graph.nodes[-1].output.append("indices")
    if case.activation == "relu6":
        graph.add("Clip", np.float32(0), np.float32(6))
    elif case.activation == "relu":
        graph.add("Relu")


def _weight_quantization(settings: Settings, quant: Quantization, weight: Any) -> tuple[Any, Any]:
    scale = quant.weight_scale if settings.weight_scales == "per_channel" else quant.weight_scale[0]
    return scale, np.full(scale.shape, quant.weight_zero_point, weight.dtype)


def _add_convolution(
    graph: _Graph,
    node: onnx_nodes.Node,
    settings: Settings,
    quant: Quantization,
    arrays: dict[str, Any],
    ends: tuple[Any, ...],
) -> None:
    """`ends` are the scale and the zero point of x, and then those of the output."""
    weight, bias = arrays["weight"], [arrays["bias"]] if "bias" in arrays else []
    if not settings.has_raw_sums:
        of_weight = _weight_quantization(settings, quant, weight)
        graph.add("QLinearConv", *ends[:2], weight, *of_weight, *ends[2:], *bias, **node.attributes)
        return
    graph.add(
        "ConvInteger",
        weight,
        ends[1],
        weight.dtype.type(quant.weight_zero_point),
        **node.attributes,
    )
    for values in bias:
        graph.add("Add", values.reshape(-1, *(1,) * (weight.ndim - 2)))


def _real_weight_and_bias(
    graph: _Graph, case: Case, settings: Settings, quant: Quantization, arrays: dict[str, Any]
) -> list[str]:
    is_transposed = case.operator.windows == "transposed"
    if is_transposed and case.groups > 1 and settings.weight_scales == "per_channel":
        raise ExportError("a grouped ConvTranspose has no axis for per-channel scales")
    scale, zero_point = _weight_quantization(settings, quant, arrays["weight"])
    names = [
        graph.add(
            "DequantizeLinear", scale, zero_point, source=arrays["weight"], axis=int(is_transposed)
        )
    ]
    if case.bias:
        names += [
            graph.add(
                "DequantizeLinear", np.float32(quant.x_scale) * scale, source=arrays["bias"], axis=0
            )
        ]
    return names
