"""Compares a quantized result with its exact sums, block by block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

import numpy as np

from convlab import reference
from convlab.epilogues.requantize import Sums
from convlab.findings.finding import Element, Working
from convlab.judge.budget import Budget
from convlab.judge.evidence import Run
from convlab.judge.grading import BlockErrors, ErrorStats, OnBlock
from convlab.judge.integers.steps import Allowed, Steps
from convlab.judge.recipes import InputSet
from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.settings import Settings
from convlab.reference import integers
from convlab.reference.block import Block, Tensors
from convlab.reference.workspace import HOST, Array, Workspace

ON_TIE, ON_CLAMP = 1, 2
"""The marks of an output that schemes may round differently, and of one that is clamped."""
_MOST_KEPT_TIES = 200_000
_MOST_SLACK = 1 / 64
_NO_BUDGET = Budget(0, 0, 0)


@dataclass
class StepStats(ErrorStats):
    """`used` is 1 for a step that a tie allows, and infinite for any other."""

    beyond_ties: int = 0
    """The number of outputs that no honest scheme gives."""
    ties: list[tuple[Sums, Array]] = field(default_factory=list)
    """The first sums that schemes may round differently, with the kernel's outputs for them."""
    working: Working | None = None
    """How `largest` follows from its sum."""


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegerRun(Run):
    """A run whose reference is the exact sums, and whose `steps` take the place of a budget."""

    steps: Steps

    @cached_property
    def stats(self) -> StepStats:
        return self.grade()

    def grade(
        self, budget: Budget | None = None, on_block: OnBlock = None, blocks: Iterable[Block] = ()
    ) -> StepStats:
        stats = StepStats()
        with reference.quiet():
            for block in self.reference():
                got = HOST.peek(self.values, block.index)
                _grade_block(stats, self.steps, block, got)
                bad = self._wrong_indices(stats, block)
                if on_block:
                    on_block(_every_error(self.steps, block, got, bad))
        return stats

    def _wrong_indices(self, stats: StepStats, block: Block) -> Array:
        if self.indices is None:
            return None
        x = integers.centred(self.case, self.tensors, self.steps.quant)["x"]
        bad = self.case.operator.wrong_indices(HOST, self.case, x, block, self.indices)
        if not stats.bad_index and bad.any():
            place = tuple(np.argwhere(bad)[0].tolist())
            index = HOST.peek(self.indices, block.index)[place]
            stats.bad_index = _element(block, place, index, block.value[place])
        return bad


def integer_run(
    case: Case,
    settings: Settings,
    quant: Quantization,
    tensors: Tensors,
    result: tuple[Array, Array],
    inputs: InputSet | None = None,
    ws: Workspace = HOST,
    heartbeat: Callable[[], None] = lambda: None,
) -> IntegerRun:
    """Joins tensors and their result, which is its values and any indices, to their exact sums."""
    if ws is HOST:
        tensors = {name: HOST.peek(tensor) for name, tensor in tensors.items()}
    steps = Steps(case, settings, quant, tensors)

    def blocks() -> Iterable[Block]:
        for block in integers.sums(
            case, integers.centred(case, tensors, quant), steps.term_bound, ws
        ):
            heartbeat()
            yield block

    return IntegerRun(
        case, settings, HOST, _NO_BUDGET, tensors, *result, blocks, inputs, steps=steps
    )


def _element(block: Block, place: Iterable[int], got: float, want: float) -> Element:
    at = tuple(int(i) + part.start for i, part in zip(place, block.index, strict=True))
    return Element("output", at, float(got), float(want))


def _places(marks: Array) -> tuple[Array, ...]:
    """Does what `np.nonzero` does several times as fast, by searching in the order of memory."""
    order = sorted(range(marks.ndim), key=marks.strides.__getitem__, reverse=True)
    flat = marks.transpose(order)
    found = np.unravel_index(np.flatnonzero(flat), flat.shape)
    return tuple(found[order.index(dim)] for dim in range(marks.ndim))


