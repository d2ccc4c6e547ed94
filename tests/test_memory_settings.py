"""`weight_layout` and `buffers`, and arrays whose axes are in their order in memory."""

import ast
import runpy
import shutil
import sys

import numpy as np
import pytest
import torch
from helpers import cli_here, judge_text
from torch.nn import functional as F

import convlab
from convlab.kernels.starters import starter

CONV = "op = conv; batch = 2; channels = 3; out_channels = 4; size = (5, 6); kernel = (2, 3); device = cpu"
FUSED = f"{CONV}; bias = true; channel_scale = true; residual = true"


def test_a_kernel_gets_the_strides_and_addresses_that_the_row_names():
    def kernel(x, weight, out, weight_layout):
        strides = x.stride(), weight.stride(), out.stride(), weight_layout
        raise NotImplementedError(
            [strides, [tensor.data_ptr() % 64 for tensor in (x, weight, out)]]
        )

    def given(more):
        return ast.literal_eval(judge_text(f"{CONV}; {more}", kernel).message)

    assert given("weight_layout = hwio") == [
        ((90, 30, 6, 1), (1, 4, 36, 12), (64, 16, 4, 1), "hwio"),
        [0, 0, 0],
    ]
    assert given("layout = channels_last")[0] == (
        (90, 1, 18, 3),
        (18, 1, 9, 3),
        (64, 1, 16, 4),
        "ohwi",
    )
    assert given("buffers = strided")[0] == (
        (147, 48, 9, 1),
        (48, 15, 6, 1),
        (127, 31, 7, 1),
        "oihw",
    )
    assert given("buffers = misaligned")[1] == [4, 4, 4]


def as_dense(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


@pytest.mark.parametrize(
    ("kernel", "tensors"),
    [
        (lambda x, weight: F.conv2d(as_dense(x), weight), "x"),
        (lambda x, weight: F.conv2d(as_dense(x), as_dense(weight)), "x and weight"),
        (lambda x, weight, out: as_dense(out).copy_(F.conv2d(x, weight)), "out"),
    ],
)
def test_the_tensors_whose_strides_are_ignored_are_named(kernel, tensors):
    assert judge_text(CONV, kernel).passed
    assert (
        f"ignores the strides of {tensors}:"
        in judge_text(f"{CONV}; buffers = strided", kernel).message
    )


def test_a_write_past_each_row_shows_in_the_gaps():
    def kernel(x, weight, out):
        # Within a dense tensor, the next row would mend this.
        out.as_strided((3, 5), (out.stride(2), 1)).zero_()
        out.copy_(F.conv2d(x, weight))

    assert judge_text(CONV, kernel).passed
    assert judge_text(f"{CONV}; buffers = strided", kernel).verdict == "wrong"


def test_an_address_that_is_rounded_down_is_named():
    found = judge_text(f"{CONV}; buffers = misaligned", backend="fault_aligned_loads")
    assert "depends on the alignment of x:" in found.message


@pytest.mark.parametrize("backend", ["jax", "onnxruntime"])
def test_a_backend_that_copies_its_tensors_does_not_pass_for_strided_ones(backend):
    assert judge_text(f"{CONV}; buffers = strided", backend=backend).verdict == "unsupported"


def test_the_script_of_a_strided_failure_fails_until_the_kernel_is_mended(tmp_path, monkeypatch):
    # The script adds the kernel's folder to the path.
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = (
        "import torch\n"
        "def conv(x, weight, bias, scale, residual):\n"
        "    y = torch.nn.functional.conv2d(x, weight) * scale[:, None, None] + bias[:, None, None]\n"
        "    return y + residual{}\n"
    )
    (file := tmp_path / "k.py").write_text(source.format(".as_strided(y.shape, y.stride())"))
    text = (
        "op = conv; size = (2, 3); kernel = 1; bias = true; channel_scale = true; residual = true"
    )
    found = convlab.explain(f"{text}; buffers = strided; device = cpu", backend=f"{file}:conv")
    assert "ignores the strides of residual" in found.cause
    (script := tmp_path / "t.py").write_text(found.script)
    with pytest.raises(AssertionError):
        runpy.run_path(str(script), run_name="__main__")
    file.write_text(source.format(""))
    runpy.run_path(str(script), run_name="__main__")


C_EPILOGUE = """
sum = sum * ((float *)c->scale.data)[k] + ((float *)c->bias.data)[k] + AT(c->residual, n, k, p, q);
AT(c->out, n, k, p, q) = sum < 0 ? sum * (float)c->leaky_slope : sum;
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_a_c_kernel_gets_the_epilogue_and_the_memory_of_the_row(tmp_path):
    head, _, rest = starter("c").partition("    if (c->op")
    loops = rest[rest.index("    for (") : rest.index("        AT(c->out")]
    source = f"{head}{loops}{C_EPILOGUE}}}\nreturn CONVLAB_OK;\n}}\n"
    (tmp_path / "right.c").write_text(source)
    dense = "((float *)c->residual.data)[((n * c->out_channels + k) * c->output_size[0] + p) * c->output_size[1] + q]"
    (tmp_path / "dense.c").write_text(source.replace("AT(c->residual, n, k, p, q)", dense))
    (tmp_path / "aligned.c").write_text(f"#define CONVLAB_ALIGNMENT 32\n{source}")
    text = f"{FUSED}; activation = leaky_relu; leaky_slope = 1/5; weight_layout = hwio"
    kernels = [f"{tmp_path / name}.c:conv" for name in ("right", "dense", "aligned")]
    results = convlab.run(text, backend=kernels, buffers="strided,misaligned")
    outcomes = {
        (row["backend"][-9:], row["buffers"]): row["finding"] or row["verdict"]
        for row in results
        if row["verdict"] != "rounding"
    }
    assert outcomes == {
        ("se.c:conv", "strided"): "ignores_strides",
        ("ed.c:conv", "misaligned"): "unsupported",
    }


def by_einsum(x, weight, scale, bias, residual):
    """Convolves NHWC with HWIO, as a porter's own code would."""
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[:2], (1, 2))
    return np.einsum("nhwcrs,rsck->nhwk", windows, weight) * scale + bias + residual


