"""The worker process: takes batches on standard input, and answers each task as it finishes."""

import gc
import importlib
import os
import pickle
import pkgutil
import queue
import sys
import threading
import time
from collections.abc import Callable
from types import ModuleType
from typing import IO, Any

from convlab.text.errors import ConvlabError
from convlab.workers.bytecode import discard_stale_bytecode
from convlab.workers.job import Crash
from convlab.workers.launch import kill_with_children
from convlab.workers.wire import PULSE_SECONDS, framed

_pid = 0
_answers: IO[bytes] | None = None
_last_sent = 0.0


def _send(kind: str, value: Any = None) -> None:
    global _last_sent
    if _answers:
        if os.getpid() != _pid:
            # A kernel has forked, and its child must not answer for other rows.
            os._exit(0)
        _answers.write(framed(kind, value))
        _answers.flush()
        _last_sent = time.monotonic()


def pulse() -> None:
    """Tells the parent that the task is getting on, which restarts its timeout."""
    if time.monotonic() - _last_sent > PULSE_SECONDS:
        _send("pulse")


def import_and_freeze(module: str) -> ModuleType:
    """Imports a module whose objects the garbage collector need never visit, now or later."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _listen(requests: IO[bytes], batches: "queue.SimpleQueue[bytes]") -> None:
    try:
        while True:
            batches.put(pickle.load(requests))
    finally:
        # The pipe closes when the parent ends, however it ends.
        kill_with_children(_pid)
        os._exit(0)


def _answer(call: Callable[[Any], Any], argument: Any) -> tuple[str, Any]:
    """Runs one task. `broken` is a crash after which this process must not be used."""
    from convlab.runner import tasks

    try:
        kind, value = "done", call(argument)
    except ConvlabError as error:
        return "refused", str(error)
    except BaseException as error:
        kind, value = "raised", Crash(tasks.kernel_traceback(error), type(error).__name__)
    if fault := tasks.device_fault():
        message = f"it left the device unusable: {fault}"
        return "broken", value if kind == "raised" else Crash(message, "device fault")
    return kind, value


def main() -> None:
    global _answers, _pid
    # The pipes move out of the way of whatever a kernel prints or reads.
    requests, _answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _pid = os.getpid()
    batches: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, batches), daemon=True).start()

    import_and_freeze("convlab.runner.warm_up")
    from convlab.runner import tasks, warm_up

    _send("ready", tasks.gpu())
    warm_up.rehearse(is_idle=batches.empty)
    discard_stale_bytecode()
    while True:
        function, folder, paths, arguments = pickle.loads(batches.get())
        os.chdir(folder)
        sys.path.extend(path for path in (*paths, folder) if path not in sys.path)
        call = pkgutil.resolve_name(function)
        for argument in arguments:
            kind, value = _answer(call, argument)
            _send(kind, value)
            if kind == "broken":
                break
        tasks.end_batch()
