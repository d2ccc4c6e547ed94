"""`compare` on data like a real network's: images, large means and activations after ReLU."""

import pytest
import torch
from torch.nn import functional as F

import convlab
from convlab import Case
from convlab.findings.kinds import Fault, Imprecision

LAYER = Case(op="conv", batch=2, channels=3, out_channels=16, size=(14, 14), kernel=3, bias=True)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def image_layer(dtype, mean=0):
    x = mean + 255 * torch.rand(2, 3, 14, 14)
    weight, bias = ((torch.rand(shape) - 0.5) * 0.4 for shape in ((16, 3, 3, 3), 16))
    return {"x": x.to(dtype), "weight": weight.to(dtype), "bias": bias.to(dtype)}


def convolved(x, weight, bias):
    return F.conv2d(x.double(), weight.double(), bias.double()).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("change", [torch.zeros_like, lambda b: 2 * b, lambda b: b.roll(1)])
def test_a_wrong_bias_is_wrong_although_the_sums_dwarf_it(dtype, change):
    given = image_layer(dtype)
    got = convolved(given["x"], given["weight"], change(given["bias"]))
    assert convlab.compare(LAYER, got, **given).verdict == "wrong"


@pytest.mark.parametrize("mean", [0, 1000, 30000])
def test_a_bias_that_vanishes_when_added_late_is_no_fault(mean):
    given = image_layer(torch.bfloat16, mean)
    got = convolved(given["x"], given["weight"], 0 * given["bias"]) + given["bias"][:, None, None]
    assert convlab.compare(LAYER, got, **given).verdict != "wrong"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_one_lost_element_is_wrong_after_a_long_sum(dtype):
    x, weight = torch.randn(2, 128, 14, 14).relu().to(dtype), torch.randn(16, 128, 3, 3).to(dtype)
    got = convolved(x, weight, torch.zeros(16))
    got[0, 0, 5, 5] += got.abs().median()
    found = convlab.compare(LAYER.replace(channels=128, bias=False), got, x=x, weight=weight)
    assert found.findings[0].kind is Fault.ISOLATED_ERRORS


@pytest.mark.parametrize(
    ("change", "kind"), [(torch.relu, Fault.UNASKED_RELU), (torch.abs, Fault.ABSOLUTE_VALUE)]
)
def test_a_lost_sign_is_wrong_where_large_terms_cancel(change, kind):
    steps = torch.arange(64.0)
    x = (128 + 60 * torch.sin(steps / 9)[:, None] * torch.cos(steps / 7)).round()[None, None]
    laplacian = torch.tensor([[[[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]]])
    got = change(F.conv2d(x, laplacian))
    found = convlab.compare(Case(op="conv", size=(64, 64), kernel=3), got, x=x, weight=laplacian)
    assert found.findings[0].kind is kind


def test_a_global_average_that_skips_a_row_is_wrong():
    x = torch.randn(2, 8, 56, 56).relu()
    case = Case(op="adaptive_avg_pool", batch=2, channels=8, size=(56, 56), out_size=1)
    got = x[:, :, :-1].sum((2, 3), keepdim=True) / 56**2
    assert convlab.compare(case, got, x=x).verdict == "wrong"


@pytest.mark.parametrize("size", [224, 512, 1024])
def test_a_long_float32_sum_is_not_taken_for_half_precision(size):
    x = torch.full((1, 3, size, size), 0.485)
    x[:, :, : size // 4] = torch.rand(1, 3, size // 4, size)
    got = torch.from_numpy(x.flatten(2).numpy().cumsum(2)[..., -1:, None]) / size**2
    found = convlab.compare(Case(op="avg_pool", channels=3, size=(size, size), kernel=size), got, x)
    finding = found.findings[0]
    assert (finding.kind, finding.numbers["format"]) == (Imprecision.AMPLIFIED_ROUNDING, "float32")


def test_a_weight_gradient_that_skips_one_row_of_one_image_is_wrong():
    case = Case(op="conv", batch=8, channels=16, size=(28, 28), kernel=3, padding=1)
    x, dy = torch.randn(8, 16, 28, 28).relu().bfloat16(), torch.randn(8, 16, 28, 28).bfloat16()
    skipped = dy.double()
    skipped[-1, :, -1] = 0
    got = torch.nn.grad.conv2d_weight(x.double(), (16, 16, 3, 3), skipped, padding=1).bfloat16()
    found = convlab.compare(case, got, x=x, dy=dy, direction="backward_weight")
    assert "dy[7, :, 27, :] are missing" in found.message
