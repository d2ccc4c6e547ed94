"""ResNet-50 at batch 32 on CUDA, beside the loop run wholly on the GPU."""

from collections.abc import Iterator

import torch

import convlab
from benchmarks import baseline
from benchmarks.sweeps import best
from convlab.problem.row import Row


def measure(quick: bool) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield "There is no CUDA device."
        return
    rows = [
        Row.of(row.values() | {"batch": 32, "device": "cuda"}) for row in convlab.cases("resnet-50")
    ]
    torch.backends.cudnn.allow_tf32 = False
    verdicts = convlab.run(rows).summary.headline()
    ours, theirs = best(lambda: convlab.run(rows)), best(lambda: baseline.loop(rows, "cuda"))
    yield (
        f"{torch.cuda.get_device_name()}: loop {theirs:.3g} s, convlab {ours:.3g} s, "
        f"{theirs / ours:.2f}×. {verdicts}."
    )
