"""Port reads layers as they stand in source code. The frameworks themselves say what is right."""

import os

import numpy as np
import pytest
import torch
from helpers import cli
from torch import nn
from torch.nn import functional as F
from view_helpers import visible_text

import convlab
from convlab import Case, ConvlabError
from convlab.porting.weights import keras_weight
from convlab.views.port_source import PortParams

os.environ["KERAS_BACKEND"] = "torch"


def layers_of(text, size="", values=""):
    return PortParams(layer=text, input=size, values=values).stack().layers


def case_of(text, size="", values=""):
    (layer,) = layers_of(text, size, values)
    return layer.case()


def words(view, layer, **params):
    return visible_text(convlab.view(view, layer=layer, **params))


@pytest.mark.parametrize(
    "layer",
    [
        'Conv2D(4, (3, 2), 2, "same", activation="relu")',
        "Convolution2D(6, 3, dilation_rate=2, groups=3)",
        'Conv2DTranspose(2, 3, 2, "same")',
        'Conv2DTranspose(2, 4, 3, "same", output_padding=1)',
        "Convolution2DTranspose(2, 1, strides=2)",
        'DepthwiseConv2D(3, padding="same", depth_multiplier=2)',
        'SeparableConv2D(5, 3, strides=2, padding="same", depth_multiplier=2)',
        'MaxPool2D(3, 2, "same")',
        'AvgPool2D(3, 2, "same")',
        "AveragePooling2D(2)",
        "GlobalMaxPool2D(keepdims=True)",
    ],
)
def test_a_keras_layer_is_read_as_keras_runs_it(layer):
    import keras

    x = np.random.default_rng(0).normal(size=(1, 8, 7, 3)).astype("float32")
    real = eval(layer, vars(keras.layers))
    got, weights, want = real(x).detach().movedim(-1, 1), real.get_weights(), np.moveaxis(x, -1, 1)
    for step in layers_of(layer, "(None, 8, 7, 3)"):
        case, tensors = step.case(), {"x": want}
        if case.operator.has_weight:
            code = keras_weight(case, step.is_keras_depthwise).from_keras
            tensors["weight"] = eval(code, {"weight": weights.pop(0)})
            tensors |= {"bias": weights.pop(0)} if case.bias else {}
        want = convlab.expected(case, **tensors)
    assert not weights and got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-5)


class Calls(nn.Module):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def forward(self, x):
        found = eval(self.text, {"nn": nn, "F": F, "torch": torch, "x": x, "w": WEIGHT})
        return found(x) if callable(found) else found


WEIGHT = torch.ones(6, 1, 3, 2)


@pytest.mark.parametrize(
    "layer",
    [
        "nn.Conv2d(3, 6, (3, 2), 2, 1, 1, 3)",
        "torch.nn.Conv2d(3, 4, 5, padding=5//2, bias=False,)",
        "nn.ConvTranspose2d(3, 2, 3, 2, 1, 1)",
        "nn.MaxPool2d(3, ceil_mode=True)",
        "nn.AvgPool2d(3, 2, 1, True, False)",
        "nn.AdaptiveAvgPool2d((None, 3))",
        "F.max_pool2d(x, 2)",
        "F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)",
        "F.conv2d(x, w, None, 2, groups=3)",
    ],
)
def test_a_pytorch_layer_is_read_as_it_traces(layer):
    (traced,) = convlab.trace(Calls(layer), torch.ones(2, 3, 8, 7))
    assert case_of(layer, "2x3x8x7", "w=6x1x3x2") == traced.case


STEM = Case(op="conv", channels=3, out_channels=64, size=(224, 224), kernel=7, stride=2, bias=True)
KERAS_STEM = "Conv2D(64, 7, strides=2{})".format


@pytest.mark.parametrize(
    ("text", "size", "changes"),
    [
        ("        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3)", "224x224", {"padding": 3}),
        ("nn.Conv2d(3, 64, 7, 2, 3),  # the stem", "1x16x224x224", {"padding": 3}),
        ("nn.Conv2d(3, 64,\r\n  kernel_size=7, stride=2)", "(None, 224, 224, 3)", {}),
        ("K = 7\nnn.Conv2d(3, 64, K, 2, K // 2)", "torch.Size([1, 3, 224, 224])", {"padding": 3}),
        (f"x = layers.{KERAS_STEM('')}(x)", "(None, 224, 224, 3)", {}),
        (f"model.add({KERAS_STEM(', input_shape=(224, 224, 3)')})", "", {}),
        (f"x = Input((224, 224, 3))\ny = tf.keras.layers.{KERAS_STEM('')}(x)", "", {}),
        (KERAS_STEM(", activation=tf.nn.relu"), "224x224", {"activation": "relu"}),
        (KERAS_STEM(", activation=“linear”, name=f'{n}_conv'"), "224x224", {}),
        ("Convolution2D(64, 7, 7, subsample=(2, 2), border_mode='valid')", "224x224", {}),
        ('helper.make_node("Conv", ["x", "W", "B"], ["y"], strides=[2, 2])', "224x224", {}),
        ("convfp16 -n 1 -c 3 -H 224 -W 224 -k 64 -y 7 -x 7 -u 2 -v 2 -F 1", "", {"bias": False}),
    ],
)
def test_a_layer_is_read_as_it_stands(text, size, changes):
    assert case_of(text, size, "W=64x3x7x7") == STEM.replace(**changes)


