"""ONNX models with branches, functions, custom operators, and nodes that do not fit."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlab import ConvlabError
from convlab.formats import onnx_model
from convlab.formats.imports import Import
from convlab.formats.onnx_model import node_fields

INPUTS = "float[1,3,8,8] x, float[4,3,3,3] w, bool c"
POOL = "MaxPool <kernel_shape = [2, 2]>"
CEIL_POOL = "MaxPool <kernel_shape = [2, 2], strides = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1>"


def model(body, inputs=INPUTS, stored="", functions="", opset=20, output="float[] y"):
    """Builds a model from ONNX's own text syntax."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "custom" : 1, "local" : 1]>'
    stored = f"<{stored}>" if stored else ""
    return onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({output}) {stored} {{ {body} }} {functions}"
    )


def function(signature, body, opset):
    imports = f'["" : {opset}, "local" : 1, "custom" : 2]'
    return f'<domain: "local", opset_import: {imports}> {signature} {{ {body} }}'


def branches(first, second, stored=""):
    return (
        f"If (c) <then_branch = a () => (float[] o) {stored} {{ {first} }}, "
        f"else_branch = b () => (float[] o) {stored} {{ {second} }}>"
    )


def read(proto, **sizes):
    onnx_model.read(proto.SerializeToString(), result := Import(onnx_model.NAME, "node"), sizes)
    return result


def layers(proto, **sizes):
    """Returns each row's operator and input shape, from an import that read every layer."""
    result = read(proto, **sizes)
    assert result.problems == []
    return [(row.case.op, row.case.input_shape) for row in result.rows()]


def test_branches_that_reuse_names_keep_their_own_shapes():
    first, second = (f"k = Identity ({w}) t = Conv (x, k) o = {POOL} (t)" for w in "wv")
    proto = model(f"y = {branches(first, second)}", f"{INPUTS}, float[6,3,5,5] v")
    assert [(row.case.input_shape, row.case.kernel) for row in read(proto).rows()] == [
        ((1, 3, 8, 8), (3, 3)),
        ((1, 4, 6, 6), (2, 2)),
        ((1, 3, 8, 8), (5, 5)),
        ((1, 6, 4, 4), (2, 2)),
    ]


def test_a_name_is_reused_in_nested_branches_and_after_them():
    inner = branches(f"t = Conv (x, w) o = {POOL} (t)", f"t = Relu (x) o = {POOL} (t)")
    outer = branches(f"o = {inner}", "o = Relu (x)")
    proto = model(f"b = {outer} t = Concat <axis = 1> (x, x) y = {POOL} (t)")
    pools = [shape for op, shape in layers(proto) if op == "max_pool"]
    assert pools == [(1, 4, 6, 6), (1, 3, 8, 8), (1, 6, 8, 8)]


def test_a_loop_input_hides_the_outer_tensor_of_its_name():
    body = (
        "b (int64 i, bool go, float[1,4,6,6] x) => (bool more, float[] o) "
        f"{{ more = Identity (go) p = {POOL} (x) o = Relu (x) }}"
    )
    proto = model(f"t = Conv (x, w) y = Loop (n, c, t) <body = {body}>", f"{INPUTS}, int64 n")
    assert layers(proto) == [("conv", (1, 3, 8, 8)), ("max_pool", (1, 4, 6, 6))]


def test_each_branch_has_its_own_constants():
    mean = "axes = Constant <value_ints = {}> () o = ReduceMean (x, axes)"
    proto = model(f"y = {branches(mean.format([1, 2]), mean.format([-1, -2]))}")
    (row,) = read(proto).rows()
    assert (row.case.op, row.count) == ("adaptive_avg_pool", 1)


def test_the_last_window_rule_of_a_branch_reaches_the_layers_after_it():
    pool = f"o = {CEIL_POOL} (x)"
    assert layers(model(f"t = {branches(pool, pool)} y = Conv (t, w)"))[-1] == (
        "conv",
        (1, 3, 3, 3),
    )


@pytest.mark.parametrize(
    ("body", "stored", "shape"),
    [
        ("t = custom.Op (x)", "float[1,3,9,9] t", (1, 3, 9, 9)),
        ("t = unimported.Op (x)", "float[1,3,9,9] t", (1, 3, 9, 9)),
        ("a = custom.Op (x) t = Relu (a)", "float[1,3,9,9] a", (1, 3, 9, 9)),
        ("a = custom.Op (x) t = Relu (a)", "float[1,3,9,9] t", (1, 3, 9, 9)),
        ("a = custom.Op (x) t = custom.Op (a)", "float[2] a, float[1,3,9,9] t", (1, 3, 9, 9)),
        ("s = custom.Op (x) t = Reshape (x, s)", "float[1,3,4,16] t", (1, 3, 4, 16)),
        # Inference overrules a stored shape, wherever it has one of its own.
        ("t = Relu (x)", "float[5,3,9,9] t", (1, 3, 8, 8)),
        ("a = custom.Op (x) t = Relu (a)", "float[1,3,9,9] a, float[5,3,7,7] t", (1, 3, 9, 9)),
    ],
)
def test_a_stored_shape_counts_where_inference_finds_none(body, stored, shape):
    assert layers(model(f"{body} y = Conv (t, w)", stored=stored)) == [("conv", shape)]


