"""Reads the convolution and pooling operators of a LiteRT (TensorFlow Lite) model."""

import re
import struct
from importlib.util import find_spec
from typing import Any

import numpy as np

from convlab.formats.imports import Import, quantized_values
from convlab.formats.tflite_writer import ACTIVATIONS, IDENTIFIER, schema
from convlab.problem.case import Case
from convlab.problem.geometry import padding_pair
from convlab.problem.settings import QUANTIZED_DTYPES
from convlab.text.errors import ConvlabError, shown

NAME = "a LiteRT model"
_OPERATORS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D"), "conv"),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), "conv_transpose"),
    **{"MAX_POOL_2D": "max_pool", "AVERAGE_POOL_2D": "avg_pool", "MEAN": "adaptive_avg_pool"},
}
_LAYER = re.compile(r"conv(?!er)|pool", re.IGNORECASE)
# What a flatbuffer that is cut short or damaged raises, as its offsets lead astray.
_DAMAGE = (
    struct.error,
    IndexError,
    TypeError,
    ValueError,
    AttributeError,
    KeyError,
    ZeroDivisionError,
)


def is_format(data: bytes) -> bool:
    return data[4:8] == IDENTIFIER


def _names(enumeration: str) -> dict[int, str]:
    return {v: name for name, v in vars(getattr(schema(), enumeration)).items() if name.isupper()}


def read(data: bytes, result: Import) -> None:
    if not find_spec("ai_edge_litert"):
        raise ConvlabError("this is a LiteRT model: install convlab's litert extra to read it")
    try:
        _read_operators(schema().ModelT.InitFromPackedBuf(data, 0), result)
    except ConvlabError:
        raise
    except _DAMAGE:
        raise ConvlabError("cannot read the LiteRT model: it is damaged or cut short") from None


def _read_operators(model: Any, result: Import) -> None:
    builtin = _names("BuiltinOperator")
    names = [
        _text(code.customCode) or builtin.get(max(code.builtinCode, code.deprecatedBuiltinCode), "")
        for code in model.operatorCodes or ()
    ]
    operators = [(graph, one) for graph in model.subgraphs for one in graph.operators or ()]
    for number, (graph, operator) in enumerate(operators, 1):
        name, layer = names[operator.opcodeIndex], _Layer(model, graph, operator, result)
        if not _LAYER.search(name) and not (name == "MEAN" and layer.is_global_mean()):
            result.passed_over += 1
            continue
        with result.at([f"{number}, {shown(name)}"]):
            if name not in _OPERATORS:
                raise ConvlabError(f"convlab has no {name}")
            result.add(layer.values(name), label=_text(layer.output.name).partition(";")[0])


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _type_name(tensor: Any) -> str:
    return _names("TensorType").get(tensor.type, "unknown").lower()


def _zero_point(tensor: Any) -> int:
    points = tensor.quantization and tensor.quantization.zeroPoint
    return 0 if points is None or not len(points) else int(points[0])


class _Layer:
    def __init__(self, model: Any, graph: Any, operator: Any, result: Import) -> None:
        self._buffers, self._options, self._result = model.buffers, operator.builtinOptions, result
        self._tensors, self._operator = graph.tensors, operator

    @property
    def output(self) -> Any:
        return self._tensors[self._operator.outputs[0]]

    def _input(self, place: int) -> Any:
        inputs = self._operator.inputs
        return self._tensors[inputs[place]] if place < len(inputs) and inputs[place] >= 0 else None

    def _constant(self, tensor: Any) -> np.ndarray | None:
        data = self._buffers[tensor.buffer].data
        return None if data is None or not len(data) else np.asarray(data).view(_type_name(tensor))

    def is_global_mean(self) -> bool:
        axes, count = self._constant(self._input(1)), len(self._input(0).shape)
        return axes is not None and count > 3 and sorted(axes % count) == list(range(1, count - 1))

    def _per_axis(self, pattern: str, rank: int) -> list[int]:
        return [getattr(self._options, pattern.format(axis), 1) for axis in "DHW"[-rank:]]

    def values(self, name: str) -> dict[str, Any]:
        """Returns the fields and the settings of the operator's row."""
        op = _OPERATORS[name]
        x = self._input(2 if op == "conv_transpose" else 0)
        if x.shapeSignature is not None and min(x.shapeSignature[1:]) < 0:
            raise ConvlabError("the model leaves the size of its input open")
        batch, *size, channels = map(int, x.shape)
        fields = {"op": op, "batch": batch, "channels": channels, "size": size}
        weight = self._input(1) if "CONV" in name else None
        fields |= {"out_size": 1} if name == "MEAN" else self._window(name, size, channels, weight)
        return fields | {"layout": "channels_last"} | self._types(x, weight)

    def _window(self, name: str, size: list[int], channels: int, weight: Any) -> dict[str, Any]:
        options, rank = self._options, len(size)
        padding, stride = (
            _names("Padding")[options.padding].lower(),
            self._per_axis("stride{}", rank),
        )
        fused = _names("ActivationFunctionType").get(options.fusedActivationFunction)
        activation = next((own for own in ACTIVATIONS if ACTIVATIONS[own] == fused), None)
        if activation is None or (weight is None and activation != "none"):
            self._result.remark(f"The activation {fused} that is fused into {name} is left out.")
        fields: dict[str, Any] = {"stride": stride, "padding": padding}
        if weight is None:
            fields["kernel"] = options.filterHeight, options.filterWidth
            return fields | ({"count_pad": False} if name == "AVERAGE_POOL_2D" else {})
        shape, is_transposed = list(map(int, weight.shape)), "TRANSPOSE" in name
        out_channels = int(self.output.shape[-1])
        kernel, dilation = (
            shape[:3] if rank == 3 else shape[1:3],
            self._per_axis("dilation{}Factor", rank),
        )
        per_group = 1 if name == "DEPTHWISE_CONV_2D" else channels if is_transposed else shape[3]
        fields |= {"kernel": kernel, "dilation": dilation, "out_channels": out_channels}
        fields |= {
            "groups": channels // per_group,
            "bias": self._input(3 if is_transposed else 2) is not None,
        }
        fields |= {"activation": activation} if activation not in (None, "none") else {}
        if is_transposed:
            # The model states the output's size, and pads as the convolution from there to the input does.
            full = Case(
                "conv_transpose", size=size, kernel=kernel, stride=stride, dilation=dilation
            )
            axes = zip(full.axes, map(int, self.output.shape[1:-1]), strict=True)
            befores = [
                (a.size - out, padding_pair(padding, out, a.span, a.stride)[0]) for a, out in axes
            ]
            fields["padding"] = [(before, total - before) for total, before in befores]
        return fields

    def _types(self, x: Any, weight: Any) -> dict[str, Any]:
        x_type, weight_type = _type_name(x), _type_name(weight) if weight else "int8"
        types = (x_type, _type_name(self.output), weight_type)
        if not set(types) <= set(QUANTIZED_DTYPES):
            return {"dtype": self._result.dtype(*types[: 3 if weight else 2])}
        values = self._constant(weight) if weight else None
        scales = weight and weight.quantization and weight.quantization.scale
        zero_points = _zero_point(x), _zero_point(self.output), _zero_point(weight) if weight else 0
        largest = 255 if values is None else max(-int(values.min()), int(values.max()))
        return quantized_values(
            *types, zero_points, scales is not None and len(scales) > 1, largest
        )
