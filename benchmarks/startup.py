"""Whole commands, from start to exit."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.sweeps import best

_CONV = "op = conv; kernel = 3; size ="
# Each with the exit status that shows it did its work.
COMMANDS: dict[str, tuple[int, *tuple[str, ...]]] = {
    "`convlab --help`": (0, "--help"),
    "`convlab cases`": (0, "cases", "megengine-group-conv"),
    "`convlab link`": (0, "link", "megengine-group-conv"),
    "`convlab run`, one small case": (0, "run", f"{_CONV} (9, 9)"),
    "`convlab explain`, 281 rows": (
        1,
        "explain",
        "edge-cases-conv",
        "--backend",
        "fault_tile_seam",
    ),
    "Refusing `range(10**12)`": (2, "run", f"{_CONV} range(10**12)"),
    "Refusing a case of 8 TB": (1, "run", f"{_CONV} 10**12"),
}


def _run(status: int, *arguments: str) -> None:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done


def measure(quick: bool) -> Iterator[str]:
    yield "| Command | Seconds |\n|---|--:|"
    for module in ("torch", "convlab"):
        yield f"| `import {module}` | {best(partial(_run, 0, '-c', f'import {module}'), 2):.2f} |"
    for name, (status, *arguments) in COMMANDS.items():
        yield f"| {name} | {best(partial(_run, status, '-m', 'convlab', *arguments), 2):.2f} |"
