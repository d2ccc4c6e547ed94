"""Turns whatever a user gave as a SWEEP into a `Sweep`. The content decides the format."""

import gc
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from convlab.formats import (
    benchdnn,
    cudnn_error,
    hlo,
    miopen,
    onnx_model,
    tflite_model,
    verbose,
    workbook,
)
from convlab.formats import rows as files
from convlab.formats.imports import Import, Rows, Unread
from convlab.porting import printed_module
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import SETTINGS
from convlab.sweeps.links import is_link, read_link
from convlab.sweeps.presets import presets
from convlab.sweeps.statements import normalize_newlines
from convlab.sweeps.sweep import Sweep
from convlab.text.encodings import encoding_of
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import listed, typed, whole

MOST_FILE_BYTES = 2_000_000_000

SweepLike = str | os.PathLike[str] | Case | Row | Iterable[Case | Row | Mapping[str, Any]]
SymbolicSizes = Mapping[str, int] | str | None
"""The sizes that an ONNX model or a printed module leaves open, as a dict or as `height=224,width=224`."""


def _imported(found: Import) -> Sweep:
    return Sweep(given=found.rows(), notes=found.notes(), unread=found.unread)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses garbage collection, which takes a quarter of the time of reading a long log."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def _from_source(text: str, path: Path | None = None, sizes: SymbolicSizes = None) -> Sweep:
    sweep = Sweep(text)
    if sweep.is_rows or _is_sweep_text(text):
        return sweep
    for module in (miopen, verbose, cudnn_error, hlo):
        if module.is_format(text):
            with _collector_paused():
                module.read(text, found := Import(module.NAME))
                return _imported(found)
    if printed_module.is_format(text):
        printed_module.read(text, found := Import(printed_module.NAME, "layer"), _sizes(sizes))
        return _imported(found)
    if benchdnn.is_format(text):
        return _from_benchdnn(text, path)
    return sweep


def _from_benchdnn(text: str, path: Path | None) -> Sweep:
    included = []

    def include(file: Path) -> str:
        included.append(file)
        return read_text(file)

    benchdnn.read(text, found := Import(benchdnn.NAME), path, include)
    return replace(_imported(found), paths=tuple(included))


def _is_sweep_text(text: str) -> bool:
    """Returns whether the text sets `op`. If so it is not a log, whatever its labels may quote."""
    return bool(re.search(r"(?im)^(?:[^#\n]*[;,])?[ \t]*op[ \t]*(?:=|,[\w ,]*=)", text[:20_000]))


def from_text(text: str, path: Path | None = None, sizes: SymbolicSizes = None) -> Sweep:
    """Parses text or a link. Without `path` it reads no file, so it is safe for the app."""
    text = normalize_newlines(text)
    if text.startswith("```"):
        # A block copied from Markdown keeps its line numbers.
        text = re.sub(r"(?m)^```\w*$", "", text)
    return from_params(read_link(text).params) if is_link(text) else _from_source(text, path, sizes)


def from_params(params: Mapping[str, str]) -> Sweep:
    if "sweep" not in params:
        raise ConvlabError("the link holds no sweep: it may be cut short")
    flags = {name: params[name] for name in SETTINGS if params.get(name)}
    return _from_source(normalize_newlines(params["sweep"])).with_settings(flags)


def from_bytes(
    data: bytes, name: str, sizes: SymbolicSizes = None, path: Path | None = None
) -> Sweep:
    if tflite_model.is_format(data):
        tflite_model.read(data, found := Import(tflite_model.NAME, "operator"))
        return _imported(found)
    if onnx_model.is_format(data):
        onnx_model.read(data, found := Import(onnx_model.NAME, "node"), _sizes(sizes))
        return _imported(found)
    if workbook.is_format(data):
        text, notes = workbook.read(data, name)
        return Sweep(normalize_newlines(text), notes=notes)
    return from_text(decoded(data, name), path, sizes)


def _sizes(sizes: SymbolicSizes) -> dict[str, int]:
    if isinstance(sizes, str):
        pairs = (word.rpartition("=") for word in listed(re.sub(r"\s*=\s*", "=", sizes)))
        return {name: whole(f"the size {name}".strip(), typed(value)) for name, _, value in pairs}
    return {name: whole(f"the size {name}", value) for name, value in (sizes or {}).items()}


def decoded(data: bytes, name: str) -> str:
    return normalize_newlines(data.decode(encoding_of(data, name)))


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise ConvlabError(f"{path} is larger than {MOST_FILE_BYTES:,} bytes, the limit")
        return path.read_bytes()
    except OSError as error:
        raise ConvlabError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    return decoded(read_bytes(path), str(path))


def resolve(sweep: SweepLike, sizes: SymbolicSizes = None) -> Sweep:
    """Reads a SWEEP from the command line or Python, which may be a path."""
    if isinstance(sweep, str) and (sweep in presets() or not os.path.exists(sweep)):
        return from_text(sweep, sizes=sizes)
    if isinstance(sweep, str | os.PathLike):
        path = Path(sweep).absolute()
        read = from_bytes(read_bytes(Path(sweep)), str(sweep), sizes, path)
        return replace(read, paths=(path, *read.paths))
    if isinstance(sweep, Case | Row):
        return Sweep((Row(sweep) if isinstance(sweep, Case) else sweep).text)
    if hasattr(sweep, "SerializeToString"):
        return from_bytes(sweep.SerializeToString(), "the model", sizes)
    if not isinstance(sweep, Iterable):
        raise ConvlabError(f"{shown(sweep)} is no sweep: give text, a path, a Case or a list")
    rows = tuple(map(_row, [sweep] if isinstance(sweep, Mapping) else sweep))
    return Sweep(given=rows, unread=sweep.unread if isinstance(sweep, Rows) else Unread())


def _row(item: Any) -> Row:
    if isinstance(item, Mapping):
        return Row.of(files.named_values(files.flat(item).items()))
    if not isinstance(item, Case | Row):
        raise ConvlabError(f"{shown(item)} is not a Case, a row or a dict of fields")
    return Row(item) if isinstance(item, Case) else item
