"""Judges a kernel that runs elsewhere: inputs go out as `.npy` files, and its results come back."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from convlab.findings.finding import Finding
from convlab.findings.kinds import Remark
from convlab.findings.violation import ViolationError
from convlab.judge.evidence import Evidence, Run
from convlab.judge.input_plan import InputPlan
from convlab.judge.inputs import InputMaker, Inputs
from convlab.judge.integers.given import checked_quantization
from convlab.judge.integers.plan import IntegerPlan
from convlab.judge.recipes import InputSet
from convlab.judge.references import References
from convlab.judge.run_checks import run_checks
from convlab.judge.trial import check_form
from convlab.judge.user_tensors import checked_tensors, in_axis_order
from convlab.judge.verdict import Judgement
from convlab.kernels.execute import KernelResult
from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.settings import Settings
from convlab.reference.workspace import HOST
from convlab.text.errors import ConvlabError

_QUANT_FILE = "quant.json"


class DumpedKernel(Evidence):
    """The evidence of a kernel whose inputs and results are files, in a folder for each set."""

    under_development = True

    def __init__(self, case: Case, settings: Settings, folder: Path) -> None:
        self.case, self.settings, self.folder = case, settings, folder
        self.direction = settings.direction
        self._maker = InputMaker(case, settings, torch.device("cpu"), HOST)
        self._main_inputs, result = self._maker.main, case.result(settings)
        self._specs = self._maker.specs | {"out": result, "indices": result}
        self._missing: dict[str, None] = {}

    def _folder_of(self, inputs: InputSet) -> Path:
        return self.folder / ("main" if inputs == self._main_inputs else inputs.name)

    def _file_order(self, name: str) -> tuple[int, ...]:
        """Lists a tensor's axes as its file has them. Files are always in C order."""
        return self._specs[name].memory_order(self.settings)

    @cached_property
    def _planned(self) -> dict[Path, InputSet]:
        plan = IntegerPlan if self.settings.is_quantized else InputPlan
        sets = (self._main_inputs, *plan(self.case, self.settings).all_sets())
        return {self._folder_of(inputs): inputs for inputs in sets}

    def dump(self) -> int:
        """Writes every set of inputs, and returns how many there are."""
        for folder, inputs in self._planned.items():
            folder.mkdir(parents=True, exist_ok=True)
            drawn = self._maker.draw(inputs)
            if drawn.quant:
                numbers = drawn.quant.for_kernel(self.case.activation)
                (folder / _QUANT_FILE).write_text(json.dumps(numbers, default=np.ndarray.tolist))
            for name, tensor in drawn.tensors.items():
                tensor = tensor.permute(self._file_order(name))
                tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
                np.save(folder / f"{name}.npy", tensor.contiguous().numpy())
        return len(self._planned)

    def _load(self, folder: Path, name: str) -> torch.Tensor:
        path = folder / f"{name}.npy"
        try:
            tensor = torch.from_numpy(np.load(path))
        except OSError as error:
            raise ConvlabError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, EOFError, TypeError):
            problem = "is not a whole .npy file: it needs NumPy's header"
            raise ConvlabError(f"{path} {problem}") from None
        if self._specs[name].format.storage == "bfloat16" and tensor.dtype == torch.float32:
            tensor = tensor.bfloat16()
        return in_axis_order(tensor, self._specs[name], self.settings)

    def _read(self, inputs: InputSet) -> Run:
        folder, names = self._folder_of(inputs), self.case.tensor_shapes(self.direction)
        tensors = {name: self._load(folder, name) for name in names}
        checked_tensors(self.case, Settings(direction=self.direction), tensors)
        indexed = self.case.indices and (folder / "indices.npy").exists()
        indices = self._load(folder, "indices") if indexed and self.direction == "forward" else None
        outcome = KernelResult(self._load(folder, "out"), indices)
        check_form(self.case, self.settings, outcome)
        quant = self._read_quantization(folder) if self.settings.is_quantized else None
        return References(self.case, self.settings).as_run(Inputs(tensors, inputs, quant), outcome)

    def _read_quantization(self, folder: Path) -> Quantization:
        try:
            numbers = json.loads((path := folder / _QUANT_FILE).read_bytes())
        except OSError as error:
            raise ConvlabError(f"cannot read {path}: {error.strerror}") from None
        except ValueError:
            raise ConvlabError(f"{path} is not the JSON that convlab dump wrote") from None
        return checked_quantization(self.case, self.settings, numbers)

    def run(self, inputs: InputSet, keep: bool = False) -> Run | None:
        folder = self._folder_of(inputs)
        if (folder / "out.npy").exists():
            return self._read(inputs)
        if folder in self._planned:
            self._missing[folder.name] = None
        return None

    def remarks(self) -> Iterator[Finding]:
        if self._missing:
            yield Finding(Remark.MISSING_RESULTS, {"folders": tuple(self._missing)})

    def failing_run(self) -> Run:
        """Returns the main run if it is outside its budget, and otherwise the one that shows the fault."""
        self.main_run = self._read(self._main_inputs)
        inputs = run_checks(self)[1] if self.main_run.stats.passes else None
        return (inputs and self.run(inputs)) or self.main_run

    def judge(self) -> Judgement:
        missing = [folder for folder in self._planned if not (folder / "out.npy").exists()]
        if missing and (self.folder / "unsupported").exists():
            return Judgement("unsupported", "its folder holds a file named unsupported")
        if self.folder / "main" in missing:
            return Judgement("crashed", f"there is no {self.folder / 'main' / 'out.npy'}")
        try:
            self.main_run = self._read(self._main_inputs)
            return run_checks(self)[0].with_algorithm("out.npy")
        except ViolationError as error:
            return Judgement("wrong", findings=(error.finding,))
