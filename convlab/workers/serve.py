"""The worker process, which reads batches and answers each task as it finishes."""

import gc
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import IO

from convlab.text.errors import ConvlabError
from convlab.text.tracebacks import kernel_traceback
from convlab.workers.bytecode import discard_stale_bytecode
from convlab.workers.job import Crash
from convlab.workers.launch import LoadRuntime, Runtime, kill_with_children
from convlab.workers.wire import HEARTBEAT_SECONDS, SentKind, encode

_Batch = tuple[str, list[str], bytes]
_pid = 0
_answers: IO[bytes] | None = None
_last_sent = 0.0


def _send(kind: SentKind, value: object = None) -> None:
    global _last_sent
    if _answers:
        if os.getpid() != _pid:
            # A kernel has forked, and its child must not answer for other rows.
            os._exit(0)
        _answers.write(encode(kind, value))
        _answers.flush()
        _last_sent = time.monotonic()


def heartbeat() -> None:
    """Tells the parent that the task is making progress, which restarts its timeout."""
    if time.monotonic() - _last_sent > HEARTBEAT_SECONDS:
        _send("heartbeat")


def load_and_freeze[T](load: Callable[[], T]) -> T:
    """Runs an import whose objects the garbage collector need never visit."""
    gc.disable()
    try:
        return load()
    finally:
        gc.freeze()
        gc.enable()


def _listen(requests: IO[bytes], batches: SimpleQueue[_Batch]) -> None:
    try:
        while True:
            batches.put(pickle.load(requests))
    finally:
        # The pipe closes when the parent ends, however it ends.
        kill_with_children(_pid)
        os._exit(0)


def _answer(work: Callable[[], object], runtime: Runtime) -> tuple[SentKind, object]:
    answer = crash = None
    try:
        answer = work()
    except ConvlabError as error:
        return "refused", str(error)
    except BaseException as error:
        crash = Crash(kernel_traceback(error), type(error).__name__)
    if fault := runtime.device_fault():
        message = f"it left the device unusable: {fault}"
        return "device fault", crash or Crash(message, "device fault")
    return ("raised", crash) if crash else ("done", answer)


def main(load_runtime: LoadRuntime) -> None:
    global _answers, _pid
    # The pipes move out of the way of whatever a kernel prints or reads.
    requests, _answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _pid = os.getpid()
    batches = SimpleQueue[_Batch]()
    threading.Thread(target=_listen, args=(requests, batches), daemon=True).start()

    runtime = load_and_freeze(load_runtime)
    _send("ready", runtime.gpu())
    runtime.warm_up(is_idle=batches.empty)
    discard_stale_bytecode()
    while True:
        folder, paths, pickled = batches.get()
        os.chdir(folder)
        sys.path.extend(path for path in (*paths, folder) if path not in sys.path)
        for work in pickle.loads(pickled):
            kind, value = _answer(work, runtime)
            _send(kind, value)
            if kind == "device fault":
                break
        runtime.end_batch()
