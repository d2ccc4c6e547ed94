"""`Subject`: a model, its input and how it is narrowed, as a command, a page or a call gives them."""

import io
import os
import tempfile
import zipfile
import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from convlab.backends import check_backend
from convlab.kernels.source import Source
from convlab.networks.network import Network
from convlab.networks.spool import Spool
from convlab.problem.settings import checked_setting, names_code
from convlab.sweeps.sources import read_bytes
from convlab.text.errors import ConvlabError
from convlab.text.units import size_text

MODEL_VARIABLE = "CONVLAB_MODEL"
"""Hands the flags `--model`, `--input` and `--against` of `convlab app` to the server, as JSON."""
MOST_INPUT_BYTES = 500_000_000


def read_input(data: bytes, name: str) -> np.ndarray | dict[str, np.ndarray]:
    """Returns the array of an .npy file, or those of an .npz file by name."""
    try:
        if not isinstance(found := np.load(io.BytesIO(data)), np.lib.npyio.NpzFile):
            return found
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(member.file_size for member in members) > MOST_INPUT_BYTES:
            raise ConvlabError(
                f"the arrays of {name} take more than {size_text(MOST_INPUT_BYTES)}, the limit"
            )
        return {key: np.asarray(found[key]) for key in found.files}
    except ConvlabError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, MemoryError):
        raise ConvlabError(
            f"{name} is not an .npy or .npz file of plain arrays, as numpy.save writes"
        ) from None


def read_inputs(paths: Iterable[str | Path]) -> tuple[Any, ...]:
    return tuple(read_input(read_bytes(Path(path)), str(path)) for path in paths)


def model_source(name: str) -> Source | Path:
    """Parses FILE.onnx, FILE.py:FUNCTION or MODULE:FUNCTION."""
    if Path(name).is_file() or not name.rpartition(":")[2].isidentifier() or not names_code(name):
        if name.endswith(".py"):
            raise ConvlabError(f"name the function that returns the model, as in {name}:model")
        return Path(name).absolute()
    return Source.named(name)


def backend_of(backend: Any) -> Source | str | None:
    if backend is None or isinstance(backend, Source):
        return backend
    if callable(backend) or names_code(str(backend)):
        return Source.of(backend) if callable(backend) else Source.named(str(backend).strip())
    check_backend(name := checked_setting("backend", backend), ())
    return name


@dataclass(frozen=True)
class Subject:
    model: Any
    """A torch module or the `Source` of a function that returns one; or an ONNX model, its path or its bytes."""
    inputs: tuple[Any, ...] = ()
    dtype: Any = None
    device: Any = None
    backend: Any = None
    against: Any = None

    @property
    def is_onnx(self) -> bool:
        model = self._located
        return isinstance(model, Path | bytes) or hasattr(model, "SerializeToString")

    @property
    def _located(self) -> Any:
        is_name = isinstance(self.model, str | os.PathLike)
        return model_source(os.fspath(self.model)) if is_name else self.model

    def files_hash(self) -> Hashable:
        """Changes when the model's code or file does."""
        if isinstance(model := self._located, Source):
            return model.files_hash()
        return model.stat().st_mtime_ns if isinstance(model, Path) and model.exists() else None

    @contextmanager
    def opened(self) -> Iterator[Network]:
        dtype, device = (
            None if (value := getattr(self, name)) is None else checked_setting(name, value)
            for name in ("dtype", "device")
        )
        with tempfile.TemporaryDirectory(
            prefix="convlab-audit-", ignore_cleanup_errors=True
        ) as name:
            open_model = self._onnx if self.is_onnx else self._torch
            yield open_model(self._located, dtype, device, Path(name))

    def _onnx(self, model: Any, dtype: str | None, device: str | None, folder: Path) -> Network:
        if self.backend not in (None, "onnxruntime") or device not in (None, "auto", "cpu"):
            raise ConvlabError(
                "an ONNX model runs on ONNX Runtime on the CPU, so leave out the backend and the device"
            )
        if not (find_spec("onnx") and find_spec("onnxruntime")):
            raise ConvlabError("this is an ONNX model: install convlab's onnx extra to audit it")
        from convlab.networks.onnx_files import opened
        from convlab.networks.onnx_network import OnnxNetwork

        graph, original = opened(model), None if self.against is None else opened(self.against)
        return OnnxNetwork(graph, original, self.inputs, dtype, Spool(folder), folder)

    def _torch(self, model: Any, dtype: str | None, device: str | None, folder: Path) -> Network:
        from convlab.networks.torch_model import module_and_inputs
        from convlab.networks.torch_network import TorchNetwork

        if self.against is not None:
            raise ConvlabError(
                "--against goes with an ONNX model. A torch module is compared with itself in high precision"
            )
        module, inputs = module_and_inputs(model, self.inputs)
        return TorchNetwork(module, inputs, dtype, device, backend_of(self.backend), Spool(folder))