def test_compare_and_expected_take_channels_last_arrays():
    case, rng = convlab.cases(FUSED)[0].case, np.random.default_rng(0)
    shapes = {
        "x": (2, 5, 6, 3),
        "weight": (2, 3, 3, 4),
        "scale": 4,
        "bias": 4,
        "residual": (2, 4, 4, 4),
    }
    arrays = {name: rng.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    got, layouts = by_einsum(**arrays), {"layout": "channels_last", "weight_layout": "hwio"}
    assert convlab.compare(case, got, **arrays, **layouts)
    np.testing.assert_allclose(convlab.expected(case, **arrays, **layouts), got, atol=1e-5)
    assert convlab.compare(case, got.swapaxes(1, 2), **arrays, **layouts).verdict == "wrong"
    with pytest.raises(convlab.ConvlabError, match='would fit weight_layout="hwio"'):
        convlab.compare(case, got, **arrays, layout="channels_last")


def test_a_dump_has_its_files_in_the_rows_layouts(capsys, tmp_path):
    text = f"{FUSED}; layout = channels_last; weight_layout = hwio; dtype = float16; out_dtype = float32"
    assert cli_here(capsys, "dump", text, tmp_path / "d")[0] == 0
    for folder in (tmp_path / "d" / "0000").iterdir():
        arrays = {file.stem: np.load(file).astype("float32") for file in folder.iterdir()}
        np.save(folder / "out.npy", by_einsum(**arrays))
    status, printed, _ = cli_here(capsys, "compare", tmp_path / "d")
    assert (status, "1 rounding" in printed) == (0, True)
    status, _, errors = cli_here(capsys, "dump", f"{CONV}; buffers = strided", tmp_path / "e")
    assert (status, "always dense" in errors) == (2, True)
