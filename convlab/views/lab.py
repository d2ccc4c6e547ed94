"""What views compute with: workers, the kernels that were given, and bounded caches."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Generic, TypeVar

from convlab.problem.row import Row
from convlab.runner.plan import Kernels, checked_rows, crashed
from convlab.runner.request import Request, seconds, task_for
from convlab.sweeps.sources import from_text
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError
from convlab.text.units import time_text
from convlab.views.sweep_table import SweepTable
from convlab.workers.job import Crash
from convlab.workers.pool import Pool, Session, cores, default_workers, shared_pool

T = TypeVar("T")

CHEAP_SECONDS = 2.0
"""What costs more than this, on one core, waits for a click."""
_PATIENCE_SECONDS = 0.2


class CostlyError(ConvlabError):
    """A view would start a long computation that nobody has asked for yet."""


class Memo(Generic[T]):
    """The latest answers. Equal requests at the same time are computed once."""

    def __init__(
        self, most: int, weight: Callable[[T], int], dropped: Callable[[T], None] = lambda _: None
    ) -> None:
        self._most, self._weight, self._dropped = most, weight, dropped
        self._held: OrderedDict[Hashable, Future[T]] = OrderedDict()
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            mine = key not in self._held
            future = self._held.setdefault(key, Future())
            self._held.move_to_end(key)
        if mine:
            try:
                future.set_result(compute())
            except BaseException as error:
                with self._lock:
                    del self._held[key]
                future.set_exception(error)
            self._trim()
        return future.result()

    def _trim(self) -> None:
        with self._lock:
            weights = {k: self._weight(f.result()) for k, f in self._held.items() if f.done()}
            total = sum(weights.values())
            for key in list(weights)[:-1]:
                if total > self._most:
                    total -= weights[key]
                    self._dropped(self._held.pop(key).result())


@dataclass
class SharedResources:
    """What all visitors of one server share."""

    kernels: Kernels = field(default_factory=dict)
    answers: Memo[Any] = field(default_factory=lambda: Memo(200_000_000, _answer_bytes))
    sweep_tables: Memo[SweepTable] = field(
        default_factory=lambda: Memo(
            1_000_000, lambda sweep_table: sweep_table.plan.count + 2000, _stop
        )
    )

    @cached_property
    def sweeps(self) -> Pool:
        return shared_pool(default_workers())

    @cached_property
    def quick(self) -> Pool:
        """Single cases have workers of their own, so that no sweep can keep them waiting."""
        return Pool(max(cores() // 8, 1), self.sweeps.threads)

    @cached_property
    def built_in(self) -> Session:
        """Cheap cases on built-in backends keep their processes, since that code is not edited."""
        return self.quick.session()

    def pool_for(self, estimate: float) -> Pool:
        """A cheap sweep does not wait behind another visitor's long rows."""
        held_up = estimate <= CHEAP_SECONDS and self.sweeps.backlog > _PATIENCE_SECONDS
        return self.quick if held_up else self.sweeps

    def stamps(self) -> dict[str, str]:
        """Returns a mark of each kernel's code, so that a cached answer does not outlive an edit."""
        return {name: source.stamp() for name, source in self.kernels.items()}


def _answer_bytes(answer: Any) -> int:
    sheets = [getattr(answer, name, None) for name in ("plane", "projection", "slices")]
    return 20_000 + sum(sheet.layers.nbytes for sheet in sheets if sheet)


def _stop(sweep_table: SweepTable) -> None:
    sweep_table.leave("")


@dataclass(frozen=True)
class Lab:
    resources: SharedResources = field(default_factory=SharedResources)
    allow_slow: bool = True
    """Whether costly work may start."""
    waits: bool = True
    """Whether a view of a sweep runs it to the end. A page shows it as it goes instead."""

    def row(self, sweep: str) -> Row:
        """The first row of a sweep."""
        return next(checked_rows(from_text(sweep), self.resources.kernels))

    def require_cheap(self, estimate: float) -> None:
        if estimate > CHEAP_SECONDS and not self.allow_slow:
            raise CostlyError(f"This takes about {time_text(estimate)}.")

    def ask(self, function: str, row: Row, detail: Hashable = None, runs: float = 3) -> Any:
        """A worker function's answer, or a `crashed` judgement. It costs about `runs` checks."""
        resources, stamps = self.resources, self.resources.stamps()
        request = Request(
            row.case, row.settings, resources.kernels.get(row.settings.backend), detail=detail
        )
        key, estimate = (function, request, *stamps.values()), seconds(row) * runs
        if key not in resources.answers:
            self.require_cheap(estimate)
        quick = resources.quick if request.source else resources.built_in
        pool = quick if estimate <= CHEAP_SECONDS else resources.sweeps
        answer = resources.answers.get(key, lambda: pool.call(function, task_for(row, request)))
        return crashed(answer) if isinstance(answer, Crash) else answer

    def sweep_table(self, sweep: Sweep) -> SweepTable:
        """A sweep's columns, with whatever has been run of it."""
        key = (sweep.text, *sweep.overrides.items(), *self.resources.stamps().values())
        return self.resources.sweep_tables.get(
            key, lambda: SweepTable(sweep, self.resources.kernels)
        )

    def results(self, params: "SweepParams") -> SweepTable:
        sweep_table = self.sweep_table(params.read())
        if self.waits and sweep_table.done < sweep_table.plan.count:
            self.require_cheap(sweep_table.plan.seconds)
            sweep_table.start(self.resources.pool_for(sweep_table.plan.seconds))
            waiter = f"a view that waits in thread {threading.get_ident()}"
            try:
                while sweep_table.job and not sweep_table.job.finished.wait(0.2):
                    sweep_table.watch(waiter)
            except KeyboardInterrupt:
                sweep_table.leave(waiter)
                raise
            if sweep_table.job:
                sweep_table.job.wait()
        return sweep_table


@cache
def python_lab() -> Lab:
    return Lab()


@dataclass(frozen=True)
class SweepParams:
    sweep: str = "megengine-group-conv"
    flags: tuple[tuple[str, str], ...] = ()
    """The settings that the link names, which override the sweep's."""

    def read(self) -> Sweep:
        return from_text(self.sweep).with_settings(dict(self.flags))


@dataclass(frozen=True)
class CaseParams:
    sweep: str = (
        "op = conv; batch = 2; channels = 4; size = (11, 14); kernel = 3; padding = 1; "
        "out_channels = 8; groups = 2"
    )
