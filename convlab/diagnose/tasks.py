"""The requests of `explain`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from convlab.diagnose.explanation import Diagnosis
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.problem.case import Case
from convlab.runner.request import FolderRequest, TrialRequest

if TYPE_CHECKING:
    from convlab.judge.trial import Trial


@dataclass(frozen=True)
class Study(TrialRequest[Diagnosis]):
    others: list[Case] | None
    """Other cases that fail alike, or None if the case must not be varied."""
    preload = ("convlab.diagnose.study", "convlab.diagnose.reproducer")

    def run(self, trial: "Trial") -> Diagnosis:
        from convlab.diagnose.study import study

        return study(trial, self.others)


@dataclass(frozen=True)
class Reproduce(TrialRequest[str | None]):
    may_run: bool
    """Whether the kernel can safely be run, to find the inputs that it fails on."""
    preload = Study.preload

    def run(self, trial: "Trial") -> str | None:
        from convlab.diagnose.reproducer import reproducer
        from convlab.judge.decide import decide_with_inputs

        main = trial.inputs.draw()
        if not self.may_run:
            return reproducer(trial, main, self.source)
        judgement, inputs = decide_with_inputs(trial)
        kinds = [finding.kind for finding in judgement.findings]
        earlier = main if BrokenRule.USES_EARLIER_CALL in kinds else None
        return reproducer(trial, inputs, self.source, earlier)


class StudyDump(FolderRequest[Diagnosis]):
    def __call__(self) -> Diagnosis:
        from convlab.diagnose.single_result import study_result

        try:
            return study_result(self.dumped_kernel().failing_run())
        except ViolationError as error:
            return Diagnosis(cause=error.finding)
