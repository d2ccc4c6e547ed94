"""The worker process: takes batches on standard input, and answers each task as it finishes."""

import ctypes
import gc
import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
import time
from typing import IO, Any

from convlab.errors import ConvlabError
from convlab.runner.wire import PULSE_SECONDS, framed

_PR_SET_PDEATHSIG = 1
_PID = os.getpid()

_answers: IO[bytes] | None = None
_last_sent = 0.0


def _send(kind: str, value: Any = None) -> None:
    global _last_sent
    if _answers:
        if os.getpid() != _PID:
            # A kernel has forked, and its child must not answer for other rows.
            os._exit(0)
        _answers.write(framed(kind, value))
        _answers.flush()
        _last_sent = time.monotonic()


def pulse() -> None:
    """Tells the parent that the task is getting on, which restarts its timeout."""
    if time.monotonic() - _last_sent > PULSE_SECONDS:
        _send("pulse")


def _listen(requests: IO[bytes], batches: "queue.SimpleQueue[bytes]") -> None:
    try:
        while True:
            batches.put(pickle.load(requests))
    finally:
        # The pipe closes when the parent ends, however it ends.
        os._exit(0)


def main() -> None:
    global _answers
    # The pipes move out of the way of whatever a kernel prints or reads.
    requests, _answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":
        # Also ends a worker whose kernel hangs without letting the listener run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    batches: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, batches), daemon=True).start()

    gc.disable()
    from convlab.runner import tasks

    gc.freeze()
    gc.enable()
    _send("ready", tasks.gpu())
    while True:
        function, folder, paths, arguments = pickle.loads(batches.get())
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
