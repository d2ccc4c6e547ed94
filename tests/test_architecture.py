"""What import-linter cannot see: who names an operator, and what a new one needs."""

import ast
import re
import subprocess
import sys
from math import prod
from pathlib import Path

import pytest
from torch.nn import functional as F

import convlab
from convlab.backends._load import load
from convlab.epilogues.functions import FUNCTIONS, clamp
from convlab.formats.code import ExportError
from convlab.formats.exports import EXPORTS
from convlab.judge.decide import decide
from convlab.judge.trial import Trial
from convlab.kernels.call import Kernel
from convlab.kernels.execute import DeclinedError
from convlab.problem.operator import OPERATORS, WINDOW_FIELDS, Operator
from convlab.reference.block import Block

NAMES = re.compile("|".join(rf"(?<![a-z]){name}(?![a-z])" for name in OPERATORS))
# `torch.backends.cudnn.conv` is one of torch's switches.
EXCEPTIONS = {"kernels": {("global_state.py", "conv")}}


def mentions(source):
    """Returns the strings and names in some code that hold an operator's name, or test `op`."""
    found = []
    for node in ast.walk(ast.parse(source)):
        words = [getattr(node, key, None) for key in ("value", "id", "attr", "name", "module")]
        found += [word for word in words if isinstance(word, str) and NAMES.search(word)]
        is_test = isinstance(node, ast.Compare) and not isinstance(node.comparators[0], ast.Name)
        if is_test and ast.unparse(node.left).endswith(".op"):
            found.append(ast.unparse(node))
    return found


@pytest.mark.parametrize("package", ["judge", "runner", "workers", "kernels"])
def test_the_package_names_no_operator(package):
    files = list((Path(convlab.__file__).parent / package).rglob("*.py"))
    found = {(file.name, word) for file in files for word in mentions(file.read_text("utf-8"))}
    assert len(files) > 5
    assert found == EXCEPTIONS.get(package, set())


@pytest.mark.parametrize(
    "line",
    ['kind = "max_pool"', "case.is_conv", "a.op != b.op", "from convlab.operators.conv import C"],
)
def test_a_named_operator_is_found(line):
    assert mentions(line)


class SumPool(Operator):
    name, title, fields = "sum_pool", "sum pooling", WINDOW_FIELDS

    def reference(self, ws, case, direction, tensors):
        whole = case.replace(op="avg_pool")
        for block in whole.operator.reference(ws, whole, direction, tensors):
            yield Block(block.index, block.value * prod(case.kernel), block.norm)


def test_a_new_operator_is_judged_and_is_never_taken_for_another(monkeypatch):
    monkeypatch.setitem(OPERATORS, "sum_pool", SumPool())
    text = "op = sum_pool; channels = 3; size = (8, 9); kernel = 2; direction = [forward, backward_data]"
    for row in convlab.cases(text):
        for divisor, verdict in ((1, "rounding"), (4, "wrong")):
            kernel = Kernel(
                lambda call, n=divisor: F.avg_pool2d(call.x, 2, 1, divisor_override=n), guarded=True
            )
            assert decide(Trial(row.case, row.settings, kernel)).verdict == verdict
        for backend in ("torch", "im2col", "fft", "winograd", "onnxruntime"):
            with pytest.raises(DeclinedError):
                decide(Trial(row.case, row.settings, load(backend)))
        for _, write in EXPORTS.values():
            with pytest.raises(ExportError, match="has no sum pooling"):
                write(row)


def test_jupyter_shows_a_case_with_its_shapes():
    cell = "import convlab; case = convlab.Case(op='conv', channels=2, size=(5, 6), kernel=3)"
    script = (
        "from IPython import InteractiveShell; shell = InteractiveShell.instance()\n"
        f"{cell}\nprint(ascii(shell.display_formatter.format(case)[0]['text/html']))"
    )
    shown = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "<th>output</th><td>1×2×3×4</td>" in ast.literal_eval(shown.stdout)


def test_a_new_activation_runs_and_is_refused_by_the_formats_that_lack_it(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "hardtanh", clamp(-1.0, 1.0))
    (row,) = convlab.cases(
        "op = conv; channels = 4; size = (8, 9); kernel = 3; activation = 'hardtanh'"
    )
    assert decide(Trial(row.case, row.settings, load("im2col"))).verdict == "rounding"
    assert "F.hardtanh(y)" in EXPORTS["pytorch"][1](row)
    for form in ("keras", "onnx", "benchdnn"):
        with pytest.raises(ExportError, match="has no hardtanh"):
            EXPORTS[form][1](row)
