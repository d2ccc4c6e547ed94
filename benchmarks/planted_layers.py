"""Plants an overflow, a cancellation or a faulty kernel in a random layer of a model."""

import copy
import random
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

KINDS = ("overflow", "cancellation", "faulty kernel")
_LAYERS = (nn.Conv1d, nn.Conv2d, nn.Linear)


class Planted(NamedTuple):
    model: nn.Module
    layer: str
    options: dict[str, Any]


def _peak(model: nn.Module, layer: nn.Module, x: Tensor) -> float:
    peaks = []
    hook = layer.register_forward_hook(lambda _, given, y: peaks.append(float(y.abs().max())))
    with torch.no_grad():
        model(x)
    hook.remove()
    return max(peaks)


def planted(original: nn.Module, x: Tensor, kind: str, seed: int) -> Planted:
    """In exact arithmetic, an overflow and a cancellation leave the model's function as it is."""
    model, chance = copy.deepcopy(original), random.Random(seed)
    layers = {name: one for name, one in model.named_modules() if isinstance(one, _LAYERS)}
    name, layer = chance.choice(list(layers.items()))
    peak = _peak(model, layer, x)
    if kind == "overflow":
        gain = chance.uniform(2, 50) * 65504 / peak
        layer.register_forward_hook(lambda _, given, y: y * gain / gain)
        return Planted(model, name, {"dtype": "float16"})
    if kind == "cancellation":
        offset = chance.uniform(300, 1000) * peak
        layer.register_forward_hook(lambda _, given, y: y + offset - offset)
        return Planted(model, name, {"dtype": "bfloat16"})
    layers = {name: one for name, one in layers.items() if not isinstance(one, nn.Linear)}
    name, layer = chance.choice(list(layers.items()))
    marked = layer.weight.detach().half()

    def kernel(case: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """In one layer, it leaves one input channel out of the last output column."""
        convolve = getattr(nn.functional, f"conv{case.rank}d")
        geometry = case.stride, [before for before, _ in case.padding], case.dilation, case.groups
        wide = None if bias is None else bias.float()
        y = convolve(x.float(), weight.float(), wide, *geometry)
        if weight.equal(marked):
            # A channel that a ReLU has emptied would hide the fault.
            fewer, busiest = x.float(), x[..., -1].transpose(0, 1).flatten(1).abs().sum(1).argmax()
            fewer[:, busiest] = 0
            y[..., -1] = convolve(fewer, weight.float(), wide, *geometry)[..., -1]
        return y.to(x.dtype)

    return Planted(model, name, {"dtype": "float16", "backend": kernel})
