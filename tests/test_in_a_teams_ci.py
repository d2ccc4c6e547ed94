"""`convlab.parametrize`, baselines and reports."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from helpers import cli_here
from markdown_it import MarkdownIt

import convlab
from convlab import ConvlabError

SWEEP = "op = conv; channels = 2; size = (5, [6, 7, 9, 10]); kernel = 3; device = cpu"
TESTS = """
import convlab, torch

def mine(case, x, weight):
    if case.stride != (1,):
        raise NotImplementedError("no strides")
    return torch.conv1d(x, weight)

SWEEP = "op = conv; size = 9; kernel = 3; stride, bias = [(1, false), (2, false), (1, true)]"

@convlab.parametrize(SWEEP, dtype="float64")
def test_mine(row):
    convlab.assert_correct(mine, row)

def test_a_whole_sweep_that_is_declined():
    convlab.assert_correct(mine, "op = conv; size = 9; kernel = 3; stride = 2")
"""


def test_each_row_is_a_test_with_a_readable_name(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    for line in (
        "test_mine[conv-size_9-kernel_3-float64] PASSED",
        "test_mine[conv-size_9-kernel_3-stride_2-float64] SKIPPED",
        "test_mine[conv-size_9-kernel_3-bias-float64] FAILED",
        "is_declined FAILED",
    ):
        assert line in printed


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A run in which the outputs of width 4 and 8 are right."""
    file = tmp_path_factory.mktemp("baseline") / "known.csv"
    assert convlab.run(SWEEP, backend="fault_partial_tile", out=file).counts["wrong"] == 2
    return file


def test_a_baseline_accepts_only_what_failed_before(baseline, capsys):
    status, printed, _ = cli_here(
        capsys, "run", SWEEP, "--backend", "fault_partial_tile", "--baseline", baseline
    )
    assert status == 0 and "2 already failed in known.csv" in printed and "row 1," not in printed
    worse = convlab.run(SWEEP, backend="fault_last_tap", baseline=baseline)
    assert not worse.passed and [r["row"] for r in worse.summary.examples["wrong"]] == [0, 3]
    assert not convlab.run(SWEEP, backend="fault_partial_tile", dtype="float64", baseline=baseline)
    with pytest.raises(ConvlabError, match="would overwrite the baseline"):
        convlab.run(SWEEP, baseline=baseline, out=baseline)


def test_a_row_that_was_imprecise_may_not_become_wrong(baseline, tmp_path):
    (milder := tmp_path / "milder.csv").write_text(
        baseline.read_text().replace(",wrong,", ",imprecise,")
    )
    assert not convlab.run(SWEEP, backend="fault_partial_tile", baseline=milder)


def test_diff_passes_when_a_bug_was_mended(baseline, tmp_path, capsys):
    convlab.run(SWEEP, out=(mended := tmp_path / "mended.csv"))
    assert [
        cli_here(capsys, "diff", *files)[0] for files in ((baseline, mended), (mended, baseline))
    ] == [0, 1]


def test_reports_agree_with_the_exit_status_and_keep_text_as_text(baseline, tmp_path, capsys):
    (kernel := tmp_path / "k.py").write_text("def f(x): raise ValueError('<b>`|@a\\x1b</script>')")
    flags = [
        word for kind in ("xml", "md", "html") for word in ("--report", tmp_path / f"r.{kind}")
    ]
    assert (
        cli_here(capsys, "run", SWEEP, "--backend", f"{kernel}:f", "--baseline", baseline, *flags)[
            0
        ]
        == 1
    )
    (suite,) = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [suite.get(name) for name in ("tests", "errors", "skipped")] == ["4", "2", "2"]
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "r.md").read_text())
    assert "convlab: failed" in page and page.count("<code>ValueError: &lt;b&gt;`|@a") == 2
    assert "<b>`" not in (tmp_path / "r.html").read_text()
    assert (
        cli_here(capsys, "run", SWEEP, "--backend", "fft", "--dtype", "float16", *flags[:4])[0] == 1
    )
    assert ElementTree.parse(tmp_path / "r.xml").getroot()[0].get("failures") == "1"


@pytest.mark.parametrize(
    ("name", "message"), [("README.md", "is not a report"), ("r.txt", "ends in")]
)
def test_a_report_overwrites_nothing_else(name, message, tmp_path, capsys):
    (file := tmp_path / name).write_text("Mine")
    status, _, error = cli_here(capsys, "run", SWEEP, "--report", file)
    assert status == 2 and message in error and file.read_text() == "Mine"


def test_a_dump_is_explained(tmp_path, capsys):
    sweep = "op = conv; channels = 2; size = (5, 6); kernel = 3; out_channels = [1, 3]; bias = true"
    folder = tmp_path / "dump"
    assert cli_here(capsys, "dump", sweep, folder)[0] == 0
    for file in folder.glob("*/*/x.npy"):
        x, weight, bias = (
            torch.tensor(np.load(file.with_stem(name))) for name in ("x", "weight", "bias")
        )
        np.save(file.with_stem("out"), torch.conv2d(x, weight.flip(2, 3), bias))
    status, printed, _ = cli_here(capsys, "explain", folder, "--json")
    found = json.loads(printed)
    assert status == 1 and "flipped" in found["cause"] and found["smallest"]["out_channels"] == 1
    assert found["link"] is None
    assert "leave out --backend" in cli_here(capsys, "explain", folder, "--backend", "torch")[2]
