"""Reads and judges the tensors of an uploaded .npz file."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import inf
from typing import Any

import numpy as np

from convlab.judge.compare import (
    checked_settings,
    dtype_of,
    is_quantized,
    judge_user_tensors,
    quantized_types,
)
from convlab.judge.evidence import Run
from convlab.judge.verdict import Judgement
from convlab.problem.quantization import GIVEN
from convlab.problem.row import Row
from convlab.problem.settings import Settings
from convlab.problem.tensors import OPERANDS
from convlab.sweeps.case_edits import Values, edited, is_possible
from convlab.text.errors import ConvlabError, shown
from convlab.text.units import size_text
from convlab.views.uploads import Upload

MOST_BYTES = 500_000_000
_MOST_FITS = 4
_RESULTS = ("out", "output", "got", "result", "y", "dx", "dw", "db")
_INPUTS = {name: name for name in OPERANDS} | {"input": "x", "w": "weight"}


def read_arrays(data: bytes) -> dict[str, Any]:
    """Returns an .npz file's arrays by the names of the operands, `out` and `indices`."""
    names = _INPUTS | dict.fromkeys(_RESULTS, "out") | {name: name for name in ("indices", *GIVEN)}
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ConvlabError(f"the arrays take more than {size_text(MOST_BYTES)}, the limit")
        with np.load(io.BytesIO(data)) as archive:
            for name in archive.files:
                if names.get(name.lower(), "out") in arrays or name.lower() not in names:
                    advice = f"name its arrays {', '.join(OPERANDS)}, out and indices, each once"
                    advice += f". An integer result also takes {', '.join(GIVEN)}"
                    raise ConvlabError(f"the file holds {shown(name)}: {advice}")
                arrays[names[name.lower()]] = archive[name]
    except ConvlabError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, MemoryError):
        message = "the file is not an .npz of plain arrays, as numpy.savez writes"
        raise ConvlabError(message) from None
    if "out" not in arrays:
        raise ConvlabError("the file holds no result: save it under the name out")
    return arrays


def judge_upload(row: Row, file: Upload) -> tuple[Judgement, Settings, Run | None]:
    """Returns the verdict, the settings that it is about, and the run if it has the right form."""
    arrays = read_arrays(file.data)
    values, indices = arrays.pop("out"), arrays.pop("indices", None)
    quant, own = {name: arrays.pop(name) for name in GIVEN if name in arrays}, row.settings
    try:
        # NumPy holds bfloat16 and TF32 as float32, so there the case's dtype decides.
        is_widened = own.dtype in ("bfloat16", "tf32") and values.dtype == np.float32
        is_declared = is_widened or (own.out_dtype != "auto" and not own.is_quantized)
        types = {"dtype": own.dtype if is_declared else dtype_of(values)}
        types |= (
            {} if own.is_quantized else {"accumulate": own.accumulate, "out_dtype": own.out_dtype}
        )
        if is_quantized(row.case, tensors := arrays | {"got": values}, quant, None):
            types = quantized_types(tensors, quant, {}) | {"requantize": own.requantize}
        settings = replace(checked_settings(direction=own.direction, **types), backend=file.name)
        if _has_memory_order(row, arrays):
            settings = replace(settings, layout=own.layout, weight_layout=own.weight_layout)
        judgement, run = judge_user_tensors(row.case, settings, (values, indices), arrays, quant)
    except ConvlabError as error:
        raise ConvlabError(f"{shown(file.name)} does not fit this case: {error}") from None
    return judgement, settings, run


def _has_memory_order(row: Row, arrays: dict[str, Any]) -> bool:
    """Says whether the arrays' axes are in the order of the row's layouts, and not in convlab's."""
    shapes = row.case.tensor_shapes(row.settings.direction)
    return any(array.shape != shapes[name] for name, array in arrays.items() if name in shapes)


def _fields_of(row: Row, arrays: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields and the direction that follow from the shapes of uploaded arrays."""
    shapes = {name: array.shape for name, array in arrays.items()}
    operator, fields = row.case.operator, dict[str, Any]()
    if len(x := shapes.get("x", ())) > 2 and operator.windows != "tiled":
        fields |= {"batch": x[0], "channels": x[1], "size": x[2:]}
        if operator.has_weight and len(weight := shapes.get("weight", ())) == len(x) and weight[1]:
            fields["kernel"] = weight[2:]
            if operator.windows == "transposed":
                fields["out_channels"] = weight[1] * row.case.groups
            else:
                fields |= {"out_channels": weight[0], "groups": x[1] // weight[1] or 1}
        if operator.windows == "adaptive":
            fields["out_size"] = shapes.get("dy", shapes["out"])[2:] or None
    flags = {"bias": "bias", "channel_scale": "scale", "residual": "residual", "indices": "indices"}
    fields |= {flag: name in shapes for flag, name in flags.items() if flag in operator.fields}
    if "dy" not in shapes:
        fields["direction"] = "forward"
    elif len(shapes["out"]) == 1 and operator.bias_gradient:
        fields |= {"direction": "backward_bias", "bias": True}
    elif row.settings.direction == "forward":
        is_weight = shapes["out"] == shapes.get("weight") and operator.has_weight
        fields["direction"] = "backward_weight" if is_weight else "backward_data"
    return fields


def _windows(values: Values) -> Iterator[Values]:
    """Yields the case as it is, and then with other strides, paddings and dilations, plainest first."""
    yield values
    for dilation, stride, padding in product((1, 2, 3), (1, 2, 3, 4), (0, 1, 2, 3, "same")):
        yield edited(values, stride=stride, padding=padding, dilation=dilation)


def fitted_case(values: Values, file: Upload) -> Values:
    """Returns a case's values, changed to give the shapes of a file's arrays.

    A file does not hold its stride, padding and dilation. Of those that give its output's shape, the
    one under which most elements are right is taken.
    """
    arrays = read_arrays(file.data)
    values = edited(values, **_fields_of(Row.of(values), arrays))
    output = arrays.get("dy", arrays["out"]).shape
    rows = {Row.of(one): one for one in _windows(values) if is_possible(one)}
    fitting = [row for row in rows if row.case.output_shape == output][:_MOST_FITS]

    def wrong_elements(row: Row) -> float:
        with suppress(ConvlabError):
            run = judge_upload(row, file)[2]
            return run.stats.over if run else inf
        return inf

    return rows[min(fitting, key=wrong_elements)] if fitting else values
