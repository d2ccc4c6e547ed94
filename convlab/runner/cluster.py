"""Runs a job on a Dask cluster. Each Dask worker hands its batches to a worker process of its own."""

import threading
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from convlab.errors import ConvlabError, shown
from convlab.runner.job import Crash, Job, Task
from convlab.runner.pool import shared_pool

_CONNECT_SECONDS = 10
_one_at_a_time = threading.Lock()


def _run_batch(function: str, tasks: list[Task], stamps: dict[str, str]) -> list[Any]:
    """On a Dask worker. A kernel that dies or hangs then costs its row, not that worker."""
    from distributed import get_worker

    answers: list[Any] = []
    job = Job(function, [tasks], len(tasks), lambda _, answer: answers.append(answer), stamps)
    with _one_at_a_time:
        shared_pool(1, get_worker().state.nthreads).submit(job).wait()
    return answers


class Cluster:
    """Stands in for a `Pool`."""

    def __init__(self, address: str) -> None:
        if not find_spec("distributed"):
            raise ConvlabError("--cluster needs Dask: install convlab's cluster extra")
        from distributed import Client

        try:
            self.client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            self.client.wait_for_workers(1, timeout=3 * _CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise ConvlabError(f"cannot use the cluster at {shown(address)}: {error}") from None

    def submit(self, job: Job) -> Job:
        # Two batches for each worker, so that none waits for the next.
        width = 2 * len(self.client.nthreads())
        for _ in range(width):
            threading.Thread(target=self._serve, args=(job, width), daemon=True).start()
        return job

    def _serve(self, job: Job, width: int) -> None:
        while batch := job.take(width):
            try:
                for task, answer in zip(batch, self._answers(job, batch), strict=False):
                    job.deliver(task, answer)
            except ConvlabError as error:
                job.cancel(error)
            except Exception as error:
                job.cancel(ConvlabError(f"the cluster failed: {error!r}. Finished rows are kept"))
            job.end_batch()

    def _answers(self, job: Job, batch: list[Task]) -> list[Any]:
        """Dask runs the batch again elsewhere if its worker is lost."""
        from distributed import KilledWorker

        sent = [replace(task, tag=None) for task in batch]
        future = self.client.submit(_run_batch, job.function, sent, dict(job.stamps), pure=False)
        while not job.cancelled:
            try:
                return future.result(timeout=0.5)
            except TimeoutError:
                continue
            except KilledWorker:
                return [Crash("each Dask worker that took it was lost")] * len(batch)
        future.cancel()
        return []
