"""Runs the checks on some evidence, and draws the verdict from them.

A row passes only if every run is within its budget. It is `imprecise` only if no check finds a fault.
"""

from dataclasses import replace
from math import isfinite

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Fault, Imprecision, Remark
from convlab.findings.violation import ViolationError
from convlab.judge.arithmetic import drift_of_long_sum, name_by_size
from convlab.judge.checks import CHECKS
from convlab.judge.evidence import Evidence
from convlab.judge.inquiry import COSTLY_TERMS, FaultFoundError, Inquiry, Observation
from convlab.judge.recipes import InputSet
from convlab.judge.verdict import Judgement

# A failed probe, shrunk to a few values, adds a proof to these findings.
_PROVABLE = (
    Fault.WRONG_ON_OTHER_SIZES,
    Fault.SYSTEMATIC_ERROR,
    *(Fault.WRONG_ON_LARGE_VALUES, Fault.WRONG_ON_SMALL_VALUES, Fault.WRONG_ON_SOME_VALUES),
)


def judge(evidence: Evidence) -> tuple[Judgement, InputSet | None]:
    """Returns the verdict, and the inputs that show it best."""
    inquiry = Inquiry(evidence)
    main_run = inquiry.seen(inquiry.main_run)
    try:
        for check in CHECKS:
            check(inquiry)
    except FaultFoundError as error:
        return _judgement(inquiry, "wrong", *_with_best_evidence(inquiry, error))
    except ViolationError as error:
        return _judgement(inquiry, "wrong", error.finding, replace(main_run, inputs=error.inputs))
    if inquiry.imprecision:
        return _judgement(inquiry, "imprecise", *inquiry.imprecision)
    if inquiry.over_budget:
        return _judgement(inquiry, "imprecise", *_coarser_arithmetic(inquiry))
    return _judgement(inquiry, "exact" if main_run.stats.exact else "rounding", None, main_run)


def _coarser_arithmetic(inquiry: Inquiry) -> tuple[Finding, Observation]:
    first = inquiry.over_budget[0]
    errors = inquiry.seen(inquiry.base).errors or first.errors or inquiry.base_errors
    dtype = inquiry.settings.format.storage
    if inquiry.further.has_sums and (finding := drift_of_long_sum(errors, dtype)):
        return finding, first
    if inquiry.emulation:
        return inquiry.emulation.finding(dtype), first
    # With no probe, the plainest account is a direct sum.
    direct = inquiry.direct or inquiry.exact_on_probes is None
    return name_by_size(inquiry.base, errors, direct), first


def _with_best_evidence(inquiry: Inquiry, error: FaultFoundError) -> tuple[Finding, Observation]:
    """Adds a proof from a failed probe, and prefers the row's own run if it shows the fault."""
    finding, seen, main_run = error.finding, error.seen, inquiry.seen(inquiry.main_run)
    if finding.proof and main_run.errors:
        return finding, main_run
    if finding.kind in _PROVABLE and inquiry.failed_probes and inquiry.case.terms <= COSTLY_TERMS:
        shrinker = inquiry.shrinker(inquiry.failed_probes[0])
        finding = replace(finding, proof=shrinker.proof() if shrinker else None)
    return finding, seen


def _judgement(
    inquiry: Inquiry, verdict: str, finding: Finding | None, seen: Observation
) -> tuple[Judgement, InputSet | None]:
    stats, main_run, findings = seen.stats, inquiry.main_run, []
    if finding and not isinstance(finding.kind, BrokenRule) and not finding.element:
        element = stats.worst if isinstance(finding.kind, Imprecision) else stats.largest
        if stats.over:
            finding = replace(finding, element=element, extent=(stats.over, seen.size))
    if finding:
        other = seen.inputs and seen.inputs != main_run.inputs
        findings.append(
            replace(finding, inputs=seen.inputs.fills) if other and seen.inputs else finding
        )
    if main_run.stats.overflows:
        numbers = {"count": main_run.stats.overflows, "dtype": inquiry.settings.format.storage}
        findings.append(Finding(Remark.OVERFLOW, numbers))
    has_numbers = verdict != "wrong" or not (stats.stray or stats.dropped)
    judgement = Judgement(
        verdict,
        budget_used=seen.budget_used if has_numbers else None,
        max_abs_error=stats.max_abs_error
        if has_numbers and isfinite(stats.max_abs_error)
        else None,
        findings=(*findings, *inquiry.evidence.remarks()),
    )
    return judgement, seen.inputs
