"""The text that bug reports carry: torch's cuDNN error, and XLA's HLO."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import convlab
from convlab import Case, ConvlabError
from convlab.formats import cudnn_error, hlo
from convlab.formats.imports import Import
from convlab.sweeps.presets import presets


def read(module, text):
    assert module.is_format(text)
    module.read(text, result := Import(module.NAME))
    return result


def only_row(module, text):
    result = read(module, text)
    assert result.problems == []
    (row,) = result.rows()
    return row


def edited(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


SNIPPET = """\
RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR
You can try to repro this exception using the following code snippet.

import torch
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = True
data = torch.randn([2, 8, 10, 12], dtype=torch.half, device='cuda', requires_grad=True)
net = torch.nn.Conv2d(8, 6, kernel_size=[3, 2], padding=[1, 0], stride=[2, 1], dilation=[1, 3], groups=2)
net = net.cuda().half()
out = net(data)
out.backward(torch.randn_like(out))

"""
BLOCK = """\
ConvolutionParams
    memory_format = Contiguous
    data_type = CUDNN_DATA_HALF
    padding = [1, 0, 0]
    stride = [2, 1, 0]
    dilation = [1, 3, 0]
    groups = 2
    deterministic = false
    allow_tf32 = true
input: TensorDescriptor 0x1
    type = CUDNN_DATA_HALF
    nbDims = 4
    dimA = 2, 8, 10, 12,
    strideA = 960, 120, 12, 1,
output: TensorDescriptor 0x2
    nbDims = 4
    dimA = 2, 6, 5, 9,
    strideA = 270, 45, 9, 1,
weight: FilterDescriptor 0x3
    tensor_format = CUDNN_TENSOR_NCHW
    nbDims = 4
    dimA = 6, 4, 3, 2,
Pointer addresses:
    input: 0x7f0000000100
    output: 0x7f0000000200
    weight: 0x7f0000000300
