"""What the checks work on: runs of a kernel, whether it is called here or ran somewhere else."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Protocol

from convlab.findings.finding import Finding, Proof
from convlab.findings.kinds import BrokenRule
from convlab.judge.budget import Budget
from convlab.judge.grading import ErrorStats, Graded, Grader
from convlab.judge.recipes import InputSet
from convlab.problem.case import Case
from convlab.problem.tensors import RESULT_NAMES
from convlab.reference.block import Block, Tensors
from convlab.reference.workspace import Array


@dataclass(frozen=True, eq=False)
class Run:
    """A kernel's result on one set of inputs, with the means to hold it against the reference."""

    grader: Grader
    """Holds the ordinary budget for these inputs."""
    tensors: Tensors
    values: Array
    indices: Array
    reference: Callable[[], Iterable[Block]]
    inputs: InputSet | None = None
    """What the tensors were drawn from. A user's own tensors have no recipe."""

    @cached_property
    def stats(self) -> ErrorStats:
        return self.grade()

    def grade(
        self,
        budget: Budget | None = None,
        watch: Callable[[Graded], None] | None = None,
        blocks: Iterable[Block] | None = None,
    ) -> ErrorStats:
        """Grades the result again, by another budget or against other blocks."""
        grader = self.grader if budget is None else replace(self.grader, budget=budget)
        blocks = self.reference() if blocks is None else blocks
        return grader.grade(blocks, self.values, self.indices, self.tensors.get("x"), watch)

    @property
    def size(self) -> int:
        return prod(self.values.shape)


class ProbeShrinker(Protocol):
    """Takes values out of a failed probe for as long as it still fails."""

    def single_term_fault(self) -> Finding | None:
        """Returns what is wrong with one term by itself, if the failure shrinks that far."""

    def few_terms_fault(self) -> Finding | None:
        """Returns a wrong whole number from a few values, if the failure shrinks that far."""

    def proof(self) -> Proof | None:
        """Returns the fewest values that were found to fail, if they are few enough to read."""


class Evidence(Protocol):
    """A source of runs. Each check uses the runs that it can get, and is skipped without them."""

    @property
    def under_development(self) -> bool:
        """Whether every check is made even if the first run is within its budget."""

    @property
    def runs_any_inputs(self) -> bool:
        """Whether the kernel can be run on inputs that were not planned in advance."""

    @property
    def main_run(self) -> Run:
        """The run on the row's own inputs."""

    def run(self, inputs: InputSet, keep: bool = False) -> Run | None:
        """Returns the run on further inputs, or None if there cannot be one.

        Without `keep`, the next run may overwrite its result.
        """

    def shrinker(self, failed_probe: InputSet) -> ProbeShrinker | None:
        """Returns None without `runs_any_inputs`."""

    def remarks(self) -> Iterable[Finding]:
        """Says which checks could not be made."""


def wrong_form(case: Case, direction: str, values: Any, indices: Any) -> Finding | None:
    """Checks the shape of a result, and that it has indices exactly if the case does."""
    shape, has_indices = case.result_shape(direction), case.indices and direction == "forward"
    if indices is not None and not has_indices:
        return Finding(BrokenRule.UNEXPECTED_INDICES)
    for name, tensor in ((RESULT_NAMES[direction], values), ("indices", indices)):
        if tensor is not None and tuple(tensor.shape) != shape:
            numbers = {"tensor": name, "got": tuple(tensor.shape), "want": shape}
            return Finding(BrokenRule.WRONG_SHAPE, numbers)
    if has_indices and indices is None:
        return Finding(BrokenRule.MISSING_INDICES)
    if has_indices and "int" not in str(indices.dtype):
        return wrong_dtype("indices", indices.dtype, "integers")
    return None


def wrong_dtype(tensor: str, got: object, want: object) -> Finding:
    got, want = (str(dtype).removeprefix("torch.") for dtype in (got, want))
    return Finding(BrokenRule.WRONG_DTYPE, {"tensor": tensor, "got": got, "want": want})
