"""Writes a case as a LiteRT model. It needs the `litert` extra."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convlab.formats.code import ExportError, activation_for, writer_for
from convlab.problem.case import Case
from convlab.problem.geometry import padding_pair
from convlab.problem.quantization import Quantization

ACTIVATIONS = {"none": "NONE", "relu": "RELU", "relu6": "RELU6"}
IDENTIFIER = b"TFL3"


class Model(NamedTuple):
    data: bytes
    operators: list[str]
    input_shape: tuple[int, ...]


def schema() -> Any:
    from ai_edge_litert import schema_py_generated

    return schema_py_generated


class _Builder:
    """A chain of operators on channels-last tensors. A 1-D case gets a height of 1."""

    def __init__(self, case: Case, arrays: dict[str, Any], quant: Quantization | None) -> None:
        self.case, self.arrays, self.quant, self.schema = case, arrays, quant, schema()
        self.tensors: list[Any] = []
        self.buffers, self.operators, self.names = [self.schema.BufferT()], list[Any](), list[str]()
        self.shape = (case.batch, *self.spatial(case.size), case.channels)
        self.of_x = (quant.x_scale, quant.x_zero_point) if quant else None
        self.last = self._tensor(self.shape, arrays["x"].dtype, self.of_x)

    def spatial(self, values: Any, neutral: Any = 1) -> tuple[Any, ...]:
        return (neutral, *values) if self.case.rank == 1 else tuple(values)

    def _tensor(self, shape: Any, dtype: Any, scaling: Any, axis: int = 0) -> int:
        tensor = self.schema.TensorT()
        tensor.shape, tensor.type = list(shape), getattr(self.schema.TensorType, dtype.name.upper())
        if scaling:
            tensor.quantization = parameters = self.schema.QuantizationParametersT()
            parameters.scale = np.array(scaling[0], np.float32, ndmin=1)
            parameters.zeroPoint = np.full(len(parameters.scale), scaling[1], np.int64)
            parameters.quantizedDimension = axis
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, array: Any, scaling: Any = None, axis: int = 0) -> int:
        number, buffer = (
            self._tensor(array.shape, array.dtype, scaling, axis),
            self.schema.BufferT(),
        )
        buffer.data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        self.tensors[number].buffer = len(self.buffers)
        self.buffers.append(buffer)
        return number

    def add(
        self, name: str, inputs: list[int], shape: Any, scaling: Any, kind: str, **options: Any
    ) -> None:
        """Adds an operator, whose options are a `kind` of the schema."""
        operator = self.schema.OperatorT()
        operator.opcodeIndex, operator.inputs = len(self.operators), inputs
        self.last = self._tensor(shape, self.arrays["x"].dtype, scaling)
        operator.outputs = [self.last]
        operator.builtinOptionsType = getattr(self.schema.BuiltinOptions, kind)
        operator.builtinOptions = getattr(self.schema, f"{kind}T")()
        vars(operator.builtinOptions).update(options)
        self.operators.append(operator)
        self.names.append(name)

    def finish(self, name: str, inputs: list[int], kind: str, **options: Any) -> None:
        """Adds the operator that gives the output."""
        case, quant = self.case, self.quant
        fused = getattr(
            self.schema.ActivationFunctionType, activation_for(ACTIVATIONS, case, "LiteRT")
        )
        steps = dict(
            zip(
                "DHW"[-max(case.rank, 2) :],
                self.spatial([a.stride for a in case.axes]),
                strict=True,
            )
        )
        options |= {f"stride{axis}": step for axis, step in steps.items()}
        shape = (case.batch, *self.spatial(case.output_size), case.out_channels)
        scaling = quant and (quant.out_scale, quant.out_zero_point)
        self.add(name, inputs, shape, scaling, kind, fusedActivationFunction=fused, **options)

    def padding(
        self, pairs: list[tuple[int, int]], may_pad: bool = True, lowest: bool = False
    ) -> int:
        """Returns the operator's own padding, after adding a padding operator if that cannot say it."""
        case = self.case
        same = [padding_pair("same", a.size, a.span, a.stride) for a in case.axes]
        if not any(map(any, pairs)):
            return self.schema.Padding.VALID
        if (
            pairs == same
            and case.pad_mode == "zeros"
            and not (case.operator.averages and case.count_pad)
        ):
            return self.schema.Padding.SAME
        if not may_pad or min(map(min, pairs)) < 0 or case.pad_mode not in ("zeros", "reflect"):
            raise ExportError("LiteRT cannot express this padding")
        sides = np.array([(0, 0), *self.spatial(pairs, (0, 0)), (0, 0)], np.int32)
        inputs, shape = [self.last, self.constant(sides)], self.shape + sides.sum(1)
        if case.pad_mode == "reflect":
            self.add("MIRROR_PAD", inputs, shape, self.of_x, "MirrorPadOptions")
        elif lowest:
            dtype = self.arrays["x"].dtype
            value = np.array([np.iinfo(dtype).min if self.quant else -np.inf], dtype)
            self.add(
                "PADV2",
                [*inputs, self.constant(value, self.of_x)],
                shape,
                self.of_x,
                "PadV2Options",
            )
        else:
            self.add("PAD", inputs, shape, self.of_x, "PadOptions")
        return self.schema.Padding.VALID

    def weight_and_bias(self, weight: Any, axis: int, is_per_channel: bool) -> list[int]:
        quant, kind = self.quant, np.int32 if self.quant else np.float32
        bias = self.arrays.get("bias", np.zeros(self.case.out_channels, kind))
        if not quant:
            return [self.constant(weight), self.constant(bias)]
        scale = quant.weight_scale if is_per_channel else quant.weight_scale[:1]
        of_weight = self.constant(
            weight, (scale, quant.weight_zero_point), axis if len(scale) > 1 else 0
        )
        return [of_weight, self.constant(bias, (scale * np.float32(quant.x_scale), 0))]

    def serialized(self) -> bytes:
        import flatbuffers

        model, graph = self.schema.ModelT(), self.schema.SubGraphT()
        graph.tensors, graph.operators = self.tensors, self.operators
        graph.inputs, graph.outputs = [0], [self.last]
        model.version, model.subgraphs, model.buffers, model.operatorCodes = (
            3,
            [graph],
            self.buffers,
            [],
        )
        for name in self.names:
            model.operatorCodes.append(code := self.schema.OperatorCodeT())
            code.builtinCode = getattr(self.schema.BuiltinOperator, name)
            code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        builder = flatbuffers.Builder(4096 + sum(array.nbytes for array in self.arrays.values()))
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output())


