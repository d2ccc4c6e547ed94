"""Counts what square spatial tiles of a result read, and how much of that other tiles read too."""

from math import prod
from typing import NamedTuple

import numpy as np

from convlab.problem.case import Case
from convlab.problem.geometry import Axis
from convlab.text.errors import NotApplicableError


class TileCosts(NamedTuple):
    times_read: float
    """The elements that all tiles load, each tile an element once, over those of the source."""
    halo_share: float
    """The share of those loads that another tile makes too."""
    elements: int
    """The largest tile's loads and results, in all channels."""


def _reads(axis: Axis, pad_mode: str, scatters: bool) -> np.ndarray:
    """Returns the sorted (source, result) pairs of an axis. A tap on zero padding reads nothing."""
    windows = [axis.window(out) for out in range(axis.out)]
    outs = np.repeat(np.arange(axis.out), list(map(len, windows)))
    positions = np.concatenate([np.arange(w.start, w.stop, w.step) for w in windows])
    is_real = (positions >= axis.kept.start) & (positions < axis.kept.stop)
    if pad_mode != "zeros":
        positions = np.where(is_real, positions, axis.source(positions, pad_mode))
    pairs = np.stack([outs, positions] if scatters else [positions, outs])
    pairs = pairs if pad_mode != "zeros" else pairs[:, is_real]
    return pairs[:, np.lexsort(pairs[::-1])]


class Tiling:
    """A weight gradient is summed over tiles of dy, which read x as the output's tiles do."""

    def __init__(self, case: Case, direction: str) -> None:
        if direction == "backward_bias":
            raise NotApplicableError(
                "The gradient of the bias reads each element of dy once, so it has no halo."
            )
        is_data_gradient = direction == "backward_data"
        axes, _, scatters = case.operator.dependence(
            case, direction if is_data_gradient else "forward"
        )
        self._reads = [_reads(axis, case.pad_mode, scatters) for axis in axes]
        sizes, channels = (case.size, case.output_size), (case.channels, case.out_channels)
        self._source_size, self.result_size = reversed(sizes) if is_data_gradient else sizes
        self._channels = channels[::-1] if is_data_gradient else channels
        self.source = "dy" if is_data_gradient else "the input"
        self.result = {"forward": "the output", "backward_data": "dx", "backward_weight": "dy"}[
            direction
        ]

    def costs(self, side: int) -> TileCosts:
        loads, exclusive, most = [], [], []
        for sources, results in self._reads:
            tiles = results // side
            is_new = (np.diff(sources, prepend=-1) != 0) | (np.diff(tiles, prepend=-1) != 0)
            loads.append(int(is_new.sum()))
            exclusive.append(int((np.bincount(sources[is_new]) == 1).sum()))
            most.append(int(np.bincount(tiles[is_new], minlength=1).max()))
        cells = prod(min(side, size) for size in self.result_size)
        elements = prod(most) * self._channels[0] + cells * self._channels[1]
        halo = 1 - prod(exclusive) / prod(loads) if all(loads) else 0
        return TileCosts(prod(loads) / prod(self._source_size), halo, elements)
