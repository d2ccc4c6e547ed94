"""Writes a file without losing another: no input is overwritten, and one run writes at a time."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError


def writable_path(given: str | os.PathLike[str]) -> Path:
    """Returns the path with its symbolic links followed, and refuses one that cannot be written."""
    with suppress(OSError, ValueError):
        path = Path(os.path.realpath(given))
        writable = os.access(path if os.path.lexists(path) else path.parent, os.W_OK)
        if writable and path.parent.is_dir() and not path.is_dir():
            return path
    raise ConvlabError(f"cannot write {given}: it needs a folder that exists and is writable")


def is_device(path: Path) -> bool:
    """Returns whether this is a terminal, a pipe or the like, which has nothing to lose."""
    return os.path.exists(path) and not path.is_file() and not path.is_dir()


def is_one_of(path: Path, files: Iterable[Path]) -> bool:
    """Returns whether a path is one of these files, under any name."""
    return os.path.exists(path) and any(map(path.samefile, filter(os.path.exists, files)))


def refuse_input(path: Path, writer: str, sweep: Sweep, code: Iterable[Path]) -> None:
    """Refuses a file of the sweep or of a kernel's `code`. `writer` names what would be written."""
    if is_one_of(path, sweep.paths):
        raise ConvlabError(f"{writer} would overwrite the sweep's own file {path}")
    if is_one_of(path, code):
        raise ConvlabError(f"{writer} would overwrite the kernel's own file {path}")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a new file, which takes the place of `path` only once it is whole."""
    draft = path.with_name(f".convlab-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class WriteLock(ExitStack):
    """Keeps other runs from a file until it is closed or its process ends, however it ends."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def lock_name(self) -> None:
        """Locks the path, whether or not a file is there yet, through a hidden file beside it."""
        from filelock import FileLock, Timeout

        marker = self._path.with_name(f".{self._path.name}.convlab-lock")
        lock = FileLock(marker, blocking=False)
        try:
            self.enter_context(lock)
        except Timeout:
            raise self._busy() from None
        # filelock removes the marker on Windows only. Elsewhere that is safe while it is locked.
        if sys.platform != "win32":
            self.callback(marker.unlink, missing_ok=True)

    def lock_content(self) -> None:
        """Locks the file that is at the path now, against a run that names it by a hard link."""
        from filelock import lock_descriptor

        # On Windows this would keep readers out, and a file that is open cannot be replaced anyway.
        if sys.platform == "win32" or not self._path.is_file():
            return
        file = self.enter_context(self._path.open("r+b"))
        # Some file systems have no such locks.
        with suppress(OSError):
            if not lock_descriptor(file.fileno(), blocking=False):
                raise self._busy()

    def _busy(self) -> ConvlabError:
        return ConvlabError(
            f"another run is writing {self._path}: wait for it to end, or give another --out"
        )
