"""Rows from elsewhere pass only if they were read, and run in their own type by their own kernel."""

import json

import numpy as np
import pytest
import torch
from helpers import cli_here
from onnx import TensorProto, helper

import convlab
from convlab.runner.result_files.reading import as_row
from convlab.views.lab import Lab, SweepParams

SHAPE = "-n 1 -c 1 -k 1 -H 4 -W 4 -F 1"
GOOD = f"MIOpenDriver conv {SHAPE}\n"
PARTLY_READ = GOOD + "MIOpenDriver conv -m nope\n" * 99
MIXED = f"MIOpenDriver convfp8 {SHAPE}\n{GOOD}"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["run", "explain", "hunt", "cases", "link", "dump"])
def test_unread_lines_fail_a_command_unless_they_are_skipped(command, capsys):
    def run(folder, *flags):
        more = {"dump": [folder], "hunt": ["--count", 2]}.get(command, [])
        return cli_here(capsys, command, PARTLY_READ, *more, *flags)

    status, out, errors = run("first")
    assert status == 1 and out
    assert "99 lines could not be read, which fails without --skip-unread" in out + errors
    status, out, errors = run("second", "--skip-unread")
    assert status == 0 and "line 2 (and 98 like it)" in errors and "--skip-unread" not in out


def test_unread_lines_fail_in_python_too(tmp_path):
    results = convlab.run(PARTLY_READ, out="out.jsonl")
    assert len(results) == 1 and results[0]["verdict"] in ("exact", "rounding") and not results
    assert not convlab.run(PARTLY_READ, out="out.jsonl", resume=True).passed
    assert not convlab.run(convlab.cases(PARTLY_READ)).passed
    assert "99 lines could not be read" in repr(convlab.explain(PARTLY_READ))
    with pytest.raises(AssertionError, match="99 lines could not be read"):
        convlab.assert_correct("torch", PARTLY_READ)
    assert convlab.assert_correct("torch", PARTLY_READ, skip_unread=True).passed


def test_a_traced_call_that_was_not_read_fails_a_run():
    model = torch.nn.Sequential(torch.nn.MaxPool1d(2), torch.nn.FractionalMaxPool2d(1, 1))
    rows = convlab.trace(model, torch.ones(1, 2, 4))
    assert not convlab.run(rows) and "1 call could not be read" in repr(convlab.run(rows))
    assert convlab.run(rows, skip_unread=True)


def verbose(source, weight):
    tensors = f"src_{source}::blocked:abc:f0 wei_{weight}::blocked:abc:f0 dst_f32::blocked:abc:f0"
    return (
        f"dnnl_verbose,exec,cpu,convolution,jit,forward_inference,{tensors},,,mb1_ic1oc1_iw4kw2,1"
    )


def onnx_model(kind):
    node = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2])
    x, y = (helper.make_tensor_value_info(n, kind, s) for n, s in (("x", [1, 1, 4]), ("y", None)))
    return helper.make_model(helper.make_graph([node], "g", [x], [y]))


def traced(dtype):
    return convlab.trace(torch.nn.MaxPool2d(2), torch.ones(1, 1, 2, 2, dtype=dtype))


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (lambda: f"MIOpenDriver convfp8 {SHAPE}", "float8"),
        (lambda: f"MIOpenDriver convfp16 {SHAPE} -U bf8", "bfloat8"),
        (lambda: "--conv --dt=f32:s8:f32 ic1oc1iw4kw2", "float_with_int8"),
        (lambda: "--conv --dt=f8_e5m2 ic1oc1iw4kw2", "float8_e5m2"),
        (lambda: verbose("f32", "s4"), "int4"),
        (lambda: onnx_model(TensorProto.INT16), "int16"),
        (lambda: onnx_model(TensorProto.FLOAT8E4M3FN), "float8_e4m3fn"),
        (lambda: traced(torch.int64), "int64"),
    ],
)
def test_a_type_that_convlab_lacks_is_unsupported_unless_another_is_given(source, dtype):
    (row,) = convlab.run(source())
    assert (row.verdict, row.dtype) == ("unsupported", dtype)
    assert f"no {dtype}." in row.message and "--dtype" in row.message
    results = convlab.run(source(), dtype="float64")
    assert results.passed and results[0]["dtype"] == "float64"


