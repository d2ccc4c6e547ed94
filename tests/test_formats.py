import os
import re

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import cli
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from strategies import cases, runs, tensors_for
from torch import nn

import convlab
from convlab import ConvlabError
from convlab.formats.code import ExportError
from convlab.formats.exports import EXPORTS
from convlab.formats.keras import weight_order
from convlab.formats.onnx_model import node_fields
from convlab.problem.row import Row
from convlab.problem.settings import INTEGER_SETTINGS, OPTIONAL_SETTINGS, SETTING_CHOICES
from convlab.sweeps.sources import from_text, resolve

os.environ["KERAS_BACKEND"] = "torch"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

CORPUS = {
    "benchdnn/conv/shapes_resnet_50": 20,
    "benchdnn/conv/shapes_mobilenet": 11,
    "benchdnn/conv/shapes_mobilenet_dw": 9,
    "benchdnn/conv/shapes_3d": 21,
    "benchdnn/conv/shapes_dilated": 42,
    "benchdnn/conv/shapes_1d": 31,
    "benchdnn/deconv/shapes_2d": 60,
    "benchdnn/pool/shapes_2d": 81,
    "benchdnn/pool/shapes_basic": 32,
    "benchdnn/pool/test_pool_ci": 96,
    "miopen/Alexnet_v1_FP32_BS4.txt": 5,
    "miopen/Inception3_v1_FP16_BS128.txt": 43,
    "miopen/Mobilenet_v1_FP32_BS64.txt": 21,
    "miopen/Resnet50_v1.5_FP32_BS128.txt": 20,
    "miopen/SSD_v1_FP16_BS128.txt": 24,
    "verbose/torch_cpu.txt": 17,
}


@pytest.mark.parametrize(("name", "distinct"), CORPUS.items())
def test_the_corpus_is_read_whole_with_the_sizes_that_it_states(name, distinct, shared):
    path = shared / "corpus" / name
    sweep = resolve(path)
    assert len({row.case.replace(bias=False) for row in sweep.rows()}) == distinct
    assert not [note for note in sweep.notes if note.startswith("Not read")]
    driver = {"deconv": "--deconv", "conv": "--conv", "pool": "--pool"}.get(path.parent.name)
    for line in path.read_text().splitlines():
        stated = re.findall(r"o([dhw])(\d+)", line.partition('n"')[0])
        if stated and not line.startswith("#") and "create" not in line:
            size = convlab.cases(f"{driver} {line}" if driver else line)[0].case.output_size
            assert all(size["dhw".index(axis) - 3] == int(out) for axis, out in stated), line
    assert convlab.cases(convlab.link(path)) == convlab.cases(path)


SWEEP_OF_LINE = {
    "x: ./MIOpenDriver convfp16 -n 8 -c 16 -H 30 -W 40 -k 32 -u 2 -p 1 -q 1 -F 4 -I NHWC -f NHWC -O NHWC -t 1": (
        "op=conv; batch=8; channels=16; out_channels=32; size=(30,40); kernel=3; "
        "stride=(2,1); padding=1; dtype=float16; layout=channels_last; direction=backward_weight"
    ),
    "MIOpenDriver pool -M 0 --input 8x16x30x40,19200x1x640x16 -v 2 -m avg -F 0": (
        "op=avg_pool; batch=8; channels=16; size=(30,40); kernel=3; stride=(2,1); "
        "count_pad=false; layout=channels_last; direction=[forward,backward_data]"
    ),
    "MIOpenDriver.exe conv -n 1 -H 8 -W 8 -u 2 -v 2 -z same -F 1": (
        "op=conv; channels=3; out_channels=32; size=(8,8); kernel=3; stride=2"
    ),
    "MIOpenDriver conv -n 1 -_ 3 -! 4 -# 2 -% 1 -m trans -F 1": (
        "op=conv_transpose; channels=3; out_channels=32; size=(4,32,32); kernel=3; "
        "stride=(2,1,1); output_padding=(1,0,0)"
    ),
    "ic1oc1ih56oh28kh1sh2": (
        "op=conv; batch=2; size=(56,56); kernel=1; stride=2; padding=((0,-1),(0,-1)); bias=true"
    ),
    "--pool --mb=3 --alg=MAX, \\\n avg_np ic4iw9kw3dw1": (
        "op=[max_pool,avg_pool]; batch=3; channels=4; size=9; kernel=3; dilation=2; count_pad=false"
    ),
    "dnnl_verbose,1.5,exec,cpu,pooling_v2,jit,backward_data,src_bf16::blocked:acdb:f0,,"
    "alg:pooling_max,mb1ic2_ih4oh2kh2sh2ph0_iw4ow2kw2sw2pw0,0.1": (
        "op=max_pool; channels=2; size=(4,4); kernel=2; stride=2; dtype=bfloat16; "
        "layout=channels_last; direction=backward_data"
    ),
}