def _grade_block(stats: StepStats, steps: Steps, block: Block, got: Array) -> None:
    """Sorts out the outputs that are clearly right or wrong, and tries the schemes only on the rest."""
    margin = float(steps.widest_tie[block.index[1]].max())
    # This first look is in float32 where the margin can allow for that, at half the cost.
    slack = float(steps.float_error[block.index[1]].max())
    is_quick = steps.rounds and slack < _MOST_SLACK
    margin += slack if is_quick else 0
    distance = steps.real(block, np.float32 if is_quick else np.float64)
    distance.clip(*steps.limits, out=distance)
    distance -= got
    np.abs(distance, out=distance)
    farthest = HOST.max_value(distance)
    if farthest < 0.5 - margin:
        return
    doubtful = distance >= 0.5 - margin
    if farthest > 0.5 + margin:
        clearly_wrong = distance > 0.5 + margin
        doubtful ^= clearly_wrong
        # The worst goes through the exact arithmetic with the doubtful ones, for the message.
        doubtful[HOST.argmax_index(distance)] = True
        others = int(np.count_nonzero(clearly_wrong)) - 1
        stats.over, stats.beyond_ties = stats.over + others, stats.beyond_ties + others
    places = _places(doubtful)
    _grade_exactly(stats, steps, block, places, got[places].astype(np.float64))


def _errors(steps: Steps, sums: Sums, got: Array, honest: Allowed) -> tuple[Array, Array]:
    """Returns the expected outputs, and marks those of a kernel's that do not pass."""
    want, low, high = steps.allowed(sums) if steps.scheme else honest
    is_wrong = (got < low) | (got > high)
    # Both neighbours of an exact tie are the true result, rounded.
    is_nearest = abs(sums.real + steps.quant.out_zero_point - got) == 0.5
    return np.where(~is_wrong & (is_nearest | bool(steps.scheme)), got, want), is_wrong


def _grade_exactly(
    stats: StepStats, steps: Steps, block: Block, places: tuple[Array, ...], got: Array
) -> None:
    sums = steps.sums(block, places)
    _, low, high = honest = steps.honest(sums)
    want, is_wrong = _errors(steps, sums, got, honest)
    error = abs(got - want)
    if (tied := low < high).any() and sum(len(kept) for _, kept in stats.ties) < _MOST_KEPT_TIES:
        stats.ties.append((sums.at(tied), got[tied]))
    if not error.any():
        return
    stats.exact, stats.max_abs_error = False, max(stats.max_abs_error, float(error.max()))
    stats.used = max(stats.used, inf if is_wrong.any() else 1.0)
    if not is_wrong.any():
        return
    stats.over += int(is_wrong.sum())
    stats.beyond_ties += int(((got < low) | (got > high)).sum())
    at = int((error * is_wrong).argmax())
    if not stats.largest or error[at] > abs(stats.largest.got - stats.largest.want):
        stats.worst = stats.largest = _element(block, [p[at] for p in places], got[at], want[at])
        multiplier = float(steps.quant.real_multiplier[sums.channel[at]])
        divisor = int(np.broadcast_to(sums.divisor, got.shape)[at])
        stats.working = Working(
            float(sums.total[at]), multiplier, divisor, steps.quant.out_zero_point
        )


def _every_error(steps: Steps, block: Block, given: Array, bad_indices: Array) -> BlockErrors:
    """Grades each output of a block, for a picture or a diagnosis."""
    got, real = given.astype(np.float64), steps.real(block)
    clamped, margin = real.clip(*steps.limits), steps.widest_tie[block.index[1]].max()
    want = np.rint(clamped)
    is_wrong = got != want
    marks = np.where((real < steps.limits[0] - 0.5) | (real > steps.limits[1] + 0.5), ON_CLAMP, 0)
    places = _places(abs(clamped - want) >= 0.5 - margin)
    sums = steps.sums(block, places)
    _, low, high = honest = steps.honest(sums)
    want[places], is_wrong[places] = _errors(steps, sums, got[places], honest)
    marks[places] = np.where(low < high, ON_TIE, marks[places])
    error = abs(got - want)
    return BlockErrors(block, got, want, error, np.where(is_wrong, inf, error), bad_indices, marks)