"""
ERROR = SNIPPET + BLOCK
LAYER = Case(
    "conv", batch=2, channels=8, out_channels=6, groups=2, size=(10, 12), kernel=(3, 2)
).replace(padding=(1, 0), stride=(2, 1), dilation=(1, 3))
NO_FORMAT = {"memory_format = Contiguous": ""}
NO_FORMATS = NO_FORMAT | {"tensor_format = CUDNN_TENSOR_NCHW": ""}


@pytest.mark.parametrize(
    "text",
    [
        ERROR,
        BLOCK,
        SNIPPET,
        ERROR.replace("\n", "\n[rank0]: 12:00:01 "),
        ERROR.replace("\n", "\n# "),
        ERROR.replace("\n", " \r\n"),
        " ".join(ERROR.split()),
        ERROR.replace("\n", "\x1b[0m\n\x1b[31m"),
        ERROR.partition("weight: Filter")[0],
        f"groups = 7\n{ERROR}stride = [4, 4]\ngroups = 9\n",
    ],
)
def test_a_cudnn_error_is_one_row_however_it_is_pasted(text):
    row = only_row(cudnn_error, text)
    assert (row.case, row.count, row.settings.dtype) == (LAYER, 1, "float16")
    assert (row.settings.layout, row.settings.direction) == ("channels_first", "forward")


@pytest.mark.parametrize(
    ("ending", "direction"),
    [
        ("Forward algorithm: 1", "forward"),
        ("Backward data algorithm: 1", "backward_data"),
        ("Backward filter algorithm: 3", "backward_weight"),
        ("grad_output: 0x7f0000000200\n    grad_input: 0x7f0000000100", "backward_data"),
        ("grad_weight: 000001F400000300\nBackward filter algorithm: 1", "backward_weight"),
    ],
)
def test_a_cudnn_error_gives_its_pass(ending, direction):
    result = read(cudnn_error, ERROR + ending)
    assert [row.settings.direction for row in result.rows()] == [direction]
    assert result.notes()[1:] == ()


def test_a_cudnn_error_without_its_pass_is_remarked_on():
    assert "does not name its pass" in read(cudnn_error, ERROR).notes()[1]


@pytest.mark.parametrize(
    ("text", "changes", "setting", "value"),
    [
        (BLOCK, {"HALF": "FLOAT"}, "dtype", "tf32"),
        (BLOCK, {"HALF": "FLOAT", "tf32 = true": "tf32 = false"}, "dtype", "float32"),
        (BLOCK, {"HALF": "DOUBLE"}, "dtype", "float64"),
        (BLOCK, {"HALF": "INT8"}, "dtype", "int8"),
        (ERROR, {"HALF": "BFLOAT16", "half": "unsupported"}, "dtype", "bfloat16"),
        (SNIPPET, {"half": "float"}, "dtype", "tf32"),
        (SNIPPET, {"half": "float", "tf32 = True": "tf32 = False"}, "dtype", "float32"),
        (BLOCK, {"Contiguous": "ChannelsLast"}, "layout", "channels_last"),
        (BLOCK, NO_FORMAT | {"NCHW": "NHWC"}, "layout", "channels_last"),
        (BLOCK, NO_FORMATS | {"960, 120, 12, 1": "960, 1, 96, 8"}, "layout", "channels_last"),
        (BLOCK, NO_FORMATS, "layout", "channels_first"),
        (
            SNIPPET,
            {"=True)": "=True).to(memory_format=torch.channels_last)"},
            "layout",
            "channels_last",
        ),
    ],
)
def test_a_cudnn_error_gives_its_type_and_layout(text, changes, setting, value):
    assert getattr(only_row(cudnn_error, edited(text, changes)).settings, setting) == value


def test_the_third_entries_count_in_three_dimensions():
    changes = {"10, 12,": "10, 12, 7,", "5, 9,": "5, 9, 3,", "4, 3, 2,": "4, 3, 2, 3,"}
    changes |= {"[2, 1, 0]": "[2, 1, 2]", "[1, 3, 0]": "[1, 3, 1]"}
    case = only_row(cudnn_error, edited(BLOCK, changes)).case
    assert (case.size, case.stride, case.even_padding) == ((10, 12, 7), (2, 1, 2), (1, 0, 0))


def test_a_log_of_several_cudnn_errors():
    other = edited(BLOCK, {"dimA = 2,": "dimA = 4,"}) + "Backward data algorithm: 1\n"
    cut = BLOCK.partition("weight: Filter")[0]
    result = read(cudnn_error, f"{cut}epoch 1\n{ERROR}{other}{ERROR}")
    rows = [(row.case.batch, row.settings.direction, row.count) for row in result.rows()]
    assert rows == [(2, "forward", 2), (4, "backward_data", 1)]
    assert result.problems == [
        "line 1: the error has no weight dimA: it may be cut short or wrapped"
    ]


@pytest.mark.parametrize(
    ("text", "changes", "cause"),
    [
        (BLOCK, {"2, 6, 5, 9": "2, 6, 5, 8"}, "output is (2, 6, 5, 8), but its parameters give"),
        (BLOCK, {"groups = 2": "groups = 1"}, "does not take the input's 8 channels"),
        (BLOCK, {"groups = 2": "groups = two"}, "groups must be whole numbers, not 'two'"),
        (BLOCK, {"[2, 1, 0]": "[2, 1, 2]"}, "stride [2, 1, 2] does not fit an input of shape"),
        (BLOCK, {"[2, 1, 0]": "[2]"}, "stride [2] does not fit"),
        (BLOCK, {"6, 4, 3, 2,": "6, 4, 3,"}, "need the same number of axes"),
        (BLOCK, {"padding = [1, 0, 0]": ""}, "the error has no padding"),
        (BLOCK, {"groups = 2": "groups = 2\nstride = [1, 1, 0]"}, "two errors are mixed"),
        (ERROR, {"[1, 0, 0]": "[2, 0, 0]"}, "the descriptors after it differ in padding"),
        (SNIPPET, {", stride=": ",\nstride="}, "cut short or wrapped"),
        (SNIPPET, {"data = torch.randn([": "data = torch.randn([["}, "the error has no input dimA"),
        (SNIPPET, {"half": "unsupported"}, "names no data type"),
        (SNIPPET, {"Conv2d(8,": "Conv2d(9,"}, "takes 9 channels, but its input has 8"),
    ],
)
def test_a_cudnn_error_that_cannot_be_read_names_the_cause(text, changes, cause):
    (problem,) = read(cudnn_error, edited(text, changes)).problems
    assert cause in problem


def xla_convolution(x, weight, groups, axes):
    """XLA's definition, in the order bf01_oi01->bf01. An axis is (stride, low, high, lhs, rhs)."""
    sizes = [
        ((n - 1) * lhs + 1 + low + high - (k - 1) * rhs - 1) // stride + 1
        for n, k, (stride, low, high, lhs, rhs) in zip(
            x.shape[2:], weight.shape[2:], axes, strict=True
        )
    ]
    assume(min(sizes) > 0)
    y = np.zeros((len(x), len(weight), *sizes))
    for out, tap in product(np.ndindex(*sizes), np.ndindex(*weight.shape[2:])):
        places = [
            divmod(o * stride + t * rhs - low, lhs)
            for o, t, (stride, low, _, lhs, rhs) in zip(out, tap, axes, strict=True)
        ]
        if all(0 <= at < n and not gap for (at, gap), n in zip(places, x.shape[2:], strict=True)):
            for feature, inner in np.ndindex(*weight.shape[:2]):
                source = feature // (len(weight) // groups) * weight.shape[1] + inner
                values = x[:, source, *(at for at, _ in places)]
                y[:, feature, *out] += values * weight[feature, inner, *tap]
    return y


