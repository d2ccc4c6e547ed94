"""Makes the tensors that a kernel is called on."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt

import torch
from torch import Tensor

from convlab.judge.budget import Budget
from convlab.judge.fills import drawn
from convlab.judge.recipes import THRESHOLD_MARGIN, InputSet
from convlab.judge.thresholds import near_thresholds
from convlab.kernels.layout import in_layout
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.workspace import Workspace


@dataclass(frozen=True)
class Inputs:
    tensors: dict[str, Tensor]
    drawn_from: InputSet | None = None


class InputMaker:
    def __init__(self, case: Case, settings: Settings, device: torch.device, ws: Workspace) -> None:
        self._case, self._settings, self._device, self._ws = case, settings, device, ws
        self.specs = case.operands(settings)
        self.main = InputSet.filled(case, settings.direction, settings.fill)
        """The inputs that the row itself names. The checks ask for further ones."""

    def draw(self, source: InputSet | None = None) -> Inputs:
        """Returns seeded tensors for a set of recipes, or else the row's main inputs."""
        source, seed = source or self.main, self._settings.seed
        tensors = {
            name: drawn(source.recipes[name], seed, spec, self._device)
            for name, spec in self.specs.items()
        }
        return self.prepare(tensors, source)

    def is_main(self, inputs: Inputs) -> bool:
        return inputs.drawn_from == self.main

    def prepare(self, tensors: Mapping[str, Tensor], source: InputSet | None = None) -> Inputs:
        """Lays tensors out, and clears `dy` where rounding decides whether it passes the activation."""
        case, layout, tensors = self._case, self._settings.layout, dict(tensors)
        if "dy" in tensors and case.activation != "none":
            underflow = 2**-20 if self._settings.dtype == "float16" else 0
            share = source.threshold_margin if source else THRESHOLD_MARGIN
            margin = Budget(share / sqrt(case.terms_per_element("forward")), 2**-7, underflow)
            dy = tensors["dy"] = tensors["dy"].clone()
            for where, near in near_thresholds(case, tensors, self._ws, margin):
                dy[where].masked_fill_(torch.as_tensor(near, device=self._device), 0)
        for name, spec in self.specs.items() if layout != "channels_first" else ():
            if not spec.has_fixed_layout:
                tensors[name] = in_layout(tensors[name], spec, layout)
        return Inputs(tensors, source)
