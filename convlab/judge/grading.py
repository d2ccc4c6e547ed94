"""Holds a kernel's result against the reference, block by block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf, isfinite

import numpy as np

from convlab import reference
from convlab.findings.finding import Element
from convlab.judge.budget import Budget, rounded
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.problem.tensors import RESULT_NAMES
from convlab.reference.block import Block
from convlab.reference.workspace import Array, Workspace


@dataclass(frozen=True)
class Graded:
    """One block, element by element. `used` is infinite where no budget could cover the error."""

    block: Block
    got: Array
    want: Array
    error: Array
    used: Array
    bad_indices: Array = None


@dataclass
class ErrorStats:
    used: float = 0.0
    """The largest share of its budget that an element's error takes, NaN and infinity aside."""
    worst: Element | None = None
    max_abs_error: float = 0.0
    largest: Element | None = None
    """The element with the largest error among those past their budget."""
    exact: bool = True
    over: int = 0
    """Elements past their budget."""
    stray: Element | None = None
    """The first NaN or infinity that does not belong, or is of the wrong kind."""
    strays: int = 0
    dropped: Element | None = None
    """The first finite value where NaN or infinity belongs."""
    overflows: int = 0
    """Elements that are rightly infinite, since their true value is beyond the dtype's range."""
    bad_index: Element | None = None
    planes: set[tuple[int, int]] = field(default_factory=set)
    """Where along the result's first two axes the strays are."""
    tie_gradient_error: float = 0.0
    """The largest error of a plane's sum over its budget. Tied maxima must share a gradient, not each take it."""

    @property
    def passes(self) -> bool:
        special = self.stray or self.dropped or self.bad_index
        return max(self.used, self.tie_gradient_error) <= 1 and not special


@dataclass(frozen=True)
class Grader:
    case: Case
    settings: Settings
    ws: Workspace
    budget: Budget

    def grade(
        self,
        blocks: Iterable[Block],
        values: Array,
        indices: Array = None,
        x: Array = None,
        watch: Callable[[Graded], None] | None = None,
    ) -> ErrorStats:
        """`x` is needed with `indices`. `watch` sees every block."""
        stats = ErrorStats()
        shares = self.case.operator.selects and self.settings.direction != "forward"
        sums = np.zeros((2, *values.shape[:2])) if shares else None
        with reference.quiet():
            for block in blocks:
                got = self.ws.read(values, block.index, like=block.value)
                want = block.value if block.nearest is None else block.nearest(got)
                error, used = self._grade_block(stats, block, got, want)
                if sums is not None and block.nearest is not None:
                    self._add_planes(sums, block, got, want)
                bad = None
                if indices is not None:
                    bad = self.case.operator.wrong_indices(self.ws, self.case, x, block, indices)
                    if not stats.bad_index and bad.any():
                        found = self.ws.peek(indices, block.index)
                        stats.bad_index = self._element(block, bad, found, want)
                if watch:
                    watch(Graded(block, got, want, error, used, bad))
            if sums is not None and sums.any():
                stats.tie_gradient_error = float(np.nanmax(abs(sums[0]) / sums[1], initial=0))
        return stats

    def _grade_block(
        self, stats: ErrorStats, block: Block, got: Array, want: Array
    ) -> tuple[Array, Array]:
        xp = self.ws.xp
        error = got - want
        xp.abs(error, out=error)
        largest = self.ws.largest(error)
        unfit = None
        if not isfinite(largest):
            error, unfit = self._sort_specials(stats, block, got, want, error)
            largest = self.ws.largest(error)
        used = error
        if largest:
            stats.max_abs_error = max(stats.max_abs_error, largest)
            if block.norm is None:
                used = xp.where(error > 0, inf, error)
            else:
                # A result that is off where the sum is clamped stands for a sum that is further off.
                in_sum = (
                    error if block.overshoot is None else error + block.overshoot() * (error > 0)
                )
                used = in_sum / self.budget.of(block, want)
                if unfit is not None:
                    used = xp.where(error > 0, used, 0.0)
            most = self.ws.largest(used)
            if most > 1:
                stats.over += int(xp.count_nonzero(used > 1))
                found = self._element(block, xp.where(used > 1, error, 0.0), got, want)
                stats.largest = max(
                    found, stats.largest or found, key=lambda e: abs(e.got - e.want)
                )
            if most > stats.used:
                stats.used = most
                stats.worst = self._element(block, error if most == inf else used, got, want)
            if stats.exact:
                stats.exact = most <= 1 and self._is_rounded(stats.worst, got, want, error)
        if unfit is not None:
            error, used = xp.where(unfit, inf, error), xp.where(unfit, inf, used)
        return error, used

    def _is_rounded(self, worst: Element | None, got: Array, want: Array, error: Array) -> bool:
        kind = self.settings.format
        if worst and abs(worst.got - worst.want) > abs(worst.want) * kind.roundoff + kind.tiniest:
            return False
        return bool(((got == rounded(self.ws, want, kind)) | (error == 0)).all())

    def _sort_specials(
        self, stats: ErrorStats, block: Block, got: Array, want: Array, error: Array
    ) -> tuple[Array, Array]:
        """The error of the finite pairs, and which of the others do not agree."""
        xp = self.ws.xp
        agree = (got == want) | (xp.isnan(got) & xp.isnan(want))
        if block.norm is not None:
            reach = abs(want) + self.budget.of(block, want)
            overflows = xp.isfinite(want) & (reach > self.settings.format.largest)
            overflows &= xp.isinf(got) & (got * want > 0)
            stats.overflows += int(xp.count_nonzero(overflows))
            agree |= overflows
        special = ~(xp.isfinite(got) & xp.isfinite(want))
        unfit = special & ~agree
        if unfit.any():
            stats.exact = False
            stray, dropped = unfit & ~xp.isfinite(got), unfit & xp.isfinite(got)
            if dropped.any():
                stats.dropped = stats.dropped or self._element(block, dropped, got, want)
            if count := int(xp.count_nonzero(stray)):
                stats.strays += count
                stats.stray = stats.stray or self._element(block, stray, got, want)
                planes = self.ws.to_host(stray.reshape(*stray.shape[:2], -1).any(2))
                corner = [part.start for part in block.index[:2]]
                stats.planes.update(map(tuple, (np.argwhere(planes) + corner).tolist()))
        return xp.where(special, 0.0, error), unfit

    def _add_planes(self, sums: Array, block: Block, got: Array, want: Array) -> None:
        for total, part in zip(sums, (got - block.value, self.budget.of(block, want)), strict=True):
            total[block.index[:2]] += self.ws.to_host(part.sum(tuple(range(2, part.ndim))))

    def _element(self, block: Block, scores: Array, got: Array, want: Array) -> Element:
        """The one with the highest score."""
        place = self.ws.highest(scores)
        at = tuple(
            int(offset) + part.start for offset, part in zip(place, block.index, strict=True)
        )
        name = RESULT_NAMES[self.settings.direction]
        return Element(name, at, float(got[place]), float(want[place]))
