"""Finds the tensors whose strides or alignment a kernel does not allow for."""

from collections.abc import Collection

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.judge.inputs import Inputs
from convlab.judge.trial import Trial
from convlab.kernels.execute import DeclinedError


def mishandled_buffers(trial: Trial, inputs: Inputs) -> Finding | None:
    """Names them if the kernel fails on these inputs, and does not when all its tensors are dense."""
    names = [*trial.inputs.specs, "out"]

    def passes(dense: Collection[str]) -> bool:
        try:
            return trial.references.as_run(inputs, trial.run(inputs, dense=dense)).stats.passes
        except ViolationError:
            return False

    try:
        if trial.settings.buffers == "dense" or not passes(names):
            return None
        mishandled = [name for name in names if not passes(set(names) - {name})]
    except DeclinedError:
        return None
    is_strided = trial.settings.buffers == "strided"
    kind = BrokenRule.IGNORES_STRIDES if is_strided else BrokenRule.NEEDS_ALIGNMENT
    return Finding(kind, {"tensors": mishandled}) if mishandled else None
