"""Keeps the runs of one row so far, which the checks share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Fault
from convlab.judge.arithmetic import Emulation, plausible_emulations
from convlab.judge.budget import Budget
from convlab.judge.computation import Computation
from convlab.judge.error_sample import ErrorSample, rms
from convlab.judge.evidence import Evidence, Run
from convlab.judge.grading import ErrorStats
from convlab.judge.input_plan import InputPlan
from convlab.judge.recipes import InputSet
from convlab.judge.special_values import has_special_inputs, misplaced_special

if TYPE_CHECKING:
    from convlab.judge.shrink_probe import Shrinker

_COSTLY_TERMS = 50_000_000
# Errors above this share of a typical result may come from arithmetic in float16.
_HALF_PRECISION_ERROR = 2.0**-17


@dataclass(frozen=True)
class RunSummary:
    """A run's statistics and errors, without its tensors."""

    inputs: InputSet | None
    stats: ErrorStats
    errors: ErrorSample | None = None
    """Only a run that is over budget has them."""
    explained_by: Emulation | None = None
    """A half-precision activation, if that alone can give those errors."""


class FaultFoundError(Exception):
    """A fault, whose discovery ends the checks of a row with the verdict `wrong`."""

    def __init__(self, finding: Finding, summary: RunSummary) -> None:
        self.finding, self.summary = finding, summary


