"""Guards for kernels under development: what they do to memory, and whether they repeat."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf, nan

from torch import Tensor

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.judge.evidence import Run
from convlab.kernels.execute import KernelResult
from convlab.kernels.fence import Fenced, bits
from convlab.problem.case import Case


def poison_for(case: Case) -> float:
    """What surrounds an input. A maximum may pass over NaN, but not over infinity."""
    return inf if case.is_max else nan


def fenced_call(
    call: Callable[[Mapping[str, Tensor]], KernelResult],
    tensors: Mapping[str, Tensor],
    poison: float,
) -> KernelResult:
    """Calls a kernel on fenced copies of its inputs, and sees that it leaves them as they were."""
    fenced = {role: Fenced.around(tensor, poison) for role, tensor in tensors.items()}
    outcome = call({role: copy.tensor for role, copy in fenced.items()})
    for role, copy in fenced.items():
        if not same(copy.tensor, tensors[role]):
            raise ViolationError(Finding(BrokenRule.MODIFIED_INPUT, {"tensor": role}))
        if (bits(copy.sides()) != bits(copy.buffer.new_full((1,), poison))).any():
            raise ViolationError(Finding(BrokenRule.WROTE_OUTSIDE_INPUT, {"tensor": role}))
    return outcome


def same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not (bits(a) != bits(b)).any()


def check_repeats(first: Run, run_unpoisoned: Callable[[], Tensor]) -> None:
    """Runs a kernel again with zeros around its inputs. A change is a stray read, or chance."""
    again = run_unpoisoned().clone()
    if same(first.values, again) or not _differ(first, first.values, again):
        return
    lost_poison = first.values.isfinite().sum() < again.isfinite().sum()
    reads_outside = lost_poison and not _differ(first, again, run_unpoisoned())
    kind = BrokenRule.READS_OUTSIDE if reads_outside else BrokenRule.NOT_REPEATABLE
    raise ViolationError(Finding(kind))


def _differ(run: Run, a: Tensor, b: Tensor) -> bool:
    """Says whether two results of one run lie further apart than two honest ones can."""
    ws = run.grader.ws
    blocks = (
        replace(
            block, value=ws.read(a, block.index, like=block.value), nearest=None, overshoot=None
        )
        for block in run.reference()
    )
    other = replace(run, values=b, indices=None)
    return not other.grade(run.grader.budget.times(2), blocks=blocks).passes
