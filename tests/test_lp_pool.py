"""Lp pooling through every interface. `test_reference.py` holds its values against the oracles."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import convlab
from convlab import Case, ConvlabError
from convlab.porting.stack import LayerSource

BOTH = "forward,backward_data"
ROW = "op = lp_pool; batch = 2; channels = 5; size = (9, 11); kernel = 3; stride = 2"


def test_a_window_gives_its_norm_and_its_direction():
    case, x = Case(op="lp_pool", size=4, kernel=2, stride=2), np.array([[[3.0, -4, 0, 0]]])
    assert convlab.expected(case, x).tolist() == [[[5, 0]]]
    dx = convlab.expected(case, x, dy=np.full((1, 1, 2), 10.0), direction="backward_data")
    np.testing.assert_allclose(dx, [[[6, -8, 0, 0]]])


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_the_reference_does_not_overflow_on_the_way(size):
    case = Case(op="lp_pool", size=2, kernel=2, lp_order=16)
    found = convlab.expected(case, np.full((1, 1, 2), size))
    np.testing.assert_allclose(found, size * 2 ** (1 / 16), rtol=1e-14)


@pytest.mark.parametrize(
    ("slope", "verdict"), [(-1, "exact"), (0, "exact"), (1, "exact"), (3, "wrong")]
)
def test_at_zero_order_one_may_have_any_slope_up_to_one(slope, verdict):
    case, x = Case(op="lp_pool", size=2, kernel=2, lp_order=1), np.array([[[0.0, -4]]])
    got, dy = np.array([[[2.0 * slope, -2]]]), np.full((1, 1, 1), 2.0)
    assert convlab.compare(case, got, x, dy=dy, direction="backward_data").verdict == verdict


@pytest.mark.parametrize(
    ("order", "message"), [(0, "at least 1"), (17, "at most 16"), (1.5, "whole")]
)
def test_an_order_out_of_range_is_refused(order, message):
    with pytest.raises(ConvlabError, match=f"lp_order must be .*{message}"):
        Case(op="lp_pool", size=4, kernel=2, lp_order=order)


def test_the_order_is_part_of_the_case():
    second, third = (Case(op="lp_pool", size=4, kernel=2, lp_order=order) for order in (2, 3))
    assert len({second, third, Case(op="lp_pool", size=4, kernel=2)}) == 2
    assert convlab.cases(convlab.link([third]))[0].case == third


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_torch_passes_the_edge_cases(dtype):
    results = convlab.run("edge-cases-lp-pool", direction=BOTH, dtype=dtype)
    assert set(results.counts) <= {"exact", "rounding"} and len(results) > 150


def test_onnxruntime_passes_the_edge_cases():
    results = convlab.run("edge-cases-lp-pool", backend="onnxruntime")
    for row in results:
        # ONNX Runtime refuses padding that is as long as the kernel.
        is_refused = any(max(pair) >= n for pair, n in zip(row.padding, row.kernel, strict=True))
        assert row.verdict in (("unsupported",) if is_refused else ("exact", "rounding"))


def by_norm(case, x):
    taps = x.double().unfold(2, 3, 2).unfold(3, 3, 2)
    return torch.linalg.vector_norm(taps, case.lp_order, (-2, -1)).to(x.dtype)


def without_abs(case, x):
    return F.lp_pool2d(x, case.lp_order, case.kernel, case.stride)


def always_second_order(x):
    return F.lp_pool2d(x, 2, 3, 2)


def test_a_users_kernel_passes_with_every_guard_on():
    sweep = ROW + "; lp_order = [1, 2, 3, 8]"
    assert (
        len(convlab.assert_correct(by_norm, sweep, direction=BOTH, dtype="float32,float16")) == 16
    )


def test_a_missing_absolute_value_is_wrong_for_odd_orders_only():
    results = convlab.run(ROW + "; lp_order = [1, 2, 3, 4]", backend=without_abs)
    assert [row.verdict == "wrong" for row in results] == [True, False, True, False]


def test_explain_names_another_order():
    found = convlab.explain(ROW + "; lp_order = 3", backend=always_second_order)
    assert found.cause.startswith("It computes as with lp_order = 2")


@pytest.mark.parametrize(
    "fault", ["partial_tile", "channel_tail", "shifted", "batch_stride", "scaled"]
)
def test_a_planted_fault_is_wrong(fault):
    results = convlab.run(ROW, backend=f"fault_{fault}", direction=BOTH, dtype="float32,bfloat16")
    assert results.counts == {"wrong": 4}


def test_a_backend_without_it_declines():
    (row,) = convlab.run(ROW, backend="im2col")
    assert (row.verdict, row.message) == ("unsupported", "im2col does conv, not lp_pool")


def test_an_onnx_model_is_read_as_onnx_computes_it(tmp_path):
    from onnx import TensorProto, helper
    from onnxruntime import InferenceSession

    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 1], "ceil_mode": 1}
    nodes = [
        helper.make_node("LpPool", ["x"], ["a"], p=3, dilations=[1, 2], **window),
        helper.make_node("GlobalLpPool", ["a"], ["y"]),
    ]
    x = np.random.default_rng(0).normal(size=(2, 3, 9, 9)).astype(np.float32)
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)]
        for n, s in (("x", x.shape), ("y", None))
    ]
    opsets = [helper.make_opsetid("", 18)]
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ends), opset_imports=opsets, ir_version=10
    )
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    first, second = (row.case for row in convlab.cases(path))
    assert (first.lp_order, second.lp_order, second.kernel) == (3, 2, first.output_size)
    (theirs,) = InferenceSession(path).run(None, {"x": x})
    np.testing.assert_allclose(
        convlab.expected(second, convlab.expected(first, x)), theirs, rtol=1e-5
    )


def test_torchs_layer_is_read_only_where_it_computes_the_same():
    x, layer = torch.randn(1, 3, 8, 8), torch.nn.LPPool2d(4, 3, 2)
    (row,) = convlab.trace(layer, x)
    assert row.case == LayerSource("nn.LPPool2d(4, 3, 2)").read(str(x.shape)).layers[0].case()
    assert convlab.compare(row.case, layer(x), x)
    for other, reason in (
        ("nn.LPPool2d(3, 3, 2)", "odd"),
        ("nn.LPPool2d(2, 3, 2, ceil_mode=True)", "ceil_mode"),
    ):
        with pytest.raises(ConvlabError, match=reason):
            LayerSource(other).read(str(x.shape))


@pytest.mark.parametrize("name", ["shapes", "tiles", "errors", "walk", "picture", "code"])
def test_a_view_draws_it(name):
    body = convlab.view(name, sweep=ROW).body
    facts = {
        "shapes": "output 2×5×4×5",
        "tiles": "2 tiles of 4×4",
        "code": "F.lp_pool2d(x.abs(), 2, 3",
    }
    assert facts.get(name, "<canvas") in body


def clamps_its_divisor(case, x, dy):
    """A common way to keep NaN out of the gradient, which is wrong on small values."""
    order, taps = case.lp_order, F.unfold(x.double().flatten(0, 1)[:, None], 3, stride=2)
    norms = torch.linalg.vector_norm(taps, order, 1, keepdim=True).clamp(min=1e-4)
    terms = dy.reshape(norms.shape) * taps.sign() * (taps.abs() / norms) ** (order - 1)
    return F.fold(terms, case.size, 3, stride=2).reshape(x.shape).to(x.dtype)


def test_a_gradient_that_is_wrong_on_small_values_only_is_found():
    sweep = (
        ROW + "; lp_order = [2, 3, 4, 8]; direction = backward_data; dtype = [float32, bfloat16]"
    )
    assert convlab.run(sweep, backend=clamps_its_divisor).counts == {"wrong": 8}


def test_a_clamp_is_found_at_every_order():
    sweep = ROW + "; lp_order = [1, 2, 4, 8, 16]"
    assert convlab.run(sweep, backend="fault_clamped_input", direction=BOTH).counts == {"wrong": 10}


@pytest.mark.parametrize(
    ("got", "passes"), [(1.04427e-3, True), (0, True), (-1e-3, False), (3e-3, False)]
)
def test_underflow_may_lose_a_norm_but_not_more(got, passes):
    case, x = Case(op="lp_pool", size=2, kernel=2, lp_order=16), np.full((1, 1, 2), 1e-3, "float32")
    assert convlab.compare(case, np.full((1, 1, 1), got, "float32"), x).passed == passes


def without_root(case, x):
    return by_norm(case, x) ** case.lp_order


def padded_with_ones(case, x):
    return by_norm(case, F.pad(x, (1, 1, 1, 1), value=1))


def test_explain_names_a_missing_root():
    assert convlab.explain(ROW, backend=without_root).cause.startswith("It leaves out the root")


def test_a_cause_found_on_zeros_names_no_other_inputs():
    cause = convlab.explain(ROW + "; padding = 1", backend=padded_with_ones).cause
    assert cause.endswith("with x all zero, output[0, 0, 0, 0] = 2.236, expected 0.")