def as_transposed_weight(weight, groups):
    """Mirrors a weight, and exchanges the input and output channels of each group."""
    kernel = weight.shape[2:]
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return np.flip(grouped.reshape(-1, len(weight) // groups, *kernel), range(2, weight.ndim))


@st.composite
def convolutions(draw):
    """Draws an instruction with any order of axes, its tensors, and XLA's result."""
    small, pad = st.integers(1, 3), st.integers(-2, 4)
    rank, groups, is_transposed = draw(small), draw(small), draw(st.booleans())
    stride, lhs = (st.just(1), small) if is_transposed else (small, st.just(1))
    axes = [draw(st.tuples(stride, pad, pad, lhs, small)) for _ in range(rank)]
    size, kernel = ([draw(st.integers(1, most)) for _ in axes] for most in (5, 3))
    inner, random = draw(small), np.random.default_rng(0)
    x = random.normal(size=(draw(small), groups * inner, *size))
    weight = random.normal(size=(groups * draw(small), inner, *kernel))
    y = xla_convolution(x, weight, groups, axes)
    shapes, labels = [], []
    for tensor, letters in ((x, "bf012"), (weight, "oi012"), (y, "bf012")):
        order = draw(st.permutations(range(rank + 2)))
        shapes.append(f"f64[{','.join(str(tensor.shape[axis]) for axis in order)}]")
        labels.append("".join(letters[axis] for axis in order))
    forms = {
        "size": "{5}",
        "stride": "{0}",
        "pad": "{1}_{2}",
        "lhs_dilate": "{3}",
        "rhs_dilate": "{4}",
    }
    window = " ".join(
        f"{name}=" + "x".join(form.format(*axis, k) for axis, k in zip(axes, kernel, strict=True))
        for name, form in forms.items()
    )
    text = (
        f"%y = {shapes[2]} convolution({shapes[0]} %x, {shapes[1]} %w), window={{{window}}}, "
        f"dim_labels={labels[0]}_{labels[1]}->{labels[2]}, feature_group_count={groups}"
    )
    return text, x, weight, y


@settings(max_examples=300)
@given(convolutions())
def test_an_hlo_row_computes_what_xla_defines(drawn):
    text, x, weight, y = drawn
    case = only_row(hlo, text).case
    if case.op == "conv_transpose":
        weight = as_transposed_weight(weight, case.groups)
    np.testing.assert_allclose(convlab.expected(case, x, weight), y, atol=1e-12)


X, W, Y = "f32[8,20,18,6]{3,2,1,0}", "f32[3,2,3,24]{3,2,1,0}", "f32[8,10,17,24]{3,2,1,0}"
WINDOW = (
    "window={size=3x2 stride=2x1 pad=0_1x0_0}, dim_labels=b01f_01io->b01f, feature_group_count=2"
)
LINE = f"%c = {Y} convolution({X} %a, {W} %b), {WINDOW}"
CONV = Case(
    "conv", batch=8, channels=6, out_channels=24, groups=2, size=(20, 18), kernel=(3, 2)
).replace(stride=(2, 1), padding=((0, 1), (0, 0)))


def custom_call(target, result, operands, config="{}"):
    return (
        f"W0000 conv_algorithm_picker.cc:1] Conv: ({result}, u8[0]{{0}}) custom-call({operands}), "
        f'{WINDOW}, custom_call_target="__cudnn$conv{target}", backend_config={config} is slow'
    )


def fused(config, more=""):
    return custom_call("BiasActivationForward", Y, f"{X}, {W}, f32[24]{{0}}{more}", config)


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"ROOT {LINE}\r\n}}",
        LINE.replace("{3,2,1,0}", ""),
        LINE.replace("{3,2,1,0}", "{3,2,1,0:T(8,128)S(1)}"),
        LINE.replace(", ", ",\n    "),
        LINE.replace(" %b", " /*index=1*/%b"),
        f'{LINE}, metadata={{op_name="conv[ batch_group_count=4, feature_group_count=1 }}"}}',
        f'{LINE}, metadata={{op_name="cut sho',
        f"a.1 = {X} parameter(0)\nb-2 = {W} parameter(1)\nc = {Y} convolution(a.1, b-2), {WINDOW}",
        f"%a = f32[1] parameter(0)\n}}\n%a = {X} copy(%p)\n%c = {Y} convolution(%a, {W} %b), {WINDOW}",
    ],
)
def test_an_hlo_convolution_is_read_however_it_is_printed(text):
    row = only_row(hlo, text)
    assert (row.case, row.label, row.settings.dtype) == (CONV, "c", "float32")
    assert (row.settings.layout, row.settings.direction) == ("channels_last", "forward")


