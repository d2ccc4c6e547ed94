"""Quantized lines and models keep their types and zero points."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

import convlab
from convlab.formats import tflite_writer
from convlab.formats.exports import EXPORTS
from convlab.judge.integers.values import draw, filled
from convlab.sweeps.sources import from_bytes

SHAPE = "ic4oc4iw8kw3"
LOG = (
    "onednn_verbose,exec,cpu,convolution,jit,forward_inference,src_u8::blocked:acb:f0 wei_s8::blocked:abc:f0 "
    "dst_s8::blocked:acb:f0,{},alg:convolution_direct,mb1_ic4oc4_iw8kw3,0.1"
)
NAMES = ("dtype", "out_dtype", "zero_point", "out_zero_point", "weight_scales")


@pytest.mark.parametrize(
    ("line", "want"),
    [
        ("MIOpenDriver convint8 -n 1 -F 1", ("int8", "int32", 0, "auto", "per_channel")),
        (f"--conv --dt=u8:s8:u8 {SHAPE}", ("uint8", "auto", 0, 0, "per_tensor")),
        (
            f"--conv --cfg=s8s8s32 --attr-zero-points=src:3_wei:0 {SHAPE}",
            ("int8", "int32", 3, 0, "per_tensor"),
        ),
        (
            "--conv --dt=u8:s8:s8 --attr-zero-points=src:common:2+dst:common:-1* "
            f"--attr-scales=src:common:0.5+wei:per_oc {SHAPE}",
            ("uint8", "int8", 2, -1, "per_channel"),
        ),
        (
            f"--conv --dt=s8 --attr-zero-points=src:per_dim_1 --attr-oscale=per_oc:2.25 {SHAPE}",
            ("int8", "auto", "auto", 0, "per_channel"),
        ),
        (
            LOG.format("attr-scales:wei:1:f32 attr-zero-points:src0:0:167+dst:0:s32"),
            ("uint8", "int8", 167, "auto", "per_channel"),
        ),
        (LOG.format("attr-scales:src0:0+wei:0"), ("uint8", "int8", 0, 0, "per_tensor")),
    ],
)
def test_a_line_keeps_its_types_and_zero_points(line, want):
    (row,) = convlab.cases(line)
    assert tuple(getattr(row.settings, name) for name in NAMES) == want


def test_exported_lines_read_back_as_the_same_rows():
    for row in convlab.cases("edge-cases-int8")[::5]:
        (back,) = convlab.cases(EXPORTS["benchdnn"][1](row))
        assert (back.case, back.settings) == (row.case, row.settings)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    rng, node = np.random.default_rng(0), helper.make_node
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], pads=[1] * 4),
        node("Relu", ["c"], ["r"]),
        node("Conv", ["r", "w2"], ["c2"], pads=[1] * 4),
        node("Add", ["c2", "c2"], ["sum"]),
        node("AveragePool", ["sum"], ["y"], kernel_shape=[2, 2]),
    ]
    shapes = {"w": (16, 16, 3, 3), "w2": (16, 16, 3, 3), "b": (16,)}
    weights = [
        numpy_helper.from_array(rng.uniform(-1, 1, s).astype("f"), n) for n, s in shapes.items()
    ]
    x, y = (helper.make_tensor_value_info(n, 1, s) for n, s in (("x", [1, 16, 9, 9]), ("y", None)))
    model = helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], weights),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=9,
    )
    onnx.save(model, path := tmp_path_factory.mktemp("models") / "float.onnx")
    return path, {"x": rng.uniform(-1, 1, (1, 16, 9, 9)).astype("f")}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation_type": QuantType.QUInt8, "per_channel": True, "reduce_range": True},
        {"quant_format": QuantFormat.QOperator},
        {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
        {
            "quant_format": QuantFormat.QOperator,
            "activation_type": QuantType.QUInt8,
            "weight_type": QuantType.QUInt8,
        },
    ],
)
def test_a_quantized_model_fails_exactly_if_onnx_runtime_computes_it_wrongly(
    network, options, tmp_path
):
    source, feed = network

    class Samples(CalibrationDataReader):
        waiting = iter([feed])

        def get_next(self):
            return next(self.waiting, None)

    quantize_static(source, path := tmp_path / "quantized.onnx", Samples(), **options)
    real, got = (onnxruntime.InferenceSession(one).run(None, feed)[0] for one in (source, path))
    results = convlab.run(path, backend="onnxruntime")
    assert [row.op for row in results] == [
        "conv",
        "conv",
        "avg_pool",
    ] and "unsupported" not in results.counts
    assert results.passed == (np.linalg.norm(got - real) < 0.05 * np.linalg.norm(real))
    stored = {one.name: numpy_helper.to_array(one) for one in onnx.load(path).graph.initializer}
    first = convlab.cases(path)[0].settings
    assert (first.dtype, first.zero_point) == (
        stored["x_zero_point"].dtype.name,
        stored["x_zero_point"],
    )
    assert first.weight_bits == (7 if options.get("reduce_range") else 8)
    assert (first.weight_scales == "per_channel") == bool(options.get("per_channel"))


@pytest.mark.parametrize(
    "fields",
    [
        "op = conv; channels = 4; out_channels = 6; groups = 2; kernel = (3, 2); "
        "stride = (2, 1); dilation = (1, 2); padding = same; bias = true; activation = relu6",
        "op = conv; channels = 3; out_channels = 6; groups = 3; kernel = 3; bias = true",
        "op = conv_transpose; channels = 3; out_channels = 2; kernel = 3; stride = 2; padding = same; bias = true",
        "op = avg_pool; channels = 2; kernel = (2, 3); padding = same; count_pad = false",
        "op = max_pool; kernel = 2; stride = 2",
    ],
)
def test_a_litert_model_is_read_as_the_row_that_litert_runs_it_as(fields):
    pytest.importorskip("ai_edge_litert")
    (row,) = convlab.cases(f"{fields}; size = (7, 8); dtype = int8; zero_point = 9")
    assert convlab.run(row, backend="litert_reference").passed
    data = tflite_writer.model(
        row.case, *draw(row.case, row.settings, filled(row.case, "uniform")), True
    ).data
    (back,) = from_bytes(data, "model.tflite").rows()
    assert (back.case, back.settings.dtype, back.settings.zero_point) == (row.case, "int8", 9)
    for length in (9, 40, len(data) // 2):
        with pytest.raises(convlab.ConvlabError, match="damaged or cut short"):
            from_bytes(data[:length], "model.tflite")


def test_a_node_between_16_bit_pairs_is_not_checked_as_float32():
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["a", "scale", "zero"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c"], kernel_shape=[2]),
        helper.make_node("QuantizeLinear", ["c", "scale", "zero"], ["y"]),
    ]
    constants = {"scale": np.float32(1), "zero": np.int16(0)}
    graph = helper.make_graph(
        nodes,
        "pool",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (1, 1, 4))],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    (row,) = convlab.cases(helper.make_model(graph))
    assert row.settings.dtype == "int16"
