"""Judging a kernel that runs elsewhere: inputs go out as `.npy` files, and its results come back."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from convlab.backends.protocol.call import Kernel, ViolationError
from convlab.backends.protocol.execute import Outcome
from convlab.backends.protocol.load import load
from convlab.case import Case
from convlab.errors import ConvlabError
from convlab.judge import own
from convlab.judge.decide import decide, further_recipes
from convlab.judge.trial import Inputs, Recipes, Trial
from convlab.judge.verdict import Judgement
from convlab.settings import Settings


class Recorded(Trial):
    """Its inputs and results are files: a folder for each set of inputs."""

    can_halve = False

    def __init__(self, case: Case, settings: Settings, folder: Path) -> None:
        kernel = Kernel(load("torch").run, guarded=True)
        super().__init__(case, replace(settings, device="cpu"), kernel)
        self.folder = folder

    def _place(self, recipes: Recipes | str) -> Path:
        recipes = self.recipes(recipes)
        if recipes == self.recipes(self.settings.fill):
            return self.folder / "main"
        last = max(recipes.values(), key=lambda recipe: (recipe.fill == "probe", recipe.parts))
        return self.folder / (
            f"probe-{last.draw}-{last.part + 1}"
            if last.fill == "probe"
            else "-".join(dict.fromkeys(r.fill for r in recipes.values()))
        )

    def _moved(self, name: str, ndim: int) -> bool:
        """Files are C-ordered, so under channels_last the channel is their last axis."""
        transformed = ("x",) if self.direction == "forward" else ("x", "out")
        tiles = self.case.op == "winograd_output" and name in transformed
        return self.settings.layout == "channels_last" and ndim > 2 and not tiles

    def every_set(self) -> Iterator[Recipes | str]:
        yield self.settings.fill
        yield from further_recipes(self)

    def dump(self) -> int:
        """How many sets of inputs it wrote."""
        places = set()
        for recipes in self.every_set():
            places.add(place := self._place(recipes))
            place.mkdir(parents=True, exist_ok=True)
            for name, tensor in Trial.draw(self, recipes).tensors.items():
                tensor = tensor.movedim(1, -1) if self._moved(name, tensor.ndim) else tensor
                tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
                np.save(place / f"{name}.npy", tensor.contiguous().numpy())
        return len(places)

    def _load(self, place: Path, name: str) -> torch.Tensor:
        path = place / f"{name}.npy"
        try:
            tensor = torch.from_numpy(np.load(path))
        except OSError as error:
            raise ConvlabError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, EOFError, TypeError):
            raise ConvlabError(
                f"{path} is not a whole .npy file: it needs NumPy's header"
            ) from None
        if self.dtype == torch.bfloat16 and tensor.dtype == torch.float32:
            tensor = tensor.bfloat16()
        return tensor.movedim(-1, 1) if self._moved(name, tensor.ndim) else tensor

    def draw(self, recipes: Recipes | str) -> Inputs:
        place = self._place(recipes)
        tensors = {
            name: self._load(place, name) for name in self.case.tensor_shapes(self.direction)
        }
        own.checked_tensors(self.case, self.direction, tensors)
        return Inputs(tensors, self.recipes(recipes))

    def run(self, inputs: Inputs, *_: bool, **__: bool) -> Outcome:  # type: ignore[override]
        place = self._place(inputs.recipes or {})
        indexed = self.case.indices and (place / "indices.npy").exists()
        outcome = Outcome(
            self._load(place, "out"), self._load(place, "indices") if indexed else None, "out.npy"
        )
        self.check_form(outcome)
        return outcome

    def judge(self) -> Judgement:
        missing = [p for r in self.every_set() if not ((p := self._place(r)) / "out.npy").exists()]
        if not missing:
            return decide(self)
        if (self.folder / "unsupported").exists():
            return Judgement("unsupported", "its folder holds a file named unsupported")
        if missing[0].name == "main":
            return Judgement("crashed", f"there is no {missing[0] / 'out.npy'}")
        inputs = self.draw(self.settings.fill)
        try:
            outcome = self.run(inputs)
        except ViolationError as error:
            return Judgement("wrong", str(error))
        got = outcome.values if outcome.indices is None else (outcome.values, outcome.indices)
        found = own.judged_alone(self.case, self.settings, inputs.tensors, got)
        note = f"Judged by the budget only: {missing[0].name} has no out.npy."
        return replace(found, message=f"{found.message} {note}".strip())
