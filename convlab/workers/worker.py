"""The parent's end of one worker process."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from convlab.text.errors import ConvlabError
from convlab.workers.job import Crash
from convlab.workers.launch import Launcher
from convlab.workers.wire import HEARTBEAT_SECONDS, Reply, decode

_MOST_FORWARDED = 20_000
_START_SECONDS = 300
_END_SECONDS = 10
_WAIT_SECONDS = 0.1
_QUICK_SECONDS = 0.002
_GATHER_SECONDS = 0.01
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


class Worker:
    def __init__(self, launcher: Launcher) -> None:
        self.modules = launcher.modules
        """The modules that were imported before the fork."""
        try:
            self._process = launcher.start()
        except OSError as error:
            raise ConvlabError(f"a worker process could not start: {error.strerror}") from None
        self.gpu: str | None = None
        self._ready = self._killed = False
        self._tail = b""
        self._forwarded = 0
        self._sent_at, self._answered, self._due = 0.0, 0, 0
        self._answers = queue.SimpleQueue[Reply]()
        threading.Thread(target=self._read_answers, daemon=True).start()
        self._drain = threading.Thread(target=self._read_prints, daemon=True)
        self._drain.start()

    def _read_answers(self) -> None:
        unread = bytearray()
        with self._process.stdout as pipe, suppress(Exception):
            while data := os.read(pipe.fileno(), 1 << 16):
                unread += data
                for answer in decode(unread):
                    self._answered += answer[0] != "heartbeat"
                    self._answers.put(answer)
                if not unread:
                    self._let_answers_gather()
        self._answers.put(("died", None))

    def _let_answers_gather(self) -> None:
        """Sleeps briefly, since waking for each quick answer costs more than its task."""
        spent, answered = time.monotonic() - self._sent_at, self._answered
        if (left := self._due - answered) > 2 and spent < answered * _QUICK_SECONDS:
            time.sleep(min(spent * min(left / answered / 2, 1), _GATHER_SECONDS))

    def _read_prints(self) -> None:
        """Forwards the start of what a kernel prints, and keeps the end."""
        with self._process.stderr as pipe:
            while data := os.read(pipe.fileno(), 1 << 16):
                self._tail = (self._tail + data)[-600:]
                if (room := _MOST_FORWARDED - self._forwarded) > 0:
                    self._forwarded += len(data)
                    with suppress(OSError, ValueError):
                        sys.stderr.write(data[:room].decode(errors="replace"))

    def wait_until_ready(self) -> None:
        if not self._ready:
            kind, self.gpu = self.receive(_START_SECONDS, lambda: False)
            if kind != "ready":
                raise ConvlabError(f"a worker process could not start: {self.death().message}")
            self._ready = True

    def send(self, work: list[Callable[[], object]]) -> None:
        self._tail = b""
        self._sent_at, self._answered, self._due = time.monotonic(), 0, len(work)
        pipe = self._process.stdin
        # The worker needs these paths before it can unpickle the work.
        batch = (str(Path.cwd()), sys.path, pickle.dumps(work))
        # If it has died, `receive` says so.
        with suppress(OSError, ValueError):
            pickle.dump(batch, pipe)
            pipe.flush()

    def receive(self, timeout: float, abandoned: Callable[[], bool]) -> Reply:
        # Waits are counted, not clocked, so that Ctrl-Z or a closed lid is not taken for a hang.
        waited, ended = 0.0, False
        while not abandoned():
            try:
                kind, value = self._answers.get(timeout=_WAIT_SECONDS)
            except queue.Empty:
                # A kernel's child may hold the pipe open. One more wait brings in the last answers.
                if ended:
                    return "died", None
                waited, ended = waited + _WAIT_SECONDS, self.has_ended()
                if not ended and waited > timeout + HEARTBEAT_SECONDS + _WAIT_SECONDS:
                    return "timeout", None
                continue
            if kind != "heartbeat":
                return kind, value
            waited = 0.0
        return "abandoned", None

    def has_ended(self, wait_seconds: float = 0) -> bool:
        return self._process.exit_status(wait_seconds) is not None

    def death(self) -> Crash:
        """Returns how an unresponsive worker ended, and what it printed last."""
        self.has_ended(2)
        self.kill()
        status = self._process.exit_status(_END_SECONDS)
        self._drain.join(1)
        if status is None:
            kind, how = "no answer", "stopped answering"
        elif status < 0:
            kind = _SIGNAL_NAMES.get(-status, f"signal {-status}")
            how = f"died of {kind} ({signal.strsignal(-status)})"
        else:
            kind, how = f"exit {status}", f"exited with status {status}"
        printed = self._tail.decode(errors="replace").strip()
        suffix = f", after printing: {printed}" if printed else ""
        return Crash(f"the worker {how}{suffix}", kind)

    def kill(self) -> None:
        """Kills the worker and whatever its kernel has started, and does not wait for them."""
        if not self._killed:
            self._killed = True
            self._process.kill()
            with suppress(OSError):
                self._process.stdin.close()
