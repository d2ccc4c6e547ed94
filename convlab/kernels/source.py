"""Describes a user's kernel for a worker. Only a flag or a Python call makes a `Source`."""

import hashlib
import inspect
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convlab.kernels.c.compiler import VARIABLES, is_native, paths_in_flags
from convlab.kernels.code_files import checksum, code_files, module_files
from convlab.kernels.function_digest import FunctionDigest, digest_function
from convlab.text.errors import ConvlabError, shown

COMMAND_PREFIX = "exec:"
KERNELS_VARIABLE = "CONVLAB_KERNELS"
"""The variable in which `convlab app --kernel` passes a JSON list to the app."""


@dataclass(frozen=True)
class Source:
    name: str
    """The `backend` of its rows."""
    function: str
    path: Path | None = None
    module: str | None = None
    pickled: bytes | None = None
    text: str | None = None
    """Lines that define `kernel` in a reproducer, if it cannot be imported."""
    digest: FunctionDigest | None = field(default=None, compare=False)
    """The state of a Python function at the time when it was given."""
    command: str | None = None
    """The command that starts a program with the `main` of convlab.h."""

    @classmethod
    def named(cls, name: str) -> "Source":
        """Parses FILE:FUNCTION, MODULE:FUNCTION or exec:COMMAND."""
        if name.startswith(COMMAND_PREFIX):
            command = name.removeprefix(COMMAND_PREFIX)
            return cls(name, Path(_command_words(command)[0]).name, command=command)
        place, _, function = name.rpartition(":")
        if not place or not function.isidentifier():
            given = shown(name)
            kinds = "FILE.py:FUNCTION, FILE.c:FUNCTION, LIBRARY.so:FUNCTION, MODULE:FUNCTION or exec:COMMAND"
            raise ConvlabError(f"a kernel is {kinds}, not {given}")
        if not place.endswith(".py") and not is_native(place) and os.sep not in place:
            return cls(name, function, module=place)
        path = Path(place).expanduser().resolve()
        if not path.is_file():
            raise ConvlabError(f"there is no file {place}")
        return cls(name, function, path=path)

    @classmethod
    def of(cls, kernel: Callable[..., Any]) -> "Source":
        """Describes a function, which may be defined in a Jupyter cell or a test."""
        function = getattr(kernel, "__name__", type(kernel).__name__)
        module = getattr(kernel, "__module__", None) or "__main__"
        digest = digest_function(kernel)
        try:
            from convlab.kernels import pickling

            pickled = pickling.pickled(kernel, module, digest.names)
        except Exception as error:
            raise ConvlabError(
                f"{function} cannot be sent to a worker process ({error}): "
                "put it in a file and give FILE.py:FUNCTION"
            ) from None
        loaded = sys.modules.get(module)
        file = getattr(loaded, "__file__", None)
        # Running a script again to get at its function would repeat all else that it does.
        importable = file and module != "__main__" and getattr(loaded, function, None) is kernel
        path = Path(file) if file and importable and "." not in module else None
        text = None if importable else _source_text(kernel, function)
        return cls(f"{module}:{function}", function, path, module, pickled, text, digest)

    @property
    def program(self) -> tuple[str, ...] | None:
        """The arguments of `Program`, if this is a kernel in C."""
        if self.command:
            return (self.command,)
        return (str(self.path), self.function) if self.path and is_native(self.path.name) else None

    def defining_files(self) -> list[Path]:
        if self.command:
            return [p.resolve() for p in map(Path, _command_words(self.command)) if p.is_file()]
        if self.digest:
            return list(self.digest.files)
        return [self.path] if self.path else module_files(self.module or "")

    def files(self) -> list[Path]:
        """Returns the files that hold the kernel's code, as far as reading that code can tell."""
        roots = self.defining_files()
        if self.command:
            return roots
        if self.digest:
            # A script is not run again. What the function takes from it is in the digest.
            return code_files(roots, self.digest.folder, self.digest.names, self.digest.script)
        if self.path:
            named = paths_in_flags() if self.program else []
            in_folders = {file for one in named if one.is_dir() for file in code_files((), one)}
            roots += filter(Path.is_file, named)
            return sorted({*code_files(roots, self.path.parent), *in_folders})
        return code_files(roots, roots[-1].parent if roots else Path.cwd(), [self.module or ""])

    def files_hash(self) -> str:
        """Returns text that changes when one of the kernel's files is edited or built again."""
        return _hashed([(file.name, checksum(file)) for file in self.files()])

    def fingerprint(self) -> str:
        """Returns text that identifies the kernel's code, and is the same in every process."""
        facts = [self.files_hash(), self.digest and self.digest.value]
        if self.program:
            facts += map(os.environ.get, VARIABLES)
        return _hashed(facts)


def _command_words(command: str) -> list[str]:
    try:
        if words := shlex.split(command):
            return words
    except ValueError as error:
        raise ConvlabError(
            f"the command {shown(command)} cannot be split into words: {error}"
        ) from None
    raise ConvlabError("exec: needs a command, as in exec:./mine")


def _hashed(facts: list[Any]) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _source_text(kernel: Callable[..., Any], name: str) -> str:
    """Returns a function's source, after the imports, constants and functions that it names."""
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
            module = getattr(value, "__module__", None)
            if inspect.ismodule(value):
                yield f"import {value.__name__} as {name}"
            elif isinstance(value, int | float | str | tuple) or _is_empty_cache(value):
                yield f"{name} = {value!r}"
            elif inspect.isfunction(value) and module == function.__module__:
                yield from _definitions(value, seen)
            elif module and hasattr(value, "__name__"):
                yield f"from {module} import {value.__name__} as {name}"
    yield f"\n\n{source}\n"


def _is_empty_cache(value: object) -> bool:
    return type(value) in (dict, list) and not value
