"""Defines the runs of a kernel that the checks work on, and their sources."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule, Remark
from convlab.judge.budget import Budget
from convlab.judge.grading import ErrorStats, Grader, OnBlock
from convlab.judge.recipes import InputSet
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.problem.tensors import RESULT_NAMES
from convlab.reference.block import Block, Tensors
from convlab.reference.workspace import Array, Workspace

if TYPE_CHECKING:
    from convlab.judge.shrink_probe import Shrinker


@dataclass(frozen=True, eq=False)
class Run:
    """A kernel's result on one set of inputs, with the reference and the budget for them."""

    case: Case
    settings: Settings
    ws: Workspace
    budget: Budget
    tensors: Tensors
    values: Array
    indices: Array
    reference: Callable[[], Iterable[Block]]
    inputs: InputSet | None = None
    """The recipes of the tensors. A user's own tensors have none."""

    @property
    def direction(self) -> str:
        return self.settings.direction

    @cached_property
    def stats(self) -> ErrorStats:
        return self.grade()

    def grade(
        self, budget: Budget | None = None, on_block: OnBlock = None, blocks: Iterable[Block] = ()
    ) -> ErrorStats:
        """Grades the result again, by another budget or against other blocks."""
        grader = Grader(self.case, self.settings, self.ws, budget or self.budget)
        blocks = blocks or self.reference()
        return grader.grade(blocks, self.values, self.indices, self.tensors.get("x"), on_block)

    @property
    def size(self) -> int:
        return prod(self.values.shape)


class Evidence:
    """A source of runs. By default it has only the main run, and checks that need more are skipped."""

    main_run: Run
    """The run on the row's own inputs."""
    under_development = False
    """Whether every check is made even if the main run is within its budget."""
    runs_any_inputs = False
    """Whether the kernel can be run on inputs that were not planned in advance."""
    wants_best_message = True
    """Whether runs are worth making that cannot change the verdict, but may improve its message."""

    def run(self, inputs: InputSet, keep: bool = False) -> Run | None:
        """Returns the run on other inputs, if any. Without `keep`, the next may overwrite its result."""
        return None

    def shrinker(self, failed_probe: InputSet) -> "Shrinker | None":
        return None

    def remarks(self) -> Iterable[Finding]:
        """Says which checks could not be made."""
        return [Finding(Remark.SINGLE_RESULT)]


def wrong_form(
    case: Case, direction: str, values: Any, indices: Any, shape: tuple[int, ...] = ()
) -> Finding | None:
    """Checks the shape of a result, and that it has indices exactly if the case does.

    `shape` is the result's where its axes are in another order than convlab's.
    """
    shape, has_indices = (
        shape or case.result_shape(direction),
        case.indices and direction == "forward",
    )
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
