"""A user's kernel as it travels to a worker. Only a flag or a Python call makes one."""

import inspect
import os
import re
import sys
import textwrap
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from convlab.errors import ConvlabError, shown

KERNELS_VARIABLE = "CONVLAB_KERNELS"
"""How `convlab app --kernel` tells the app, as a JSON list."""

_SOURCES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip")
_CODE = {*_SOURCES, ".so", ".dylib", ".dll", ".pyd"}


@dataclass(frozen=True)
class Source:
    name: str
    """The `backend` of its rows."""
    function: str
    path: Path | None = None
    module: str | None = None
    pickled: bytes | None = None
    text: str | None = None
    """For a reproducer: lines that define `kernel`, where no file can be trusted to."""

    @classmethod
    def named(cls, name: str) -> "Source":
        """From FILE.py:FUNCTION or MODULE:FUNCTION."""
        place, _, function = name.rpartition(":")
        if not place or not function.isidentifier():
            raise ConvlabError(
                f"a kernel is FILE.py:FUNCTION or MODULE:FUNCTION, not {shown(name)}"
            )
        if not place.endswith(".py") and os.sep not in place:
            return cls(name, function, module=place)
        path = Path(place).expanduser().resolve()
        if not path.is_file():
            raise ConvlabError(f"there is no file {place}")
        return cls(name, function, path=path)

    @classmethod
    def of(cls, kernel: Callable[..., Any]) -> "Source":
        """From a function, which may live in a Jupyter cell or a test."""
        function = getattr(kernel, "__name__", type(kernel).__name__)
        module = getattr(kernel, "__module__", None) or "__main__"
        try:
            pickled = _pickled(kernel, module)
        except Exception as error:
            raise ConvlabError(
                f"{function} cannot be sent to a worker process ({error}): "
                "put it in a file and give FILE.py:FUNCTION"
            ) from None
        home = sys.modules.get(module)
        file = getattr(home, "__file__", None)
        # Running a script again to get at its function would repeat all else that it does.
        importable = file and module != "__main__" and getattr(home, function, None) is kernel
        path = Path(file) if file and importable and "." not in module else None
        text = None if importable else _own_text(kernel, function)
        return cls(f"{module}:{function}", function, path, module, pickled, text)

    def stamp(self) -> str:
        """Changes when the kernel's file, or code beside it, is edited or built again."""
        path = self.path or _module_file(self.module or "")
        marks = []
        for file in sorted((path.parent if path else Path.cwd()).glob("*.*")):
            with suppress(OSError):
                if file.suffix in _CODE:
                    marks.append((file.name, _checksum(file, file.stat().st_mtime_ns)))
        return repr((path, marks))


@lru_cache(maxsize=4096)
def _checksum(file: Path, modified: int) -> int:
    """Its time would not do: a kernel may write or build the same file again whenever it is loaded."""
    return zlib.crc32(file.read_bytes())


def _own_text(kernel: Callable[..., Any], name: str) -> str:
    """A function's source, after the imports, constants and functions that it names."""
    try:
        return "\n".join([*_definitions(kernel, set()), f"kernel = {name}\n"])
    except (OSError, TypeError):
        return f"kernel = ...  # define {name!r} here: its source could not be found\n"


def _definitions(function: Any, seen: set[str]) -> Iterator[str]:
    if not inspect.isfunction(function) or not function.__name__.isidentifier():
        raise TypeError
    source = textwrap.dedent(inspect.getsource(function))
    seen.add(function.__name__)
    known = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    for name in dict.fromkeys(re.findall(r"(?<![\w.])[^\W\d]\w*", source)):
        if name in known and name not in seen:
            seen.add(name)
            value = known[name]
            home = getattr(value, "__module__", None)
            if inspect.ismodule(value):
                yield f"import {value.__name__} as {name}"
            elif isinstance(value, int | float | str | tuple):
                yield f"{name} = {value!r}"
            elif inspect.isfunction(value) and home == function.__module__:
                yield from _definitions(value, seen)
            elif home and hasattr(value, "__name__"):
                yield f"from {home} import {value.__name__} as {name}"
    yield f"\n\n{source}\n"


def _module_file(module: str) -> Path | None:
    """Found without importing it."""
    parts = module.split(".")
    for folder in ("", *sys.path):
        for file in (
            Path(folder, *parts[:-1], f"{parts[-1]}.py"),
            Path(folder, *parts, "__init__.py"),
        ):
            if file.is_file():
                return file.resolve()
    return None


def _pickled(kernel: Callable[..., Any], module_name: str) -> bytes:
    """By value, as the function is now: its file may have changed, or not be importable."""
    import cloudpickle

    module = sys.modules.get(module_name)
    if module is not None and "site-packages" not in (getattr(module, "__file__", None) or ""):
        cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(kernel))
        except Exception:
            # It uses what cannot be pickled, such as a compiled library. The worker imports it.
            pass
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    return bytes(cloudpickle.dumps(kernel))
