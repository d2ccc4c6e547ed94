"""A kernel's fingerprint changes with its code, and with nothing else."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from convlab.kernels import code_files
from convlab.kernels.source import Source

KERNEL = """
import ctypes, importlib, pathlib, sys
import torch
here = pathlib.Path(__file__).parent
sys.path.insert(0, str(here.parent / "common"))
import on_the_path, by_insert, installed
from spread.out import inner
importlib.import_module("plugins.late")
ctypes.CDLL(here / "build" / "lib" / "libk.so.1")
ctypes.CDLL(here.parent / "artifacts" / "far.so")
SOURCES = ["csrc/k.cu"]
def f(x): return x
"""
FILES = {
    "project/k.py": KERNEL,
    "project/csrc/k.cu": '#include "../../headers/tile.h"\n',
    "project/spread/out/inner.py": "from .. import sibling\n",
    "elsewhere/on_the_path.py": "import second_hand\n",
    "project/.venv/pyvenv.cfg": "",
    "project/env/pyvenv.cfg": "",
}
CODE = [
    *("project/beside.py", "project/beside.so", "project/pack/__init__.py"),
    *("project/pack/deep/er.py", "project/spread/sibling.py", "project/plugins/late.py"),
    *("project/build/lib/libk.so.1", "artifacts/far.so", "headers/tile.h", "common/by_insert.py"),
    *("elsewhere/second_hand.py", "site-packages/installed/__init__.py"),
    "site-packages/installed-1.0.dist-info/RECORD",
]
OTHERS = [
    *("project/out.csv", "project/out.jsonl", "project/pack/notes.txt", "project/data/x.npy"),
    *("project/.venv/lib/a.py", "project/env/lib/a.py", "project/pack/__pycache__/a.pyc"),
    *("project/another_project/a.py", "elsewhere/not_imported.py", "site-packages/other.py"),
]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    write(tmp_path, FILES | dict.fromkeys(CODE + OTHERS, "A = 1\n"))
    for folder in ("elsewhere", "site-packages"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path


@pytest.mark.parametrize("kernel", ["k.py:f", "k:f"])
def test_code_changes_the_stamp_and_other_files_do_not(kernel, tree):
    source, changing = Source.named(kernel), []
    for name in CODE + OTHERS:
        before, times = source.files_hash(), (tree / name).stat()
        # An edit that keeps both the size and the time, as a copy from a backup may.
        (tree / name).write_text("A = 2\n")
        os.utime(tree / name, ns=(times.st_atime_ns, times.st_mtime_ns))
        if source.files_hash() != before:
            changing.append(name)
    assert changing == CODE


def test_a_module_in_a_package_covers_the_whole_package(tree):
    source = Source.named("pack.deep.er:f")
    before = source.fingerprint()
    write(tree, {"project/pack/other/generated.cu": "new"})
    assert source.fingerprint() != before


def test_a_huge_folder_is_not_searched_through(tree, monkeypatch):
    write(tree, {f"project/pack/{n}/deeper/a.py": "" for n in range(400)})
    write(tree, {f"project/photos/{n}/a.jpg": "" for n in range(20)})
    listed, scan = [], os.scandir
    monkeypatch.setattr(code_files.os, "scandir", lambda path: listed.append(path) or scan(path))
    files = Source.named("k.py:f").files()
    assert len(listed) <= 300 and not [path for path in listed if "photos" in Path(path).parts]
    assert tree / "project/spread/sibling.py" in files


class Layer(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor([scale], dtype=torch.bfloat16))

    def forward(self, x):
        return self.scale * x


def defined(text, scale):
    exec(text.replace("N", str(scale)), names := {"__name__": "__main__", "torch": torch})
    return names["f"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda x: n * x,
        lambda n: lambda x, scale=n: scale * x,
        lambda n: partial(torch.mul, other=n),
        lambda n: torch.no_grad()(lambda x: n * x),
        Layer,
        lambda n: Layer(n).forward,
        partial(defined, "def f(x): return N * x"),
        partial(defined, "A = {'a': [N]}\ndef f(x): return [A['a'][0] * y for y in x]"),
        partial(defined, "def g(x): return N * x\ndef f(x): return g(x) if x else f(x)"),
        partial(defined, "class C:\n @staticmethod\n def g(x): return N\ndef f(x): return C.g(x)"),
    ],
    ids=range(10),
)
def test_a_function_is_known_by_all_that_it_refers_to(make):
    first, again, other = (Source.of(make(n)).fingerprint() for n in (1, 1, 2))
    assert first == again != other


def test_a_scripts_function_has_one_fingerprint_in_every_process(tmp_path):
    script = (
        "import dataclasses, aid\nfrom convlab.kernels.source import Source\n"
        "WORDS = {'a', 'b', 'c', 'd'}\n@dataclasses.dataclass\nclass Tile:\n    size: int = 4\n"
        "def f(x): return aid.g(x, Tile(), WORDS, x in {'e', 'f', 'g'})\n"
        "print(Source.of(f).fingerprint())\n"
    )

    def printed(seed, **files):
        write(tmp_path, {f"{name}.py": text for name, text in files.items()})
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, tmp_path / "main.py"], env=environment)

    first = printed("1", main=script, aid="A = 1")
    assert printed("2", main=f"RESUME = True\n\n{script}") == first != printed("1", aid="A = 2")
