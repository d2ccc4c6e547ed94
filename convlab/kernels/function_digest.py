"""Hashes a live function and all that it refers to, with the same result in every process.

A pickle would not do: it holds addresses, random ids, line numbers and the order of sets.
"""

import ctypes
import dis
import hashlib
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from convlab.kernels.code_files import is_library

_UNSTABLE_CLASS_ATTRIBUTES = frozenset(
    ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "__annotations_cache__")
)


@dataclass(frozen=True)
class FunctionDigest:
    value: str
    folder: Path
    """The folder of the function's file, or the current one if it has no file."""
    script: Path | None
    """The file of the running script."""
    files: tuple[Path, ...]
    """The user's modules and libraries that the function refers to."""
    names: tuple[str, ...]
    """The modules and strings that its code names."""


def digest_function(function: Callable[..., Any]) -> FunctionDigest:
    """Returns the digest of any callable: a function, a partial, a method or an object."""
    hasher = _Hasher()
    try:
        value = hasher.digest(function).hex()
    except RecursionError:
        # What cannot be told apart is taken to have changed.
        value = secrets.token_hex()
    script = _file_of(sys.modules.get("__main__"))
    script = script if script and not is_library(script) else None
    first = next(iter(hasher.definitions), None)
    files = tuple(file for file in (*hasher.definitions, *hasher.files) if file and file != script)
    folder = first.parent if first else Path.cwd()
    return FunctionDigest(value, folder, script, files, tuple(hasher.names))


def _file_of(module: ModuleType | None) -> Path | None:
    file = vars(module).get("__file__") if module else None
    return Path(file).resolve() if isinstance(file, str) and Path(file).exists() else None


def _is_user_module(module: str | None) -> bool:
    """Returns whether the user wrote a module. A script and a notebook count."""
    file = _file_of(sys.modules.get(module or ""))
    if file and module != "__main__":
        return not is_library(file)
    return module not in sys.builtin_module_names


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


class _Hasher:
    def __init__(self) -> None:
        self.definitions: dict[Path | None, None] = {}
        """The files that define the user's functions and classes, the kernel's own first."""
        self.files: dict[Path, None] = {}
        self.names: dict[str, None] = {}
        # Each value is kept, so that no other takes over its id.
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        """Hashes a value, and collects in `names` the strings that may name a file or a module."""
        if value is None or type(value) in (bool, int, float, complex, str):
            if isinstance(value, str) and ("/" in value or "." in value):
                self.names[value] = None
            return hashlib.sha256(ascii(value).encode()).digest()
        if isinstance(value, bytes):
            return hashlib.sha256(value).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"a cycle"
            if isinstance(value, set | frozenset):
                parts = sorted(map(self.digest, value))
            else:
                parts = list(map(self.digest, self._parts(value)))
            kind = type(value).__qualname__.encode()
            self._seen[id(value)] = value, hashlib.sha256(b"".join([kind, *parts])).digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        """Returns the values that together say what this one is."""
        torch = sys.modules.get("torch")
        if type(value) in (tuple, list):
            return list(value)
        if type(value) is dict:
            # A class's annotations are a function, which holds the class's own namespace.
            return [item for item in value.items() if item[0] not in _UNSTABLE_CLASS_ATTRIBUTES]
        if isinstance(value, ModuleType):
            return self._module_parts(value)
        if isinstance(value, CodeType):
            names = (value.co_names, value.co_varnames, value.co_freevars)
            return [value.co_code, value.co_exceptiontable, value.co_consts, *names]
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, CellType):
            with suppress(ValueError):
                return [value.cell_contents]
            return []
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, ctypes.CDLL | Path):
            path = str(value if isinstance(value, Path) else value._name)
            self.names[path] = None
            return [path]
        # Whatever an object's own methods raise, its type and attributes still say much of it.
        try:
            if torch and isinstance(value, torch.Tensor):
                content = value.detach().cpu().contiguous().flatten().view(torch.uint8)
                return [str(value.dtype), tuple(value.shape), content.numpy().tobytes()]
            reduced = value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return [reduced, getattr(value, "__wrapped__", None)]
            return [list(part) if isinstance(part, Iterator) else part for part in reduced]
        except RecursionError:
            raise
        except Exception:
            if isinstance(value, Mapping):
                return [type(value), dict(value)]
            return [type(value), getattr(value, "__dict__", None)]

    def _module_parts(self, module: ModuleType) -> list[Any]:
        if (file := _file_of(module)) and not is_library(file):
            self.files[file] = None
        self.names[module.__name__] = None
        return [module.__name__]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        # A library's decorator holds the user's function in its closure.
        cells = list(function.__closure__ or ())
        module = function.__globals__.get("__name__")
        if not _is_user_module(module):
            self.names[str(module)] = None
            return [module, function.__qualname__, cells]
        self.definitions[_file_of(sys.modules.get(module or ""))] = None
        used = {}
        for code in _code_objects(function.__code__):
            self.names |= {text: None for text in code.co_consts if isinstance(text, str)}
            for step in dis.get_instructions(code):
                if step.opname == "IMPORT_NAME":
                    self.names[imported := step.argval] = None
                elif step.opname == "IMPORT_FROM":
                    self.names[f"{imported}.{step.argval}"] = None
                elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    used[step.argval] = function.__globals__.get(step.argval)
        defaults = (function.__defaults__, function.__kwdefaults__)
        return [function.__code__, *defaults, cells, used, vars(function)]

    def _class_parts(self, kind: type) -> list[Any]:
        if not _is_user_module(kind.__module__):
            self.names[kind.__module__] = None
            return [kind.__module__, kind.__qualname__]
        self.definitions[_file_of(sys.modules.get(kind.__module__))] = None
        return [kind.__qualname__, kind.__bases__, dict(vars(kind))]
