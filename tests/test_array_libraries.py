"""Kernels in NumPy, JAX and CuPy, and kernels that use ctypes or start processes."""

import ctypes
import ctypes.util
import subprocess
import sys

import numpy as np
import pytest
from helpers import judge_text
from numpy.lib.stride_tricks import sliding_window_view

import convlab
from convlab import ConvlabError

CASE = "op = conv; channels = 3; out_channels = 2; size = 9; kernel = 3; device = cpu"


def correlated(x, weight):
    windows = sliding_window_view(x.astype("float64"), weight.shape[2], 2)
    return np.einsum("ncot,kct->nko", windows, weight.astype("float64")).astype(x.dtype)


@convlab.kernel(arrays="numpy", unsupported=ValueError)
def in_numpy(case, x, weight):
    if case.rank > 1:
        raise ValueError("only 1-D")
    return correlated(x, weight)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_numpy_arrays_go_in_and_come_out(dtype):
    assert judge_text(CASE, in_numpy, dtype=dtype, layout="channels_last").passed


def test_only_the_declared_exceptions_decline():
    found = judge_text(CASE.replace("size = 9", "size = (9, 9)"), in_numpy)
    assert (found.verdict, found.message) == ("unsupported", "ValueError: only 1-D")
    with pytest.raises(ZeroDivisionError):
        judge_text(CASE, convlab.kernel(lambda x: 1 / 0, unsupported=(ValueError,)))


def test_the_guards_see_through_numpy():
    @convlab.kernel(arrays="numpy")
    def writes(x, weight, out):
        out[...] = correlated(x, weight)
        x[0, 0, 0] = 7

    assert "modified its input x" in judge_text(CASE, writes).message
    objects = convlab.kernel(lambda x, weight: correlated(x, weight).astype(object), arrays="numpy")
    assert "ndarray of object" in judge_text(CASE, objects).message


@pytest.mark.parametrize(
    "options", [{"arrays": "nmupy"}, {"unsupported": "ValueError"}, {"function": "numpy"}]
)
def test_a_bad_declaration_is_refused(options):
    with pytest.raises(ConvlabError):
        convlab.kernel(**options)


JAX = """
import convlab, jax

@convlab.kernel(arrays="jax")
def right(x, weight):
    return jax.lax.conv(x, weight, (1,), "VALID")

@convlab.kernel(arrays="jax")
def flipped(x, weight):
    return right(x, weight[..., ::-1])

def undeclared(x, weight):
    return right(x.numpy(), weight.numpy())
"""


def test_jax_runs_forward_and_backward(tmp_path):
    (file := tmp_path / "in_jax.py").write_text(JAX)
    sweep = f"{CASE}; dtype, direction = [(float64, backward_data), (bfloat16, forward), (float32, backward_weight)]"
    assert set(convlab.run(sweep, backend=f"{file}:right", workers=1).counts) <= {
        "exact",
        "rounding",
    }
    results = convlab.run(CASE, backend=f"{file}:undeclared,{file}:flipped")
    assert [row.verdict for row in results] == ["rounding", "wrong"]


@pytest.mark.cuda
def test_cupy_arrays_go_in_and_come_out():
    cupy = pytest.importorskip("cupy")

    @convlab.kernel(arrays="cupy")
    def first_tap(x):
        return cupy.ascontiguousarray(x)

    assert judge_text("op = max_pool; size = 9; kernel = 1; device = cuda", first_tap).passed


def test_a_function_may_refer_to_a_library_and_to_the_types_of_ctypes():
    library = ctypes.CDLL(ctypes.util.find_library("c"))
    pointer = ctypes.POINTER(ctypes.c_float)
    library.memcpy.argtypes = [pointer, np.ctypeslib.ndpointer("float32"), ctypes.c_size_t]
    absolute, triple = library.labs, ctypes.c_long * 3
    absolute.argtypes, absolute.restype = [ctypes.c_long], ctypes.c_long

    class Sizes(ctypes.Structure):
        _fields_ = (("shape", triple),)

    @convlab.kernel(arrays="numpy")
    def copies(x, out):
        count = absolute(-np.prod(Sizes(triple(*x.shape)).shape[:]))
        library.memcpy(out.ctypes.data_as(pointer), x, 4 * count)

    assert convlab.run(
        "op = max_pool; channels = 2; size = 9; kernel = 1", backend=copies
    ).counts == {"exact": 1}


SPAWNS = """
import functools, multiprocessing

def identity(values):
    return values

@functools.cache
def pool():
    return multiprocessing.get_context("spawn").Pool(1)

def kernel(x):
    return pool().apply(identity, [x.numpy()])
"""


def test_a_kernel_may_spawn_a_process_that_runs_its_helper(tmp_path, monkeypatch):
    (tmp_path / "spawns.py").write_text(SPAWNS)
    monkeypatch.syspath_prepend(tmp_path)
    import spawns

    backends = [spawns.kernel, f"{tmp_path}/spawns.py:kernel"]
    results = convlab.run("op = max_pool; size = 9; kernel = 1; device = cpu", backend=backends)
    assert results.counts == {"exact": 2}, results


def test_the_script_converts_as_the_run_does(tmp_path):
    text = "import convlab\n@convlab.kernel(arrays='numpy')\ndef f(x): return x.copy()[..., ::-1]"
    (tmp_path / "k.py").write_text(text)
    found = convlab.explain("op = max_pool; size = 4; kernel = 1", backend=f"{tmp_path}/k.py:f")
    done = subprocess.run([sys.executable, "-c", found.script], capture_output=True, text=True)
    assert "AssertionError: [0, 0, " in done.stderr


def test_the_jax_backend_is_right():
    sweep = """channels = 4; size = (5, 6); kernel = (3, 2); stride = (2, 1); device = cpu; backend = jax
    op = conv; groups = 2; padding = ((1, 0), (-1, 2)); pad_mode = reflect; bias = true; activation = relu6
    ---
    op = conv_transpose; channels = 4; out_channels = 6; groups = 2; size = 5; kernel = 3; stride = 2; padding = 1
    output_padding = 1; direction = backward_weight
    ---
    op = [max_pool, avg_pool]; size = 7; kernel = 2; stride = 2; padding = ((0, 3),); ceil = true"""
    results = convlab.run(sweep, backend="jax", layout="channels_last", device="cpu", workers=1)
    assert len(results) == 4 and set(results.counts) <= {"exact", "rounding"}, results
