"""Judges a kernel that can be called here: its guards first, then the checks on its results."""

from collections.abc import Iterable
from dataclasses import replace

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault, Remark
from convlab.findings.text import inputs_text
from convlab.findings.violation import ViolationError
from convlab.judge.buffers import mishandled_buffers
from convlab.judge.evidence import Evidence, Run
from convlab.judge.inputs import Inputs
from convlab.judge.recipes import InputSet
from convlab.judge.repeatability import check_repeats, later_inputs, reused_inputs
from convlab.judge.run_checks import run_checks
from convlab.judge.shrink_probe import Shrinker
from convlab.judge.trial import Trial
from convlab.judge.verdict import Judgement
from convlab.kernels.execute import DeclinedError, KernelResult


class CallableKernel(Evidence):
    """The evidence of a kernel that runs on whatever inputs the checks ask for."""

    runs_any_inputs = True

    def __init__(self, trial: Trial, inputs: Inputs, outcome: KernelResult) -> None:
        self._trial, self.under_development = trial, trial.kernel.guarded
        self._declined: list[Finding] = []
        self.main_run = self._copied_run(inputs, outcome)

    def _copied_run(self, inputs: Inputs, outcome: KernelResult) -> Run:
        """Copies the result of a user's kernel, which may write the next one into the same buffer."""
        if self.under_development:
            indices = None if outcome.indices is None else outcome.indices.clone()
            outcome = KernelResult(outcome.values.clone(), indices)
        return self._trial.references.as_run(inputs, outcome)

    def run(self, inputs: InputSet, keep: bool = False) -> Run | None:
        try:
            drawn = self._trial.inputs.draw(inputs)
        except NotImplementedError:
            # The sums of these inputs would not fit the accumulator.
            return None
        try:
            outcome = self._trial.run(drawn)
        except DeclinedError as error:
            # A kernel may limit the values that it takes. It gives no wrong answer by declining.
            numbers = {"reason": str(error).strip()[:300] or "it gave no reason"}
            self._declined.append(Finding(Remark.DECLINED_INPUTS, numbers, inputs=inputs.fills))
            return None
        except ViolationError as error:
            error.inputs = inputs
            raise
        except Exception as error:
            error.add_note(f"Inputs: {inputs_text(inputs.fills)}")
            raise
        as_run = self._copied_run if keep else self._trial.references.as_run
        return as_run(drawn, outcome)

    def shrinker(self, failed_probe: InputSet) -> Shrinker:
        return Shrinker(self._trial, self._trial.inputs.draw(failed_probe))

    def remarks(self) -> Iterable[Finding]:
        return self._declined[:1]


def decide(
    trial: Trial, warm: bool = False, name_kernels: bool = False, best_message: bool = True
) -> Judgement:
    """Returns the verdict on a row. `warm` and `name_kernels` are as for `execute`."""
    return _run_and_judge(trial, trial.inputs.draw(), warm, name_kernels, best_message)[0]


def decide_with_inputs(
    trial: Trial, warm: bool = False, name_kernels: bool = False
) -> tuple[Judgement, Inputs]:
    """Returns the verdict, and the inputs on which the kernel fails, if it does."""
    main = trial.inputs.draw()
    judgement, failing = _run_and_judge(trial, main, warm, name_kernels)
    return judgement, main if failing in (None, main.drawn_from) else trial.inputs.draw(failing)


def _run_and_judge(
    trial: Trial, inputs: Inputs, warm: bool, name_kernels: bool, best_message: bool = True
) -> tuple[Judgement, InputSet | None]:
    """Runs the kernel, checks that it repeats, and returns the verdict with the failing inputs."""
    try:
        outcome = trial.run(inputs, warm or trial.device.type != "cpu", name_kernels)
        evidence = CallableKernel(trial, inputs, outcome)
        evidence.wants_best_message = best_message
        if trial.kernel.guarded:
            check_repeats(evidence.main_run, lambda: trial.run(inputs, poisoned=False).values)
    except ViolationError as error:
        return Judgement(
            "wrong", findings=(mishandled_buffers(trial, inputs) or error.finding,)
        ), None
    judgement, failing = run_checks(evidence)
    is_wrong_here = judgement.verdict == "wrong" and not evidence.main_run.stats.passes
    if is_wrong_here and trial.kernel.guarded and (found := mishandled_buffers(trial, inputs)):
        judgement, failing = replace(judgement, findings=(found, *judgement.findings[1:])), None
    is_fault = judgement.verdict == "wrong" and isinstance(judgement.findings[0].kind, Fault)
    # A kernel that is right only on its first inputs may have kept one of them.
    is_wrong_later = is_fault and trial.kernel.guarded and evidence.main_run.stats.passes
    if is_wrong_later and (reused := reused_inputs(trial, inputs)):
        judgement = Judgement("wrong", findings=(reused, *judgement.findings[1:]))
        failing = later_inputs(trial)
    return replace(judgement.with_algorithm(outcome.algorithm), time_ms=outcome.time_ms), failing
