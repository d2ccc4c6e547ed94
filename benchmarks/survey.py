"""Random runs of kernels that should be right: each `wrong` or `crashed` one needs a reason."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import convlab
from convlab.judge.verdict import VERDICTS
from convlab.runner.result_files.reading import as_row
from convlab.sweeps.hunt import random_rows
from convlab.sweeps.sweep import Sweep

_COMMON = """
dtype = [float64, float32, float16, bfloat16]; fill = [uniform, uniform, normal, positive, ones, integers, special]
pad_mode = [zeros, zeros, zeros, reflect, replicate, circular]; activation = [none, none, relu, relu6]
"""
_EVERY_WAY = "layout = [channels_first, channels_last]; direction = [forward, backward_data, backward_weight]"
_POOLS = "max_pool, avg_pool, adaptive_avg_pool, adaptive_max_pool"
_ALL = f"op = [conv, conv_transpose, {_POOLS}, winograd_output]; indices = [false, true]"
SWEEPS = {
    "torch": f"{_ALL}; {_EVERY_WAY}",
    "torch_native": f"{_ALL}; {_EVERY_WAY}",
    "im2col": f"op = conv; {_EVERY_WAY}",
    "winograd": f"op = conv; stride = 1; dilation = 1; tile = [2, 3]; kernel = [1, 2, 3]; {_EVERY_WAY}",
    "fft": f"op = conv; {_EVERY_WAY}",
    "onnxruntime": _ALL,
}


def measure(quick: bool) -> Iterator[str]:
    yield f"| Backend | {' | '.join(VERDICTS)} |\n|---|{'--:|' * len(VERDICTS)}"
    kinds, examples = Counter[tuple[str, str, str, str]](), {}
    for backend, text in SWEEPS.items():
        sweep = Sweep(f"backend = {backend}{_COMMON}{text}")
        results = convlab.run(list(islice(random_rows(sweep, seed=0), 200 if quick else 1400)))
        yield f"| `{backend}` | {' | '.join(str(results.counts.get(v, 0)) for v in VERDICTS)} |"
        for row in results:
            if row["verdict"] in ("wrong", "crashed"):
                kind = (backend, row["op"], row["direction"], row["finding"])
                kinds[kind] += 1
                examples[kind] = f"`{as_row(row).text}`: {' '.join(row['message'].split())[:300]}"
    yield from (f"- {count} like {examples[kind]}" for kind, count in kinds.items())
