"""The process that workers are forked from, on Linux.

It loads the runtime, but starts no thread and leaves the GPU alone, as neither survives a fork. It
outlives its parent just long enough to kill the workers and whatever their kernels have started.
"""

import ctypes
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import psutil

from convlab.workers import serve
from convlab.workers.launch import LoadRuntime, Runtime, command, kill_with_children

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_CHECK_PARENT_SECONDS = 0.5
_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP)


class ForkServer:
    """Forks a worker for each request on standard input, and reports how each worker ends."""

    def __init__(self, load_runtime: LoadRuntime) -> None:
        self._parent = os.getppid()
        self._requests = socket.socket(fileno=0)
        self._reports: dict[int, int] = {}
        """The pipe on which the parent awaits each running worker's exit status, by process id."""
        self._prctl = ctypes.CDLL(None).prctl
        self._process = psutil.Process()
        self._load_runtime = load_runtime
        self._runtime: Runtime | None = None
        # If this fails, each worker starts as a new interpreter, and reports why.
        with suppress(Exception):
            (runtime := serve.load_and_freeze(load_runtime)).prepare_to_fork()
            self._runtime = runtime
        # A process that leaves its worker's group becomes a child of this one when the worker ends.
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        signal.set_wakeup_fd(self._wakeup)
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)

    def serve(self) -> None:
        """Returns when the parent has ended, or has asked for the end."""
        # A fork of the parent may keep the socket open, so its closing is not the only sign.
        while os.getppid() == self._parent:
            ready = select.select([0, self._signals], [], [], _CHECK_PARENT_SECONDS)[0]
            if 0 in ready:
                modules, pipes, *_ = socket.recv_fds(self._requests, 1 << 16, 4)
                if not modules:
                    return
                self._preload(modules.decode().split())
                self._fork(pipes[:3], pipes[3])
            if self._signals in ready:
                if set(os.read(self._signals, 4096)) != {signal.SIGCHLD}:
                    return
                self._reap(os.WNOHANG)

    def kill_workers(self) -> None:
        for pid in self._reports:
            kill_with_children(pid)
        self._reap(0)

    def _preload(self, modules: list[str]) -> None:
        for module in modules:
            if module not in sys.modules:
                # A worker that needs the module meets the same error, and can report it.
                with suppress(Exception):
                    serve.load_and_freeze(partial(import_module, module))

    def _fork(self, streams: list[int], report: int) -> None:
        # After an unsafe fork, the child replaces itself with a new interpreter.
        safe = self._process.num_threads() == 1 and self._runtime and self._runtime.can_fork()
        try:
            pid = os.fork()
        except OSError as error:
            _write_line(streams[2], f"cannot fork: {error.strerror}")
            _write_line(report, "0\n1")
            os.close(report)
        else:
            if not pid:
                self._become_worker(streams, report, self._runtime if safe else None)
            # Both sides set the group, so that it exists before either goes on.
            with suppress(OSError):
                os.setpgid(pid, pid)
            self._reports[pid] = report
            _write_line(report, pid)
        for stream in streams:
            os.close(stream)

    def _become_worker(self, streams: list[int], report: int, runtime: Runtime | None) -> NoReturn:
        try:
            os.setpgid(0, 0)
            self._prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # What a running kernel has started stays with its worker, out of `_reap`'s reach.
            self._prctl(_PR_SET_CHILD_SUBREAPER, 1)
            signal.set_wakeup_fd(-1)
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            self._requests.detach()
            for fd, stream in enumerate(streams):
                os.dup2(stream, fd)
            for pipe in (*streams, report, self._signals, self._wakeup, *self._reports.values()):
                os.close(pipe)
            os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"]
            if not runtime:
                os.execv(sys.executable, command("serve", self._load_runtime))
            runtime.resume_after_fork()
            serve.main(self._load_runtime)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self, options: int) -> None:
        """Reports each worker that has ended, and kills what it has left behind."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, options))[0]:
                pid, status = ended
                if (report := self._reports.pop(pid, None)) is not None:
                    kill_with_children(pid)
                    _write_line(report, os.waitstatus_to_exitcode(status))
                    os.close(report)
                for orphan in self._children() - self._reports.keys():
                    with suppress(OSError):
                        os.kill(orphan, signal.SIGKILL)

    def _children(self) -> set[int]:
        try:
            # Where Linux has this file, it spares psutil's scan of every process.
            return set(map(int, Path("/proc/thread-self/children").read_text().split()))
        except OSError:
            return {child.pid for child in self._process.children()}


def _write_line(pipe: int, text: object) -> None:
    with suppress(BrokenPipeError):
        os.write(pipe, f"{text}\n".encode())


def main(load_runtime: LoadRuntime) -> None:
    server = ForkServer(load_runtime)
    try:
        server.serve()
    finally:
        server.kill_workers()
    # Python's own shutdown would spend a third of a second on the libraries.
    os._exit(0)