def test_a_stored_shape_takes_the_symbolic_sizes_and_is_remarked_on():
    inputs = "float[N,3,H,8] x, float[4,3,3,3] w"
    proto = model("t = custom.Op (x) y = Conv (t, w)", inputs, "float[N,3,H,H] t")
    assert layers(proto, H=5) == [("conv", (1, 3, 5, 5))]
    assert layers(proto, N=2, H=6) == [("conv", (2, 3, 6, 6))]
    assert "The shape after custom Op is taken as the file holds it." in read(proto, H=5).notes()


def test_a_shape_is_stored_as_an_output_or_in_a_branch():
    proto = model("t = custom.Op (x) y = Conv (t, w)", output="float[] y, float[1,3,9,9] t")
    assert layers(proto) == [("conv", (1, 3, 9, 9))]
    branch = "t = custom.Op (x) o = Conv (t, w)"
    proto = model(f"b = {branches(branch, branch, '<float[1,3,9,9] t>')} y = {POOL} (b)")
    assert layers(proto) == [("conv", (1, 3, 9, 9)), ("max_pool", (1, 4, 7, 7))]


@pytest.mark.parametrize("layer", ["Conv (t, w)", "ReduceMean <axes = [2, 3]> (t)"])
def test_a_layer_of_unknown_shape_names_the_node_that_lost_it(layer):
    proto = model(
        f"a = custom.Op (x) t = Relu (a) y = {layer}", stored="float[1,3,K,8] a", opset=17
    )
    (problem,) = read(proto).problems
    assert problem.startswith("node 3, ")
    assert problem.endswith("the shape after custom Op is neither inferred nor in the file")


@pytest.mark.parametrize(("outer", "inner"), [(20, 20), (20, 21), (22, 11), (11, 22)])
def test_a_function_is_read_at_each_call_whatever_its_opset(outer, inner):
    layer = function("Layer <s> (a, k) => (b)", "b = Conv <strides: ints = @s> (a, k)", inner)
    block = function("Block (a, k) => (b)", "b = local.Layer <s = [2, 2]> (a, k)", 13)
    body = f"t = local.Layer <s = [1, 1]> (x, w) u = local.Block (x, w) y = {POOL} (u)"
    rows = read(model(body, functions=layer + block, opset=outer)).rows()
    assert [(row.case.size, row.case.stride) for row in rows] == [
        ((8, 8), (1, 1)),
        ((8, 8), (2, 2)),
        ((3, 3), (1, 1)),
    ]


@pytest.mark.parametrize(
    ("outer", "inner", "mean"),
    [
        (20, 13, "t = ReduceMean <axes = [1]> (a)"),
        (13, 20, "axes = Constant <value = int64[1] {1}> () t = ReduceMean (a, axes)"),
    ],
)
def test_an_operator_that_changed_is_read_in_its_functions_opset(outer, inner, mean):
    block = function("Block (a) => (b)", f"{mean} b = {POOL} (t)", inner)
    proto = model("t = local.Block (x) y = GlobalMaxPool (t)", functions=block, opset=outer)
    assert layers(proto) == [("max_pool", (1, 1, 8, 8)), ("adaptive_max_pool", (1, 1, 7, 7))]


def test_the_last_window_rule_holds_in_a_function_of_another_opset():
    block = function("Block (a) => (b)", f"b = {CEIL_POOL} (a)", 12)
    proto = model("t = local.Block (x) y = Conv (t, w)", functions=block, opset=9)
    assert layers(proto)[-1] == ("conv", (1, 3, 3, 3))


def test_a_function_that_calls_itself_gets_one_message():
    block = function("Block (a) => (b)", "b = local.Block (a)", 20)
    with pytest.raises(ConvlabError, match="cannot read the ONNX model"):
        read(model("y = local.Block (x)", functions=block))


def test_the_long_name_of_the_standard_domain_is_read():
    proto = model(f"t = Conv (x, w) y = {POOL} (t)")
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    assert layers(proto) == [("conv", (1, 3, 8, 8)), ("max_pool", (1, 4, 6, 6))]


