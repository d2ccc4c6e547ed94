"""A slot of a pool: the worker processes that take turns on one share of the cores."""

import threading
from collections.abc import Callable, Hashable

from convlab.text.errors import ConvlabError
from convlab.workers.launch import Launcher
from convlab.workers.worker import Worker

MOST_WORKERS_KEPT = 8
"""How many used workers a slot keeps. Past that, the least recently used is ended."""
_END_SECONDS = 10
SHUT_DOWN = "the workers were shut down"

Owner = tuple[Hashable, Hashable]
"""The session and the kernel that a worker serves. It never serves another."""


class Slot:
    """Holds a worker for each owner, and a spare that no kernel has run in."""

    def __init__(self, launcher: Launcher) -> None:
        self.busy = False
        self._launcher = launcher
        self.workers: dict[Owner, Worker] = {}
        self._spare: Worker | None = None
        self._ending: list[Worker] = []
        self._closed = False
        self._lock = threading.RLock()

    def spare(self) -> Worker:
        """Returns the unused worker, which may still be starting. Starts one if there is none."""
        with self._lock:
            if self._closed:
                raise ConvlabError(SHUT_DOWN)
            spare = self._spare
            if spare and (spare.has_ended() or spare.modules != self._launcher.modules):
                self._end(spare)
                self._spare = None
            self._spare = self._spare or Worker(self._launcher)
            return self._spare

    def ready_worker_for(self, owner: Owner) -> Worker:
        try:
            (worker := self._worker_for(owner)).wait_until_ready()
        except ConvlabError:
            # The spare may have died with its server a moment ago, before that could be noticed.
            (worker := self._worker_for(owner)).wait_until_ready()
        return worker

    def _worker_for(self, owner: Owner) -> Worker:
        """Returns the owner's worker. An owner that has none is given the spare."""
        with self._lock:
            self.end_workers(lambda other: other == owner and self.workers[other].has_ended())
            worker = self.workers.pop(owner, None)
            if worker is None:
                worker, self._spare = self.spare(), None
            self.workers[owner] = worker
            oldest = list(self.workers)[:-MOST_WORKERS_KEPT]
            self.end_workers(lambda other: other in oldest)
        return worker

    def end_workers(self, chosen: Callable[[Owner], bool]) -> None:
        with self._lock:
            for owner in list(filter(chosen, self.workers)):
                self._end(self.workers.pop(owner))

    def end_session(self, session: Hashable) -> None:
        self.end_workers(lambda owner: owner[0] is session)

    def wait_for_ended_workers(self) -> None:
        """Returns when the workers that were killed have given their memory back."""
        for worker in list(self._ending):
            worker.has_ended(_END_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.end_workers(lambda _: True)
            if self._spare:
                self._end(self._spare)

    def _end(self, worker: Worker) -> None:
        worker.kill()
        self._ending = [other for other in (*self._ending, worker) if not other.has_ended()]
