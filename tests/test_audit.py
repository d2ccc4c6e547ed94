"""Audits of torch modules: what is measured, which layer is blamed, and what is left alone."""

import copy
import json
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import cli_here
from torch import nn

import convlab
from benchmarks.networks import trained
from benchmarks.planted_layers import KINDS, planted

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def seeded(*shape):
    torch.manual_seed(0)
    return torch.randn(shape)


def chain(depth=4, channels=4):
    torch.manual_seed(1)
    blocks = (
        (nn.Conv2d(channels, channels, 3, padding=1), nn.GroupNorm(1, channels), nn.ReLU(True))
        for _ in range(depth)
    )
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Linear(7, 3))


def relative(got, want):
    return pytest.approx(float((got.double() - want).norm() / want.norm()), rel=1e-4)


class Tangled(nn.Module):
    """Has in-place operations, a shared module, functional calls, two inputs and a dict output."""

    def __init__(self):
        super().__init__()
        self.shared, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.weight = nn.Parameter(torch.randn(4, 4, 1, 1))

    def forward(self, x, gate):
        y = self.norm(self.shared(x.mul_(2)))
        y += x
        y = F.conv2d(self.shared(F.relu(y, inplace=True)), self.weight) * gate
        return {"map": y, "pooled": F.max_pool2d(y, 2).flatten(1)}


@torch.no_grad()
def test_the_columns_equal_those_worked_out_by_hand():
    model, x = chain(2), seeded(2, 4, 6, 7)
    narrow, found = copy.deepcopy(model).bfloat16(), convlab.audit(model, x, dtype="bfloat16")
    assert [layer.layer for layer in found.layers] == list("0123456")
    for n, layer in enumerate(found.layers):
        exact, alone = model[: n + 1](x), narrow[n](model[:n](x).bfloat16())
        assert layer.local_error == relative(alone, exact)
        assert layer.drift == relative(narrow[: n + 1](x.bfloat16()), exact)
        assert layer.effect == relative(model[n + 1 :](alone.float()), model(x))
        room = torch.finfo(torch.bfloat16).max / float(exact.abs().max())
        assert layer.headroom == pytest.approx(np.log2(room))
    assert found.error == relative(narrow(x.bfloat16()), model(x))
    assert found.blame == max(found.layers, key=lambda layer: layer.effect).layer
    y = x
    for name, layer in model.named_children():
        y = layer(y.float()) if name in found.keep else narrow[int(name)](y.bfloat16())
    assert found.kept.error == relative(y, model(x)) and found.kept.error <= found.error / 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_tangled_model_is_followed_and_left_as_it_was(dtype, device):
    x, gate, model = seeded(2, 4, 6, 7), torch.rand(4, 1, 1), Tangled()
    before = copy.deepcopy((x, model.state_dict(), torch.get_rng_state()))
    found = convlab.audit(model, {"x": x, "gate": gate}, dtype=dtype, device=device)
    torch.testing.assert_close(
        (x, model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0
    )
    frame = found.to_frame()
    names = "mul shared norm add relu shared#2 conv2d mul#2 max_pool2d"
    assert list(frame.layer) == names.split() and model.training and found.passed
    assert list(frame.dropna(subset="verdict").kind) == ["conv"] * 3 + ["max_pool"]
    assert frame.effect.between(1e-9, 4 * torch.finfo(getattr(torch, dtype)).eps)[1:].all()
    assert found.undisturbed_difference == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_problem_is_blamed_on_its_layer(kind):
    model, x = chain(), seeded(1, 4, 6, 7)
    for seed in range(20):
        trial = planted(model, x, kind, seed)
        found = convlab.audit(trial.model, x, **trial.options)
        wrong = [layer.layer for layer in found.layers if layer.verdict == "wrong"]
        assert found.blame == trial.layer and found.passed == (kind == "cancellation")
        assert (wrong, found.keep) == (
            ([trial.layer], ()) if kind == "faulty kernel" else ([], (trial.layer,))
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "whisper-tiny"])
def test_trained_models_are_healthy_and_their_planted_problems_are_blamed(name):
    try:
        model, x = trained(name, is_small=True)
    except (ImportError, OSError) as error:
        pytest.skip(f"the model cannot be had: {error}")
    assert all(convlab.audit(model, x, dtype=dtype).passed for dtype in ("float16", "bfloat16"))
    for kind in KINDS:
        trial = planted(model, x, kind, seed=100)
        assert convlab.audit(trial.model, x, **trial.options).blame == trial.layer


