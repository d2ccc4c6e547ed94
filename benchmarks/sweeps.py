"""Checked sweeps beside the hand-written loop, start-up aside."""

import time
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

import convlab
from benchmarks import baseline

_SUITES = [
    ("megengine-group-conv", "forward"),
    ("megengine-chanwise-conv3d", "forward"),
    ("megengine-pooling", "forward"),
    ("miopen-pooling3d", "forward"),
    ("acl-winograd-output", "forward"),
    ("resnet-50", "forward"),
    ("mobilenet", "forward"),
    ("megengine-group-conv", "backward_data,backward_weight"),
    ("megengine-pooling", "backward_data"),
    ("megengine-chanwise-conv3d", "backward_data,backward_weight"),
    ("resnet-50", "backward_data,backward_weight"),
]


# The targets are not set on these. Each is timed once, so that neither side has met its shapes.
_UNSEEN: dict[str, tuple[str, dict[str, Any]]] = {
    "`c3d`": ("c3d", {}),
    "`unet`": ("unet", {}),
    "`wav2vec2`": ("wav2vec2", {}),
    "`wav2vec2`, backward": ("wav2vec2", {"direction": "backward_data,backward_weight"}),
    "Small dense and transposed": (
        "op = [conv, conv_transpose]; batch = 3; channels = [5, 24]; n = range(9, 60, 7); "
        "size = (n, n + 4); kernel = [2, 4]; stride = [1, 3]",
        {},
    ),
    "Mid-sized pooling": (
        "op = [max_pool, avg_pool]; batch = 4; channels = 24; n = range(20, 90, 9); "
        "size = (n, n - 3); kernel = [3, 5]; stride = [1, 2]; padding = 1",
        {},
    ),
    "`mobilenet` in bfloat16": ("mobilenet", {"dtype": "bfloat16"}),
    "`mobilenet` as a user's kernel": ("mobilenet", {"backend": "benchmarks.baseline:kernel"}),
}
_HEADING = "Rows | Loop (s) | convlab (s) | Ratio |"


def once(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(work: Callable[[], object], seconds: float = 4) -> float:
    """The best of up to 20 runs, or of as many as fit in about `seconds`."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < seconds:
        times.append(once(work))
    return min(times)


def _compared(
    sweep: str, settings: dict[str, Any], timed: Callable[[Callable[[], object]], float]
) -> tuple[float, str]:
    rows = convlab.cases(sweep, device="cpu", **settings)

    def checked() -> None:
        results = convlab.run(sweep, device="cpu", **settings)
        assert results.passed, results

    ours, theirs = timed(checked), timed(lambda: baseline.loop(rows))
    return theirs / ours, f"{len(rows)} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.2f}× |"


def suites(quick: bool) -> Iterator[tuple[str, str, str]]:
    """Each suite's preset, directions, and first two cells of a table."""
    for name, direction in _SUITES:
        if not quick or name != "miopen-pooling3d":
            yield name, direction, f"| `{name}` | {direction.partition('_')[0]} |"


def measure(quick: bool) -> Iterator[str]:
    yield f"| Suite | Direction | {_HEADING}\n|---|---|--:|--:|--:|--:|"
    convlab.run("megengine-pooling")
    ratios = []
    for name, direction, cells in suites(quick):
        ratio, figures = _compared(name, {"direction": direction}, best)
        ratios.append(ratio)
        yield f"{cells} {figures}"
    yield f"| Geometric mean | | | | | **{geometric_mean(ratios):.2f}×** |"
    yield f"\n| Sweep | {_HEADING}\n|---|--:|--:|--:|--:|"
    for name, (sweep, settings) in _UNSEEN.items():
        yield f"| {name} | {_compared(sweep, settings, once)[1]}"
