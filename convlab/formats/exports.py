"""The formats that a row can be written in."""

from collections.abc import Callable

from convlab.formats import benchdnn, keras, miopen, onnx_code, pytorch
from convlab.problem.row import Row

EXPORTS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "pytorch": ("PyTorch", lambda row: pytorch.write(row.case)),
    "keras": ("Keras", keras.write),
    "onnx": ("ONNX", onnx_code.write),
    "miopen": ("MIOpenDriver", miopen.write),
    "benchdnn": ("benchdnn", benchdnn.write),
}
"""Each format's title and writer. A writer raises `ExportError` for a row it cannot express."""
