"""`hunt` draws the features that a kernel takes, and `--keep-going` sorts its faults."""

import json
from collections import Counter
from itertools import islice

from helpers import cli_here

from convlab.problem.fields import FIELDS
from convlab.sweeps.hunt import Features, random_rows
from convlab.sweeps.sweep import Sweep


def drawn(text, takes, count):
    features = Features()
    for row in islice(random_rows(Sweep(text), 0, 2, features), count):
        features.record(row.case, takes(row.case))
        yield row.case


def test_every_feature_is_drawn():
    cases = list(drawn("op = [conv, adaptive_max_pool]", lambda _: True, 600))
    for name in ("activation", "pad_mode"):
        assert {getattr(case, name) for case in cases} == set(FIELDS[name].choices)
    for name in ("channel_scale", "residual", "indices"):
        assert {getattr(case, name) for case in cases} == {False, True}
    assert len({case.leaky_slope for case in cases}) > 2


def test_what_a_kernel_declines_becomes_rare():
    def takes(case):
        return (
            case.activation in ("none", "gelu") and case.pad_mode == "zeros" and not case.residual
        )

    late = list(drawn("op = conv", takes, 600))[300:]
    assert sum(map(takes, late)) > 0.9 * len(late)
    assert Counter(case.activation for case in late)["gelu"] > 5


KERNEL = """
from torch.nn import functional as F

def conv(case, x, weight, bias):
    if case.activation != "none":
        raise NotImplementedError("no activations")
    if case.stride[0] == 3:
        raise ValueError("stride too long")
    if case.groups > 1 and case.bias:
        bias = bias.view(case.groups, -1)[0].repeat(case.groups)
    if case.groups == 1 and case.dilation[0] == 2:
        weight = weight.flip(2)
    return F.conv1d(x, weight, bias, case.stride, 0, case.dilation, case.groups)
"""


def test_keep_going_finds_each_of_several_faults(capsys, tmp_path):
    (file := tmp_path / "k.py").write_text(KERNEL)
    text = "op = conv; size = 14; kernel = 3; padding = 0; pad_mode = zeros; groups = [1, 2]; dilation = [1, 2]"
    text += "; channels = 4; out_channels = 4; batch = 2; channel_scale = false; residual = false"
    flags = ("--backend", f"{file}:conv", "--count", 40, "--keep-going", "--json")
    status, printed, _ = cli_here(capsys, "hunt", text, *flags)
    found = json.loads(printed)
    causes = sorted(group["cause"].split(":")[0] for group in found["groups"])
    assert causes == [
        "Every group uses the first group's bias",
        "It uses a flipped kernel along the width",
        "ValueError",
    ]
    assert (status, found["unsorted"], list(found["refusals"])) == (1, 0, ["no activations"])
    assert found["summary"].startswith("40 rows")
