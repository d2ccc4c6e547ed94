"""What import-linter cannot see: which packages may name an operator."""

import ast
import re
from pathlib import Path

import pytest

import convlab
from convlab.problem.operator import OPERATORS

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
