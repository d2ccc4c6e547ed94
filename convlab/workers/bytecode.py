"""Keeps Python's cached bytecode from hiding an edit.

Python trusts a `.pyc` file if the source has the same length and the same time in whole seconds.
"""

import os
import site
import sysconfig
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_get_code = SourceFileLoader.get_code


def discard_stale_bytecode() -> None:
    """Makes each later import in this process compile a source that is newer than its bytecode."""
    SourceFileLoader.get_code = _get_current_code  # type: ignore[method-assign,assignment]


def _get_current_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    source = os.fspath(loader.get_filename(name))
    cached = Path(cache_from_source(source))
    if _is_stale(cached, source):
        try:
            cached.unlink(missing_ok=True)
        except OSError:
            return loader.source_to_code(loader.get_data(source), source)
    return _get_code(loader, name)


def _is_stale(cached: Path, source: str) -> bool:
    try:
        compiled, status = cached.stat().st_mtime_ns, Path(source).stat()
    except OSError:
        return False
    # Unpacking an installed library moves its files' change times, though nothing was edited.
    if source.startswith(_INSTALLED):
        return status.st_mtime_ns > compiled
    return max(status.st_mtime_ns, status.st_ctime_ns) >= compiled
