"""Warm workers that jobs take turns on. A task that raises, hangs or dies costs only itself."""

import atexit
import os
import threading
from collections import deque
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import psutil

from convlab.errors import ConvlabError
from convlab.runner.job import Crash, Job, Task
from convlab.runner.worker import Worker

MOST_WORKERS = 256


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers() -> int:
    """Each worker holds a torch of its own, so a large machine gives each more threads instead."""
    return min(cores(), 8)


class Pool:
    def __init__(self, size: int, threads: int | None = None) -> None:
        if not 1 <= size <= MOST_WORKERS:
            raise ConvlabError(f"workers must be from 1 to {MOST_WORKERS}, not {size}")
        self.size, self.threads = size, threads or max(cores() // size, 1)
        self._workers: list[Worker | None] = [None] * size
        self._started = 0
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._large = threading.Lock()
        self._share = psutil.virtual_memory().available // (2 * size)
        atexit.register(self.close)

    def start(self, count: int | None = None) -> None:
        """Starts workers ahead of need. They import torch meanwhile."""
        with self._changed:
            while self._started < min(count or self.size, self.size):
                threading.Thread(target=self._serve, args=(self._started,), daemon=True).start()
                self._started += 1

    def submit(self, job: Job) -> Job:
        with self._changed:
            self._jobs.appendleft(job)
            self.start(max(sum(waiting.total for waiting in self._jobs), 1))
            self._changed.notify_all()
        return job

    def call(self, function: str, task: Task, stamps: dict[str, str] | None = None) -> Any:
        """One task's answer, or its `Crash`."""
        answers: list[Any] = []
        self.submit(Job(function, [[task]], 1, lambda _, a: answers.append(a), stamps)).wait()
        if not answers:
            raise ConvlabError("the workers were shut down")
        return answers[0]

    @property
    def backlog(self) -> float:
        """About how long the workers may be held by the tasks that they have now."""
        return max((task.seconds for job in list(self._jobs) if (task := job.latest)), default=0)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for job in self._jobs:
                job.cancel()
            self._changed.notify_all()
        for slot in range(self.size):
            self._discard(slot)

    def _serve(self, slot: int) -> None:
        while not self._closed:
            job = None
            try:
                # If it cannot start now, the job that next needs it is told why.
                with suppress(ConvlabError):
                    self._worker(slot)
                job, batch = self._next(slot)
                if job:
                    # Cases that would not fit side by side take turns.
                    large = max(task.bytes for task in batch) > self._share
                    with self._large if large else nullcontext():
                        self._run(slot, job, deque(batch))
            except Exception as error:
                self._discard(slot)
                if job:
                    job.cancel(error)
            if job:
                job.end_batch()
        self._discard(slot)

    def _worker(self, slot: int) -> Worker:
        worker = self._workers[slot]
        if worker is None or worker.process.poll() is not None:
            if self._closed:
                raise ConvlabError("the workers were shut down")
            try:
                worker = self._workers[slot] = Worker(self.threads)
            except OSError as error:
                raise ConvlabError(f"a worker process could not start: {error.strerror}") from None
        worker.wait_until_ready()
        return worker

    def _discard(self, slot: int) -> None:
        worker, self._workers[slot] = self._workers[slot], None
        if worker:
            worker.kill()

    def _next(self, slot: int) -> tuple[Job | None, list[Task]]:
        """A batch of the job whose turn it is."""
        with self._changed:
            while not self._closed:
                self._jobs = deque(job for job in self._jobs if not job.finished.is_set())
                for job in self._jobs:
                    if (
                        (task := job.peek())
                        and self._suits(slot, task)
                        and (batch := job.take(self.size))
                    ):
                        self._jobs.remove(job)
                        self._jobs.append(job)
                        self._changed.notify_all()
                        return job, batch
                self._changed.wait()
        return None, []

    def _suits(self, slot: int, task: Task) -> bool:
        """Each GPU is kept to one worker, or their times would measure each other."""
        worker = self._workers[slot]
        if task.device == "cpu" or not (worker and worker.gpu):
            return True
        return int(task.device.partition(":")[2] or 0) % self._started == slot

    def _run(self, slot: int, job: Job, tasks: deque[Task]) -> None:
        death = None
        while tasks and not job.cancelled:
            worker = self._worker(slot)
            if any(worker.stamps.setdefault(n, stamp) != stamp for n, stamp in job.stamps.items()):
                self._discard(slot)
                continue
            worker.send(job.function, [task.argument for task in tasks])
            usable = True
            while tasks and usable:
                kind, answer = worker.receive(tasks[0].timeout, job.abandoned)
                usable = kind in ("done", "refused") or (kind == "raised" and answer[1])
                if kind == "refused":
                    job.cancel(ConvlabError(answer))
                elif kind == "raised":
                    answer = Crash(answer[0])
                elif kind == "timeout":
                    answer = Crash(f"timed out after {tasks[0].timeout:g} s")
                elif kind == "died" and death is None:
                    # An earlier task may have spoiled the process, so this one gets a fresh one.
                    death = worker.last_words()
                    break
                elif kind == "died":
                    answer = Crash(f"the worker {worker.last_words()}")
                elif death is not None:
                    message = f"the worker {death}. It did not repeat in a fresh worker"
                    answer = Crash(message, answer)
                death = None
                job.deliver(tasks.popleft(), answer)
            if not usable:
                self._discard(slot)


@cache
def shared_pool(size: int, threads: int | None = None) -> Pool:
    """Kept for the life of the process, so that later runs find warm workers."""
    return Pool(size, threads)
