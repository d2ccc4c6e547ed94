"""Runs a job on a Dask cluster. Each Dask worker hands its batches to worker processes of its own."""

import threading
import time
import uuid
from contextlib import suppress
from importlib.util import find_spec

from convlab.text.errors import ConvlabError, shown
from convlab.workers.job import Crash, Job, Task
from convlab.workers.launch import LoadRuntime
from convlab.workers.pool import Session, shared_pool

_CONNECT_SECONDS = 10
_RETURN_SECONDS = 10
"""How long a run waits for a Dask worker to come back when none is left."""
_POLL_SECONDS = 0.5
_END_SECONDS = 2
_IDLE_SECONDS = 60
_one_at_a_time = threading.Lock()
_sessions: dict[str, Session] = {}
"""On a Dask worker, the session of each run that it has taken part in, until the run ends."""
_timers: dict[str, threading.Timer] = {}
"""On a Dask worker, the timers that end runs whose clients have vanished."""


def _run_batch[T](run: str, load_runtime: LoadRuntime, tasks: list[Task[T]]) -> list[T | Crash]:
    """Runs tasks in a Dask worker's child, so that a kernel's death or hang costs only its row."""
    from distributed import get_worker

    answers: list[T | Crash] = []
    job = Job([tasks], len(tasks), lambda _, answer: answers.append(answer))
    with _one_at_a_time:
        pool = shared_pool(load_runtime, 1, get_worker().state.nthreads)
        if timer := _timers.pop(run, None):
            timer.cancel()
        try:
            _sessions.setdefault(run, Session(pool, keeps_every_kernel=False)).submit(job).wait()
        finally:
            timer = _timers[run] = threading.Timer(_IDLE_SECONDS, _end_run, [run])
            timer.daemon = True
            timer.start()
    return answers


def _end_run(run: str) -> None:
    if timer := _timers.pop(run, None):
        timer.cancel()
    if session := _sessions.pop(run, None):
        session.close()


class Cluster:
    def __init__(self, load_runtime: LoadRuntime, address: str) -> None:
        if not find_spec("distributed"):
            raise ConvlabError("--cluster needs Dask: install convlab's cluster extra")
        from distributed import Client

        self._load_runtime = load_runtime
        try:
            self.client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            self.client.wait_for_workers(1, timeout=3 * _CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise ConvlabError(f"cannot use the cluster at {shown(address)}: {error}") from None

    def submit[T](self, job: Job[T]) -> Job[T]:
        # Two batches for each worker, so that none waits for the next.
        width, run = 2 * max(len(self.client.nthreads()), 1), uuid.uuid4().hex
        job.clean_up = lambda: self._end(run)
        for _ in range(width):
            threading.Thread(target=self._serve, args=(job, run, width), daemon=True).start()
        return job

    def _end(self, run: str) -> None:
        # A Dask worker that cannot be told ends the process once it has been idle for a while.
        with suppress(Exception):
            self.client.run(_end_run, run, on_error="ignore", callback_timeout=_END_SECONDS)

    def _serve[T](self, job: Job[T], run: str, width: int) -> None:
        while batch := job.take(width):
            try:
                for task, answer in zip(batch, self._answers(job, run, batch), strict=False):
                    job.deliver(task.number, answer)
            except ConvlabError as error:
                job.cancel(error)
            except Exception as error:
                job.cancel(ConvlabError(f"the cluster failed: {error!r}. Finished rows are kept"))
            job.end_batch()

    def _answers[T](self, job: Job[T], run: str, batch: list[Task[T]]) -> list[T | Crash]:
        """Waits for a batch, which Dask runs elsewhere if its worker is lost."""
        from distributed import KilledWorker

        future = self.client.submit(_run_batch, run, self._load_runtime, batch, pure=False)
        last_seen = time.monotonic()
        while not job.cancelled:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except KilledWorker:
                return [Crash("each Dask worker that took it was lost", "lost worker")] * len(batch)
            except TimeoutError:
                if self.client.nthreads():
                    last_seen = time.monotonic()
            if time.monotonic() - last_seen > _RETURN_SECONDS:
                future.cancel()
                raise ConvlabError(
                    f"every Dask worker was lost, and none came back within {_RETURN_SECONDS} s. "
                    "Finished rows are kept"
                )
        future.cancel()
        return []
