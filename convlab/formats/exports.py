"""The formats that a row can be written in."""

from collections.abc import Callable

from convlab.formats import benchdnn, keras, miopen, onnx_code, pytorch
from convlab.problem.row import Row


def _in_floating_point(write: Callable[[Row], str]) -> Callable[[Row], str]:
    """Has code that knows no scales or zero points say so above a quantized row."""
    note = "# This is the layer in floating point, without its scales and zero points.\n"
    return lambda row: (note if row.settings.is_quantized else "") + write(row)


EXPORTS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "pytorch": ("PyTorch", _in_floating_point(lambda row: pytorch.write(row.case))),
    "keras": ("Keras", _in_floating_point(keras.write)),
    "onnx": ("ONNX", onnx_code.write),
    "miopen": ("MIOpenDriver", miopen.write),
    "benchdnn": ("benchdnn", benchdnn.write),
}
"""Each format's title and writer. A writer raises `ExportError` for a row it cannot express."""