def _channels_last(weight: Any, case: Case) -> Any:
    return np.moveaxis(weight[:, :, None] if case.rank == 1 else weight, 1, -1)


def _conv(builder: _Builder, case: Case, is_per_channel: bool) -> None:
    weight, padding = (
        _channels_last(builder.arrays["weight"], case),
        builder.padding(list(case.padding)),
    )
    dilations = zip("DHW"[-max(case.rank, 2) :], builder.spatial(case.dilation), strict=True)
    options = {f"dilation{axis}Factor": step for axis, step in dilations} | {"padding": padding}
    name, kind, axis = "CONV_2D", "Conv2DOptions", 0
    if case.rank == 3:
        if builder.quant or case.groups > 1:
            raise ExportError("LiteRT's 3-D convolution is float32, without groups")
        name, kind, weight = "CONV_3D", "Conv3DOptions", np.moveaxis(weight, 0, -1)
    elif case.groups == case.channels > 1:
        name, kind, axis, weight = (
            "DEPTHWISE_CONV_2D",
            "DepthwiseConv2DOptions",
            3,
            weight.swapaxes(0, 3),
        )
        options["depthMultiplier"] = case.out_channels // case.channels
    builder.finish(
        name,
        [builder.last, *builder.weight_and_bias(weight, axis, is_per_channel)],
        kind,
        **options,
    )


def _conv_transpose(builder: _Builder, case: Case, is_per_channel: bool) -> None:
    if case.rank == 3 or case.groups > 1 or max(case.dilation) > 1:
        raise ExportError(
            "LiteRT's transposed convolution has no groups, dilation or third axis here"
        )
    # The model states the output's size. The padding is that of the convolution from there to the input.
    ways = {
        "VALID": all(
            a.before == 0 and (a.size - a.kernel) // a.stride + 1 == a.out for a in case.axes
        )
    }
    ways["SAME"] = all(
        -(-a.size // a.stride) == a.out
        and a.before == padding_pair("same", a.size, a.span, a.stride)[0]
        for a in case.axes
    )
    if not (way := next(filter(ways.get, ways), None)):
        raise ExportError("LiteRT cannot express this padding")
    weight = _channels_last(builder.arrays["weight"].swapaxes(0, 1), case)
    shape = np.array((case.batch, *builder.spatial(case.output_size), case.out_channels), np.int32)
    weight, bias = builder.weight_and_bias(weight, 0, is_per_channel)
    inputs = [builder.constant(shape), weight, builder.last, bias]
    builder.finish(
        "TRANSPOSE_CONV",
        inputs,
        "TransposeConvOptions",
        padding=getattr(builder.schema.Padding, way),
    )


def _pool(builder: _Builder, case: Case, is_per_channel: bool) -> None:
    if (
        case.rank == 3
        or max(case.dilation) > 1
        or case.indices
        or any(a.adaptive for a in case.axes)
    ):
        raise ExportError("LiteRT's pooling has no third axis, dilation, indices or uneven windows")
    if builder.quant and builder.quant.out_zero_point != builder.quant.x_zero_point:
        raise ExportError("LiteRT's pooling keeps its input's zero point")
    is_maximum, hangs = case.operator.selects_largest, any(a.overhang > 0 for a in case.axes)
    pairs = [(a.before, max(a.after, a.overrun)) for a in case.axes]
    if case.ceil and (
        (hangs and not is_maximum and case.count_pad)
        or any(a.overhang <= -a.stride for a in case.axes)
    ):
        raise ExportError("LiteRT has no ceil")
    padding = builder.padding(pairs, is_maximum or case.count_pad, lowest=is_maximum)
    height, width = builder.spatial([axis.kernel for axis in case.axes])
    name = "MAX_POOL_2D" if is_maximum else "AVERAGE_POOL_2D"
    builder.finish(
        name,
        [builder.last],
        "Pool2DOptions",
        padding=padding,
        filterHeight=height,
        filterWidth=width,
    )


_WRITERS: dict[str, Callable[[_Builder, Case, bool], None]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    **dict.fromkeys(("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"), _pool),
}


def model(
    case: Case, arrays: dict[str, Any], quant: Quantization | None, is_per_channel: bool
) -> Model:
    """Returns a model whose one input is x. `arrays` have convlab's order of axes."""
    if case.channel_scale or case.residual:
        raise ExportError("LiteRT's convolution has no scale or residual")
    write, builder = writer_for(_WRITERS, case, "LiteRT"), _Builder(case, arrays, quant)
    write(builder, case, is_per_channel)
    return Model(builder.serialized(), builder.names, builder.shape)
