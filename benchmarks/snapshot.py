"""Records what convlab answers, so that a refactoring can be shown to change none of it.

    python -m benchmarks.snapshot record before.json    # on the old code
    python -m benchmarks.snapshot record after.json     # on the new code
    python -m benchmarks.snapshot compare before.json after.json

Rounding depends on the processor, so both files must come from one machine.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import convlab
from benchmarks import faults, survey
from convlab.backends.faults import FAULTS, VALUE_FAULTS
from convlab.formats.exports import EXPORTS
from convlab.sweeps.hunt import random_rows
from convlab.sweeps.presets import presets
from convlab.sweeps.sweep import Sweep
from convlab.views.registry import views

Entries = Iterator[tuple[str, Any]]

_COLUMNS = ("verdict", "finding", "message", "budget_used", "max_abs_error", "algorithm")
_MOST_BYTES = 2_000_000
_TIME = re.compile(r"[0-9.e+-]+ ms")
# These views show measured times.
_TIMED_VIEWS = ("speed", "fastest", "rows")


def _random_rows(backend: str, count: int, seed: int, like: str | None = None) -> list[Any]:
    sweep = Sweep(f"backend = {backend}{survey._COMMON}{survey.SWEEPS[like or backend]}")
    return list(islice(random_rows(sweep, seed=seed), count))


def _verdicts(rows: Iterable[Any]) -> Entries:
    rows = list(rows)
    for row, result in zip(rows, convlab.run(rows) if rows else (), strict=True):
        yield row.text, [result[column] for column in _COLUMNS]


def _answer_or_message(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except convlab.ConvlabError as error:
        return f"refused: {error}"


def preset_verdicts() -> Entries:
    for name in presets():
        if not name.startswith("edge-cases-"):
            rows = convlab.cases(name, direction="forward,backward_data", dtype="float32,bfloat16")
            yield from _verdicts(row for row in rows if row.bytes < _MOST_BYTES)


def fault_verdicts() -> Entries:
    structural = [name for name in FAULTS if name not in VALUE_FAULTS]
    yield from _verdicts(convlab.cases(faults.SWEEP, backend=structural, dtype=faults.DTYPES))
    for fault, sweep in faults.VALUE_SWEEPS.items():
        yield from _verdicts(convlab.cases(sweep, backend=fault, dtype=faults.DTYPES))
    for seed, fault in enumerate(FAULTS):
        yield from _verdicts(_random_rows(fault, 50, seed, like="torch"))


def survey_verdicts() -> Entries:
    for backend in survey.SWEEPS:
        yield from _verdicts(_random_rows(backend, 1400, seed=0))


def explanations() -> Entries:
    for seed, fault in enumerate(FAULTS):
        sweep = faults.VALUE_SWEEPS.get(fault, faults.SWEEP)
        yield fault, repr(convlab.explain(sweep, backend=fault))
        rows = _random_rows(fault, 40, seed, like="torch")
        results = zip(rows, convlab.run(rows), strict=True)
        wrong = {row.case.op: row for row, result in results if result["verdict"] == "wrong"}
        for row in wrong.values():
            yield row.text, repr(convlab.explain([row]))


def _drawn(name: str, **parameters: str) -> str:
    return _TIME.sub("_ ms", convlab.view(name, **parameters).to_json())


def view_outputs() -> Entries:
    rows = _random_rows("torch", 150, seed=1)
    for name, view in views().items():
        if name in _TIMED_VIEWS:
            continue
        yield name, _answer_or_message(partial(_drawn, name))
        for row in rows if view.page in ("explore", "tiles", "port") else ():
            given = {"sweep": row.text}
            if view.page == "port":
                given = {"framework": "text", "layer": row.text}
            yield f"{name}: {row.text}", _answer_or_message(partial(_drawn, name, **given))


def exports() -> Entries:
    for row in _random_rows("torch", 1500, seed=2):
        yield f"row: {row.text}", [row.record(), repr(row.case), row.bytes, row.case.flops]
        for form, (_, write) in EXPORTS.items():
            yield f"{form}: {row.text}", _answer_or_message(partial(write, row))


def comparisons() -> Entries:
    """Judges a user's own tensors: the true result in float16, and that with two mistakes."""
    generator = np.random.default_rng(0)
    for row in _random_rows("torch", 300, seed=3):
        case, direction = row.case.replace(indices=False), row.settings.direction
        shapes = case.tensor_shapes(direction)
        tensors = {n: generator.uniform(-1, 1, s).astype(np.float32) for n, s in shapes.items()}
        want = convlab.expected(case, direction=direction, **tensors)
        results = {"half": want.astype(np.float16), "scaled": 1.01 * want, "absolute": abs(want)}
        for name, got in results.items():
            found = convlab.compare(case, got.astype(np.float32), direction=direction, **tensors)
            yield f"{name}: {row.text}", [repr(found), found.budget_used]


def dumps() -> Entries:
    rows = [row for row in _random_rows("torch", 150, seed=4) if row.bytes < 50_000]
    with tempfile.TemporaryDirectory() as folder:
        sweep = "\n---\n".join(row.text for row in rows)
        command = [sys.executable, "-m", "convlab", "dump", sweep, folder]
        subprocess.run(command, check=True, capture_output=True)
        for file in sorted(Path(folder).rglob("*.*")):
            yield str(file.relative_to(folder)), hashlib.sha256(file.read_bytes()).hexdigest()


PARTS = {
    part.__name__: part
    for part in (
        *(preset_verdicts, fault_verdicts, survey_verdicts, explanations),
        *(view_outputs, exports, comparisons, dumps),
    )
}


def compare(before: dict[str, Any], after: dict[str, Any]) -> int:
    """Prints how many entries of each part differ, with examples. Returns their total."""
    total = 0
    for part in [name for name in PARTS if name in before and name in after]:
        old, new = before[part], after[part]
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        total += len(changed)
        print(f"{part}: {len(changed):,} of {len(old):,} differ")
        for key in changed[:3]:
            print(f"  {key}\n    before: {old.get(key)!s:.400}\n    after:  {new.get(key)!s:.400}")
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    if arguments.action == "compare":
        sys.exit(bool(compare(*(json.loads(file.read_text()) for file in arguments.files))))
    recorded = {part: dict(PARTS[part]()) for part in arguments.parts}
    arguments.files[0].write_text(json.dumps(recorded))


if __name__ == "__main__":
    main()
