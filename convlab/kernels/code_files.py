"""Finds the files of a kernel's code, by reading that code and never running it."""

import ast
import hashlib
import os
import re
import sys
import sysconfig
import time
import warnings
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path

_C_SUFFIXES = "c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|hip|cl|metal"
_C_SOURCE = re.compile(rf".*\.({_C_SUFFIXES})")
_CODE = re.compile(rf".*\.(py|pyx|{_C_SUFFIXES}|ptx|cubin|hsaco|so(\.[0-9.]+)?|dylib|dll|pyd)")
_INCLUDE = re.compile(rb'#\s*include\s*["<]([^">\n]+)')
_VERSIONED = frozenset({"convlab", "numpy", "torch", *sys.stdlib_module_names})
"""The packages whose code is identified by a version, not by its files."""
_SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_TOOL_FOLDERS = _SITE_FOLDERS | {"__pycache__", "node_modules"}
_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
# These limits bound the search for code that nothing names. Files that are named are always found.
_MOST_FOLDERS = 300
_MOST_FILES = 2000
_MOST_HASHED_BYTES = 200_000_000
# A file's times may be this coarse, so they cannot tell two edits apart that are closer together.
_CLOCK_STEP_NS = 2_000_000_000


def is_library(file: Path) -> bool:
    """Returns whether a file belongs to Python, to convlab or to an installed package."""
    installed = not _SITE_FOLDERS.isdisjoint(file.parts)
    return installed or any(map(file.is_relative_to, _LIBRARY_FOLDERS))


def module_files(module: str) -> list[Path]:
    """Returns the files that importing a module runs, the module's own last."""
    return _Search(Path.cwd()).resolve(module, [])


def code_files(
    start: Iterable[Path], folder: Path, names: Collection[str] = (), script: Path | None = None
) -> list[Path]:
    """Returns the `start` files, the code that they name, and the code in and under `folder`.

    `names` are further modules and paths to look for, as if a file in `folder` had named them.
    A `script` counts only if some code names it.
    """
    search = _Search(folder)
    search.add_named(folder, names, names)
    for file in start:
        search.add(file, follow=True)
    search.follow_all()
    named = set(search.found)
    search.add_unnamed()
    return sorted(named | (search.found - {script}))


def checksum(file: Path) -> str:
    """Returns a hash of a file's content. A kernel may build the same file anew at each load."""
    try:
        key = _cache_key(file)
        if key[0] > _MOST_HASHED_BYTES:
            return repr(key[:2])
        return _checksum(file, key)
    except OSError:
        return "unreadable"


def _cache_key(file: Path) -> tuple[int, ...]:
    """Returns a key for caching what was read from a file. That of a fresh file never repeats."""
    status, now = file.stat(), time.time_ns()
    fresh = abs(now - max(status.st_mtime_ns, status.st_ctime_ns)) < _CLOCK_STEP_NS
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, now if fresh else 0


@lru_cache(maxsize=4 * _MOST_FILES)
def _checksum(file: Path, key: tuple[int, ...]) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@lru_cache(maxsize=_MOST_FILES)
def _references(file: Path, key: tuple[int, ...]) -> tuple[list[str], list[str]]:
    """Returns the modules that a source file imports, and its strings, which may be paths."""
    if _C_SOURCE.fullmatch(file.name):
        return [], list(map(os.fsdecode, _INCLUDE.findall(file.read_bytes())))
    if file.suffix != ".py" and _CODE.fullmatch(file.name):
        return [], []
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(file.read_bytes())
    modules, strings = [], []
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                modules += [alias.name for alias in names]
            case ast.ImportFrom(module=module, names=names, level=level):
                start = "." * level + (f"{module}." if module else "")
                modules += [start + alias.name for alias in names]
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__")
                | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module)), *_],
            ):
                modules.append(module)
            case ast.Constant(value=str(text)):
                strings.append(text)
    return modules, strings


