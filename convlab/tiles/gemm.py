"""Describes a convolution as a matrix product, and how its tiles fill a GPU."""

import re
from dataclasses import dataclass
from math import prod

from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, NotApplicableError
from convlab.text.values import per_axis, typed, whole

GPUS = {
    "A100": 108,
    "H100 SXM": 132,
    "H100 PCIe": 114,
    "V100": 80,
    "RTX 4090": 128,
    "L4": 58,
    "T4": 40,
}
"""The number of streaming multiprocessors of each GPU."""


@dataclass(frozen=True)
class Gemm:
    """The matrix product (m × k) · (k × n), once for each group."""

    m: int
    n: int
    k: int
    groups: int = 1


def gemm_of(case: Case, direction: str) -> Gemm:
    if case.op != "conv":
        raise NotApplicableError(f"A matrix product is drawn for conv, not for {case.op}.")
    if direction == "backward_bias":
        raise NotApplicableError(
            "The gradient of the bias is a sum over each channel of dy, and no matrix product."
        )
    inputs = case.channels // case.groups
    outputs = case.out_channels // case.groups
    taps = prod(case.kernel)
    windows = case.batch * prod(case.output_size)
    sizes = {
        "forward": (windows, outputs, inputs * taps),
        "backward_data": (case.batch * prod(case.size), inputs, outputs * taps),
        "backward_weight": (inputs * taps, outputs, windows),
    }[direction]
    return Gemm(*sizes, case.groups)


@dataclass(frozen=True)
class Schedule:
    tiles: int
    waves: int
    tile_share: float
    """The share of the tiles' cells that lie inside the result."""
    wave_share: float
    """The share of the waves' slots that run a tile."""


def schedule(gemm: Gemm, tile: Shape, processors: int) -> Schedule:
    """Counts tiles and waves, with one tile on each multiprocessor at a time."""
    tiles = gemm.groups * -(-gemm.m // tile[0]) * -(-gemm.n // tile[1])
    waves = -(-tiles // processors)
    tile_share = gemm.groups * gemm.m * gemm.n / (tiles * prod(tile))
    return Schedule(tiles, waves, tile_share, tiles / (waves * processors))


def tile_in_name(algorithm: str) -> Shape | None:
    """Returns the GEMM tile in a cuDNN or CUTLASS kernel's name, or None."""
    match = re.search(r"tilesize(\d+)x(\d+)", algorithm)
    match = match or re.search(r"_(\d{2,3})x(\d{2,3})(?:x\d+)?_", algorithm)
    return (int(match[1]), int(match[2])) if match else None


def parse_gemm_tile(text: str) -> Shape:
    value = typed(text)
    if isinstance(value, tuple) and len(value) != 2:
        raise ConvlabError(f"a GEMM tile has two sides, as in 256x128, not {len(value)}")
    return tuple(whole("a GEMM tile's side", side) for side in per_axis("tile", value, 2))