@pytest.mark.parametrize(("text", "same"), SWEEP_OF_LINE.items(), ids=range(7))
def test_lines_are_read_as_their_tools_read_them(text, same):
    assert [row.text for row in convlab.cases(text)] == [row.text for row in convlab.cases(same)]


def test_an_import_accounts_for_every_line():
    good = "MIOpenDriver convfp8 -n 1 -F 1"
    bad = "MIOpenDriver conv -m nope\nMIOpenDriver conv -H 1"
    sweep = from_text(f"{good}\nnoise\nMIOpenDriver bnorm -n 1\n{good}\n{bad}")
    assert [(row.count, row.settings.dtype) for row in sweep.rows()] == [(2, "float8")]
    assert sweep.unread.count == 2
    words = [
        "passed over 2 other lines",
        "no 'float8'",
        "line 5: --mode must be one of conv, trans, not 'nope'",
        "line 6: kernel 3",
    ]
    assert all(word in note for word, note in zip(words, sweep.notes, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [("--batch=/etc/hostname", "names a file"), ("ic8oc8ih8oh16kh4sh2ph1", "looks transposed")],
)
def test_includes_and_ambiguous_descriptors_are_refused(text, message):
    with pytest.raises(ConvlabError, match=message):
        convlab.cases(text)


def exported(form, row):
    try:
        return EXPORTS[form][1](row)
    except ExportError:
        assume(False)


def built(form, case):
    exec(exported(form, Row(case)), names := {})
    return names


@pytest.mark.parametrize("form", ["miopen", "benchdnn"])
@settings(max_examples=300)
@given(
    runs(),
    st.sampled_from(["float32", "tf32", "bfloat16"]),
    st.sampled_from(["channels_first", "channels_last"]),
    st.fixed_dictionaries(
        {},
        optional={
            n: st.sampled_from([one for one in SETTING_CHOICES[n] if "int" not in one])
            for n in OPTIONAL_SETTINGS
            if n not in INTEGER_SETTINGS
        },
    ),
)
def test_export_then_import_gives_the_same_run(form, run, dtype, layout, more):
    row = Row.of(run[0].fields() | {"direction": run[1], "dtype": dtype, "layout": layout} | more)
    text = exported(form, row)
    assert [back.text for back in convlab.cases(text)] == [row.text]
    if "First pad" not in text and "Crop the" not in text and row.case.rank > 1:
        # Without the comment, the line by itself is the same operation.
        bare = convlab.cases(text.splitlines()[-1])[0].case
        case = row.case.linear_part.replace(channel_scale=False)
        tensors = tensors_for(case)
        np.testing.assert_allclose(
            convlab.expected(bare.linear_part, **tensors),
            convlab.expected(case, **tensors),
            atol=1e-9,
        )


@settings(max_examples=300)
@given(cases())
def test_the_pytorch_export_runs(case):
    tensors = tensors_for(case)
    got = built("pytorch", case)["kernel"](**{name: torch.tensor(t) for name, t in tensors.items()})
    assert convlab.compare(case, got, **tensors).passed


@settings(max_examples=200)
@given(cases())
def test_the_keras_export_runs(case):
    tensors = {name: t.astype("float32") for name, t in tensors_for(case).items()}
    given = tensors | {
        n: np.moveaxis(t, 1, -1) for n, t in tensors.items() if n in ("x", "residual")
    }
    if case.operator.has_weight:
        given["weight"] = tensors["weight"].transpose(weight_order(case))
    got = built("keras", case)["kernel"](**given)
    assert convlab.compare(case, got.movedim(-1, 1), **tensors).passed


@settings(max_examples=300)
@given(cases())
def test_the_onnx_export_runs_and_reads_back(case):
    model = built("onnx", case)["model"]
    assert [row.case for row in convlab.cases(model)] == [case]
    # ONNX Runtime refuses these, though the format allows them.
    assume(case.operator.has_weight or all(max(a.before, a.after) < a.kernel for a in case.axes))
    assume(case.op != "conv_transpose" or all(map(int.__lt__, case.output_padding, case.stride)))
    tensors = {name: t.astype("float32") for name, t in tensors_for(case).items()}
    want = convlab.expected(case, **tensors)
    assume(np.isfinite(want).all())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    tensors["offset"] = tensors.get("bias")
    feed = {i.name: tensors[i.name].reshape(i.shape) for i in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, feed)[0], want, atol=1e-4)


