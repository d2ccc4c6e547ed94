"""Checked sweeps beside the hand-written loop, start-up aside."""

import time
from collections.abc import Callable, Iterator
from statistics import geometric_mean

import convlab
from benchmarks import baseline

SUITES = [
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


def best(work: Callable[[], object], seconds: float = 4) -> float:
    """The best of up to 7 runs, or of as many as fit in about `seconds`."""
    times: list[float] = []
    while len(times) < 7 and sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(quick: bool) -> Iterator[str]:
    yield "| Suite | Direction | Rows | Loop (s) | convlab (s) | Ratio |\n|---|---|--:|--:|--:|--:|"
    convlab.run("megengine-pooling")
    ratios = []
    for name, direction in SUITES:
        if quick and name == "miopen-pooling3d":
            continue
        settings = {"direction": direction, "device": "cpu"}
        rows = convlab.cases(name, **settings)

        def checked(name: str = name, settings: dict[str, str] = settings) -> None:
            results = convlab.run(name, **settings)  # type: ignore[arg-type]
            assert results.passed, results

        ours, theirs = best(checked), best(lambda rows=rows: baseline.loop(rows))  # type: ignore[misc]
        ratios.append(theirs / ours)
        label = "forward" if direction == "forward" else "backward"
        yield f"| `{name}` | {label} | {len(rows)} | {theirs:.3g} | {ours:.3g} | {ratios[-1]:.2f}× |"
    yield f"| Geometric mean | | | | | **{geometric_mean(ratios):.2f}×** |"
