"""The worker process: takes batches on standard input, and answers each task as it finishes."""

import ctypes
import gc
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import IO, Any

import psutil

from convlab.errors import ConvlabError
from convlab.runner.frames import framed, unframed

_PULSE_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1

_answers: IO[bytes] | None = None
_last_sent = 0.0


def _send(kind: str, value: Any = None) -> None:
    global _last_sent
    if _answers:
        _answers.write(framed((kind, value)))
        _answers.flush()
        _last_sent = time.monotonic()


def pulse() -> None:
    """Tells the parent that the task is getting on, which restarts its timeout."""
    if time.monotonic() - _last_sent > _PULSE_SECONDS:
        _send("pulse")


def _batches(pipe: int) -> Iterator[Any]:
    unread = bytearray()
    while data := os.read(pipe, 1 << 16):
        unread += data
        if batch := unframed(unread):
            yield batch


def _end_with(parent: psutil.Process) -> None:
    parent.wait()
    os._exit(0)


def main() -> None:
    global _answers
    # The pipes move out of the way of whatever a kernel prints or reads.
    requests, _answers = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":
        # Also ends a worker whose kernel hangs without letting another thread run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_end_with, args=(psutil.Process(os.getppid()),), daemon=True).start()

    gc.disable()
    from convlab.runner import tasks

    gc.freeze()
    gc.enable()
    _send("ready", tasks.gpu())
    for function, folder, paths, arguments in _batches(requests):
        os.chdir(folder)
        sys.path.extend(path for path in (*paths, folder) if path not in sys.path)
        call = pkgutil.resolve_name(function)
        for argument in arguments:
            try:
                _send("done", call(argument))
            except ConvlabError as error:
                _send("refused", str(error))
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                _send("raised", (tasks.own_traceback(error), tasks.device_is_sound()))
        tasks.end_batch()
    os._exit(0)
