"""Starts worker processes: forked from a server that has loaded the runtime, or else spawned."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Literal, Protocol, cast

import psutil

from convlab.text.values import choice

_START_METHOD = "CONVLAB_START_METHOD"
_CREATE_NEW_PROCESS_GROUP = 0x200
_Process = subprocess.Popen[bytes]


class Runtime(Protocol):
    """The hooks into the libraries that tasks use."""

    def prepare_to_fork(self) -> None: ...
    def can_fork(self) -> bool: ...
    def resume_after_fork(self) -> None: ...
    def warm_up(self, is_idle: Callable[[], bool]) -> None: ...
    def gpu(self) -> str | None: ...
    def device_fault(self) -> str | None: ...
    def end_batch(self) -> None: ...


LoadRuntime = Callable[[], Runtime]
"""A top-level function that imports the libraries. Only child processes call it."""


def command(program: Literal["serve", "fork_server"], load_runtime: LoadRuntime) -> list[str]:
    """Returns a command that runs a program's `main`. It never imports the user's script."""
    code = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
        f"from {load_runtime.__module__} import {load_runtime.__name__} as load; "
        f"from {__package__}.{program} import main; main(load)"
    )
    return [sys.executable, "-u", "-P", "-c", code]


def kill_with_children(pid: int) -> None:
    """Kills a worker and what its kernel has started. The worker may be the calling process."""
    if sys.platform == "win32":
        with suppress(psutil.Error):
            worker = psutil.Process(pid)
            for process in (*worker.children(recursive=True), worker):
                with suppress(psutil.Error):
                    process.kill()
    else:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _start(argv: list[str], env: dict[str, str], stdin: int, output: int) -> _Process:
    """Starts Python in a process group of its own, so that Ctrl-C reaches only the parent."""
    windows = sys.platform == "win32"
    return subprocess.Popen(
        argv,
        stdin=stdin,
        stdout=output,
        stderr=output,
        env=env,
        start_new_session=not windows,
        creationflags=_CREATE_NEW_PROCESS_GROUP if windows else 0,
    )


class SpawnedProcess:
    """A worker that is a new interpreter."""

    def __init__(self, process: _Process) -> None:
        pipes = (process.stdin, process.stdout, process.stderr)
        self.stdin, self.stdout, self.stderr = (cast(IO[bytes], pipe) for pipe in pipes)
        self._process = process

    def exit_status(self, wait_seconds: float = 0) -> int | None:
        """Returns None while the process runs, and a signal as its negative number."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_seconds)
        return self._process.returncode

    def kill(self) -> None:
        kill_with_children(self._process.pid)


class ForkedProcess:
    """A worker that is a child of the fork server, with the interface of `SpawnedProcess`."""

    def __init__(self, requests: socket.socket, modules: Iterable[str]) -> None:
        """Asks the server for the process, and does not wait for it."""
        self._pid, self._killed = 0, False
        self._status: int | None = None
        self._ended = threading.Event()
        with ExitStack() as theirs:
            ours, sent = [], []
            for mode in ("wb", "rb", "rb", "rb"):
                read, write = os.pipe()
                near, far = (write, read) if mode == "wb" else (read, write)
                theirs.callback(os.close, far)
                ours.append(cast(IO[bytes], os.fdopen(near, mode)))
                sent.append(far)
            # An empty message would read as the end of the requests.
            socket.send_fds(requests, [f"{' '.join(modules)}\n".encode()], sent)
        self.stdin, self.stdout, self.stderr, reports = ours
        threading.Thread(target=self._read_reports, args=(reports,), daemon=True).start()

    def _read_reports(self, reports: IO[bytes]) -> None:
        """Reads the process's id, and later its exit status, from the server."""
        with reports:
            self._pid = int(reports.readline() or 0)
            if self._killed:
                self.kill()
            status = reports.readline()
        if not status:
            # The server itself has ended, so it cannot kill the kernel's children.
            self.kill()
        self._status = int(status or -signal.SIGKILL)
        self._ended.set()

    def exit_status(self, wait_seconds: float = 0) -> int | None:
        self._ended.wait(wait_seconds)
        return self._status

    def kill(self) -> None:
        self._killed = True
        if self._pid and not self._ended.is_set():
            kill_with_children(self._pid)


class Launcher:
    """Starts the worker processes of one pool."""

    def __init__(self, load_runtime: LoadRuntime, threads: int) -> None:
        self._load_runtime = load_runtime
        method = choice(_START_METHOD, os.environ.get(_START_METHOD) or "fork", ("fork", "spawn"))
        # Windows cannot fork, and macOS's libraries do not survive it.
        self._forks = method == "fork" and sys.platform == "linux"
        self._environment = {
            # Without these, the allocator gives each block's memory back and faults it in again.
            "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
            "THP_MEM_ALLOC_ENABLE": "1",
            **os.environ,
            **{f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")},
        }
        self.modules: frozenset[str] = frozenset()
        """The modules that the fork server imports before it forks again."""
        self._server: tuple[_Process, socket.socket] | None = None
        self._lock = threading.RLock()

    def preload(self, modules: Iterable[str]) -> None:
        """Has the fork server import these modules once for all later workers."""
        if self._forks:
            with self._lock:
                self.modules = self.modules.union(modules)

    def start(self) -> SpawnedProcess | ForkedProcess:
        if not self._forks:
            argv = command("serve", self._load_runtime)
            return SpawnedProcess(_start(argv, self._environment, subprocess.PIPE, subprocess.PIPE))
        with self._lock:
            if self._server and self._server[0].poll() is not None:
                self.close()
            self._server = self._server or self._start_server()
            return ForkedProcess(self._server[1], sorted(self.modules))

    def _start_server(self) -> tuple[_Process, socket.socket]:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # OpenBLAS starts its threads as it is loaded. Each worker raises the count again.
        environment = self._environment | {"OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            argv = command("fork_server", self._load_runtime)
            return _start(argv, environment, theirs.fileno(), subprocess.DEVNULL), ours

    def close(self) -> None:
        with self._lock, suppress(subprocess.TimeoutExpired):
            if self._server:
                (process, requests), self._server = self._server, None
                requests.close()
                process.terminate()
                process.wait(5)
