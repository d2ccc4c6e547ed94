"""Joins a kernel's results to their references, and keeps the references that rows can share."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import prod

from convlab import reference
from convlab.epilogues.activations import activation_of
from convlab.judge.budget import Budget, budget_for
from convlab.judge.evidence import Run
from convlab.judge.gating import with_gating
from convlab.judge.inputs import Inputs
from convlab.judge.integers.grading import integer_run
from convlab.judge.probe import Probe
from convlab.judge.recipes import InputSet
from convlab.kernels.execute import KernelResult
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.block import Block, Tensors
from convlab.reference.workspace import FOR_SMALL_INTEGERS, HOST, Workspace

_MOST_CACHED_ELEMENTS = 8_000_000
# Products of small integers are at most 96 units, so that no sum of this many leaves float32's integers.
_MOST_EXACT_TERMS = 1 << 17


@dataclass
class ReferenceCache:
    """The references of one case, up to a fixed size, for rows that have the same inputs."""

    blocks: dict[Hashable, list[Block]] = field(default_factory=dict)
    elements: int = 0


@dataclass(frozen=True)
class References:
    case: Case
    settings: Settings
    ws: Workspace = HOST
    cache: ReferenceCache | None = None
    heartbeat: Callable[[], None] = lambda: None

    def as_run(self, inputs: Inputs, result: KernelResult) -> Run:
        """Joins inputs and their result to the reference and the budget for those inputs."""
        if inputs.quant:
            given = inputs.quant, inputs.tensors, (result.values, result.indices), inputs.drawn_from
            return integer_run(self.case, self.settings, *given, self.ws, self.heartbeat)

        def blocks() -> Iterator[Block]:
            for block in self.blocks(inputs):
                self.heartbeat()
                yield block

        source = inputs.drawn_from
        budget = self.budget(source, inputs.tensors, self.ws)
        arrays = (inputs.tensors, result.values, result.indices)
        return Run(self.case, self.settings, self.ws, budget, *arrays, blocks, source)

    def budget(self, source: InputSet | None, tensors: Tensors, ws: Workspace) -> Budget:
        case, settings = self.case, self.settings
        budget = budget_for(case, settings, source)
        if budget.running_sum and source and source.is_probe and Probe(case, settings).is_exact:
            # Its sums need no rounding. The wide budget of a narrow sum would only hide faults.
            budget = replace(budget, running_sum=None)
        return with_gating(budget, case, settings, ws, tensors, source)

    def blocks(self, inputs: Inputs) -> Iterable[Block]:
        fresh, cache, source = self._computed(inputs), self.cache, inputs.drawn_from
        if cache is None or source is None:
            return fresh
        key = (self.ws, source.threshold_margin, *source.recipes.items())
        if key not in cache.blocks:
            size = prod(self.case.result_shape(self.settings.direction))
            if cache.elements + size > _MOST_CACHED_ELEMENTS:
                return fresh
            with reference.quiet():
                cache.blocks[key] = [block.materialize() for block in fresh]
            cache.elements += size
        return cache.blocks[key]

    def _computed(self, inputs: Inputs) -> Iterable[Block]:
        case, direction, source = self.case, self.settings.direction, inputs.drawn_from
        is_integer = source and source.is_integer and case.operator.has_weight and self.ws is HOST
        is_integer = is_integer and activation_of(case).only_clamps and not case.channel_scale
        directions = (direction, "forward")
        if is_integer and max(map(case.terms_per_element, directions)) < _MOST_EXACT_TERMS:
            found = reference.blocks(case, direction, inputs.tensors, FOR_SMALL_INTEGERS)
            return (replace(block, value=HOST.widened(block.value)) for block in found)
        return reference.blocks(case, direction, inputs.tensors, self.ws)
