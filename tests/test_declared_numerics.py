"""`accumulate` and `out_dtype`: a kernel is held to the arithmetic that it declares, and to no less."""

import numpy as np
import pytest
import torch
from helpers import cli_here, judge_text
from ml_dtypes import bfloat16
from torch.nn import functional as F

import convlab

CONV = "op = conv; out_channels = 3; size = (4, 5); kernel = 3; device = cpu"


def running(edit=lambda y: y, step=1):
    """Returns a kernel that rounds its sum to the declared accumulator after every `step` terms."""

    def kernel(case, x, weight, accumulate, out_dtype):
        columns, filters = F.unfold(x.float(), 3).numpy(), weight.float().flatten(1).numpy()
        products = np.einsum("ntp,kt->tnkp", columns, filters)
        parts = np.add.reduceat(products, range(0, len(products), step))
        held = bfloat16 if accumulate == "bfloat16" else np.dtype(accumulate)
        total = np.zeros(parts.shape[1:], held)
        with np.errstate(all="ignore"):
            for part in parts:
                total = (total.astype(np.float32) + part).astype(held)
        y = torch.tensor(total.astype(np.float32)).reshape(case.output_shape)
        return edit(y).to(getattr(torch, out_dtype))

    return kernel


@pytest.mark.parametrize(
    "text",
    [
        "channels = 1; dtype = float16; accumulate = float16; fill = ones",
        "channels = 64; dtype = float16; accumulate = float16",
        "channels = 512; dtype = float16; accumulate = float16",
        "channels = 256; dtype = float16; accumulate = float16; fill = positive",
        "channels = 64; dtype = float32; accumulate = float16",
        "channels = 64; dtype = bfloat16; accumulate = bfloat16; out_dtype = float32",
        "channels = 64; dtype = float16; out_dtype = float32",
        "channels = 64; dtype = float32; out_dtype = float16",
    ],
)
def test_a_kernel_that_keeps_its_promise_passes(text):
    assert judge_text(f"{CONV}; {text}", running()).passed


@pytest.mark.parametrize("accumulate", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("fault_one_term", "missing_term"),
        (running(lambda y: y * 1.03, 16), "scaled"),
        (running(lambda y: y.clamp(-1000, 1000), 16), None),
    ],
)
def test_the_wide_budget_of_a_narrow_sum_hides_no_fault(accumulate, fault, finding):
    text = f"{CONV}; channels = 512; dtype = {accumulate}; accumulate = {accumulate}"
    found = judge_text(text, backend=fault) if isinstance(fault, str) else judge_text(text, fault)
    assert found.verdict == "wrong" and finding in (None, found.finding_name)


@pytest.mark.parametrize(
    ("text", "backend", "words"),
    [
        ("dtype = float16; accumulate = float32", "fault_half_sum", "sums in float16"),
        (
            "dtype = float16; out_dtype = float32",
            "fault_narrow_result",
            "result is rounded to float16",
        ),
    ],
)
def test_a_broken_promise_is_imprecise_and_named(text, backend, words):
    found = judge_text(f"{CONV}; channels = 16; padding = 2; {text}", backend=backend)
    assert found.verdict == "imprecise" and words in found.message


def test_a_float32_sum_breaks_a_promise_of_float64():
    text = f"{CONV}; channels = 16; accumulate = float64"
    assert judge_text(text, lambda x, weight: F.conv2d(x.double(), weight.double()).float()).passed
    found = judge_text(text, lambda x, weight: F.conv2d(x, weight))
    assert found.verdict == "imprecise" and "sums in float32" in found.message


@pytest.mark.parametrize("op", ["conv", "max_pool", "avg_pool", "lp_pool"])
def test_torch_meets_any_declared_types(op):
    text = (
        f"op = {op}; channels = 3; size = (6, 7); kernel = 3; direction = [forward, backward_data]"
    )
    text += (
        "; dtype, out_dtype, accumulate = [(float16, float32, auto), (float32, bfloat16, float64)]"
    )
    for row in convlab.cases(text):
        assert judge_text(row.text).passed, row.text


def test_a_result_of_another_type_than_out_dtype_is_wrong():
    text = f"{CONV}; dtype = float16; out_dtype = float32"
    assert judge_text(text, lambda x, weight: F.conv2d(x, weight)).finding_name == "wrong_dtype"


def test_compare_takes_the_declared_types():
    case = convlab.Case(op="conv", channels=64, out_channels=3, size=(4, 5), kernel=3)
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(s, generator=generator).half() for s in case.tensor_shapes().values())
    got = running()(case, x, weight, "float16", "float32")
    assert not convlab.compare(case, got, x, weight, out_dtype="float32")
    assert convlab.compare(case, got, x, weight, out_dtype="float32", accumulate=torch.float16)


def test_imprecise_fails_a_run_only_for_a_users_kernel(capsys, tmp_path):
    (file := tmp_path / "k.py").write_text(
        "import torch\n"
        "def conv(x, weight):\n"
        "    return torch.nn.functional.conv2d(x.half().float(), weight.half().float())\n"
    )
    text, mine = f"{CONV}; channels = 8", ("--backend", f"{file}:conv")
    status, printed, _ = cli_here(capsys, "run", text, *mine, "--report", tmp_path / "a.xml")
    assert (status, "1 imprecise" in printed) == (1, True)
    assert 'failures="1"' in (tmp_path / "a.xml").read_text()
    assert cli_here(capsys, "run", text, *mine, "--accumulate", "float16")[0] == 0
    status, printed, _ = cli_here(capsys, "run", text, "--backend", "fault_half_sum")
    assert (status, "1 imprecise" in printed) == (0, True)