def test_unknown_names_are_asked_for():
    text = "nn.Conv2d(self.planes, 8, 3, stride=stride, padding=pads[0])"
    assert PortParams(layer=text).source().names({}) == ["self.planes", "stride", "pads[0]"]
    with pytest.raises(ConvlabError, match=r"does not give stride and pads\[0\]"):
        case_of(text, values="self.planes=4")
    case = case_of(text, values="self.planes=4; stride=2x1; pads[0]=1")
    assert (case.channels, case.stride, case.padding) == (4, (2, 1), ((1, 1), (1, 1)))


def test_each_onnx_node_has_its_own_weight():
    text = 'make_node("Conv", ["x", "a.w"], ["y"])\nmake_node("Conv", ["y", "b.w"], ["z"])'
    layers = layers_of(text, "9x9", "a.w=4x3x3x3; b.w=2x4x5x5")
    assert [layer.case().output_shape for layer in layers] == [(1, 4, 7, 7), (1, 2, 3, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nn.Conv2d(3, 8, 3, strides=2)", "Conv2d has no argument strides. Did you mean stride"),
        ("nn.Conv2d(3, 8, 3", "the bracket after Conv2d is never closed"),
        ("nn.Conv2d(3, 8)", "Conv2d needs kernel_size"),
        ("nn.Conv2d(3, 8, 3, **options)", r"gets \*\*options"),
        ("nn.Conv2d(3, 8, 9**9**9)", "kernel_size=.* cannot be worked out"),
        ("ReLU()\nConv2D(8, 3, padding='full')", "line 2, Conv2D: padding must be one of"),
        ("nn.Covn2d(3, 8, 3)", "Did you mean Conv2d"),
        ("Conv2D(8, 3)\nlayers.MaxPoling2D()", "line 2, .* Did you mean MaxPooling2D"),
        ("Conv2D(8, 3)\nlayers.Conv2d(16, 3)", "Did you mean Conv2D"),
        ("nn.Conv2d(3, 8, 3, padding='SAME')", "not 'SAME'"),
        ("s = 1\ns *= 2\nnn.Conv2d(3, 8, 3, s)", "does not give s"),
        ("s = 1\nif down: s = 2\nnn.Conv2d(3, 8, 3, s)", "does not give s"),
        ("def f(s=1):\n  if down:\n    s = 2\n  nn.Conv2d(3, 8, 3, s)", "does not give s"),
        ("x = conv2d_bn(x, 192, 1, 7)", "conv2d_bn is no convolution or pooling layer"),
    ],
)
def test_a_message_names_the_part_at_fault(text, message):
    with pytest.raises(ConvlabError, match=message):
        case_of(text)


def test_nothing_is_executed(tmp_path):
    with pytest.raises(ConvlabError, match="does not give open"):
        case_of(f"nn.Conv2d(3, 8, open('{tmp_path}/made', 'w').write('abc'))")
    assert not list(tmp_path.iterdir())


MODEL = nn.Sequential(
    nn.Conv2d(3, 8, 7, 2, 3, bias=False),
    nn.BatchNorm2d(8),
    nn.MaxPool2d(3, 2, 1),
    nn.ZeroPad2d((0, 1, 2, 0)),
    nn.Conv2d(8, 8, 3, padding="same", groups=8, padding_mode="zeros"),
    nn.Upsample(scale_factor=2),
    nn.ConvTranspose2d(8, 4, 3, 2, 1, 1),
    nn.AdaptiveAvgPool2d(1),
)


def test_a_printed_module_gives_the_cases_that_it_runs():
    traced = [row.case for row in convlab.trace(MODEL, torch.ones(1, 3, 33, 40))]
    assert [layer.case() for layer in layers_of(str(MODEL), "33x40")] == traced
    with pytest.warns(UserWarning):
        by_sizes = convlab.cases(str(MODEL), sizes={"height": 33, "width": 40})
        by_line = convlab.cases(f"input: 1x3x33x40\n{MODEL}")
    assert [row.case for row in by_sizes] == [row.case for row in by_line] == traced
    assert [row.label for row in by_line] == ["0", "2", "4", "6", "7"]


NETWORK = """
class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.shortcut = nn.Sequential(nn.Conv2d(4, 4, 1, 2), nn.BatchNorm2d(4))
        self.last = nn.Conv2d(1, 2, 3)
        self.conv1 = nn.Conv2d(3, 4, 5)
        self.conv2 = nn.Conv2d(4, 4, 3, 2, 1)
        self.shuffle = nn.PixelShuffle(2)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(F.pad(x, (0, 3)))), (2, 2))
        identity = x
        x = self.conv2(x)
        identity = self.shortcut(identity)
        x = F.interpolate(F.relu(x + identity), scale_factor=2)
        return self.last(self.shuffle(x))
"""


