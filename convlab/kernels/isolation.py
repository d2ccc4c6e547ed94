"""Keeps what a user's kernel does to global state from reaching its later calls and the judge."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from convlab.kernels.global_state import Switch, switches

_ABSENT = object()


class Replacements:
    """The attributes of a module or a class that a kernel has replaced, such as `numpy.matmul`.

    They are in place only while the kernel runs. They last from call to call, because a library
    that makes them when it is first imported will not make them again.
    """

    def __init__(self, owner: Any) -> None:
        self._owner, self._original = owner, dict(vars(owner))
        self._values = list(self._original.values())
        self._replaced: dict[str, Any] = {}

    def apply(self) -> None:
        self._assign(self._replaced)

    def undo(self) -> None:
        now = vars(self._owner)
        # Lists compare by identity first, so this is quick. A replacement may refuse to compare.
        with suppress(Exception):
            if not self._replaced and list(now.values()) == self._values:
                return
        # A module gains names as its parts are imported. A class's new name hides its base's.
        if not isinstance(self._owner, type):
            self._original = now | self._original
        self._replaced = {
            name: value
            for name in self._original.keys() | now.keys()
            if (value := now.get(name, _ABSENT)) is not self._original.get(name, _ABSENT)
        }
        self._assign({name: self._original.get(name, _ABSENT) for name in self._replaced})
        self._values = list(now.values())

    def _assign(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if value is _ABSENT:
                delattr(self._owner, name)
            else:
                setattr(self._owner, name, value)


class KernelState:
    """The global state that one kernel runs in: convlab's, with the settings made at its import."""

    def __init__(self) -> None:
        self._settings: list[tuple[Switch, Any]] = []
        self._inference_mode = False
        self._replacements = [Replacements(owner) for owner in (np, torch, torch.Tensor)]

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Records the settings that the block makes, and undoes them."""
        with self.running() as before:
            yield
            self._inference_mode = torch.is_inference_mode_enabled()
            self._settings = [(s, new) for s, old in before if (new := s.read()) != old]

    @contextmanager
    def running(self) -> Iterator[list[tuple[Switch, Any]]]:
        """Applies the recorded settings during the block, and then undoes whatever has changed."""
        before = [(switch, switch.read()) for switch in switches()]
        try:
            # Inference mode has no setter, but leaving this block ends one that was left open.
            with torch.inference_mode(self._inference_mode):
                for switch, value in self._settings:
                    switch.set(value)
                for replacements in self._replacements:
                    replacements.apply()
                try:
                    yield before
                finally:
                    for replacements in self._replacements:
                        replacements.undo()
        finally:
            for switch, value in before:
                switch.set(value)
            torch.clear_autocast_cache()
