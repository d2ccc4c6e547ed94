"""Runs in a worker: times a kernel without checking it, and says what the device is."""

import torch

from convlab.judge.trial import Trial
from convlab.runner.request import Request
from convlab.runner.tasks import attempt


def timed(request: Request) -> object:
    """(multiprocessors, algorithm, milliseconds), on CUDA."""

    def work(trial: Trial) -> tuple[int, str, float]:
        inputs = trial.inputs.draw()
        runs = [trial.run(inputs, warm=True, name_kernels=not again) for again in range(3)]
        processors = torch.cuda.get_device_properties(trial.device).multi_processor_count
        return processors, runs[0].algorithm, min(run.time_ms or 0 for run in runs)

    return attempt(request, work)
