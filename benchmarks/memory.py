"""Peak memory of all processes on the 180-million-element pooling case."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

CASE = "op = max_pool; batch = 16; channels = 64; size = (56, 56, 56); kernel = 2; indices = true; device = cpu"
_KERNEL = "import torch; torch.nn.functional.max_pool3d(torch.rand(16, 64, 56, 56, 56), 2, 1, return_indices=True)"
_LOOP = f"import convlab; from benchmarks.baseline import loop; loop(convlab.cases({CASE!r}))"


def _resident_bytes(process: psutil.Process) -> int:
    """Forked workers share torch's pages, which Linux's proportional size counts only once."""
    memory = process.memory_full_info()
    return int(getattr(memory, "pss", memory.rss))


def peak(*arguments: str) -> tuple[float, float, float]:
    """Seconds, and the largest resident MB of a Python process with its children, and alone."""
    start, total, own = time.perf_counter(), 0, 0
    with psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                everyone = (process, *process.children(recursive=True))
                sizes = [_resident_bytes(one) for one in everyone]
                total, own = max(total, sum(sizes)), max(own, sizes[0])
            time.sleep(0.03)
    assert process.returncode == 0
    return time.perf_counter() - start, total / 1e6, own / 1e6


def measure(quick: bool) -> Iterator[str]:
    yield "| What | Peak (MB) |\n|---|--:|"
    runs = {"The kernel alone": ["-c", _KERNEL], "`convlab run`": ["-m", "convlab", "run", CASE]}
    for name, arguments in (runs if quick else runs | {"The loop": ["-c", _LOOP]}).items():
        yield f"| {name} | {peak(*arguments)[1]:,.0f} |"
