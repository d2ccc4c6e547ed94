"""Draws the verdict on a quantized row, and names the scheme by which its kernel rounds."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import cast

from convlab.epilogues.requantize import AVERAGE_RULES, SCHEMES, VARIANTS
from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.findings.violation import ViolationError
from convlab.judge.evidence import Evidence
from convlab.judge.integers.grading import IntegerRun
from convlab.judge.integers.plan import IntegerPlan
from convlab.judge.recipes import InputSet
from convlab.judge.special_values import misplaced_special
from convlab.judge.verdict import Judgement
from convlab.problem.case import Case

# A row this small has too few outputs to show every fault, and costs little to run again.
_FEW_TERMS = 100_000
# Up to this size, a library's kernel is run again only to find out its scheme.
_MOST_TERMS_TO_NAME = 2_000_000


def _runs(evidence: Evidence) -> Iterator[IntegerRun]:
    """Yields the main run, and those on the further inputs that this kernel gets."""
    main = cast(IntegerRun, evidence.main_run)
    yield main
    plan, terms = IntegerPlan(main.case, main.settings), main.case.terms
    sets: Iterable[InputSet] = ()
    if evidence.under_development or terms <= _FEW_TERMS or not main.stats.passes:
        sets = plan.all_sets()
    elif (
        terms <= _MOST_TERMS_TO_NAME
        and len(set(_usual_schemes(main.case)) - main.stats.refuted) > 1
    ):
        sets = plan.ties()
    for inputs in sets if main.inputs else ():
        if inputs != main.inputs and (run := evidence.run(inputs, keep=True)):
            yield cast(IntegerRun, run)


def _usual_schemes(case: Case) -> Collection[str]:
    return AVERAGE_RULES if case.operator.averages else SCHEMES


def followed(case: Case, refuted: set[str]) -> str:
    """Names the usual schemes that give all of a kernel's outputs, or else the first other one."""
    usual = [name for name in _usual_schemes(case) if name not in refuted]
    others = [name for name in (*SCHEMES, *VARIANTS) if name not in refuted]
    return " or ".join(usual or others[:1]) or "no scheme that convlab knows"


def _finding(run: IntegerRun, refuted: set[str]) -> Finding:
    stats = run.stats
    if stats.largest is None:
        return cast(Finding, misplaced_special(stats))
    most = int(abs(stats.largest.got - stats.largest.want))
    if not run.steps.rounds:
        kind = Fault.WRONG_SUMS if run.settings.has_raw_sums else Fault.NOT_THE_MAXIMUM
    elif stats.beyond_ties:
        kind = Fault.WRONG_STEPS if most > 1 else Fault.ONE_STEP_OFF
    else:
        kind = Fault.OTHER_SCHEME
    numbers = {"most": most, "want": run.settings.requantize, "got": followed(run.case, refuted)}
    working = stats.working if run.steps.rounds else None
    return Finding(kind, numbers, stats.largest, extent=(stats.over, run.size), working=working)


def run_integer_checks(evidence: Evidence) -> tuple[Judgement, InputSet | None]:
    """Returns the verdict, and the inputs that show it best. A row passes only if every run does."""
    main, refuted = cast(IntegerRun, evidence.main_run), set[str]()
    failing: IntegerRun | None = None
    try:
        for run in _runs(evidence):
            refuted |= run.stats.refuted
            if run.stats.beyond_ties or run.stats.bad_index:
                failing = run
                break
            # A run that only rounds in another way is kept, while the others tell which way that is.
            failing = failing or (None if run.stats.passes else run)
    except ViolationError as error:
        fills = error.inputs.fills if error.inputs else None
        return Judgement("wrong", findings=(replace(error.finding, inputs=fills),)), error.inputs
    stats, remarks = (failing or main).stats, tuple(evidence.remarks())
    scheme = (
        f"rounds as {followed(main.case, refuted)}"
        if refuted.intersection(_usual_schemes(main.case))
        else "no tie tells its scheme"
    )
    scheme = scheme if main.steps.rounds and not stats.beyond_ties else ""
    if failing is None:
        verdict = "exact" if stats.exact else "rounding"
        return Judgement(
            verdict, "", stats.used, stats.max_abs_error, scheme, findings=remarks
        ), main.inputs
    finding = _finding(failing, refuted)
    if failing is not main and failing.inputs:
        finding = replace(finding, inputs=failing.inputs.fills)
    return Judgement(
        "wrong", "", None, stats.max_abs_error, scheme, findings=(finding, *remarks)
    ), failing.inputs
