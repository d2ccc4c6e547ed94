"""Whole commands, from start to exit."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.sweeps import best

COMMANDS = {
    "`import torch`, the baseline": ["-c", "import torch"],
    "`import convlab`": ["-c", "import convlab"],
    "`convlab --help`": ["-m", "convlab", "--help"],
    "`convlab cases`": ["-m", "convlab", "cases", "megengine-group-conv"],
    "`convlab link`": ["-m", "convlab", "link", "megengine-group-conv"],
    "`convlab run`, one small case": [
        "-m",
        "convlab",
        "run",
        "op = conv; size = (9, 9); kernel = 3",
    ],
    "`convlab explain`, 126 rows": [
        "-m",
        "convlab",
        "explain",
        "edge-cases-conv",
        "--backend",
        "fault_tile_seam",
    ],
    "Refusing `range(10**12)`": [
        "-m",
        "convlab",
        "run",
        "op = conv; kernel = 1; size = range(10**12)",
    ],
    "Refusing a case of 8 TB": ["-m", "convlab", "run", "op = conv; kernel = 1; size = 10**12"],
}


def measure(quick: bool) -> Iterator[str]:
    yield "| Command | Seconds |\n|---|--:|"
    for name, arguments in COMMANDS.items():
        yield f"| {name} | {best(partial(subprocess.run, [sys.executable, *arguments], capture_output=True), 2):.2f} |"