@pytest.mark.parametrize(
    ("target", "result", "operands", "direction"),
    [
        ("Forward", Y, f"{X}, {W}", "forward"),
        ("BackwardInput", X, f"{Y}, {W}", "backward_data"),
        ("BackwardFilter", W, f"{X} %x, {Y} %dy", "backward_weight"),
    ],
)
def test_a_cudnn_call_gives_the_forward_case_and_its_direction(target, result, operands, direction):
    row = only_row(hlo, custom_call(target, result, operands))
    assert (row.case, row.settings.direction) == (CONV, direction)


@pytest.mark.parametrize(
    ("config", "activation"),
    [
        ('{"cudnn_conv_backend_config":{"activation_mode":"kRelu","conv_result_scale":1}}', "relu"),
        ('{"activation_mode":"kRelu6"}', "relu6"),
        ('{"activation_mode":"kNone"}', "none"),
        (r'"{\"activationMode\":\"2\",\"convResultScale\":1}"', "relu"),
    ],
)
def test_a_fused_cudnn_call_gives_its_bias_and_activation(config, activation):
    assert only_row(hlo, fused(config)).case == CONV.replace(bias=True, activation=activation)


@pytest.mark.parametrize(
    ("changes", "layout", "dtype", "remark"),
    [
        ({"6]{3,2,1,0}": "6]{2,1,3,0}"}, "channels_first", "float32", ""),
        ({"[8,20,18,6]": "[8,6,20,18]", "=b01f": "=bf01"}, "channels_first", "float32", ""),
        (
            {"[8,20,18,6]{3,2,1": "[8,6,20,18]{1,3,2", "=b01f": "=bf01"},
            "channels_last",
            "float32",
            "",
        ),
        ({"f32": "bf16"}, "channels_last", "bfloat16", ""),
        ({"f32": "f8e4m3fn"}, "channels_last", "float8_e4m3fn", "convlab has no"),
        ({"f32": "f16", "= f16": "= f32"}, "channels_last", "float16", ""),
        ({"0_0}": "0_0 rhs_reversal=1x1}"}, "channels_last", "float32", "mirrors the weight"),
    ],
)
def test_hlo_gives_the_layout_in_memory_and_the_type(changes, layout, dtype, remark):
    result = read(hlo, edited(LINE, changes))
    (row,) = result.rows()
    assert (row.case, row.settings.layout, row.settings.dtype) == (CONV, layout, dtype)
    assert len(result.remarks) == bool(remark) and remark in "".join(result.remarks)


def test_a_dilated_input_gives_the_padding_that_a_framework_would_write():
    window = "window={size=3 pad=1_2 lhs_dilate=2}, dim_labels=bf0_oi0->bf0"
    row = only_row(hlo, f"f32[1,1,10] convolution(f32[1,1,5], f32[1,1,3]), {window}")
    assert row.case == Case(
        "conv_transpose", size=5, kernel=3, stride=2, padding=1, output_padding=1
    )


