"""ONNX's own node tests, read by the importer and computed by `convlab.expected`."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnx.backend.test.case import node as node_cases

import convlab
from convlab.formats import onnx_model
from convlab.formats.imports import Import
from convlab.formats.onnx_model import NODE_TYPES

# ONNX computes this test's answer by padding the input with zeros as far as ceil_mode's last window
# reaches. So it counts that overhang in the divisor, although the node has no pads to count.
COUNTS_THE_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def collect():
    """Returns the tests by name. `collect_testcases` would build every operator's, which is slow."""
    for name in NODE_TYPES:
        if find_spec(module := f"{node_cases.__name__}.{name.lower()}"):
            import_module(module)
    tests = node_cases._NodeTestCases
    return {test.name: test for test in tests if op_type(test) in NODE_TYPES}


def op_type(test):
    return test.model.graph.node[0].op_type


TESTS = collect()


def case_of(test):
    result = Import(onnx_model.NAME, "node")
    onnx_model.read(test.model.SerializeToString(), result, {})
    (row,) = result.rows()
    assert not result.unread
    return row.case


def integer_sums(case, x, weight, x_zero=0, weight_zero=0):
    quant = {"x_zero_point": x_zero, "weight_zero_point": weight_zero}
    return convlab.expected(case, x, weight, quant=quant, out_dtype="int32")


def requantized(case, x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero):
    quant = {"x_scale": x_scale, "weight_scale": weight_scale, "out_scale": y_scale}
    quant |= {"x_zero_point": x_zero, "weight_zero_point": weight_zero, "out_zero_point": y_zero}
    return convlab.expected(case, x, weight, quant=quant, requantize="float")


def test_every_operator_has_tests():
    # Older versions of onnx have no test of GlobalLpPool.
    assert {op_type(test) for test in TESTS.values()} >= NODE_TYPES.keys() - {"GlobalLpPool"}
    assert len(TESTS) >= 60


@pytest.mark.parametrize("name", sorted(TESTS.keys() - {COUNTS_THE_OVERHANG}))
def test_convlab_agrees(name):
    test = TESTS[name]
    ((inputs, (theirs, *indices)),) = test.data_sets
    case = case_of(test)
    compute = {"ConvInteger": integer_sums, "QLinearConv": requantized}
    ours = compute.get(op_type(test), convlab.expected)(case, *inputs)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=test.rtol, atol=test.atol)
    assert case.indices == bool(indices)
    if indices:
        got = (ours, row_major(indices[0], test, case))
        assert convlab.compare(case, got, x=inputs[0]).verdict == "exact"


def row_major(indices, test, case):
    """Undoes `storage_order`, which only numbers the indices differently and is not part of a case."""
    attributes = {a.name: helper.get_attribute_value(a) for a in test.model.graph.node[0].attribute}
    order = "F" if attributes.get("storage_order") else "C"
    return np.ravel_multi_index(np.unravel_index(indices, case.size, order), case.size)


def test_onnx_counts_the_overhang_of_ceil_where_convlab_and_onnx_runtime_do_not():
    test = TESTS[COUNTS_THE_OVERHANG]
    (((x,), (theirs,)),) = test.data_sets
    ours = convlab.expected(case_of(test), x)
    (runtime,) = onnxruntime.InferenceSession(test.model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(ours, runtime, atol=1e-6)
    # On each axis, the ninth and last window has 4 of its 5 taps inside the input.
    inside = np.array([1] * 8 + [4 / 5])
    share = np.einsum("d,h,w->dhw", inside, inside, inside)
    np.testing.assert_allclose(ours * share, theirs, atol=1e-6)
    assert not np.allclose(ours, theirs, rtol=test.rtol, atol=test.atol)
