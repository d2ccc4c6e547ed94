"""One row made ready to run: draws inputs, calls the kernel, and tallies its result."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod, sqrt

import torch
from torch import Tensor

from convlab import reference
from convlab.findings.finding import RESULT_NAMES
from convlab.findings.violation import ViolationError
from convlab.judge import guards
from convlab.judge.budget import Budget, budget_for
from convlab.judge.evidence import Run, wrong_dtype, wrong_form
from convlab.judge.grading import ErrorStats, Grader
from convlab.judge.inputs import drawn
from convlab.judge.recipes import THRESHOLD_MARGIN, InputSet
from convlab.judge.thresholds import near_thresholds
from convlab.kernels.call import Call, Kernel
from convlab.kernels.execute import KernelResult, device_for, execute
from convlab.kernels.layout import in_layout
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.block import Block
from convlab.reference.workspace import FOR_SMALL_INTEGERS, HOST, workspace_for

_MOST_SHARED_ELEMENTS = 8_000_000
# Products of small integers are at most 96 units, so that no sum of this many leaves float32's integers.
_MOST_EXACT_TERMS = 1 << 17


@dataclass(frozen=True)
class Inputs:
    tensors: dict[str, Tensor]
    drawn_from: InputSet | None = None


@dataclass
class Shared:
    """References that rows with the same inputs share, up to a fixed size."""

    blocks: dict[Hashable, list[Block]] = field(default_factory=dict)
    elements: int = 0


class Trial:
    def __init__(
        self,
        case: Case,
        settings: Settings,
        kernel: Kernel,
        shared: Shared | None = None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """`pulse` is called between steps, so that a long check is not taken for a hang."""
        self.pulse = pulse
        self.case, self.settings, self.kernel, self.shared = case, settings, kernel, shared
        self.direction = settings.direction
        self.device = device_for(settings, kernel)
        self.dtype: torch.dtype = getattr(torch, settings.format.storage)
        self.ws = workspace_for(self.device)

    @property
    def terms(self) -> int:
        return reference.terms(self.case, self.direction)

    def input_set(self, given: InputSet | str) -> InputSet:
        """A fill stands for a recipe for each tensor."""
        return (
            InputSet.filled(self.case, self.direction, given) if isinstance(given, str) else given
        )

    def draw(self, given: InputSet | str) -> Inputs:
        source, seed = self.input_set(given), self.settings.seed
        tensors = {
            role: drawn(source.recipes[role], seed, role, shape, self.dtype, self.device)
            for role, shape in self.case.tensor_shapes(self.direction).items()
        }
        return self.placed(tensors, source)

    def is_main(self, inputs: Inputs) -> bool:
        """Whether these are the row's own inputs, and not those of a further check."""
        return inputs.drawn_from == self.input_set(self.settings.fill)

    def placed(self, tensors: Mapping[str, Tensor], drawn_from: InputSet | None = None) -> Inputs:
        """In the row's layout, and with no gradient where rounding could close an activation."""
        tensors = dict(tensors)
        if "dy" in tensors and self.case.activation != "none":
            underflow = 2**-20 if self.dtype == torch.float16 else 0
            share = drawn_from.threshold_margin if drawn_from else THRESHOLD_MARGIN
            margin = Budget(share / sqrt(reference.terms(self.case, "forward")), 2**-7, underflow)
            dy = tensors["dy"] = tensors["dy"].clone()
            for where, near in near_thresholds(self.case, tensors, self.ws, margin):
                dy[where].masked_fill_(torch.as_tensor(near, device=self.device), 0)
        if self.settings.layout != "channels_first":
            tiles = "x" if self.case.op == "winograd_output" else None
            for role in tensors.keys() - {tiles}:
                tensors[role] = in_layout(tensors[role], self.settings.layout)
        return Inputs(tensors, drawn_from)

    def run(
        self, inputs: Inputs, warm: bool = False, name_kernels: bool = False, poisoned: bool = True
    ) -> KernelResult:
        def call(tensors: Mapping[str, Tensor]) -> KernelResult:
            given = Call(self.case, self.settings, **tensors)  # type: ignore[arg-type]
            self.pulse()
            return execute(self.kernel, given, warm, name_kernels)

        if self.kernel.guarded:
            poison = guards.poison_for(self.case) if poisoned else 0.0
            outcome = guards.fenced_call(call, inputs.tensors, poison)
        else:
            outcome = call(inputs.tensors)
        self.check_form(outcome)
        return outcome

    def check_form(self, outcome: KernelResult) -> None:
        if finding := wrong_form(self.case, self.direction, outcome.values, outcome.indices):
            raise ViolationError(finding)
        if outcome.values.dtype != self.dtype:
            name = RESULT_NAMES[self.direction]
            raise ViolationError(wrong_dtype(name, outcome.values.dtype, self.dtype))

    def result(self, inputs: Inputs) -> KernelResult | None:
        """As `run`, for a picture or a diagnosis: None where there is nothing to look at."""
        try:
            return self.run(inputs)
        except ViolationError as error:
            return None if error.values is None else KernelResult(error.values)

    def _reference(self, inputs: Inputs) -> Iterable[Block]:
        case, source = self.case, inputs.drawn_from
        if source and source.is_whole and case.is_conv and self.ws is HOST:
            terms = max(self.terms, reference.terms(case, "forward"))
            if terms < _MOST_EXACT_TERMS:
                found = reference.blocks(case, self.direction, inputs.tensors, FOR_SMALL_INTEGERS)
                return (replace(block, value=HOST.widened(block.value)) for block in found)
        return reference.blocks(case, self.direction, inputs.tensors, self.ws)

    def blocks(self, inputs: Inputs) -> Iterable[Block]:
        fresh = self._reference(inputs)
        shared = self.shared
        if shared is None or inputs.drawn_from is None:
            return fresh
        key = (self.ws, inputs.drawn_from.threshold_margin, *inputs.drawn_from.recipes.items())
        if key not in shared.blocks:
            size = prod(self.case.result_shape(self.direction))
            if shared.elements + size > _MOST_SHARED_ELEMENTS:
                return fresh
            with reference.quiet():
                shared.blocks[key] = [block.materialize() for block in fresh]
            shared.elements += size
        return shared.blocks[key]

    def as_run(self, inputs: Inputs, outcome: KernelResult) -> Run:
        """Joins inputs and their result to the reference and the budget for those inputs."""

        def blocks() -> Iterator[Block]:
            for block in self.blocks(inputs):
                self.pulse()
                yield block

        budget = budget_for(self.case, self.settings, inputs.drawn_from)
        grader = Grader(self.case, self.settings, self.ws, budget)
        source = inputs.drawn_from
        return Run(grader, inputs.tensors, outcome.values, outcome.indices, blocks, source)

    def measure(self, inputs: Inputs, budget: Budget | None = None) -> ErrorStats:
        return self.as_run(inputs, self.run(inputs)).grade(budget)