def test_an_input_that_overflows_is_named_and_a_wide_first_layer_mends_it():
    found = convlab.audit(chain(1), 1e5 * seeded(1, 4, 6, 7), dtype="float16")
    assert "input is itself too large for float16" in found.summary
    assert found.blame == "0" and found.keep == ("0", "1")


def test_a_kernel_that_crashes_is_blamed_and_one_that_declines_is_not():
    def kernel(x, error):
        raise error

    for error, verdict in ((KeyError("a"), "crashed"), (NotImplementedError("no"), "unsupported")):
        found = convlab.audit(chain(1), seeded(1, 4, 6, 7), backend=lambda x, e=error: kernel(x, e))
        assert found.layers[0].verdict == verdict and found.passed == (verdict != "crashed")


def test_memory_does_not_grow_with_depth():
    x, peaks = seeded(1, 4, 3000, 7), []
    for depth in (1, 1, 5):
        tracemalloc.start()
        convlab.audit(chain(depth), x, dtype="float32")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Holding the twelve further layers in float64 would take 24 times the input's bytes.
    assert peaks[2] - peaks[1] < 4 * x.nbytes


def test_the_command_prints_json_and_fails_on_an_overflow(tmp_path, capsys):
    (tmp_path / "net.py").write_text(
        "import torch\ndef build():\n    print('building')\n    return torch.nn.Sequential("
        "torch.nn.ReLU(), torch.nn.AvgPool2d(2, divisor_override=1))"
    )
    np.save(x := tmp_path / "x.npy", np.full((1, 1, 2, 2), 30_000.0))
    command = "audit", f"{tmp_path}/net.py:build", "--input", x, "--json", "--dtype"
    status, out, _ = cli_here(capsys, *command, "float16")
    assert (status, json.loads(out)["blame"], json.loads(out)["error"]) == (1, "1", "inf")
    assert "its values reach 120,000" in json.loads(out)["summary"]
    assert cli_here(capsys, *command, "bfloat16")[0] == 0


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (chain(1, channels=5), {}, "the model fails in float64 at or after 0"),
        (chain(1), {"dtype": "int8"}, "quantized ONNX model"),
        (chain(1), {"backend": "winogard"}, "Did you mean winograd"),
        (nn.Flatten(), {}, "no layer"),
        ([], {}, "a list, not a torch module"),
        ("missing.onnx", {}, "cannot read"),
    ],
)
def test_bad_input_gets_a_message(model, options, message):
    with pytest.raises(convlab.ConvlabError, match=message):
        convlab.audit(model, seeded(1, 4, 6, 7), **options)


def test_jupyter_draws_the_strip_and_a_layers_name_stays_text():
    model = nn.Sequential()
    model.add_module("<script>x", nn.Tanh())
    html = convlab.audit(model, seeded(4), dtype="float16")._repr_html_()
    assert "headroom" in html and "&amp;lt;script" in html and "&lt;script&gt;x" not in html


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.forward = formula


def test_an_overflow_within_a_layer_counts_though_its_output_is_finite():
    norm = Formula(lambda x: x * x.pow(2).mean(-1, keepdim=True).rsqrt())
    found = convlab.audit(nn.Sequential(nn.ReLU(), norm), 1000 * seeded(4, 16), dtype="float16")
    assert found.blame == "1" and not found.passed and "something on the way" in found.summary


def test_an_underflow_is_blamed_and_not_the_division_after_it():
    model = nn.Sequential(Formula(lambda x: x * 1e-9), Formula(lambda x: x / x.sum()))
    found = convlab.audit(model, seeded(16).abs(), dtype="float16")
    assert (
        found.blame == "0" and not found.passed and "100% of its values underflow" in found.summary
    )


def test_a_mask_that_overflows_does_no_harm():
    model = Formula(lambda x, mask: (x + (1 - mask) * -1e9).softmax(-1))
    found = convlab.audit(model, seeded(4, 4), torch.ones(4, 4).tril(), dtype="float16")
    assert found.passed and found.error < 1e-3 and "an overflow in mul and add" in found.summary


def test_a_kept_function_gets_weights_that_were_never_rounded():
    found = convlab.audit(nn.Linear(8, 8), seeded(4, 8), dtype="bfloat16")
    assert found.keep == ("linear",) and found.kept.error == 0
