"""Writes the file of `--script`. It replaces only a script of convlab's that nobody has edited."""

import hashlib
from pathlib import Path

from convlab.runner.plan import Kernels
from convlab.runner.result_files.safe_writing import (
    is_device,
    refuse_input,
    replacing,
    writable_path,
)
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError

_MARK = b"# convlab overwrites this file only while it matches this checksum: "
_MOST_BYTES = 100_000_000


def check_script(path: Path, sweep: Sweep, kernels: Kernels) -> None:
    """Refuses a path at which writing the script would fail, or lose a file."""
    # An earlier script beside the kernel is among its other files, and may be replaced.
    code = (file for source in kernels.values() for file in source.defining_files())
    refuse_input(path, "--script", sweep, code)
    if not is_device(path):
        _replaceable(path)


def write_script(path: Path, script: str) -> None:
    """Writes the script, with its checksum on a last line."""
    data = _with_checksum(script.removesuffix("\n").encode() + b"\n")
    try:
        # The file may have been made or edited since `check_script` saw it.
        with path.open("wb") if is_device(path) else replacing(_replaceable(path)) as file:
            file.write(data)
    except OSError as error:
        raise ConvlabError(f"cannot write {path}: {error.strerror}") from None


def _with_checksum(script: bytes) -> bytes:
    return script + _MARK + hashlib.sha256(script).hexdigest()[:16].encode() + b"\n"


def _replaceable(given: Path) -> Path:
    path = writable_path(given)
    if path.exists() and not _is_unedited_script(path):
        raise ConvlabError(
            f"--script would overwrite {given}, which is not an unedited script of convlab's: "
            "give another name, or delete the file first"
        )
    return path


def _is_unedited_script(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            # Git may change the line ends.
            data = file.read(_MOST_BYTES).replace(b"\r\n", b"\n")
    except OSError:
        return False
    return data == _with_checksum(data.rpartition(_MARK)[0])
