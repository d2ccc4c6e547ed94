"""Audits trained models beside a hand-written loop, and plants problems at random in their layers.

It needs `timm` and `transformers`, which download the models from Hugging Face.
"""

import copy
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch
from torch import Tensor, nn

import convlab
from benchmarks.planted_layers import KINDS, planted

_PLACEMENTS = 20


def trained(name: str, is_small: bool = False) -> tuple[nn.Module, Tensor]:
    """Returns a model and a seeded input. A small one is quick enough to be audited many times."""
    torch.manual_seed(0)
    if name == "resnet18":
        import timm

        side = 64 if is_small else 224
        model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
        return model.eval(), torch.randn(1, 3, side, side)
    from transformers import WhisperModel

    encoder: Any = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    frames = 100 if is_small else 3000
    encoder.config.max_source_positions = frames // 2
    encoder.embed_positions = nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[: frames // 2]
    )
    return encoder.eval(), 0.3 * torch.randn(1, 80, frames)


@torch.no_grad()
def narrow_each_by_hand(model: nn.Module, x: Tensor) -> dict[str, float]:
    """Returns each module's effect. It has no verdict, drift or headroom, and misses functional calls."""
    exact, effects = model(x)[0], {}
    for name, layer in model.named_modules():
        if not list(layer.children()) and not isinstance(layer, nn.Identity):
            narrow = copy.deepcopy(layer).bfloat16()
            layer.forward = lambda x, run=narrow: run(
                x.bfloat16() if x.is_floating_point() else x
            ).float()
            effects[name] = float((model(x)[0] - exact).norm() / exact.norm())
            del layer.forward
    return effects


def _timed(name: str, by_hand: bool) -> tuple[float, float]:
    """Returns the seconds, and the process's peak memory in MB."""
    model, x = trained(name)
    start = time.perf_counter()
    narrow_each_by_hand(model, x) if by_hand else convlab.audit(model, x, dtype="bfloat16")
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure(quick: bool) -> Iterator[str]:
    names = ["resnet18"] + ([] if quick else ["whisper-tiny"])
    yield "| Model | `audit` (s) | Peak (MB) | The loop (s) | Peak (MB) |\n|---|--:|--:|--:|--:|"
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name in names:
            runs = (fresh.submit(_timed, name, by_hand).result() for by_hand in (False, True))
            yield f"| {name} | " + " | ".join(f"{s:.1f} | {mb:,.0f}" for s, mb in runs) + " |"
    yield f"\n| Model | {' | '.join(KINDS)} |\n|---|--:|--:|--:|"
    for name in names:
        model, x = trained(name, is_small=True)
        counts = []
        for kind in KINDS:
            trials = (planted(model, x, kind, seed) for seed in range(_PLACEMENTS))
            counts.append(
                sum(convlab.audit(t.model, x, **t.options).blame == t.layer for t in trials)
            )
        yield f"| {name} | " + " | ".join(f"{count} of {_PLACEMENTS}" for count in counts) + " |"
