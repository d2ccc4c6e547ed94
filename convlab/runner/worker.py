"""The parent's end of one worker process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, cast

from convlab.errors import ConvlabError
from convlab.runner.frames import framed, unframed

_MOST_FORWARDED = 20_000
_START_SECONDS = 300
_WATCH_SECONDS = 0.1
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
        self._unread = bytearray()
        self._sent_at, self._answered, self._due = 0.0, 0, 0
        self._waiting: tuple[float, Callable[[], bool]] | None = None
        """While `receive` waits: its deadline, and whether it is still wanted."""
        self._given_up: str | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()
        self._drain = threading.Thread(target=self._read_prints, daemon=True)
        self._drain.start()

    def _watch(self) -> None:
        """Ends a wait that is in vain. `receive` itself only blocks on the pipe, which is quickest."""
        while not self._given_up and self.process.poll() is None:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if self._waiting:
                    deadline, abandoned = self._waiting
                    late = "timeout" if time.monotonic() > deadline else None
                    self._given_up = "abandoned" if abandoned() else late
        self.kill()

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
        # If it has died, `receive` says so.
        with contextlib.suppress(OSError, ValueError):
            pipe.write(framed((function, str(Path.cwd()), sys.path, arguments)))
            pipe.flush()
        self._sent_at, self._answered, self._due = time.monotonic(), 0, len(arguments)

    def receive(self, timeout: float, abandoned: Callable[[], bool]) -> tuple[str, Any]:
        """The next answer, or `died`, `timeout` or `abandoned`."""
        while True:
            while (message := unframed(self._unread)) is None:
                self._let_answers_gather()
                self._waiting = time.monotonic() + timeout, abandoned
                data = os.read(cast(IO[bytes], self.process.stdout).fileno(), 1 << 16)
                with self._lock:
                    self._waiting = None
                if self._given_up or not data:
                    return self._given_up or "died", None
                self._unread += data
            if message[0] != "pulse":
                self._answered += 1
                return message
            if abandoned():
                return "abandoned", None

    def _let_answers_gather(self) -> None:
        """Waking for each quick answer would take a core from a worker for longer than the task."""
        if self._answered and not self._unread:
            spent, left = time.monotonic() - self._sent_at, self._due - self._answered
            if left > 2 and (pace := spent / self._answered) < _QUICK_SECONDS:
                time.sleep(min(left * pace / 2, spent, _NAP_SECONDS))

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
        """With whatever a kernel has started, which may hold the pipes open."""
        with self._lock, contextlib.suppress(OSError):
            if not self._killed:
                self._killed = True
                if hasattr(os, "killpg"):
                    os.killpg(self.process.pid, signal.SIGKILL)
                self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            cast(IO[bytes], self.process.stdin).close()
