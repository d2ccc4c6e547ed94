"""A convolution as a matrix product, and how its tiles fill a GPU."""

import re
from dataclasses import dataclass
from math import prod

from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError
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
"""Their streaming multiprocessors."""


@dataclass(frozen=True)
class Gemm:
    """(m × k) · (k × n), once for each group."""

    m: int
    n: int
    k: int
    groups: int = 1


def gemm_of(case: Case, direction: str) -> Gemm:
    if case.op != "conv":
        raise ConvlabError(f"a matrix product is drawn for conv, not for {case.op}")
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
    """Of the cells in all tiles, those that are wanted."""
    wave_share: float
    """Of the places in all waves, those that hold a tile."""


def schedule(gemm: Gemm, tile: Shape, processors: int) -> Schedule:
    """With one tile on each multiprocessor at a time."""
    tiles = gemm.groups * -(-gemm.m // tile[0]) * -(-gemm.n // tile[1])
    waves = -(-tiles // processors)
    return Schedule(
        tiles,
        waves,
        gemm.groups * gemm.m * gemm.n / (tiles * prod(tile)),
        tiles / (waves * processors),
    )


def tile_in_name(algorithm: str) -> Shape | None:
    """The GEMM tile that a cuDNN or CUTLASS kernel's name carries."""
    found = re.search(r"tilesize(\d+)x(\d+)", algorithm) or re.search(
        r"_(\d{2,3})x(\d{2,3})(?:x\d+)?_", algorithm
    )
    return (int(found[1]), int(found[2])) if found else None


def typed_tile(text: str) -> Shape:
    value = typed(text)
    if isinstance(value, tuple) and len(value) != 2:
        raise ConvlabError(f"a GEMM tile has two sides, as in 256x128, not {len(value)}")
    return tuple(whole("a GEMM tile's side", side) for side in per_axis("tile", value, 2))