def test_a_module_with_its_forward_gives_the_cases_that_it_runs():
    exec(NETWORK, names := {"nn": nn, "F": F})
    traced = convlab.trace(names["Network"](), torch.ones(1, 3, 32, 32))
    assert [layer.case() for layer in layers_of(NETWORK, "32x32")] == [row.case for row in traced]


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("y = Conv2D(8, 1, 2)(x)\ns = Conv2D(8, 1, 2)(x)\nz = MaxPool2D()(y)", [56, 56, 28]),
        ("Input((9,))\nDense(49)\nReshape((56, 56, 1))\nConv2DTranspose(8, 2, 2)", [56]),
        ("Sequential([Conv2D(int(n), 1, 2), Conv2D(int(n), 1, 2)])", [56, 28]),
        (
            "B(\n(a): Conv2d(4, 4, 1, 2)\n(downsample): Sequential(\n(0): Conv2d(4, 4, 1, 2)))",
            [56, 56],
        ),
    ],
)
def test_a_layer_gets_the_input_that_the_source_gives_it(text, inputs):
    layers = layers_of(text, "" if "Reshape" in text else "56x56", "n=4")
    assert [layer.case().size[0] for layer in layers] == inputs


def test_a_printed_module_asks_for_its_input(tmp_path):
    (file := tmp_path / "model.txt").write_text(str(MODEL))
    assert "--sizes height=N,width=N" in cli("cases", file).stderr
    assert cli("cases", file, "--sizes", "height=32,width=32").returncode == 0


def test_repeated_blocks_of_a_printed_module_are_repeated():
    printed = str(nn.ModuleList(nn.Conv1d(2, 2, 3) for _ in range(3)))
    assert [layer.case().output_size for layer in layers_of(printed, "9")] == [(7,), (5,), (3,)]


@pytest.mark.parametrize(
    ("layer", "size", "sentences"),
    [
        ("", "", ["the same shape, but other values"]),
        ("nn.AvgPool2d(3, 2, 1, ceil_mode=True)", "", ["an output of 4×4, not 5×5"]),
        ("DepthwiseConv2D(3)", "8x8x32", ["DepthwiseConv2D has 3×3×32×1. From Keras:"]),
        ("nn.Conv2d(3, 8, 3, stride=2, dilation=2)", "", ["a stride or a dilation, but not both"]),
        ("nn.MaxPool2d(2, dilation=2)", "", ["fails : MaxPooling2D has no argument dilation_rate"]),
        ("nn.ConvTranspose2d(4, 8, 3, groups=2)", "", ["Conv2DTranspose has no argument groups"]),
        ("nn.ConvTranspose2d(3, 8, 1, stride=2)", "", ["an output of 16×16, not 15×15"]),
        ('nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")', "", ["no single layer of ONNX"]),
        ('Conv2D(8, 3, 2, "same")', "", ['takes padding="same" only at stride 1']),
        ('Conv2D(8, 4, padding="same")', "", ['nn.Conv2d(3, 8, 4, padding="same") is right']),
        ("MIOpenDriver conv -n 1 -F 2", "", ["asks for backward_data", "the forward layer"]),
        (
            "Conv(weight=[8, 4, 3, 3])",
            "1x3x8x8",
            ["4 input channels, so those replace the input's 3"],
        ),
        ("SeparableConv2D(16, 3)", "", ["This is the depthwise one alone"]),
        ("[nn.Conv2d(8, 8, 3) for _ in range(3)]", "", ["each layer counts once"]),
        ("x = concatenate([x, y])\nConv2D(8, 3)(x)", "", ["does not follow concatenate"]),
        ("AvgPool2d(kernel_size=3, stride=2, padding=1)", "", ["does not show ceil_mode"]),
        ("GlobalAveragePooling2D()", "", ["to 1×3.", "keep them, as 1×3×1×1"]),
    ],
)
def test_pitfalls(layer, size, sentences):
    text = words("pitfalls", layer, input=size)
    assert all(sentence in text for sentence in sentences), text


@pytest.mark.parametrize(
    ("layer", "output", "said", "unsaid"),
    [
        ("nn.MaxPool2d(3, 2)", "5", "PyTorch No padding argument", "padding=2"),
        ("nn.MaxPool2d(3, 2)", "4", 'MaxPooling2D(3, strides=2, padding="same")', "padding=2"),
        ("nn.MaxPool2d((3, 2), 2, ceil_mode=True)", "5x9", "width 8 → 9", "None"),
        ("nn.Conv2d(3, 8, 301)", "", "does not fit its input yet", "No padding argument"),
        ("nn.ConvTranspose2d(3, 8, 3)", "12", "(0, -2) 0 extends the output at the end", "crops"),
    ],
)
def test_solve(layer, output, said, unsaid):
    text = words("solve", layer, output=output)
    assert said in text and unsaid not in text, text