@pytest.mark.parametrize(
    ("op", "note", "unread"),
    [
        ("MaxUnpool", "Passed over 1 MaxUnpool node: convlab has no such operator.", 0),
        ("RoiAlign", "Passed over 1 RoiAlign node: convlab has no such operator.", 0),
        ("Col2Im", "Passed over 1 Col2Im node: convlab has no such operator.", 0),
        ("DeformConv", "Not read: node 2, 'DeformConv': convlab has no DeformConv", 1),
        ("custom.Conv", "Not read: node 2, 'Conv': convlab has no custom Conv", 1),
        ("custom.maxpool", "Not read: node 2, 'maxpool': convlab has no custom maxpool", 1),
        ("custom.Convert", None, 0),
    ],
)
def test_a_node_like_a_convolution_is_named(op, note, unread):
    result = read(model(f"t = Conv (x, w) y = {op} (t, t, t)"))
    assert result.notes()[1:] == ((note,) if note else ())
    assert (result.unread.count, result.passed_over) == (unread, 1 - unread)


@pytest.mark.parametrize(
    ("name", "attributes", "weight", "cause"),
    [
        ("Conv", {}, (8, 3, 3, 3), "takes 3 input channels, but its input has 4"),
        ("Conv", {"group": 2}, (8, 4, 3, 3), "with group 2 takes 8 input channels, but its input"),
        ("Conv", {"group": 2}, (7, 2, 3, 3), "7 output channels cannot be parted into 2 groups"),
        ("Conv", {"kernel_shape": [5, 5]}, (8, 4, 3, 3), "is (3, 3), but kernel_shape is (5, 5)"),
        ("Conv", {"kernel_shape": 5}, (8, 4, 3, 3), "is (3, 3), but kernel_shape is (5, 5)"),
        ("Conv", {"group": "two"}, (8, 4, 3, 3), "group must be a whole number"),
        ("Conv", {}, (8, "4", 3, 3), "a size of the weight must be a whole number"),
        ("QLinearConv", {}, (8, 1, 3, 3), "takes 1 input channel, but its input has 4"),
        ("ConvTranspose", {}, (8, 4, 3, 3), "takes 8 input channels, but its input has 4"),
        ("ConvTranspose", {"group": 3}, (4, 1, 3, 3), "4 input channels cannot be parted into 3"),
        ("ConvTranspose", {"output_shape": 9}, (4, 1, 3, 3), "output_shape needs 2 numbers"),
    ],
)
def test_a_weight_that_does_not_fit_is_refused(name, attributes, weight, cause):
    with pytest.raises(ConvlabError) as error:
        node_fields(name, attributes, (1, 4, 8, 8), weight)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("Conv <group = 3> (x, w)", "with group 3 takes 9 input channels, but its input has 3"),
        ("Conv (x, w, b)", "its bias has shape (5,), but its weight gives 4 output channels"),
        ("Conv (x)", "it has no weight"),
    ],
)
def test_a_node_that_does_not_fit_is_unread_and_the_others_are_read(layer, cause):
    result = read(model(f"t = {layer} y = {POOL} (x)", f"{INPUTS}, float[5] b"))
    assert [row.case.op for row in result.rows()] == ["max_pool"]
    assert result.unread.count == 1 and cause in result.problems[0]


def test_a_damaged_constant_leaves_its_node_unread():
    proto = model("y = ReduceMean (x, axes)", stored="int64[2] axes = {2, 3}")
    proto.graph.initializer[0].dims[0] = 3
    (problem,) = read(proto).problems
    assert problem.endswith("the values of its constant 'axes' are damaged")


def test_every_layer_after_a_lost_shape_names_the_same_node():
    result = read(model(f"a = custom.Op (x) b = {POOL} (a) t = {POOL} (b) y = {POOL} (t)"))
    assert ["after custom Op is" in problem for problem in result.problems] == [True] * 3


@given(st.lists(st.tuples(st.integers(0), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_gives_rows_or_one_message(changes):
    block = function("Block (a) => (b)", f"t = ReduceMean <axes = [1]> (a) b = {CEIL_POOL} (t)", 13)
    branch = branches("o = local.Block (x)", "o = ReduceMean (x, axes)")
    body = f"t = custom.Op (x) u = Conv (t, w) y = {branch}"
    proto = model(body, stored="int64[2] axes = {2, 3}, float[1,3,8,8] t", functions=block)
    data = np.frombuffer(proto.SerializeToString(), np.uint8).copy()
    for place, byte in changes:
        data[place % len(data)] = byte
    try:
        onnx_model.read(data.tobytes(), result := Import(onnx_model.NAME, "node"), {})
        assert result.rows()
    except ConvlabError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("if-branches", [5, 2, 3, 2]), ("after-custom-op", [3]), ("function-opset", [3])],
)
def test_the_shared_models(shared, name, kernels):
    result = read(onnx.load(shared / "failing" / f"{name}.onnx"))
    assert [(row.case.kernel[0], row.count) for row in result.rows()] == [(k, 1) for k in kernels]
    assert not result.unread
