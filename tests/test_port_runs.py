"""Every layer that Port can write is run in its framework: it fails, or computes, as Port says."""

import os
import warnings
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from strategies import cases, tensors_for
from torch import nn

import convlab
from convlab import Case, ConvlabError
from convlab.formats.keras import ACTIVATIONS
from convlab.porting.accepted import RULES, broken_rule
from convlab.porting.layer import Layer
from convlab.porting.solve import layers_for
from convlab.porting.stack import FRAMEWORKS
from convlab.porting.translate import read_back, translations
from convlab.porting.weights import keras_weight
from convlab.problem.operator import OPERATORS

os.environ["KERAS_BACKEND"] = "torch"
onnxruntime.set_default_logger_severity(4)
PORTED = tuple(op for op in OPERATORS if op != "winograd_output")


def run_pytorch(text, tensors, _):
    layer = eval(text, {"nn": nn})
    layer.load_state_dict({name: torch.tensor(t) for name, t in tensors.items() if name != "x"})
    return layer(torch.tensor(tensors["x"])).detach().numpy()


def run_keras(text, tensors, case):
    import keras

    layer, x = eval(text, vars(keras.layers)), np.moveaxis(tensors["x"], 1, -1)
    layer.build(x.shape)
    if "weight" in tensors:
        code = keras_weight(case, "Depthwise" in text)
        weight = eval(code.to_keras, {"weight": tensors["weight"]})
        assert weight.shape == code.shape
        assert np.array_equal(eval(code.from_keras, {"weight": weight}), tensors["weight"])
        layer.set_weights([weight, *([tensors["bias"]] if "bias" in tensors else [])])
    y = layer(x).detach().numpy()
    return np.moveaxis(y, -1, 1) if y.ndim > 2 else y.reshape(*y.shape, *[1] * case.rank)


def run_onnx(text, tensors, case):
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, t.shape)
        for name, t in tensors.items()
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * (case.rank + 2))
    graph = helper.make_graph([eval(text, {"helper": helper})], "layer", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    onnx.checker.check_model(model)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, tensors)[0]


def really(target, text, case):
    """Returns a layer's result in its framework, or None if it raises or gives nothing, and its inputs."""
    tensors = {name: t.astype("float32") for name, t in tensors_for(case).items()}
    run = {"pytorch": run_pytorch, "keras": run_keras, "onnx": run_onnx}[target]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = run(text, tensors, case)
    except AssertionError:
        raise
    except Exception:
        return None, tensors
    return result if result.size else None, tensors


def agrees(result, case, tensors):
    want = convlab.expected(case, **tensors)
    # A maximum over padding alone is -inf, for which a library may give its lowest number.
    return result.shape == want.shape and np.allclose(
        result.clip(min=-1e30), want.clip(min=-1e30), atol=1e-4
    )


def source(case, padding=None):
    return Layer(
        "text", "", case.fields() | {"indices": False} | ({"padding": padding} if padding else {})
    )


def unfused(case):
    """Port leaves the scale and the residual out of a layer, and says so."""
    return case.replace(channel_scale=False, residual=False)


def check(layer, target):
    for found in translations(layer, target):
        case = unfused(layer.case())
        result, tensors = really(target, found.text, case)
        if found.outcome == "fails":
            assert result is None, found
        elif found.outcome != "unreliable" and found.layer:
            assert result is not None and agrees(result, found.layer.case(), tensors), found
            has_activation = target == "keras" and case.activation in ACTIVATIONS
            plain = case if has_activation else case.replace(activation="none")
            assert found.outcome == "differs" or agrees(result, plain, tensors), found
        if found.differs_at:
            other = unfused(layer.case(size=found.differs_at, activation="none"))
            assert differs(other, found.layer.case(size=found.differs_at, activation="none")), found
        if found.outcome == "differs" and found.layer:
            assert differs(case.replace(activation="none"), found.layer.case(activation="none")), (
                found
            )


def differs(a, b):
    """Says whether two cases give different results on some of a few inputs."""
    tensors = tensors_for(a)
    units = np.eye(tensors["x"][0, 0].size).reshape(-1, 1, *a.size) * np.ones(
        (1, a.channels, *[1] * a.rank)
    )
    pair = [convlab.expected(c.replace(batch=len(units)), **tensors | {"x": units}) for c in (a, b)]
    return pair[0].shape != pair[1].shape or not np.allclose(*pair)


@pytest.mark.parametrize("target", FRAMEWORKS)
@settings(max_examples=500)
@given(cases(PORTED, largest=8), st.sampled_from([None, None, "same", "valid"]))
@example(Case(op="conv", channels=4, groups=4, out_channels=8, size=(7, 7), kernel=3), "same")
@example(Case(op="conv_transpose", channels=3, size=(8, 8), kernel=1, stride=2), None)
def test_a_translation_does_what_port_says(target, case, padding):
    layer = source(case, None if case.out_size else padding)
    with suppress(ConvlabError):
        layer.case()
        check(layer, target)


@pytest.mark.parametrize("target", FRAMEWORKS)
@settings(max_examples=120)
@given(cases(("conv", "conv_transpose", "max_pool", "avg_pool"), largest=7), st.integers(-1, 2))
def test_a_solved_layer_runs_and_has_the_wanted_size(target, case, more):
    wanted = tuple(max(size + more, 1) for size in case.output_size)
    for text in layers_for(source(case), target, wanted):
        result, _ = really(target, text, unfused(case))
        assert result is not None and result.shape[2:] == wanted, text


NODE = 'helper.make_node("{}", {}, ["y"], {})'.format
REFUSED = [
    ("pytorch", "conv", 'nn.Conv2d(1, 1, 3, stride=2, padding="same", bias=False)'),
    ("pytorch", "max_pool", 'nn.MaxPool2d(3, padding="same")'),
    ("pytorch", "max_pool", "nn.MaxPool2d(3, 2, 2)"),
    ("pytorch", "avg_pool3", "nn.AvgPool3d(9, padding=1)"),
    ("pytorch", "max_pool", "nn.MaxPool2d(3, padding=-1)"),
    ("keras", "conv", "Conv2D(1, 3, strides=2, dilation_rate=2, use_bias=False)"),
    (
        "keras",
        "conv_transpose",
        "Conv2DTranspose(1, 3, dilation_rate=2, output_padding=1, use_bias=False)",
    ),
    ("keras", "conv", 'Conv2D(1, 3, padding="causal", use_bias=False)'),
    ("onnx", "conv", NODE("Conv", ["x", "weight"], "pads=[-1, 0, 0, 0]")),
    ("onnx", "max_pool", NODE("MaxPool", ["x"], "kernel_shape=[3, 3], pads=[3, 0, 0, 0]")),
    (
        "onnx",
        "conv_transpose",
        NODE("ConvTranspose", ["x", "weight"], "dilations=[2, 2], output_padding=[1, 1]"),
    ),
    ("onnx", "conv", NODE("Conv", ["x", "weight"], 'dilations=[2, 2], auto_pad="SAME_UPPER"')),
]


def test_each_refusal_of_the_table_is_real():
    met = []
    for target, op, text in REFUSED:
        case = Case(op=op.removesuffix("3"), size=(8,) * (2 + op.endswith("3")), kernel=3)
        found = read_back(text, target, case)
        assert found.outcome == "fails" and really(target, text, case)[0] is None, text
        met.append(broken_rule(found.layer))
    assert met == [rule for rule in RULES if rule.always_fails]
