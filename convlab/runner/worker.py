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
from convlab.runner.wire import PULSE_SECONDS, unframed

_MOST_FORWARDED = 20_000
_START_SECONDS = 300
_WAIT_SECONDS = 0.1
_QUICK_SECONDS = 0.002
_NAP_SECONDS = 0.01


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
        self._ready = self._killed = False
        self._tail = b""
        self._forwarded = 0
        self._sent_at, self._answered, self._due = 0.0, 0, 0
        self._answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._read_answers, daemon=True).start()
        self._drain = threading.Thread(target=self._read_prints, daemon=True)
        self._drain.start()

    def _read_answers(self) -> None:
        unread = bytearray()
        with cast(IO[bytes], self.process.stdout) as pipe, contextlib.suppress(Exception):
            while data := os.read(pipe.fileno(), 1 << 16):
                unread += data
                for answer in unframed(unread):
                    self._answered += answer[0] != "pulse"
                    self._answers.put(answer)
                if not unread:
                    self._let_answers_gather()
        self._answers.put(("died", None))

    def _let_answers_gather(self) -> None:
        """Waking for each quick answer would take a core from a worker for longer than the task."""
        spent, answered = time.monotonic() - self._sent_at, self._answered
        if (left := self._due - answered) > 2 and spent < answered * _QUICK_SECONDS:
            time.sleep(min(spent * min(left / answered / 2, 1), _NAP_SECONDS))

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
        self._sent_at, self._answered, self._due = time.monotonic(), 0, len(arguments)
        pipe = cast(IO[bytes], self.process.stdin)
        batch = pickle.dumps((function, str(Path.cwd()), sys.path, arguments))
        # If it has died, `receive` says so.
        with contextlib.suppress(OSError, ValueError):
            pickle.dump(batch, pipe)
            pipe.flush()

    def receive(self, timeout: float, abandoned: Callable[[], bool]) -> tuple[str, Any]:
        """The next answer, or `died`, `timeout` or `abandoned`."""
        # Waits are counted, not clocked, so that Ctrl-Z or a closed lid is not taken for a hang.
        waited, ended = 0.0, False
        while not abandoned():
            try:
                kind, value = self._answers.get(timeout=_WAIT_SECONDS)
            except queue.Empty:
                # A kernel's child may hold the pipe open. One more wait brings in the last answers.
                if ended:
                    return "died", None
                waited, ended = waited + _WAIT_SECONDS, self.process.poll() is not None
                if not ended and waited > timeout + PULSE_SECONDS + _WAIT_SECONDS:
                    return "timeout", None
                continue
            if kind != "pulse":
                return kind, value
            waited = 0.0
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
        """With whatever a kernel has started, even if the worker itself has died."""
        with contextlib.suppress(OSError):
            if not self._killed and hasattr(os, "killpg"):
                self._killed = True
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            cast(IO[bytes], self.process.stdin).close()