def test_a_module_counts_its_convolutions_and_names_its_pooling():
    pool = f"%p = {Y} reduce-window(%c, %zero), window={{size=1x1x1x1}}"
    other = f'%q = {Y} custom-call(%p), custom_call_target="__cublas$gemm"'
    result = read(hlo, f"HloModule m\n\n{LINE}\n{pool}\n{other}\n{LINE}")
    assert [row.count for row in result.rows()] == [2]
    assert result.notes() == (
        "Read 1 distinct row from XLA's HLO, and passed over 3 other lines.",
        "Passed over reduce-window: pooling is not read from HLO.",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{LINE}, batch_group_count=2", "batch_group_count=2, and convlab groups only channels"),
        (edited(LINE, {"0_0}": "0_0 lhs_dilate=1x2}"}), "both lhs_dilate and a stride"),
        (edited(LINE, {f"{X} ": ""}), "the shape of its operand 'a' is not given"),
        (f"%a = {X} copy(%p) HloModule next " + edited(LINE, {f"{X} ": ""}), "operand 'a' is not"),
        (edited(LINE, {"[8,20": "[<=8,20"}), "a size that is not a fixed number"),
        (edited(LINE, {"10,17": "10,16"}), "an output of (8, 24, 10, 17)"),
        (edited(LINE, {"count=2": "count=3"}), "takes 9 input channels with feature_group_count=3"),
        (edited(LINE, {"size=3x2": "size=3x3"}), "kernel is (3, 2), but its window is (3, 3)"),
        (edited(LINE, {"stride=2x1": "stride=2"}), "stride is '2', and needs the form 1x1"),
        (edited(LINE, {"stride=": "skip="}), "the unknown field 'skip'"),
        (edited(LINE, {"01io": "01ii"}), "does not name each weight axis once"),
        (edited(LINE, {"=b01f": "=b01f?"}), "split into vectors"),
        (edited(LINE, {"20,18,6": "20,6"}), "its input has shape (8, 20, 6), but 4 dim_labels"),
        ("f32[2,4] convolution(f32[2,3], f32[3,4]), dim_labels=bf_io->bf", "a matrix product"),
        (LINE.partition(", dim_labels")[0], "it has no dim_labels"),
        (LINE.partition(" %b")[0], "cut short in its operands"),
        (LINE.partition(" %b")[2], "not part of a whole convolution"),
        (fused("{}").partition(", custom_call_target")[0], "no custom_call_target"),
        (fused('{"activation_mode":"kRe'), "no whole backend_config"),
        (fused('{"activation_mode":"kElu"}'), "convlab has no activation 'kElu'"),
        (fused('{"conv_result_scale":0.5}'), "scales its result by 0.5"),
        (fused('{"side_input_scale":0.5}', f", {Y}"), "scales its side input by 0.5"),
        (custom_call("ForwardGraph", Y, f"{X}, {W}"), "does not read the custom call"),
        (custom_call("Forward", Y, X), "it has 1 operand, and needs 2"),
        ("%0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, f]", "this is StableHLO"),
    ],
)
def test_hlo_that_cannot_be_read_names_the_cause(text, cause):
    result = read(hlo, f"{LINE}\n{text}")
    (problem,) = result.problems
    assert problem.startswith("line 2: ") and cause in problem
    assert [(row.case, row.count) for row in result.rows()] == [(CONV, 1)]


@pytest.mark.parametrize(
    ("module", "text"), [(cudnn_error, BLOCK), (hlo, LINE), (hlo, fused('{"activation_mode":"2"}'))]
)
def test_text_cut_anywhere_gives_the_same_case_or_a_message(module, text):
    whole = only_row(module, text).case
    for end in range(len(text)):
        module.read(text[:end], result := Import(module.NAME))
        try:
            assert [row.case for row in result.rows()] == [whole], text[:end]
        except ConvlabError as error:
            assert str(error)


@pytest.mark.parametrize("module", [cudnn_error, hlo])
def test_other_formats_are_not_taken_for_these(module):
    others = [
        *presets().values(),
        'op = conv; size = 8; kernel = 3; label = "ConvolutionParams dim_labels= convolution("',
        "MIOpenDriver conv -n 1 -c 1 -H 4 -W 4 -k 1",
        "onednn_verbose,exec,cpu,convolution,jit,forward_inference,src_f32:,,,mb1_ic1oc1_iw4kw2,1",
        "--conv ic1oc1iw4kw2",
        LINE if module is cudnn_error else ERROR,
    ]
    assert not any(map(module.is_format, others))


@pytest.mark.parametrize("module", [cudnn_error, hlo])
@pytest.mark.parametrize(
    "piece",
    ["a", " ", "(", "(f32[1]", "a.", "f32[", "1, ", "dimB = 1", "/*", '"', "{", ", a={}", "\n"],
)
def test_a_long_unfinished_tail_leaves_the_row_before_it(module, piece):
    whole = BLOCK if module is cudnn_error else LINE
    result = read(module, f"{whole}\nf32[1] convolution({piece * (20_000 // len(piece))})")
    assert result.rows() == (only_row(module, whole),)
