"""`Inquiry`: the runs of one row so far, which the checks share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite

from convlab.epilogues.activations import ACTIVATION_RANGES
from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Fault
from convlab.judge.arithmetic import Emulation, find_emulation
from convlab.judge.budget import Budget
from convlab.judge.error_sample import ErrorSample, rms
from convlab.judge.evidence import Evidence, ProbeShrinker, Run
from convlab.judge.further_inputs import FurtherInputs
from convlab.judge.grading import ErrorStats
from convlab.judge.recipes import InputSet
from convlab.judge.special_values import holds_specials, misplaced_special

COSTLY_TERMS = 50_000_000
"""On a case this large, runs that would only sharpen a message are left out."""
# Errors above this share of a typical result may come from arithmetic in float16.
_HALF_PRECISION_ERROR = 2.0**-17


@dataclass(frozen=True)
class Observation:
    """What is kept of a run once its tensors are released."""

    inputs: InputSet | None
    stats: ErrorStats
    size: int
    errors: ErrorSample | None = None
    """Is taken only of a run that is outside its budget."""

    @property
    def budget_used(self) -> float | None:
        stats = self.stats
        used = max(stats.used, stats.tie_gradient_error if stats.tie_gradient_error > 1 else 0)
        return used if isfinite(used) else None


class FaultFoundError(Exception):
    """Ends the checks of a row as `wrong`."""

    def __init__(self, finding: Finding, seen: Observation) -> None:
        self.finding, self.seen = finding, seen


class Inquiry:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.main_run = evidence, evidence.main_run
        self.case, self.settings = self.main_run.grader.case, self.main_run.grader.settings
        self.operator = self.case.operator
        self.further = FurtherInputs(self.case, self.settings)
        self.over_budget: list[Observation] = []
        """The runs with finite results that are outside their budgets."""
        self.imprecision: tuple[Finding, Observation] | None = None
        """What makes the row imprecise other than the size of an error."""
        self.failed_probes: list[InputSet] = []
        self.exact_on_probes: bool | None = None
        self.has_specials = holds_specials(self.main_run)
        self._rescaled: list[ErrorSample] = []
        self._shrinkers: dict[str, ProbeShrinker | None] = {}

    @property
    def thorough(self) -> bool:
        """Whether every check is made. A library's kernel gets them all once any run fails."""
        return self.evidence.under_development or bool(self.over_budget or self.failed_probes)

    @property
    def direct(self) -> bool:
        """Whether the kernel is known to sum its terms directly, and not through a transform."""
        return not self.operator.multiplies or bool(self.exact_on_probes)

    @cached_property
    def base(self) -> Run:
        """The run that others are compared with: on signed random inputs, if there can be one."""
        inputs = self.further.base
        if inputs == self.main_run.inputs or not (run := self.evidence.run(inputs, keep=True)):
            return self.main_run
        self.observe(run)
        return run

    @cached_property
    def base_errors(self) -> ErrorSample:
        return self.seen(self.base).errors or ErrorSample.of(self.base)

    @cached_property
    def emulation(self) -> Emulation | None:
        """The narrower arithmetic that gives the base run's result, if one is found."""
        needed = self.operator.selects or self.base.inputs is None
        if self.base.stats.passes or not (needed or self.case.terms <= COSTLY_TERMS):
            return None
        return find_emulation(self.base, self.base_errors)

    def rescaled_errors(self) -> Iterator[ErrorSample]:
        """Yields the errors on slightly rescaled base inputs, running the kernel only as needed."""
        if self.base.inputs != self.further.base:
            return
        for number, inputs in enumerate(self.further.rescaled()):
            if number == len(self._rescaled):
                if not (run := self.evidence.run(inputs)):
                    return
                self._refuse_plain_faults(run)
                self._rescaled.append(ErrorSample.of(run, self.base_errors.places))
            yield self._rescaled[number]

    def may_hold_float16(self) -> bool:
        """Says whether the errors so far suggest intermediate values in float16, with its small range."""
        if self.over_budget and self.emulation and self.settings.dtype != "float16":
            return self.emulation.may_be_float16
        samples = [seen.errors for seen in self.over_budget if seen.errors]
        if self.settings.dtype == "bfloat16":
            # A result that is only rounded twice is as precise as bfloat16, and owes its range too.
            return any(errors.excess(2).any() for errors in samples)
        return any(
            rms(errors.relative[errors.distinct]) > _HALF_PRECISION_ERROR for errors in samples
        )

    def shrinker(self, probe: InputSet) -> ProbeShrinker | None:
        if probe.name not in self._shrinkers:
            self._shrinkers[probe.name] = self.evidence.shrinker(probe)
        return self._shrinkers[probe.name]

    def seen(self, run: Run) -> Observation:
        """Returns the observation of a run, which holds its errors if it was over budget."""
        known = (seen for seen in self.over_budget if seen.stats is run.stats)
        return next(known, None) or Observation(run.inputs, run.stats, run.size)

    def seen_on(self, inputs: InputSet) -> Observation:
        """Returns the observation of a failed probe or, if that was within its budget, the row's own."""
        known = (seen for seen in self.over_budget if seen.inputs == inputs)
        return next(known, None) or self.seen(self.main_run)

    def observe(self, run: Run) -> Observation:
        """Makes the checks that every run gets, and records the run if it is over budget."""
        if not run.stats.passes:
            self._refuse_plain_faults(run)
            self.over_budget.append(replace(self.seen(run), errors=ErrorSample.of(run)))
        return self.seen(run)

    def observe_on(self, inputs: InputSet) -> Observation | None:
        if inputs == self.main_run.inputs:
            return self.seen(self.main_run)
        run = self.evidence.run(inputs)
        return self.observe(run) if run else None

    def _refuse_plain_faults(self, run: Run) -> None:
        judged_apart = run is self.main_run and self.has_specials
        finding = None if judged_apart else misplaced_special(run.stats)
        finding = finding or self._outside_activation(run)
        all_tied = run.inputs == self.further.ties
        if not finding and run.stats.tie_gradient_error > 1 and (all_tied or not run.stats.over):
            # The room is for a half-precision sum over all the windows of a plane.
            share = 0.1 if all_tied else 1 / 64
            coarse = Budget(1 / 64, share, run.grader.budget.floor)
            finding = (
                Finding(BrokenRule.TIES_NOT_SHARED)
                if run.grade(coarse).tie_gradient_error > 1
                else None
            )
        if finding:
            raise FaultFoundError(finding, self.seen(run))

    def _outside_activation(self, run: Run) -> Finding | None:
        if self.settings.direction != "forward" or self.case.activation == "none":
            return None
        low, high = ACTIVATION_RANGES[self.case.activation]
        for value in (float(run.values.min()), float(run.values.max())):
            if value < low or value > high:
                numbers = {"activation": self.case.activation, "value": value}
                return Finding(Fault.OUTSIDE_ACTIVATION, numbers)
        return None
