"""Runs the checks on some evidence, and draws the verdict from them.

A row passes only if every run is within its budget. It is `imprecise` only if no check finds a fault.
"""

from dataclasses import replace
from math import isfinite

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Fault, Imprecision, Remark
from convlab.findings.violation import ViolationError
from convlab.judge.arithmetic import name_by_size
from convlab.judge.check_state import CheckState, FaultFoundError, RunSummary
from convlab.judge.checks import CHECKS
from convlab.judge.evidence import Evidence
from convlab.judge.integers.checks import run_integer_checks
from convlab.judge.recipes import InputSet
from convlab.judge.verdict import Judgement
from convlab.problem.settings import Settings

# A failed probe, shrunk to a few values, adds a proof to these findings.
_PROVABLE = (
    Fault.WRONG_ON_OTHER_SIZES,
    Fault.SYSTEMATIC_ERROR,
    *(Fault.WRONG_ON_LARGE_VALUES, Fault.WRONG_ON_SMALL_VALUES, Fault.WRONG_ON_SOME_VALUES),
)


def run_checks(evidence: Evidence) -> tuple[Judgement, InputSet | None]:
    """Returns the verdict, and the inputs that show it best."""
    if evidence.main_run.settings.is_quantized:
        return run_integer_checks(evidence)
    state = CheckState(evidence)
    main_run = state.summary(state.main_run)
    try:
        for check in CHECKS:
            check(state)
    except FaultFoundError as error:
        return _judgement(state, "wrong", *_with_best_evidence(state, error))
    except ViolationError as error:
        return _judgement(state, "wrong", error.finding, replace(main_run, inputs=error.inputs))
    if state.imprecision:
        return _judgement(state, "imprecise", *state.imprecision)
    if state.over_budget:
        finding, summary = _name_imprecision(state)
        numbers = {**finding.numbers, "promise": _promise(state.settings)}
        return _judgement(state, "imprecise", replace(finding, numbers=numbers), summary)
    return _judgement(state, "exact" if main_run.stats.exact else "rounding", None, main_run)


def _promise(settings: Settings) -> str:
    """Names the arithmetic that a row declares."""
    names = [name for name in ("accumulate", "out_dtype") if getattr(settings, name) != "auto"]
    declared = " and ".join(f"{name} = {getattr(settings, name)}" for name in names)
    return " with ".join(filter(None, [settings.format.storage, declared]))


def _name_imprecision(state: CheckState) -> tuple[Finding, RunSummary]:
    first = state.over_budget[0]
    errors = state.summary(state.base).errors or first.errors or state.base_errors
    dtype = state.format.storage
    # If the drift of a float32 running sum covers every error, no narrower format is needed.
    drift = errors.float32_drift * abs(errors.want)
    if state.has_sums and dtype == "float32" and (abs(errors.error) <= drift).all():
        promises_more = state.settings.accumulate == "float64"
        return Finding(
            Imprecision.NARROW_SUM if promises_more else Imprecision.AMPLIFIED_ROUNDING,
            {"dtype": dtype, "format": dtype},
        ), first
    if state.emulation:
        return state.emulation.finding(dtype), first
    if first.explained_by and all(summary.explained_by for summary in state.over_budget):
        return first.explained_by.finding(dtype), first
    # With no probe, the simplest explanation is a direct sum.
    direct = state.direct or state.exact_on_probes is None
    return name_by_size(errors, state.coarsest, direct), first


def _with_best_evidence(state: CheckState, error: FaultFoundError) -> tuple[Finding, RunSummary]:
    """Adds a proof from a failed probe, and prefers the row's own run if it shows the fault."""
    finding, summary, main_run = error.finding, error.summary, state.summary(state.main_run)
    if finding.proof and main_run.errors:
        return finding, main_run
    if finding.kind in _PROVABLE and state.failed_probes and state.improves_message:
        shrinker = state.shrinker(state.failed_probes[0])
        finding = replace(finding, proof=shrinker.proof() if shrinker else None)
    return finding, summary


def _judgement(
    state: CheckState, verdict: str, finding: Finding | None, summary: RunSummary
) -> tuple[Judgement, InputSet | None]:
    stats, main_run, findings = summary.stats, state.main_run, []
    if finding:
        if stats.over and not finding.element and not isinstance(finding.kind, BrokenRule):
            element = stats.worst if isinstance(finding.kind, Imprecision) else stats.largest
            finding = replace(finding, element=element, extent=(stats.over, main_run.size))
        if summary.inputs and summary.inputs != main_run.inputs:
            finding = replace(finding, inputs=summary.inputs.fills)
        findings.append(finding)
    if main_run.stats.overflows:
        numbers = {"count": main_run.stats.overflows, "dtype": state.format.storage}
        findings.append(Finding(Remark.OVERFLOW, numbers))
    findings += state.evidence.remarks()
    has_numbers = verdict != "wrong" or not (stats.unexpected_nan or stats.missing_nan)
    most = max(stats.used, stats.tie_gradient_error if stats.tie_gradient_error > 1 else 0)
    used, error = (n if has_numbers and isfinite(n) else None for n in (most, stats.max_abs_error))
    return Judgement(verdict, "", used, error, findings=tuple(findings)), summary.inputs
