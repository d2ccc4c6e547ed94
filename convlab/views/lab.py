"""The workers, kernels and caches that views compute with."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache, cached

from convlab.judge.verdict import Judgement
from convlab.networks.subject import Subject
from convlab.problem.row import Row
from convlab.runner.plan import Kernels, checked_rows, crashed
from convlab.runner.request import Request, seconds, task_for
from convlab.runner.run import pool_of
from convlab.runner.runtime import load_runtime
from convlab.sweeps.sources import from_text
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError
from convlab.text.units import time_text
from convlab.views.sweep_table import SweepTable
from convlab.views.uploads import Upload, Uploads
from convlab.workers.job import Crash
from convlab.workers.pool import Pool, Session, cores

CHEAP_SECONDS = 2.0
"""Work that takes longer than this on one core waits for a click."""
_LONGEST_WAIT_SECONDS = 0.2


class CostlyError(ConvlabError):
    """A view would start a long computation that nobody has asked for yet."""


class Memo[T](LRUCache[Hashable, T]):
    """A cache that is bounded by weight, and computes equal simultaneous requests once."""

    def __init__(
        self,
        limit: int,
        weight: Callable[[T], int],
        on_evict: Callable[[T], object] = lambda _: None,
    ) -> None:
        # An oversized value is kept too, until the next one comes.
        super().__init__(limit, lambda value: min(weight(value), limit))
        self._on_evict = on_evict
        self.computing: set[Hashable] = set()
        self._condition = threading.Condition()
        self.fetch = cached(self, lambda key, _: key, condition=self._condition)(self._fetch)

    def _fetch(self, key: Hashable, compute: Callable[[], T]) -> T:
        self.computing.add(key)
        try:
            return compute()
        finally:
            self.computing.remove(key)

    def forget(self, key: Hashable) -> None:
        with self._condition:
            self.pop(key, None)

    def popitem(self) -> tuple[Hashable, T]:
        key, value = super().popitem()
        self._on_evict(value)
        return key, value


class SharedResources:
    """The workers and caches that all visitors of one server share."""

    def __init__(self, kernels: Kernels | None = None, model: Subject | None = None) -> None:
        self.kernels, self.model = kernels or {}, model
        self.answers: Memo[Any] = Memo(500_000_000, _answer_bytes)
        self.sweep_tables: Memo[SweepTable] = Memo(
            1_000_000, lambda table: table.plan.count + 2000, lambda table: table.stop_for("")
        )
        self.uploads = Uploads()
        self.tables_by_token = WeakValueDictionary[str, SweepTable]()

    @cached_property
    def sweeps(self) -> Pool:
        return pool_of(None)

    @cached_property
    def quick(self) -> Pool:
        """The workers for single cases, which no sweep can keep waiting."""
        return Pool(load_runtime, max(cores() // 8, 1), self.sweeps.threads)

    @cached_property
    def built_in(self) -> Session:
        """The lasting session for cheap cases on built-in backends, whose code is not edited."""
        return self.quick.session()

    def pool_for(self, estimate: float) -> Pool:
        """Keeps a cheap sweep from waiting behind another visitor's long rows."""
        would_wait = estimate <= CHEAP_SECONDS and self.sweeps.backlog > _LONGEST_WAIT_SECONDS
        return self.quick if would_wait else self.sweeps

    def cache_key(self, *parts: Hashable) -> Hashable:
        """Returns a key that changes with the kernels' code, so that no answer outlives an edit."""
        model = self.model and self.model.files_hash()
        return (*parts, model, *(source.files_hash() for source in self.kernels.values()))


def _answer_bytes(answer: Any) -> int:
    return 20_000 + getattr(answer, "nbytes", 0)


@dataclass(frozen=True)
class Lab:
    resources: SharedResources = field(default_factory=SharedResources)
    allow_slow: bool = True
    waits: bool = True
    """Whether a view of a sweep runs it to the end. A page shows it as it goes instead."""
    visitor: str = ""
    """The owner of the uploads that views may read."""

    def row(self, sweep: str) -> Row:
        """Returns the first row of a sweep."""
        return next(checked_rows(from_text(sweep), self.resources.kernels))

    def upload(self, token: str) -> Upload:
        if file := self.resources.uploads.get(self.visitor, token):
            return file
        raise ConvlabError(
            "this address needs an upload that the server does not have for this browser. "
            "An upload is no part of a link, and is gone when the server restarts: upload it again"
        )

    def require_cheap(self, estimate: float) -> None:
        if estimate > CHEAP_SECONDS and not self.allow_slow:
            raise CostlyError(f"This takes about {time_text(estimate)}.")

    def cached[T](self, key: Hashable, estimate: float, compute: Callable[[], T]) -> T:
        """Returns an answer from the cache, or else computes it if its cost is allowed."""
        answers, key = self.resources.answers, self.resources.cache_key(key)
        if key not in answers.computing and key not in answers:
            self.require_cheap(estimate)
        return answers.fetch(key, compute)

    def ask[T](self, request: Request[T], runs: float = 3) -> T | Judgement:
        """Returns a worker's answer, or a `crashed` judgement. It costs about `runs` checks."""
        resources, row = self.resources, Row(request.case, request.settings)
        request = replace(request, source=resources.kernels.get(row.settings.backend))
        estimate = seconds(row) * runs
        quick = resources.quick if request.source else resources.built_in
        pool = quick if estimate <= CHEAP_SECONDS else resources.sweeps
        answer = self.cached(request, estimate, lambda: pool.call(task_for(row, request)))
        return crashed(answer) if isinstance(answer, Crash) else answer

    def sweep_table(self, sweep: Sweep, afresh: bool = False) -> SweepTable:
        """Returns a sweep's columns, with whatever has been run of it unless it starts `afresh`."""
        resources = self.resources
        key = resources.cache_key(sweep.text, *sweep.overrides.items())

        def new_table() -> SweepTable:
            table = SweepTable(sweep, resources.kernels)
            resources.tables_by_token[table.token] = table
            return table

        if afresh:
            resources.sweep_tables.forget(key)
        return resources.sweep_tables.fetch(key, new_table)

    def results(self, params: "SweepParams") -> SweepTable:
        table = self.sweep_table(params.read())
        if self.waits and table.done < table.plan.count:
            self.require_cheap(table.plan.seconds)
            table.start(self.resources.pool_for(table.plan.seconds))
            waiter = f"a view that waits in thread {threading.get_ident()}"
            try:
                while table.job and not table.job.finished.wait(0.2):
                    table.watch(waiter)
            except KeyboardInterrupt:
                table.stop_for(waiter)
                raise
            if table.job:
                table.job.wait()
        return table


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
