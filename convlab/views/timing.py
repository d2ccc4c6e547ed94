"""The request that times a kernel on CUDA without checking it."""

from typing import TYPE_CHECKING, NamedTuple

from convlab.judge.recipes import InputSet
from convlab.runner.request import TrialRequest

if TYPE_CHECKING:
    from convlab.judge.trial import Trial


class Timing(NamedTuple):
    multiprocessors: int
    algorithm: str
    time_ms: float


class TimeCudaKernel(TrialRequest[Timing]):
    def run(self, trial: "Trial") -> Timing:
        import torch

        inputs = trial.inputs.draw(InputSet.filled(self.case, trial.direction, "uniform"))
        runs = [trial.run(inputs, warm=True, name_kernels=not again) for again in range(3)]
        processors = torch.cuda.get_device_properties(trial.device).multi_processor_count
        return Timing(processors, runs[0].algorithm, min(run.time_ms or 0 for run in runs))
