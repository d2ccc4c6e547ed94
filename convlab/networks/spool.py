"""Keeps arrays in a temporary folder, so that memory does not grow with a model's depth."""

from collections.abc import Hashable
from pathlib import Path

import numpy as np

from convlab.text.errors import ConvlabError


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kept: dict[Hashable, tuple[Path, np.dtype, tuple[int, ...]]] = {}

    def __setitem__(self, key: Hashable, array: np.ndarray) -> None:
        file = self._kept[key][0] if key in self._kept else self._folder / str(len(self._kept))
        self._kept[key] = file, array.dtype, array.shape
        try:
            np.ascontiguousarray(array).tofile(file)
        except OSError as error:
            raise ConvlabError(
                f"cannot keep the layers' outputs in {self._folder}: {error.strerror or error}. "
                "Set TMPDIR to a folder with more room, or give a smaller input"
            ) from None

    def __getitem__(self, key: Hashable) -> np.ndarray:
        """Returns an array that is read only where it is used. Writing to it leaves the file as it is."""
        file, dtype, shape = self._kept[key]
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(file, dtype, "c")).reshape(shape)
