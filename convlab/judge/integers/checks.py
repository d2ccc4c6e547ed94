"""Draws the verdict on a quantized row."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import cast

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.findings.violation import ViolationError
from convlab.judge.evidence import Evidence
from convlab.judge.integers.grading import IntegerRun
from convlab.judge.integers.plan import IntegerPlan
from convlab.judge.integers.schemes import SchemeSearch
from convlab.judge.recipes import InputSet
from convlab.judge.special_values import misplaced_special
from convlab.judge.verdict import Judgement

# A library's kernel is run again only up to this size: on all inputs if it has too few outputs to
# show every fault, and else on ties until its scheme is known.
_MOST_TERMS, _FEW_OUTPUTS = 1_000_000, 1000


def _runs(evidence: Evidence, search: SchemeSearch) -> Iterator[IntegerRun]:
    """Yields the main run, and those on the further inputs that this kernel gets."""
    main = cast(IntegerRun, evidence.main_run)
    yield main
    plan, is_cheap = IntegerPlan(main.case, main.settings), main.case.terms <= _MOST_TERMS
    sets: Iterable[InputSet] = ()
    if (
        evidence.under_development
        or not main.stats.passes
        or (is_cheap and main.size <= _FEW_OUTPUTS)
    ):
        sets = plan.all_sets()
    elif is_cheap and (main.case.operator.has_weight or main.stats.ties):
        sets = takewhile(lambda _: len(search.candidates) > 1, plan.ties())
    for inputs in sets if main.inputs else ():
        if inputs != main.inputs and (run := evidence.run(inputs, keep=True)):
            yield cast(IntegerRun, run)


def _finding(run: IntegerRun, search: SchemeSearch) -> Finding:
    stats = run.stats
    if stats.largest is None:
        return cast(Finding, misplaced_special(stats))
    numbers: dict[str, object] = {
        "most": (most := int(abs(stats.largest.got - stats.largest.want)))
    }
    if not run.steps.rounds:
        kind = Fault.WRONG_SUMS if run.settings.has_raw_sums else Fault.NOT_THE_MAXIMUM
    elif stats.beyond_ties:
        kind = Fault.WRONG_STEPS if most > 1 else Fault.ONE_STEP_OFF
    else:
        kind, numbers = (
            Fault.OTHER_SCHEME,
            {"want": run.settings.requantize, "got": search.followed()},
        )
    working = stats.working if run.steps.rounds else None
    return Finding(kind, numbers, stats.largest, extent=(stats.over, run.size), working=working)


def run_integer_checks(evidence: Evidence) -> tuple[Judgement, InputSet | None]:
    """Returns the verdict, and the inputs that show it best. A row passes only if every run does."""
    main, failing = cast(IntegerRun, evidence.main_run), cast(IntegerRun | None, None)
    search = SchemeSearch(main.case)
    try:
        for run in _runs(evidence, search):
            if run.stats.beyond_ties or run.stats.bad_index:
                failing = run
                break
            search.add(run)
            # A run that only rounds in another way is kept, while the others tell which way that is.
            failing = failing or (None if run.stats.passes else run)
    except ViolationError as error:
        fills = error.inputs.fills if error.inputs else None
        return Judgement("wrong", findings=(replace(error.finding, inputs=fills),)), error.inputs
    shown, findings, scheme = failing or main, tuple(evidence.remarks()), ""
    if main.steps.rounds and not shown.stats.beyond_ties:
        scheme = "no tie shows its scheme" if search.is_open else f"rounds as {search.followed()}"
    verdict, used = "exact" if main.stats.exact else "rounding", cast(float | None, main.stats.used)
    if failing:
        fills = failing.inputs.fills if failing.inputs and failing is not main else None
        verdict, used, findings = (
            "wrong",
            None,
            (replace(_finding(failing, search), inputs=fills), *findings),
        )
    return Judgement(
        verdict, "", used, shown.stats.max_abs_error, scheme, findings=findings
    ), shown.inputs
