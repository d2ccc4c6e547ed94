"""Runs in a worker: boils one run down to the few planes that a heatmap shows."""

from dataclasses import replace

from convlab.judge.decide import examine
from convlab.judge.trial import Trial
from convlab.judge.verdict import Judgement
from convlab.runner.request import Request
from convlab.runner.tasks import attempt
from convlab.views.heatmap_data import Planes, survey


def planes(request: Request) -> Planes | Judgement:
    """`detail` is the measure, and the slice or None for the worst."""
    return attempt(request, lambda trial: _planes(trial, *request.detail))


def _planes(trial: Trial, measure: str, at: tuple[int, ...] | None) -> Planes | Judgement:
    judgement, inputs = examine(trial, warm=True, name_kernels=True)
    outcome = trial.result(inputs)
    if outcome is None:
        return judgement
    found = survey(trial.references.as_run(inputs, outcome), judgement, measure, at)
    return replace(found, on_further_inputs=not trial.inputs.is_main(inputs))