class _Search:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.found: set[Path] = set()
        self._followed: set[Path] = set()
        self._pending: deque[Path] = deque()
        self._named_folders: dict[Path, None] = {}
        """The folders that the code names. It may have put them on `sys.path`."""
        self._trees: set[Path] = set()
        """The folders all of whose code counts: imported packages, and the kernel's subfolders."""
        self._listings: dict[Path, frozenset[str]] = {}

    def add(self, file: Path, follow: bool) -> None:
        self.found.add(file)
        if follow and file not in self._followed:
            self._followed.add(file)
            self._pending.append(file)

    def follow_all(self) -> None:
        """Adds what the files found so far name, and what that names in turn."""
        while self._pending:
            file = self._pending.popleft()
            # A file that cannot be parsed cannot be run either, and its own checksum counts.
            with suppress(OSError, SyntaxError, ValueError, RecursionError):
                self.add_named(file.parent, *_references(file, _cache_key(file)))

    def add_named(self, folder: Path, modules: Iterable[str], strings: Iterable[str]) -> None:
        """Adds the code that a file in `folder` imports, or names by a path."""
        nearby = [folder, *folder.parents[:2], self.folder, Path.cwd()]
        paths = [text for text in dict.fromkeys(strings) if re.fullmatch(r"[^\n\0]{1,300}", text)]
        # A path may be built from several strings, as in here / "build" / "lib" / "conv.so".
        named = -1
        while named < len(self._named_folders):
            named = len(self._named_folders)
            for text in paths:
                self._add_path(text, [*nearby, *self._named_folders])
        for module in dict.fromkeys(modules):
            if level := len(module) - len(module.lstrip(".")):
                package = [folder, *folder.parents][:level][-1]
                files = list(self._module_in(package, module[level:].split(".")))
            else:
                files = self.resolve(module, nearby)
            for file in files:
                self._add_module(file)

    def resolve(self, module: str, nearby: list[Path]) -> list[Path]:
        """Returns a module's files from every folder that it could be imported from."""
        parts = module.split(".")
        if not parts[0].isidentifier():
            return []
        roots = [self.folder]
        if parts[0] not in _VERSIONED:
            roots += [*nearby, *self._named_folders, *(Path(path).absolute() for path in sys.path)]
        files = [file for root in dict.fromkeys(roots) for file in self._module_in(root, parts)]
        if not files and parts[0] not in _VERSIONED:
            # An editable install may be found by an import hook alone.
            with suppress(ImportError, ValueError):
                if (spec := find_spec(parts[0])) and spec.has_location and spec.origin:
                    files = [origin := Path(spec.origin)]
                    if spec.submodule_search_locations:
                        files += self._module_in(origin.parent, parts[1:])
        return [file for file in files if not file.is_relative_to(Path(__file__).parents[1])]

    def add_unnamed(self) -> None:
        """Adds the code beside the kernel, in its subpackages and in the trees, nearest first."""
        trees = [(tree, True) for tree in sorted(self._trees)]
        beside = [] if self.folder.name in _SITE_FOLDERS else [(self.folder, False)]
        pending = deque(beside + trees)
        seen: set[tuple[Path, bool]] = set()
        most = len(self.found) + _MOST_FILES
        while pending and len(seen) < _MOST_FOLDERS:
            folder, is_tree = entry = pending.popleft()
            if entry in seen:
                continue
            seen.add(entry)
            files, subfolders = _code_and_subfolders(folder)
            self.found.update(files[: max(most - len(self.found), 0)])
            pending += [
                (subfolder, True)
                for subfolder in subfolders
                if is_tree or os.path.exists(subfolder / "__init__.py")
            ]

    def _add_module(self, file: Path) -> None:
        is_local = file.is_relative_to(self.folder) and _SITE_FOLDERS.isdisjoint(
            (self.folder.name, *file.relative_to(self.folder).parts)
        )
        if is_local or not is_library(file):
            self.add(file.resolve(), follow=True)
            if file.name == "__init__.py":
                self._trees.add(file.parent.resolve())
            return
        self.add(file, follow=False)
        # The RECORD of an installed package holds a hash of each of its files.
        site = next((folder for folder in file.parents if folder.name in _SITE_FOLDERS), None)
        if site:
            start = file.relative_to(site).parts[0].partition(".")[0].lower() + "-"
            for name in self._listing(site):
                if name.lower().startswith(start) and name.endswith(".dist-info"):
                    self.add(site / name / "RECORD", follow=False)

    def _add_path(self, text: str, bases: list[Path]) -> None:
        text = os.path.expanduser(text)  # noqa: PTH111, as Path raises for an unknown user
        relative = text.lstrip("/")
        first = re.split(r"[/\\]", relative)[0]
        places = [base for base in bases if first in (".", "..") or first in self._listing(base)]
        paths = [base / relative for base in places] if relative.strip("./") else []
        for path in [*paths, Path(text)] if Path(text).is_absolute() else paths:
            if os.path.isdir(path):  # noqa: PTH112, as Path raises for a name that is too long
                self._named_folders[path.resolve()] = None
            elif _CODE.fullmatch(path.name) and os.path.exists(path):
                self.add(path.resolve(), follow=not is_library(path))
        if first.strip(".") and self.folder in places and _is_source_folder(self.folder / first):
            self._trees.add(self.folder / first)

    def _module_in(self, folder: Path, parts: list[str]) -> Iterator[Path]:
        for part in parts:
            names = self._listing(folder)
            yield from (folder / (part + end) for end in all_suffixes() if part + end in names)
            if part not in names:
                return
            folder /= part
            if "__init__.py" in self._listing(folder):
                yield folder / "__init__.py"

    def _listing(self, folder: Path) -> frozenset[str]:
        if folder not in self._listings:
            self._listings[folder] = frozenset()
            with suppress(OSError):
                self._listings[folder] = frozenset(os.listdir(folder))  # noqa: PTH208
        return self._listings[folder]


def _is_source_folder(folder: Path) -> bool:
    """Returns whether a folder is neither hidden, nor a cache, nor an environment."""
    if folder.name.startswith(".") or folder.name in _TOOL_FOLDERS:
        return False
    return not any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


def _code_and_subfolders(folder: Path) -> tuple[list[Path], list[Path]]:
    files, subfolders = [], []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir():
                    subfolders.append(folder / entry.name)
                elif _CODE.fullmatch(entry.name) and entry.name[0] != "." and entry.is_file():
                    files.append(folder / entry.name)
    return sorted(files), sorted(filter(_is_source_folder, subfolders))
