"""The parent's end of one worker process."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, cast

from convlab.errors import ConvlabError

_MOST_FORWARDED = 20_000
_START_SECONDS = 300


class Worker:
    def __init__(self, threads: int) -> None:
        limits = dict.fromkeys(("OMP", "MKL", "OPENBLAS"), str(threads))
        environment = {
            # Without these, the allocator gives each block's memory back and faults it in again.
            "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
            "THP_MEM_ALLOC_ENABLE": "1",
            **os.environ,
            **{f"{library}_NUM_THREADS": count for library, count in limits.items()},
        }
        start = (
            f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
            "from convlab.runner.serve import main; main()"
        )
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-P", "-c", start],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
            # Ctrl-C is for the parent to handle.
            start_new_session=True,
        )
        self.gpu: str | None = None
        self.stamps: dict[str, str] = {}
        self._ready = False
        self._tail = b""
        self._forwarded = 0
        self._answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._read_answers, daemon=True).start()
        self._drain = threading.Thread(target=self._read_prints, daemon=True)
        self._drain.start()

    def _read_answers(self) -> None:
        with cast(IO[bytes], self.process.stdout) as pipe, contextlib.suppress(Exception):
            while True:
                self._answers.put(pickle.load(pipe))
        self._answers.put(("died", None))

    def _read_prints(self) -> None:
        """Passes on the start of what a kernel prints, and keeps the end."""
        with cast(IO[bytes], self.process.stderr) as pipe:
            while data := os.read(pipe.fileno(), 1 << 16):
                self._tail = (self._tail + data)[-600:]
                if (room := _MOST_FORWARDED - self._forwarded) > 0:
                    self._forwarded += len(data)
                    with contextlib.suppress(OSError, ValueError):
                        sys.stderr.write(data[:room].decode(errors="replace"))

    def wait_until_ready(self) -> None:
        if not self._ready:
            kind, self.gpu = self.receive(_START_SECONDS, lambda: False)
            if kind != "ready":
                raise ConvlabError(f"a worker process could not start: it {self.last_words()}")
            self._ready = True

    def send(self, function: str, arguments: Sequence[Any]) -> None:
        self._tail = b""
        pipe = cast(IO[bytes], self.process.stdin)
        batch = pickle.dumps((function, str(Path.cwd()), sys.path, arguments))
        # If it has died, `receive` says so.
        with contextlib.suppress(OSError, ValueError):
            pickle.dump(batch, pipe)
            pipe.flush()

    def receive(self, timeout: float, abandoned: Callable[[], bool]) -> tuple[str, Any]:
        """The next answer, or `died`, `timeout` or `abandoned`."""
        deadline = time.monotonic() + timeout
        while not abandoned():
            try:
                kind, value = self._answers.get(timeout=0.1)
            except queue.Empty:
                if self.process.poll() is not None and self._answers.empty():
                    return "died", None
                if time.monotonic() > deadline:
                    return "timeout", None
                continue
            if kind != "pulse":
                return kind, value
            deadline = time.monotonic() + timeout
        return "abandoned", None

    def last_words(self) -> str:
        """How it ended, to follow "the worker"."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.kill()
        self._drain.join(1)
        code = self.process.returncode
        how = f"exited with status {code}"
        if code < 0:
            how = f"died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        printed = self._tail.decode(errors="replace").strip()
        return how + (f", after printing: {printed}" if printed else "")

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if self.process.poll() is None and hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            cast(IO[bytes], self.process.stdin).close()