def test_onnx_cannot_export_a_transposed_convolution_that_keeps_only_added_zeros():
    with pytest.raises(ExportError, match="cannot crop away the whole output"):
        EXPORTS["onnx"][1](
            Row(convlab.Case(op="conv_transpose", size=1, kernel=1, padding=((1, -1),)))
        )


def test_an_onnx_model_with_symbolic_sizes_and_external_weights(tmp_path):
    weight = TensorProto(
        name="w", dims=[4, 3, 3, 3], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    weight.external_data.add(key="location", value="absent.bin")
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    nodes = [
        helper.make_node("MaxPool", ["x"], ["a"], "pool", **window),
        helper.make_node("Conv", ["a", "w"], ["b"], "conv", auto_pad="SAME_LOWER", strides=[2, 2]),
        helper.make_node("MaxRoiPool", ["b", "b"], ["y"], "roi", pooled_shape=[1, 1]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, "H", 7])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "g", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    (path := tmp_path / "model").write_bytes(model.SerializeToString())
    assert "--sizes H=N" in cli("cases", path).stderr
    with pytest.warns(UserWarning, match="node 3, 'roi': convlab has no MaxRoiPool"):
        _, conv = convlab.cases(path, sizes={"H": 5})
    assert conv.label == "conv"
    assert (conv.case.input_shape, conv.case.padding) == ((1, 3, 3, 4), ((1, 1), (1, 0)))


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.reduce = nn.Conv2d(channels, width, 1, bias=False)
        self.expand = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.middle = nn.Conv2d(width, width, 3, stride, 1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.shortcut = nn.Identity()
        if channels != 4 * width:
            self.shortcut = nn.Conv2d(channels, 4 * width, 1, stride, bias=False)

    def forward(self, x):
        y = self.norm(self.middle(self.reduce(x).relu()).relu())
        return (self.expand(y) + self.shortcut(x)).relu()


def resnet50():
    layers, channels = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for place in range(count):
            layers.append(Bottleneck(channels, width, 2 if place == 0 and width > 64 else 1))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))


def test_a_traced_resnet_its_onnx_export_and_the_preset_agree(tmp_path):
    model, x = resnet50(), torch.ones(1, 3, 224, 224)
    traced = convlab.trace(model, x)
    assert model.training and model[2].norm.num_batches_tracked == 0
    assert traced[2].label == "2.reduce"
    torch.onnx.export(model.eval(), (x,), path := tmp_path / "resnet.onnx", dynamo=False)
    sweeps = (traced, path, "resnet-50")
    counts = [{row.case: row.count for row in convlab.cases(sweep)} for sweep in sweeps]
    assert counts[0] == counts[1] == counts[2]


def test_functional_calls_are_traced():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Conv1d(2, 4, 4, padding="same", padding_mode="reflect")

        def forward(self, x):
            y, _ = nn.functional.max_pool1d(self.layer(x), 2, return_indices=True)
            return torch.conv_transpose1d(y[0], torch.ones(4, 3, 2), groups=2)

    assert [row.text for row in convlab.trace(Net(), torch.ones(1, 2, 9))] == [
        (
            "op = conv; channels = 2; size = 9; kernel = 4; padding = ((1, 2),); "
            "out_channels = 4; bias = true; pad_mode = reflect"
        ),
        "op = max_pool; channels = 4; size = 9; kernel = 2; stride = 2; indices = true",
        "op = conv_transpose; channels = 4; size = 4; kernel = 2; out_channels = 6; groups = 2",
    ]


MIOPEN_WORDS = "MIOpenDriver conv pool -n -H -u -z -m -W --input same trans 0 1 -1 2x3 1x1x1x1,1"
ONEDNN_WORDS = """--deconv --pool --dt= --mb=x --match=( --dir=a ic1oc1 ih3kh1 iw2kw9sw0 oh0 _n"a
    ic1ih1kh1 ic1oc1ih1kh1sh2 \\ # onednn_verbose,exec,cpu,pooling, ,,, src_f32:::a"""
WORDS = [*MIOPEN_WORDS.split(), *ONEDNN_WORDS.split(), "\n", "# In convlab: size = 2\n"]


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(WORDS), max_size=9),
    st.sampled_from(["", "MIOpenDriver conv ", "MIOpenDriver pool ", "ic1oc1ih3kh1 "]),
)
def test_any_log_gives_rows_or_one_message(words, start):
    try:
        assert convlab.cases(start + " ".join(words))
    except ConvlabError as error:
        assert str(error)


def test_an_onnx_weight_with_too_few_axes_is_refused():
    with pytest.raises(ConvlabError, match=r"its weight has shape \(3,\), and needs 4 axes"):
        node_fields("ConvTranspose", {"kernel_shape": [2, 2]}, (1, 3, 4, 4), (3,))
