"""Winograd's convolution, Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A, with every step in the run's dtype."""

from collections.abc import Callable
from functools import partial
from math import prod
from operator import attrgetter

import torch
from torch import Tensor

from convlab.backends._steps import TORCH, apply_epilogues, pad, padded_input
from convlab.formats.lowering import output_transform
from convlab.kernels.call import Call, Kernel, by_operator
from convlab.problem.case import Case
from convlab.problem.spatial import MOST_POINTS
from convlab.text.units import shape_text
from convlab.tiles.winograd import matrices


def transformed(values: Tensor, case: Case, name: str, first_dim: int) -> Tensor:
    """Multiplies each of a tile's axes by that axis's matrix. The tile starts at `first_dim`."""
    for dim, entries in enumerate(matrices(case, name), first_dim):
        matrix = values.new_tensor(entries)
        shape = values.shape
        product = matrix @ values.reshape(prod(shape[:dim]), shape[dim], -1)
        values = product.reshape(*shape[:dim], len(matrix), *shape[dim + 1 :])
    return values


def input_tiles(call: Call) -> Tensor:
    """Returns the overlapping tiles, as (batch, *alpha, *tiles, channel)."""
    case, rank = call.case, call.case.rank
    # The last tile along an axis may be partial: zeros fill it up.
    axes = zip(case.tile_counts, case.winograd_tile, case.output_size, strict=True)
    x = pad(padded_input(call), [(0, count * m - size) for count, m, size in axes])
    for dim, (alpha, m) in enumerate(zip(case.alphas, case.winograd_tile, strict=True), 2):
        x = x.unfold(dim, alpha, m)
    return x.permute(0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1)


def products(call: Call) -> Tensor:
    """Returns M: the transformed tiles times the transformed filters, summed over channels."""
    case, values = call.case, prod(call.case.alphas)
    d = transformed(input_tiles(call), case, "BT", 1)
    d = d.reshape(case.batch, values, prod(case.tile_counts), case.groups, -1)
    g = transformed(call.weight.movedim((0, 1), (-2, -1)), case, "G", 0)
    g = g.reshape(values, case.groups, -1, d.shape[-1])
    return torch.einsum("nvtgc,vgkc->nvtgk", d, g).flatten(3)


def _forward(transformed_tiles: Callable[[Call], Tensor], call: Call) -> Tensor:
    case = call.case
    if max(case.stride + case.dilation) > 1:
        raise NotImplementedError("Winograd's algorithm needs stride 1 and dilation 1")
    if max(case.alphas) > MOST_POINTS + 1:
        raise NotImplementedError(f"a transformed tile is limited to {MOST_POINTS + 1} a side")
    tile, kernel = shape_text(case.winograd_tile), shape_text(case.kernel)
    call.notes.append(f"F({tile}, {kernel})")
    return apply_epilogues(output_transform(TORCH, case, transformed_tiles(call)), call)


_OPERATORS = {
    "conv": partial(_forward, products),
    "winograd_output": partial(_forward, attrgetter("x")),
}
KERNEL = Kernel(by_operator("winograd", _OPERATORS))
