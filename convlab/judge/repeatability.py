"""Checks that a kernel's result depends only on its inputs: not on memory, chance or earlier calls."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

from torch import Tensor, zeros_like

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.judge.computation import Computation
from convlab.judge.evidence import Run
from convlab.judge.inputs import Inputs
from convlab.judge.integers.plan import IntegerPlan
from convlab.judge.recipes import InputSet, Recipe
from convlab.judge.trial import Trial
from convlab.kernels.execute import DeclinedError
from convlab.kernels.fence import integer_blank, same_bits

# A kernel can agree with ones or small integers without ever having read them.
_UNGUESSABLE_FILLS = ("uniform", "normal", "positive", "negative")
# An error of this many budgets is not one that other inputs bring within the budget by chance.
_CLEARLY_WRONG = 8


def check_repeats(first: Run, run_unpoisoned: Callable[[], Tensor]) -> None:
    """Runs a kernel again with zeros around its inputs, and raises if the result changes."""
    again = run_unpoisoned().clone()
    if same_bits(first.values, again):
        return
    if first.settings.is_quantized:
        raise ViolationError(_why_integers_differ(first.values, again, run_unpoisoned))
    if not _differ(first, first.values, again):
        return
    lost_poison = first.values.isfinite().sum() < again.isfinite().sum()
    reads_outside = lost_poison and not _differ(first, again, run_unpoisoned())
    kind = BrokenRule.READS_OUTSIDE if reads_outside else BrokenRule.NOT_REPEATABLE
    raise ViolationError(Finding(kind))


def _why_integers_differ(
    first: Tensor, again: Tensor, run_unpoisoned: Callable[[], Tensor]
) -> Finding:
    """Tells the causes apart. No integer marks an unwritten element, so the two runs start `out` differently."""
    if not same_bits(again, run_unpoisoned()):
        return Finding(BrokenRule.NOT_REPEATABLE)
    before = [integer_blank(first.element_size(), is_second) for is_second in (False, True)]
    differs = first != again
    if not (first - before[0] == again - before[1])[differs].all():
        return Finding(BrokenRule.READS_OUTSIDE)
    at = differs.nonzero()[0].tolist()
    return Finding(BrokenRule.LEFT_UNWRITTEN, {"count": int(differs.sum()), "at": at})


def _differ(run: Run, a: Tensor, b: Tensor) -> bool:
    """Says whether two results of one run lie further apart than two correct ones can."""
    values = ((block, run.ws.read(a, block.index, like=block.value)) for block in run.reference())
    blocks = (replace(block, value=v, nearest=None, overshoot=None) for block, v in values)
    return not replace(run, values=b, indices=None).grade(run.budget.times(2), blocks=blocks).passes


def later_inputs(trial: Trial) -> InputSet:
    """Returns random inputs of ordinary size that no other check gives to the kernel."""
    if trial.settings.is_quantized:
        recipes = IntegerPlan(trial.case, trial.settings).base.recipes
        return InputSet("later", {name: one._replace(draw=1000) for name, one in recipes.items()})
    return InputSet("later", dict.fromkeys(trial.inputs.specs, Recipe("uniform", draw=1000)))


def reused_inputs(trial: Trial, first: Inputs) -> Finding | None:
    """Calls a kernel on `later_inputs`, and names the tensors that it takes from `first` instead."""
    if trial.settings.fill not in _UNGUESSABLE_FILLS:
        return None
    later = trial.inputs.draw(later_inputs(trial))
    try:
        outcome = trial.run(later)
    except (DeclinedError, ViolationError):
        return None

    def fits(replaced: dict[str, Tensor], budgets: int) -> bool:
        run = trial.references.as_run(
            replace(later, tensors=later.tensors | replaced, drawn_from=None), outcome
        )
        return run.grade(run.budget.times(budgets)).passes

    if fits({}, _CLEARLY_WRONG):
        return None
    # The other tensors only decide where a gradient goes, which a kernel can get right by chance.
    in_result = set(Computation(trial.case, trial.settings).factors_and_addends) | {"scale"}
    for count in range(1, len(first.tensors) + 1):
        for names in filter(in_result.intersection, combinations(first.tensors, count)):
            earlier = {name: first.tensors[name] for name in names}
            if fits(earlier, 1):
                # A kernel that leaves a tensor out also fits an earlier one that hardly counts.
                left_out = fits({name: zeros_like(earlier[name]) for name in names}, 2)
                finding = Finding(BrokenRule.USES_EARLIER_CALL, {"tensors": names})
                return None if left_out else finding
    return None
