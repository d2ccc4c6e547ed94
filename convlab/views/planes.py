"""The request that reduces one run to the few planes that a heatmap shows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from convlab.judge.verdict import Judgement
from convlab.runner.request import TrialRequest
from convlab.views.heatmap_data import Planes, error_planes

if TYPE_CHECKING:
    from convlab.judge.trial import Trial


@dataclass(frozen=True)
class Heatmaps(TrialRequest[Planes]):
    measure: str
    at: tuple[int, ...] | None
    """The slice, or None for the one with the worst element."""

    def run(self, trial: "Trial") -> Planes | Judgement:
        from convlab.judge.decide import decide_with_inputs

        judgement, inputs = decide_with_inputs(trial, warm=True, name_kernels=True)
        outcome = trial.result(inputs)
        if outcome is None:
            return judgement
        found = error_planes(
            trial.references.as_run(inputs, outcome), judgement, self.measure, self.at
        )
        return replace(found, on_further_inputs=not trial.inputs.is_main(inputs))
