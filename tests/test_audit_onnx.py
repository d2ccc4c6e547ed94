"""Audits of ONNX models: by themselves, quantized, and in half precision."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16

import convlab

X = np.random.default_rng(0).normal(size=(1, 8, 10, 10)).astype(np.float32)


def network(gain=1):
    rng = np.random.default_rng(1)
    weights = {"w1": rng.normal(size=(8, 8, 3, 3)) / 8, "w2": gain * rng.normal(size=(8, 8, 1, 1))}
    weights["w3"] = rng.normal(size=(8, 5)) / gain
    steps = [
        ("Conv", ["x", "w1"], "conv1", {}),
        ("Relu", ["conv1"], "relu", {}),
        ("Conv", ["relu", "w2"], "conv2", {}),
        ("Add", ["conv2", "relu"], "add", {}),
        ("MaxPool", ["add"], "pool", {"kernel_shape": [8, 8]}),
        ("Flatten", ["pool"], "flat", {}),
        ("MatMul", ["flat", "w3"], "y", {}),
    ]
    graph = helper.make_graph(
        [
            helper.make_node(op, given, [name], f"{name}_node", **more)
            for op, given, name, more in steps
        ],
        "network",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, 5))],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def output_of(model):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def quantized(tmp_path, form, reduce_range):
    batches = iter([{"x": X}])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    path, options = tmp_path / "q.onnx", {"activation_type": QuantType.QUInt8}
    quantize_static(network(), path, reader, form, reduce_range=reduce_range, **options)
    return onnx.load(path)


def test_a_float_model_is_held_against_float64():
    found = convlab.audit(network(), X)
    kinds = ["conv", "relu", "conv", "add", "max_pool", "linear"]
    assert [layer.kind for layer in found.layers] == kinds and found.passed
    assert [bool(layer.verdict) for layer in found.layers] == [
        k not in ("relu", "add") for k in kinds
    ]
    assert all(1e-9 < layer.drift < 1e-6 for layer in found.layers)


@pytest.mark.parametrize("form", QuantFormat)
def test_a_quantized_model_is_held_against_its_original(form, tmp_path):
    model = quantized(tmp_path, form, reduce_range=True)
    found, exact = convlab.audit(model, X, against=network()), output_of(network())
    moved = np.linalg.norm(output_of(model) - exact) / np.linalg.norm(exact)
    assert found.error == pytest.approx(moved, rel=1e-3) and found.undisturbed_difference == 0
    assert [layer.verdict in ("exact", "rounding") for layer in found.layers].count(True) == 4
    # The Relu that the quantizer drops belongs to the convolution, and is no error of it.
    assert found.passed and all(1e-3 < layer.local_error < 0.05 for layer in found.layers)
    assert abs(found.layers[0].headroom) < 0.01
    with pytest.raises(convlab.ConvlabError, match="give its float original"):
        convlab.audit(model, X)


def test_saturating_pairs_are_wrong_where_the_runtime_has_them(tmp_path):
    model, unfused = quantized(tmp_path, QuantFormat.QDQ, False), onnxruntime.SessionOptions()
    unfused.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (want,) = onnxruntime.InferenceSession(model.SerializeToString(), unfused).run(None, {"x": X})
    saturates = abs(output_of(model) - want).max() > 0.05 * abs(want).max()
    found = convlab.audit(model, X, against=network())
    assert found.passed != saturates and (found.passed or found.blame == "y_node")


def test_an_overflow_is_found_in_a_converted_model_and_by_simulation():
    original = network(gain=10_000)
    half = convert_float_to_float16(network(gain=10_000), keep_io_types=True, max_finite_val=65504)
    for found in (
        convlab.audit(half, X, against=original),
        convlab.audit(original, X, dtype="float16"),
    ):
        assert found.blame == "conv2_node" and found.blamed.headroom < 0 and not found.passed


def test_what_could_read_a_file_or_run_code_is_refused():
    external, custom = network(), network()
    onnx.external_data_helper.set_external_data(external.graph.initializer[0], "weights.bin")
    custom.graph.node[1].domain = "mine"
    custom.opset_import.append(helper.make_opsetid("mine", 1))
    for model, message in ((external, "in another file"), (custom, "code of its own")):
        with pytest.raises(convlab.ConvlabError, match=message):
            convlab.audit(model, X)
    with pytest.raises(convlab.ConvlabError, match="takes x as 1×8×10×10, not 8×10×10"):
        convlab.audit(network(), X[0])
    with pytest.raises(convlab.ConvlabError, match=r"takes 1 input \(x\), and was given 0"):
        convlab.audit(network())


def test_a_cast_that_the_runtime_skips_is_no_imprecision():
    half = convert_float_to_float16(network(), keep_io_types=True)
    verdicts = {layer.verdict for layer in convlab.audit(half, X, against=network()).layers}
    assert verdicts <= {None, "exact", "rounding"}