def test_a_onednn_line_that_is_cut_short_is_not_passed_over():
    whole = verbose("f32", "f32")
    cuts = [whole[:length] for length in (len("dnnl_verbose,exec,cpu,convolution"), 60, -2)]
    assert "3 lines could not be read" in repr(convlab.run("\n".join([whole, *cuts])))


def test_a_word_that_is_no_type_is_not_read():
    results = convlab.run(f"MIOpenDriver convfp61 {SHAPE}\n{GOOD}")
    assert len(results) == 1 and "1 line could not be read" in repr(results)
    with pytest.raises(convlab.ConvlabError, match="Did you mean float64"):
        convlab.cases("op = conv; size = 4; kernel = 2; dtype = float61")


def test_a_lacking_type_survives_every_way_of_storing_a_row(capsys):
    def unsupported(records):
        return [(row["dtype"], row["verdict"] == "unsupported") for row in records]

    first, expected = convlab.run(MIXED, out="out.csv"), [("float8", True), ("float32", False)]
    forms = [cli_here(capsys, "cases", MIXED, "--as", form)[1] for form in ("json", "miopen")]
    text = "\n---\n".join(as_row(row).text for row in first)
    for sweep in (MIXED, convlab.link(MIXED), "out.csv", text, *forms):
        assert unsupported(convlab.run(sweep)) == expected, sweep
    assert convlab.run(MIXED, out="out.csv", resume=True).rows == first.rows
    assert unsupported(Lab().results(SweepParams(forms[0])).records()) == expected
    status, _, errors = cli_here(capsys, "cases", MIXED, "--as", "onnx")
    assert status == 2 and "row 0: the ONNX export has no float8" in errors


def test_a_lacking_type_is_neither_dumped_nor_compared(tmp_path, capsys):
    status, out, errors = cli_here(capsys, "dump", MIXED, "dump")
    assert (
        status == 0 and "for 1 row" in out and "1 unsupported row: convlab has no float8" in errors
    )
    assert not (tmp_path / "dump" / "0000").exists()
    assert "row 0, unsupported: convlab has no float8" in cli_here(capsys, "compare", "dump")[1]
    assert cli_here(capsys, "dump", MIXED.splitlines()[0], "nothing")[0] == 2


def test_compared_results_are_not_taken_for_torchs(tmp_path, capsys):
    cli_here(capsys, "dump", sweep := "op = max_pool; size = 4; kernel = 2", "dump")
    for place in tmp_path.glob("dump/*/*"):
        np.save(place / "out.npy", np.zeros((1, 1, 3), "float32"))
    assert cli_here(capsys, "compare", "dump", "--out", "mine.jsonl")[0] == 1
    text = (tmp_path / "mine.jsonl").read_text()
    assert json.loads(text)["backend"] == "external"
    for command in ("run", "explain", "hunt"):
        status, _, errors = cli_here(capsys, command, "mine.jsonl")
        assert status == 2 and "computed outside convlab" in errors
    with pytest.raises(convlab.ConvlabError, match="computed outside convlab"):
        Lab().results(SweepParams(text))
    assert cli_here(capsys, "run", "mine.jsonl", "--backend", "torch", "--out", "torch.csv")[0] == 0
    assert "exact → wrong" in cli_here(capsys, "diff", "torch.csv", "mine.jsonl")[1]
    assert cli_here(capsys, "cases", "mine.jsonl")[0] == 0
    assert convlab.cases(convlab.link("mine.jsonl"))[0].case == convlab.cases(sweep)[0].case
