"""Works out what a convolution loses if pairs of its products saturate at 16 bits.

Without VNNI, x86 multiplies uint8 by int8 with `vpmaddubsw`, which adds two neighbouring products
and clamps that sum to int16.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from convlab import reference
from convlab.problem.case import Case
from convlab.reference.workspace import Array

PAIRINGS = ("channels, then taps", "channels within each tap", "taps, then channels")
"""Which terms are neighbours. The first and the second differ only for an odd number of channels."""


def _taps(case: Case, x: Array) -> Array:
    """Returns what each tap meets, as (batch, group, output position, channel, tap)."""
    each = case.linear_part.replace(groups=case.channels, out_channels=case.channels)
    weights = np.eye(prod(case.kernel)).reshape(-1, 1, 1, *case.kernel).repeat(case.channels, 1)
    met = [reference.assembled(each, "forward", {"x": x, "weight": weight}) for weight in weights]
    shape = (case.batch, case.groups, -1, prod(case.output_size), len(met))
    return np.stack(met, -1).reshape(shape).swapaxes(2, 3)


def _pairs(channels: int, taps: int, pairing: str) -> Iterator[tuple[list[int], list[int]]]:
    """Yields the two channels and the two taps of each pair."""
    lines = [[(channel, tap) for channel in range(channels)] for tap in range(taps)]
    if pairing != "channels within each tap":
        terms = [term for line in lines for term in line]
        lines = [sorted(terms) if pairing == "taps, then channels" else terms]
    for line in lines:
        for first, second in zip(line[::2], line[1::2], strict=False):
            yield [first[0], second[0]], [first[1], second[1]]


def lost_to_saturation(
    case: Case, x: Array, weight: Array, x_offset: int, pairing: str = PAIRINGS[0]
) -> Array:
    """Returns how much too small each sum is. `x + x_offset` and `weight` are what is multiplied."""
    met = (_taps(case, x) + x_offset).astype(np.float32)
    filters = weight.reshape(case.groups, -1, weight.shape[1], prod(case.kernel)).astype(np.float32)
    if case.operator.windows != "transposed":
        filters = filters.swapaxes(1, 2)
    lost = np.zeros((*met.shape[:3], filters.shape[2]))
    for channels, taps in _pairs(met.shape[3], met.shape[4], pairing):
        pair = met[..., channels, taps] @ filters[:, channels, :, taps].swapaxes(0, 1)
        lost += pair - pair.clip(-(2**15), 2**15 - 1)
    return lost.swapaxes(2, 3).reshape(case.output_shape)
