"""Finds a kernel that is right for another epilogue than its case has."""

from collections.abc import Iterator
from typing import Any

from convlab import reference
from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault
from convlab.judge.check_state import CheckState
from convlab.problem.case import Case
from convlab.problem.fields import DEFAULTS

_OTHER_GELU = {"gelu": "gelu_tanh", "gelu_tanh": "gelu"}
# Coarse arithmetic may give fewer errors that fit another epilogue by chance.
_LEAST_ERRORS = 4


def check_other_epilogues(state: CheckState) -> None:
    """Tries them before any statistics, since the two GELUs differ by less than coarse rounding."""
    if not state.over_budget or not (others := list(_other_epilogues(state.case))):
        return
    run = state.base
    for changes, finding in others if run.stats.over >= _LEAST_ERRORS else ():
        blocks = reference.blocks(state.case.replace(**changes), run.direction, run.tensors, run.ws)
        if run.grade(blocks=blocks).passes:
            state.fail_on(finding, run)


def _other_epilogues(case: Case) -> Iterator[tuple[dict[str, Any], Finding]]:
    if other := _OTHER_GELU.get(case.activation):
        yield (
            {"activation": other},
            Finding(Fault.OTHER_GELU, {"got": other, "want": case.activation}),
        )
    for slope in (DEFAULTS["leaky_slope"], 0) if case.activation == "leaky_relu" else ():
        yield (
            {"leaky_slope": slope},
            Finding(Fault.OTHER_SLOPE, {"got": slope, "want": case.leaky_slope}),
        )
    if case.channel_scale:
        yield {"channel_scale": False}, Finding(Fault.MISSING_SCALE)
    if case.residual:
        yield {"residual": False}, Finding(Fault.MISSING_RESIDUAL)