class CheckState(Computation):
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.main_run = evidence, evidence.main_run
        super().__init__(self.main_run.case, self.main_run.settings)
        self.over_budget: list[RunSummary] = []
        """The runs with finite results that are outside their budgets."""
        self.imprecision: tuple[Finding, RunSummary] | None = None
        """A reason for `imprecise` other than the size of an error."""
        self.failed_probes: list[InputSet] = []
        self.exact_on_probes: bool | None = None
        self.has_specials = has_special_inputs(self.main_run)
        self._rescaled: list[ErrorSample] = []

    @cached_property
    def plan(self) -> InputPlan:
        return InputPlan(self.case, self.settings)

    @cached_property
    def shrinker(self) -> Callable[[InputSet], "Shrinker | None"]:
        """Returns a failed probe's shrinker, which keeps its progress from check to check."""
        return cache(self.evidence.shrinker)

    @property
    def thorough(self) -> bool:
        """Whether every check is made. A library's kernel gets them all once any run fails."""
        return self.evidence.under_development or bool(self.over_budget or self.failed_probes)

    @property
    def is_costly(self) -> bool:
        """Whether the case is too large for runs that would only improve a message."""
        return self.case.terms > _COSTLY_TERMS

    @property
    def improves_message(self) -> bool:
        return self.evidence.wants_best_message and not self.is_costly

    @property
    def direct(self) -> bool:
        """Whether the kernel is known to sum its terms directly, and not through a transform."""
        return not self.operator.multiplies or bool(self.exact_on_probes)

    @cached_property
    def base(self) -> Run:
        """The run that others are compared with: on signed random inputs, if there can be one."""
        inputs = self.plan.base
        if inputs == self.main_run.inputs or not (run := self.evidence.run(inputs, keep=True)):
            return self.main_run
        self.record(run)
        return run

    @cached_property
    def base_errors(self) -> ErrorSample:
        return self.summary(self.base).errors or ErrorSample.of(self.base)

    @cached_property
    def emulation(self) -> Emulation | None:
        """The narrower arithmetic that gives the base run's result, if one is found."""
        needed = self.operator.selects_largest or self.base.inputs is None
        if self.base.stats.passes or (self.is_costly and not needed):
            return None
        candidates = plausible_emulations(self, self.base_errors)
        return next((one for one in candidates if one.explains(self.base)), None)

    def has_unexplained_errors(self, run: Run) -> bool:
        """Says whether a recorded run is over budget, and the emulation does not give its result."""
        errors = self.summary(run).errors
        return errors is not None and not (self.emulation and self.emulation.explains(run))

    def rescaled_errors(self) -> Iterator[ErrorSample]:
        """Yields the errors on slightly rescaled base inputs, running the kernel only as needed."""
        if self.base.inputs != self.plan.base:
            return
        for number, inputs in enumerate(self.plan.rescaled()):
            if number == len(self._rescaled):
                if not (run := self.evidence.run(inputs)):
                    return
                self._check_basic_faults(run)
                self._rescaled.append(ErrorSample.of(run, self.base_errors.places))
            yield self._rescaled[number]

    def may_hold_float16(self) -> bool:
        """Says whether the errors so far suggest intermediate values in float16, with its small range."""
        if self.settings.accumulate == "float16":
            return True
        emulation = self.emulation if self.over_budget and not self.has_float16_range else None
        # A coarse activation is known only by the size of its errors, which a narrow sum has too.
        if emulation and not emulation.narrows_activation:
            return emulation.may_be_float16
        samples = [run.errors for run in self.over_budget if run.errors]
        if self.coarsest.storage == "bfloat16":
            # A result that is only rounded twice is as precise as bfloat16, so it needs that range.
            return any(one.excess(2).any() for one in samples)
        return any(rms(one.relative[one.distinct]) > _HALF_PRECISION_ERROR for one in samples)

    def summary(self, run: Run) -> RunSummary:
        """Returns the summary of a run, which holds its errors if it was over budget."""
        known = (one for one in self.over_budget if one.stats is run.stats)
        return next(known, None) or RunSummary(run.inputs, run.stats)

    def summary_on(self, inputs: InputSet) -> RunSummary:
        """Returns the summary of a failed probe or, if that was within its budget, the row's own."""
        known = (one for one in self.over_budget if one.inputs == inputs)
        return next(known, None) or self.summary(self.main_run)

    def record(self, run: Run) -> None:
        """Keeps the errors of a run that is over budget, after the checks that every run gets."""
        if not run.stats.passes:
            self._check_basic_faults(run)
            summary = replace(self.summary(run), errors=ErrorSample.of(run))
            if self.activation.is_curved and self.format.is_half:
                # Its errors are largest in the curve's tail, which some inputs fill more than others.
                coarse = Emulation(self.format.storage, False, narrows_activation=True)
                summary = replace(summary, explained_by=coarse if coarse.explains(run) else None)
            self.over_budget.append(summary)

    def run_and_record(self, inputs: InputSet) -> None:
        if inputs != self.main_run.inputs and (run := self.evidence.run(inputs)):
            self.record(run)

    def fail_on(self, finding: Finding | None, run: Run) -> None:
        """Raises FaultFoundError for a run, unless `finding` is None."""
        if finding:
            raise FaultFoundError(finding, self.summary(run))

    def check_maximum(self, run: Run | None) -> None:
        """Fails unless a recorded maximum is the true one, if need be in a narrower format."""
        if run and not self.has_sums and self.has_unexplained_errors(run):
            self.fail_on(Finding(Fault.NOT_THE_MAXIMUM), run)

    def _check_basic_faults(self, run: Run) -> None:
        """Fails on a misplaced NaN or index, a value outside the activation, or a tie's gradient."""
        if run is not self.main_run or not self.has_specials:
            self.fail_on(misplaced_special(run.stats), run)
        if self.is_forward and self.case.activation != "none" and self.activation.only_clamps:
            low, high = self.activation.low, self.activation.high
            for value in (float(run.values.min()), float(run.values.max())):
                if value < low or value > high:
                    numbers = {"activation": self.case.activation, "value": value}
                    self.fail_on(Finding(Fault.OUTSIDE_ACTIVATION, numbers), run)
        all_tied = run.inputs == self.plan.ties
        if run.stats.tie_gradient_error > 1 and (all_tied or not run.stats.over):
            # This budget covers a half-precision sum over all the windows of a plane.
            coarse = Budget(1 / 64, 0.1 if all_tied else 1 / 64, run.budget.floor)
            if run.grade(coarse).tie_gradient_error > 1:
                self.fail_on(Finding(BrokenRule.TIES_NOT_SHARED), run)
