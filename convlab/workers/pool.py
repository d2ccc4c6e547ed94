"""Runs jobs in fresh worker processes. A task that raises, hangs or dies costs only itself."""

import atexit
import os
import threading
from collections import deque
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import psutil

from convlab.text.errors import ConvlabError
from convlab.workers.job import Crash, Job, Task
from convlab.workers.launch import Launcher, LoadRuntime
from convlab.workers.slot import SHUT_DOWN, Slot

MOST_WORKERS = 256
_SMALL_BYTES = 1 << 24


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """A pool of `size` slots, on which jobs take turns batch by batch."""

    def __init__(self, load_runtime: LoadRuntime, size: int, threads: int | None = None) -> None:
        if not 1 <= size <= MOST_WORKERS:
            raise ConvlabError(f"workers must be from 1 to {MOST_WORKERS}, not {size}")
        self.size, self.threads = size, threads or max(cores() // size, 1)
        self._launcher = Launcher(load_runtime, self.threads)
        self._slots: list[Slot] = []
        self._jobs: deque[tuple[Job[Any], Session]] = deque()
        self._changed = threading.Condition()
        self._closed = self._has_gpu = False
        self._large_lock = threading.Lock()
        self._slot_bytes = psutil.virtual_memory().available // (2 * size)
        atexit.register(self.close)

    def start(self, count: int | None = None) -> None:
        """Starts slots ahead of need, without waiting for them."""
        with self._changed:
            while len(self._slots) < min(count or self.size, self.size) and not self._closed:
                self._slots.append(slot := Slot(self._launcher))
                threading.Thread(target=self._serve, args=(slot,), daemon=True).start()

    def session(self) -> "Session":
        return Session(self)

    def submit[T](self, job: Job[T]) -> Job[T]:
        """Runs a job in fresh processes, which end with it."""
        session = Session(self, keeps_every_kernel=False)
        job.clean_up = session.close
        return session.submit(job)

    def call[T](self, task: Task[T]) -> T | Crash:
        """Runs one task in a fresh process."""
        with self.session() as session:
            return session.call(task)

    @property
    def backlog(self) -> float:
        """The estimated seconds for which the running tasks may occupy the workers."""
        latest = (job.latest for job, _ in list(self._jobs))
        return max((task.seconds for task in latest if task), default=0)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for job, _ in self._jobs:
                job.cancel()
            self._changed.notify_all()
        for slot in self._slots:
            slot.close()
        self._launcher.close()

    def enqueue[T](self, job: Job[T], session: "Session") -> None:
        if task := job.peek():
            self._launcher.preload(task.modules)
        with self._changed:
            if self._closed:
                job.cancel(ConvlabError(SHUT_DOWN))
            self._jobs.appendleft((job, session))
            self.start(max(sum(waiting.total for waiting, _ in self._jobs), 1))
            self._changed.notify_all()

    def end_workers(self, session: "Session") -> None:
        for slot in list(self._slots):
            slot.end_session(session)

    def _serve(self, slot: Slot) -> None:
        # If no worker can start, the job that next needs one is told why.
        with suppress(ConvlabError):
            first = slot.spare()
            first.wait_until_ready()
            self._has_gpu = first.gpu is not None
        while turn := self._next(slot):
            job, session, batch = turn
            try:
                self._run_batch(slot, job, session, batch)
            except Exception as error:
                slot.end_session(session)
                job.cancel(error)
            if session.closed:
                slot.end_session(session)
            slot.busy = False
            job.end_batch()

    def _next(self, slot: Slot) -> "tuple[Job[Any], Session, list[Task[Any]]] | None":
        """Waits for a batch of the job whose turn it is. Returns None once the pool is closed."""
        with self._changed:
            while not self._closed:
                self._jobs = deque(pair for pair in self._jobs if not pair[0].finished.is_set())
                for job, session in self._jobs:
                    if batch := self._take(slot, job, session):
                        self._jobs.remove((job, session))
                        self._jobs.append((job, session))
                        slot.busy = True
                        self._changed.notify_all()
                        return job, session, batch
                # The spare is started only now, so that it takes no time from a running batch.
                with suppress(ConvlabError):
                    slot.spare()
                self._changed.wait()
        return None

    def _take[T](self, slot: Slot, job: Job[T], session: "Session") -> list[Task[T]]:
        """Takes the job's next batch, unless another slot suits it better."""
        task, slots = job.peek(), self._slots
        if task is None:
            return []
        if self._has_gpu and task.device != "cpu":
            # Each GPU is kept to one slot, or their times would measure each other.
            slots = [slots[int(task.device.partition(":")[2] or 0) % len(slots)]]
        if job.total == 1:
            # A session's call goes where its kernel is loaded, if that slot is free.
            owner = (session, task.kernel)
            slots = [s for s in slots if not s.busy and owner in s.workers] or slots
        try:
            return job.take(self.size) if slot in slots else []
        except Exception as error:
            # A large sweep's rows are made only as they are taken.
            job.cancel(error)
            return []

    def _run_batch[T](
        self, slot: Slot, job: Job[T], session: "Session", batch: list[Task[T]]
    ) -> None:
        self._launcher.preload({name for task in batch for name in task.modules})
        if not session.keeps_every_kernel:
            slot.end_workers(lambda owner: owner[0] is session and owner[1] != batch[0].kernel)
        need = max(task.bytes for task in batch)
        # Cases that would not fit side by side take turns.
        with self._large_lock if need > self._slot_bytes else nullcontext():
            if need > _SMALL_BYTES:
                for other in list(self._slots):
                    other.wait_for_ended_workers()
            _run(slot, session, job, deque(batch))


class Session(AbstractContextManager["Session"]):
    """Jobs and calls that share worker processes, so that a kernel is loaded once for them all.

    Each kernel gets fresh processes of its own, which end when the session is closed.
    """

    def __init__(self, pool: Pool, keeps_every_kernel: bool = True) -> None:
        """Without `keeps_every_kernel`, a slot ends one kernel's worker as it turns to the next."""
        self._pool, self.keeps_every_kernel = pool, keeps_every_kernel
        self.closed = False

    def submit[T](self, job: Job[T]) -> Job[T]:
        self._pool.enqueue(job, self)
        return job

    def call[T](self, task: Task[T]) -> T | Crash:
        answers: list[T | Crash] = []
        self.submit(Job([[task]], 1, lambda _, answer: answers.append(answer))).wait()
        if not answers:
            raise ConvlabError(SHUT_DOWN)
        return answers[0]

    def close(self) -> None:
        """Ends the session's processes, and so its running jobs."""
        self.closed = True
        self._pool.end_workers(self)

    def __exit__(self, *_: object) -> None:
        self.close()


def _run[T](slot: Slot, session: Session, job: Job[T], tasks: deque[Task[T]]) -> None:
    """Delivers an answer or a `Crash` for each task, and replaces the worker as often as needed."""
    owner, death = (session, tasks[0].kernel), None
    while tasks and not job.cancelled:
        if session.closed:
            raise ConvlabError(SHUT_DOWN)
        worker = slot.ready_worker_for(owner)
        worker.send([task.work for task in tasks])
        usable = True
        while tasks and usable:
            kind, answer = worker.receive(tasks[0].timeout, job.abandoned)
            usable = kind in ("done", "refused", "raised")
            if kind == "refused":
                job.cancel(ConvlabError(answer))
            elif kind == "timeout":
                answer = Crash(f"timed out after {tasks[0].timeout:g} s", "timeout")
            elif kind == "died" and death is None:
                # An earlier task may have spoiled the process, so this one gets a fresh one.
                death = worker.death()
                break
            elif kind == "died":
                answer = worker.death()
            elif death and kind == "done":
                message = f"{death.message}. It did not repeat in a fresh worker"
                answer = Crash(message, death.kind, answer)
            death = None
            job.deliver(tasks.popleft().number, answer)
        if not usable:
            slot.end_workers(lambda other: other == owner)


@cache
def shared_pool(load_runtime: LoadRuntime, size: int, threads: int | None = None) -> Pool:
    """Returns a pool that lasts, so that later runs find the runtime loaded."""
    return Pool(load_runtime, size, threads)
