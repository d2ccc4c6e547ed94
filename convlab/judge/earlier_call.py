"""Finds out whether a kernel is wrong because it keeps an input from an earlier call."""

from contextlib import suppress
from itertools import combinations

from torch import Tensor, zeros_like

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.judge.inputs import Inputs
from convlab.judge.recipes import InputSet, Recipe
from convlab.judge.trial import Trial
from convlab.kernels.execute import DeclinedError

# A kernel can agree with ones or small integers without ever having read them.
_UNGUESSABLE_FILLS = ("uniform", "normal", "positive", "negative")
# An error of this many budgets is not one that other inputs bring within the budget by chance.
_CLEARLY_WRONG = 8


def later_inputs(trial: Trial) -> InputSet:
    """Returns random inputs of ordinary size that no other check gives to the kernel."""
    roles = trial.case.tensor_shapes(trial.direction)
    return InputSet("later", dict.fromkeys(roles, Recipe("uniform", draw=1000)))


def kept_inputs(trial: Trial, first: Inputs) -> Finding | None:
    """Calls a kernel on `later_inputs`, and names the tensors that it takes from `first` instead."""
    if trial.settings.fill not in _UNGUESSABLE_FILLS:
        return None
    later, outcome = trial.inputs.draw(later_inputs(trial)), None
    with suppress(DeclinedError, ViolationError):
        outcome = trial.run(later)
    if outcome is None:
        return None

    def fits(replaced: dict[str, Tensor], budgets: int) -> bool:
        run = trial.references.as_run(Inputs(later.tensors | replaced), outcome)
        return run.grade(run.grader.budget.times(budgets)).passes

    if fits({}, _CLEARLY_WRONG):
        return None
    # The other tensors only decide where a gradient goes, which a kernel can get right by chance.
    in_result = set(trial.case.operator.factors(trial.direction))
    in_result |= {"bias"} if trial.direction == "forward" else set()
    for count in range(1, len(first.tensors) + 1):
        for roles in filter(in_result.intersection, combinations(first.tensors, count)):
            kept = {role: first.tensors[role] for role in roles}
            if fits(kept, 1):
                # A kernel that leaves a tensor out also fits an earlier one that hardly counts.
                left_out = fits({role: zeros_like(kept[role]) for role in roles}, 2)
                finding = Finding(BrokenRule.USES_EARLIER_CALL, {"tensors": roles})
                return None if left_out else finding
    return None
