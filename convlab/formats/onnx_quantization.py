"""Finds the types and zero points of an ONNX model's quantized nodes, fused or between pairs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from convlab.formats.imports import Import, quantized_values
from convlab.formats.onnx_graph import nested_graphs, nested_nodes
from convlab.problem.settings import QUANTIZED_DTYPES

_RUNTIME_DOMAIN = "com.microsoft"
# ONNX Runtime's own quantized nodes: the standard node that gives the same shape, and its inputs.
_STANDARD_FORMS = {
    **{f"QLinear{name}": (name, slice(1)) for name in ("AveragePool", "GlobalAveragePool")},
    **{f"QLinear{name}": ("Identity", slice(1)) for name in ("Sigmoid", "LeakyRelu", "Softmax")},
    **{f"QLinear{name}": (name, slice(0, 4, 3)) for name in ("Add", "Mul")},
    "QLinearConcat": ("Concat", slice(2, None, 3)),
}


class _Integers(NamedTuple):
    """The names of a quantized tensor, of its scale and of its zero point."""

    tensor: str
    scale: str = ""
    zero_point: str = ""


def _at(names: Sequence[str], *places: int) -> list[str]:
    return [names[place] if place < len(names) else "" for place in places]


class Quantizations:
    """It must be made while the model still has its weights. It rewrites ONNX Runtime's own nodes."""

    def __init__(self, model: Any, result: Import) -> None:
        nodes = list(nested_nodes(model.graph))
        self._result = result
        self._makers = {name: node for node in nodes for name in node.output}
        self._readers: dict[str, list[Any]] = {}
        for node in nodes:
            self._readers.setdefault("".join(node.input[:1]), []).append(node)
        self._constants = _constants(model, nodes)
        self._fused_pools: dict[str, list[str]] = {}
        for node in nodes:
            is_last = any(one.name == "channels_last" and one.i for one in node.attribute)
            if node.domain == _RUNTIME_DOMAIN and node.op_type in _STANDARD_FORMS and not is_last:
                self._fused_pools["".join(node.output[:1])] = list(node.input)
                node.op_type, kept = _STANDARD_FORMS[node.op_type]
                node.domain, node.input[:] = "", node.input[kept]

    def _dequantized(self, name: str) -> _Integers | None:
        maker = self._makers.get(name)
        return (
            _Integers(*_at(maker.input, 0, 1, 2))
            if maker and maker.op_type == "DequantizeLinear"
            else None
        )

    def _quantized(self, name: str, may_activate: bool) -> tuple[_Integers | None, str]:
        """Returns what a float tensor is quantized to, and the activation on the way there."""
        readers = self._readers.get(name, [])
        for reader in readers:
            if reader.op_type == "QuantizeLinear":
                return _Integers(*_at(reader.output, 0), *_at(reader.input, 1, 2)), "none"
        for reader in readers if may_activate else ():
            limits = [self._constants.get(one, np.nan) for one in _at(reader.input, 1, 2)]
            is_relu6 = reader.op_type == "Clip" and np.array_equal(np.hstack(limits), [0, 6])
            if reader.op_type == "Relu" or is_relu6:
                return self._quantized("".join(reader.output[:1]), False)[
                    0
                ], "relu6" if is_relu6 else "relu"
        return None, "none"

    def _zero_point(self, name: str) -> int | None:
        """Returns a zero point, or None if it is computed as the model runs."""
        if (values := self._constants.get(name)) is None or not values.size:
            return None if name else 0
        if values.min() != values.max():
            self._result.remark("Of zero points that differ between channels, the first is taken.")
        return int(values.flat[0])

    def settings(
        self, node: Any, has_weight: bool, type_of: Callable[[str], str | None]
    ) -> dict[str, Any]:
        """Returns the settings of a quantized node, and none for any other."""
        inputs, (output,), more = node.input, _at(node.output, 0), dict[str, Any]()
        x: _Integers | None
        out: _Integers | None
        weight: _Integers | None = None
        if node.op_type == "QLinearConv":
            x, weight = _Integers(*_at(inputs, 0, 1, 2)), _Integers(*_at(inputs, 3, 4, 5))
            out = _Integers(output, *_at(inputs, 6, 7))
        elif node.op_type == "ConvInteger":
            x, weight = (
                _Integers(tensor, "", zero)
                for tensor, zero in (_at(inputs, 0, 2), _at(inputs, 1, 3))
            )
            out = _Integers(output)
        elif fused := self._fused_pools.get(output):
            x, out = _Integers(*_at(fused, 0, 1, 2)), _Integers(output, *_at(fused, 3, 4))
        else:
            x, weight = map(self._dequantized, _at(inputs, 0, 1))
            out, activation = self._quantized(output, has_weight)
            more = {"onnx_form": "qdq", "activation": activation} if has_weight else {}
        if x is None or out is None or (has_weight and weight is None):
            return {}
        x_type = type_of(x.tensor)
        out_type = "int32" if node.op_type == "ConvInteger" else type_of(out.tensor) or x_type
        weight_type = type_of(weight.tensor) if weight else "int8"
        if not (x_type and out_type and weight_type):
            return {}
        types = (x_type, weight_type, *([] if out_type == "int32" else [out_type]))
        if lacking := [one for one in types if one not in QUANTIZED_DTYPES]:
            return {"dtype": self._result.dtype(lacking[0])}
        weight = weight or _Integers("")
        zero_points = (
            self._zero_point(x.zero_point),
            self._zero_point(out.zero_point),
            self._zero_point(weight.zero_point),
        )
        values, scales = self._constants.get(weight.tensor), self._constants.get(weight.scale)
        largest = (
            255 if values is None or not values.size else max(-int(values.min()), int(values.max()))
        )
        is_per_channel = scales is not None and scales.size > 1
        return (
            quantized_values(x_type, out_type, weight_type, zero_points, is_per_channel, largest)
            | more
        )


def _constants(model: Any, nodes: list[Any]) -> dict[str, np.ndarray]:
    """Returns the 8-bit constants and the small ones, if the model has quantized nodes."""
    from onnx import TensorProto
    from onnx.numpy_helper import to_array

    if not any("Linear" in node.op_type or "Integer" in node.op_type for node in nodes):
        return {}
    tensors = {
        tensor.name: tensor for graph in nested_graphs(model.graph) for tensor in graph.initializer
    }
    for node in (node for node in nodes if node.op_type == "Constant"):
        tensors |= {
            name: one.t for name in node.output for one in node.attribute if one.HasField("t")
        }
    constants, eight_bit = {}, (TensorProto.INT8, TensorProto.UINT8)
    for name, tensor in tensors.items():
        is_wanted = tensor.data_type in eight_bit or (
            tensor.data_type == TensorProto.FLOAT and len(tensor.dims) < 2
        )
        if is_wanted and not tensor.data_location:
            # A damaged constant counts as one that is not known.
            with suppress(ValueError, TypeError):
                constants[name] = to_array(tensor)
    return constants
