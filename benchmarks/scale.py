"""Sweeps and logs of 100,000 rows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import convlab
from benchmarks.memory import peak
from benchmarks.sweeps import best
from convlab.runner.plan import Plan
from convlab.sweeps.sweep import Sweep


def sweep(thousands: int) -> str:
    return (
        "op = max_pool; size = range(8, 58); kernel = range(1, 6); stride = range(1, 5); "
        f"channels = range(1, {thousands + 1})"
    )


def _log(distinct: int) -> str:
    line = (
        "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n {} -c 16 -H "
        "{} -W 40 -k 32 -y 3 -x 3 -p 1 -q 1 -u 2 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1\n"
    )
    return "".join(line.format(1 + n % distinct // 500, 8 + n % 500) for n in range(100_000))


def measure(quick: bool) -> Iterator[str]:
    yield "| What | Seconds | Peak of the parent (MB) |\n|---|--:|--:|"
    yield f"| Counting and validating 100,000 rows | {best(lambda: Plan(Sweep(sweep(100))), 2):.2f} | |"
    with tempfile.TemporaryDirectory() as folder:
        for thousands in (10,) if quick else (10, 100):
            seconds, _, own = peak(
                "-m", "convlab", "run", sweep(thousands), "--out", f"{folder}/out.jsonl"
            )
            yield f"| `convlab run --out`, {thousands},000 rows | {seconds:.1f} | {own:.0f} |"
        for distinct in (500, 100_000):
            (path := Path(folder, "log")).write_text(_log(distinct))
            seconds = best(lambda path=path: convlab.cases(path), 1)  # type: ignore[misc]
            yield f"| Importing 100,000 log lines, {distinct:,} distinct | {seconds:.2f} | |"
