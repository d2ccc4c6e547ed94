"""A job: tasks for one function, handed out in batches, with each answer delivered as it comes."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

_LONGEST_BATCH_SECONDS = 0.05
# A shorter batch spends more on its round trip than it gains in balance.
_SHORTEST_BATCH_SECONDS = 0.003
_GRACE_SECONDS = 0.3


@dataclass(frozen=True)
class Task:
    argument: Any
    timeout: float
    seconds: float = 0.0
    """An estimate, for batching."""
    bytes: int = 0
    device: str = "auto"
    tag: Any = None
    """Stays in the parent."""
    kernel: Hashable = None
    """Names the code under test. Tasks of different kernels never share a process."""
    modules: tuple[str, ...] = ()
    """Libraries that it will import, and that are safe to import before a fork."""


@dataclass(frozen=True)
class Crash:
    """Delivered in the place of an answer."""

    message: str
    kind: str
    """Is equal for like crashes: an exception's class such as `ZeroDivisionError`, a signal such
    as `SIGSEGV`, `exit 3`, `timeout`, `device fault` or `lost worker`."""
    second_answer: Any = None
    """After a death that did not repeat, what a fresh worker gave."""


class Job:
    def __init__(
        self,
        function: str,
        groups: Iterable[list[Task]],
        total: int,
        deliver: Callable[[Task, Any], None],
        seconds: float = 0.0,
    ) -> None:
        """`function` is MODULE:NAME. A group's tasks go to one worker, one after the other.

        A group's tasks have one kernel. `seconds` is about the sum of the tasks' estimates.
        """
        self.function, self.total = function, total
        self.error: BaseException | None = None
        self.finished = threading.Event()
        self.latest: Task | None = None
        """The last task handed out, while the job lasts."""
        self.clean_up: Callable[[], None] = lambda: None
        """Is called when the last batch has ended, before those who wait are woken."""
        self._deliver = deliver
        self._groups = iter(groups)
        self._head = next(self._groups, None)
        self._running = 0
        self._seconds = self._seconds_left = seconds
        self._cancelled_at: float | None = None
        self._lock = threading.RLock()
        self._finish_if_done()

    @property
    def cancelled(self) -> bool:
        return self._cancelled_at is not None

    def abandoned(self) -> bool:
        """A cancelled batch gets a moment to end by itself, which spares a session's worker."""
        return (
            self._cancelled_at is not None
            and time.monotonic() > self._cancelled_at + _GRACE_SECONDS
        )

    def cancel(self, error: BaseException | None = None) -> None:
        with self._lock:
            if not self.finished.is_set() and not self.cancelled:
                self.error, self._cancelled_at, self._head = error, time.monotonic(), None
                self._finish_if_done()

    def wait(self) -> None:
        """Raises what stopped the job. An interrupt cancels it."""
        try:
            while not self.finished.wait(0.2):
                pass
        except BaseException:
            self.cancel()
            raise
        if self.error:
            raise self.error

    def peek(self) -> Task | None:
        head = self._head
        return head[0] if head else None

    def take(self, workers: int) -> list[Task]:
        """The next batch. Batches shrink towards the end, so that workers finish together."""
        with self._lock:
            batch: list[Task] = []
            share, seconds = self._seconds / workers, 0.0
            # A job that is over in a moment gives each worker one batch.
            least = share if share < 4 * _SHORTEST_BATCH_SECONDS else _SHORTEST_BATCH_SECONDS
            most = min(max(self._seconds_left / (2 * workers), least), _LONGEST_BATCH_SECONDS)
            while self._head and (not batch or _can_share_batch(self._head[0], batch[0])):
                more = sum([task.seconds for task in self._head])
                if batch and seconds + more / 2 > most:
                    break
                seconds += more
                batch += self._head
                self._head = next(self._groups, None)
            self.latest = batch[-1] if batch else self.latest
            self._seconds_left -= seconds
            self._running += bool(batch)
            return batch

    def deliver(self, task: Task, answer: Any) -> None:
        with self._lock:
            if not self.cancelled:
                self._deliver(task, answer)

    def end_batch(self) -> None:
        with self._lock:
            self._running -= 1
            self._finish_if_done()

    def _finish_if_done(self) -> None:
        if not self._running and not self._head:
            self.latest = None
            try:
                self.clean_up()
            finally:
                self.finished.set()


def _can_share_batch(a: Task, b: Task) -> bool:
    return (a.device, a.kernel) == (b.device, b.kernel)


class Runner(Protocol):
    """Whatever runs jobs: a pool, a session of a pool, or a cluster."""

    def submit(self, job: Job) -> Job: ...
