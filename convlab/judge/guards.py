"""Checks the form of a kernel's result, and that the result repeats."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.judge.evidence import Run, wrong_dtype, wrong_form
from convlab.kernels.execute import KernelResult
from convlab.kernels.fence import same_bits
from convlab.kernels.layout import torch_dtype
from convlab.problem.case import Case
from convlab.problem.settings import Settings


def check_form(case: Case, settings: Settings, result: KernelResult) -> None:
    if finding := wrong_form(case, settings.direction, result.values, result.indices):
        raise ViolationError(finding)
    spec = case.result(settings)
    if result.values.dtype != torch_dtype(spec):
        raise ViolationError(wrong_dtype(spec.name, result.values.dtype, spec.format.storage))


def check_repeats(first: Run, run_unpoisoned: Callable[[], Tensor]) -> None:
    """Runs a kernel again with zeros around its inputs. A change is a stray read, or chance."""
    again = run_unpoisoned().clone()
    if same_bits(first.values, again) or not _differ(first, first.values, again):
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
