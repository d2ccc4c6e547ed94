"""Tasks, and the jobs that hand them out in batches."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

_LONGEST_BATCH_SECONDS = 0.05
# A shorter batch spends more on its round trip than it gains in balance.
_SHORTEST_BATCH_SECONDS = 0.003
_GRACE_SECONDS = 0.3


@dataclass(frozen=True)
class Task[T]:
    work: Callable[[], T]
    """The picklable call that a worker makes."""
    timeout: float
    seconds: float = 0.0
    """The estimated time, for batching."""
    bytes: int = 0
    device: str = "auto"
    number: int = 0
    """The number under which the answer is delivered."""
    kernel: Hashable = None
    """The code under test. Tasks of different kernels never share a process."""
    modules: tuple[str, ...] = ()
    """The modules that the work imports, and that are safe to import before a fork."""


@dataclass(frozen=True)
class Crash:
    message: str
    kind: str
    """An exception's class, a signal such as `SIGSEGV`, `exit 3`, `timeout`, `device fault` or
    `lost worker`."""
    second_answer: object = None
    """The answer of a fresh worker, after a death that did not repeat."""


class Job[T]:
    def __init__(
        self,
        groups: Iterable[list[Task[T]]],
        total: int,
        deliver: Callable[[int, T | Crash], None],
        seconds: float = 0.0,
    ) -> None:
        """A group's tasks have one kernel and go to one worker. `seconds` estimates the whole job."""
        self.total = total
        self.error: BaseException | None = None
        self.finished = threading.Event()
        self.latest: Task[T] | None = None
        """The last task handed out, while the job lasts."""
        self.clean_up: Callable[[], None] = lambda: None
        """The callback after the last batch, before `wait` returns."""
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
        """Returns True a moment after a cancel. A batch that ends sooner keeps its worker."""
        since = self._cancelled_at
        return since is not None and time.monotonic() > since + _GRACE_SECONDS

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

    def peek(self) -> Task[T] | None:
        head = self._head
        return head[0] if head else None

    def take(self, workers: int) -> list[Task[T]]:
        """Returns the next batch. Batches shrink towards the end, so that workers finish together."""
        with self._lock:
            batch: list[Task[T]] = []
            share, seconds = self._seconds / workers, 0.0
            # A job that is over in a moment gives each worker one batch.
            least = share if share < 4 * _SHORTEST_BATCH_SECONDS else _SHORTEST_BATCH_SECONDS
            most = min(max(self._seconds_left / (2 * workers), least), _LONGEST_BATCH_SECONDS)
            while self._head and (not batch or _placement(self._head[0]) == _placement(batch[0])):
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

    def deliver(self, number: int, answer: T | Crash) -> None:
        with self._lock:
            if not self.cancelled:
                self._deliver(number, answer)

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


def _placement[T](task: Task[T]) -> Hashable:
    return task.device, task.kernel
