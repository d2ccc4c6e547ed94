"""The request that judges one run, and keeps what its heatmaps need."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from convlab.judge.evidence import Run
from convlab.judge.verdict import Judgement
from convlab.problem.settings import Settings
from convlab.runner.request import TrialRequest
from convlab.views.heatmap_data import Planes, Selection, WholeResult, streamed_planes

if TYPE_CHECKING:
    from convlab.judge.trial import Trial


@dataclass(frozen=True)
class JudgedResult:
    judgement: Judgement
    settings: Settings
    elements: WholeResult | Planes | None = None
    """None if the kernel gave no result of the right form."""
    on_further_inputs: bool = False
    """Whether the inputs are those of a further check, because they show the fault better."""
    type_names: tuple[str, str] | None = None
    """The types of the reference and of the result, if they are those of two whole networks."""

    @property
    def nbytes(self) -> int:
        return self.elements.nbytes if self.elements else 0

    def planes(self, selection: Selection) -> Planes | None:
        elements = self.elements
        return elements.planes(selection) if isinstance(elements, WholeResult) else elements


def elements_of(run: Run, selection: Selection | None) -> WholeResult | Planes:
    return WholeResult(run) if selection is None else streamed_planes(run, selection)


@dataclass(frozen=True)
class Heatmaps(TrialRequest[JudgedResult]):
    selection: Selection | None
    """The planes to keep, or None for every element."""

    def run(self, trial: "Trial") -> JudgedResult | Judgement:
        from convlab.judge.decide import decide_with_inputs

        judgement, inputs = decide_with_inputs(trial, warm=True, name_kernels=True)
        outcome = trial.result(inputs)
        if outcome is None:
            return judgement
        elements = elements_of(trial.references.as_run(inputs, outcome), self.selection)
        return JudgedResult(judgement, self.settings, elements, not trial.inputs.is_main(inputs))
