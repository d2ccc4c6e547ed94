"""Compares a kernel's result with the reference, block by block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf, isfinite

import numpy as np

from convlab import reference
from convlab.findings.finding import Element
from convlab.judge.budget import Budget, rounded, stored
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.problem.tensors import RESULT_NAMES
from convlab.reference.block import Block
from convlab.reference.workspace import Array, Workspace


@dataclass(frozen=True)
class BlockErrors:
    """A block's errors. `used` is the error in budgets, and infinite where no budget applies."""

    block: Block
    got: Array
    want: Array
    error: Array
    used: Array
    bad_indices: Array = None
    marks: Array = None
    """In a quantized result, which outputs sit on a tie or a clamp."""


OnBlock = Callable[[BlockErrors], None] | None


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
    """The number of elements past their budget."""
    unexpected_nan: Element | None = None
    """The first NaN or infinity that does not belong, or is of the wrong kind."""
    unexpected_nans: int = 0
    missing_nan: Element | None = None
    """The first finite value where NaN or infinity belongs."""
    overflows: int = 0
    """The number of elements that are rightly infinite, being beyond the dtype's range."""
    bad_index: Element | None = None
    nan_planes: set[tuple[int, ...]] = field(default_factory=set)
    """The places of the unexpected NaNs along the first two axes."""
    tie_gradient_error: float = 0.0
    """The largest error of a plane's sum, in budgets. Tied maxima must share a gradient."""

    @property
    def passes(self) -> bool:
        special = self.unexpected_nan or self.missing_nan or self.bad_index
        return max(self.used, self.tie_gradient_error) <= 1 and not special


@dataclass(frozen=True)
class Grader:
    case: Case
    settings: Settings
    ws: Workspace
    budget: Budget

    def grade(
        self, blocks: Iterable[Block], values: Array, indices: Array, x: Array, on_block: OnBlock
    ) -> ErrorStats:
        """Returns the statistics of a result's errors. `indices` need `x`. `on_block` gets each block."""
        stats = ErrorStats()
        has_ties = self.case.operator.selects_largest and self.settings.direction != "forward"
        sums = np.zeros((2, *values.shape[:2])) if has_ties else None
        with reference.quiet():
            for block in blocks:
                like = block.value if self.settings.out_dtype == "auto" else None
                got = self.ws.read(values, block.index, like=like)
                want = block.value if block.nearest is None else block.nearest(got)
                if block.norm is None and self.settings.out_dtype != "auto":
                    want = stored(self.ws, want, self.settings.result_format)
                error, used = self._grade_block(stats, block, got, want)
                if sums is not None and block.nearest is not None:
                    self._add_plane_sums(sums, block, got, want)
                bad = None
                if indices is not None:
                    bad = self.case.operator.wrong_indices(self.ws, self.case, x, block, indices)
                    if not stats.bad_index and bad.any():
                        found = self.ws.peek(indices, block.index)
                        stats.bad_index = self._top_element(block, bad, found, want)
                if on_block:
                    on_block(BlockErrors(block, got, want, error, used, bad))
            if sums is not None and sums.any():
                stats.tie_gradient_error = float(np.nanmax(abs(sums[0]) / sums[1], initial=0))
        return stats

    def _grade_block(
        self, stats: ErrorStats, block: Block, got: Array, want: Array
    ) -> tuple[Array, Array]:
        xp = self.ws.xp
        error = got - want
        xp.abs(error, out=error)
        largest = self.ws.max_value(error)
        mismatch = None
        if not isfinite(largest):
            error, mismatch = self._grade_specials(stats, block, got, want, error)
            largest = self.ws.max_value(error)
        used = error
        if largest:
            stats.max_abs_error = max(stats.max_abs_error, largest)
            if block.norm is None:
                used = xp.where(error > 0, inf, error)
            else:
                # A result that is off where the sum is clamped stands for a sum that is further off.
                overshoot = block.overshoot
                in_sum = error if overshoot is None else error + overshoot() * (error > 0)
                used = in_sum / self.budget.of(block, want)
                if mismatch is not None:
                    used = xp.where(error > 0, used, 0.0)
            most = self.ws.max_value(used)
            if most > 1:
                stats.over += int(xp.count_nonzero(used > 1))
                found = self._top_element(block, xp.where(used > 1, error, 0.0), got, want)
                candidates = (found, stats.largest or found)
                stats.largest = max(candidates, key=lambda one: abs(one.got - one.want))
            if most > stats.used:
                stats.used = most
                stats.worst = self._top_element(block, error if most == inf else used, got, want)
            if stats.exact:
                stats.exact = most <= 1 and self._is_rounded(stats.worst, got, want, error)
        if mismatch is not None:
            error, used = xp.where(mismatch, inf, error), xp.where(mismatch, inf, used)
        return error, used

    def _is_rounded(self, worst: Element | None, got: Array, want: Array, error: Array) -> bool:
        kind = self.settings.result_format
        if worst and abs(worst.got - worst.want) > abs(worst.want) * kind.roundoff + kind.tiniest:
            return False
        return bool(((got == rounded(self.ws, want, kind)) | (error == 0)).all())

    def _grade_specials(
        self, stats: ErrorStats, block: Block, got: Array, want: Array, error: Array
    ) -> tuple[Array, Array]:
        """Records NaN and infinity. Returns the finite errors, and a mask of the other mismatches."""
        xp = self.ws.xp
        agree = (got == want) | (xp.isnan(got) & xp.isnan(want))
        if block.norm is not None:
            if self.budget.slack:
                agree |= xp.isinf(self.budget.slack(self.budget.per_step)[block.index])
            reach = abs(want) + self.budget.of(block, want)
            overflows = xp.isfinite(want) & ~agree & (reach > self.settings.result_format.largest)
            overflows &= xp.isinf(got) & (got * want > 0)
            stats.overflows += int(xp.count_nonzero(overflows))
            agree |= overflows
        special = ~(xp.isfinite(got) & xp.isfinite(want))
        mismatch = special & ~agree
        if mismatch.any():
            stats.exact = False
            extra, missing = mismatch & ~xp.isfinite(got), mismatch & xp.isfinite(got)
            if missing.any() and not stats.missing_nan:
                stats.missing_nan = self._top_element(block, missing, got, want)
            if count := int(xp.count_nonzero(extra)):
                stats.unexpected_nans += count
                if not stats.unexpected_nan:
                    stats.unexpected_nan = self._top_element(block, extra, got, want)
                planes = self.ws.to_host(extra.reshape(*extra.shape[:2], -1)).any(-1)
                corner = [part.start for part in block.index[:2]]
                stats.nan_planes.update(map(tuple, (np.argwhere(planes) + corner).tolist()))
        return xp.where(special, 0.0, error), mismatch

    def _add_plane_sums(self, sums: Array, block: Block, got: Array, want: Array) -> None:
        for total, part in zip(sums, (got - block.value, self.budget.of(block, want)), strict=True):
            total[block.index[:2]] += self.ws.to_host(part.sum(tuple(range(2, part.ndim))))

    def _top_element(self, block: Block, scores: Array, got: Array, want: Array) -> Element:
        place = self.ws.argmax_index(scores)
        at = tuple(int(i) + part.start for i, part in zip(place, block.index, strict=True))
        name = RESULT_NAMES[self.settings.direction]
        return Element(name, at, float(got[place]), float(want[place]))
