"""Draws heatmaps of uploaded tensors. They are not in the URL, so this is not a registered view."""

import io
import zipfile
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from convlab.judge.compare import dtype_of, judge_user_tensors
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError, shown
from convlab.text.units import size_text
from convlab.views.catalog.errors import ErrorParams, draw_errors, verdict_line
from convlab.views.heatmap_data import error_planes
from convlab.views.markup import Html, joined

MOST_BYTES = 500_000_000
_RESULTS = ("out", "output", "got", "result", "y", "dx", "dw")
_INPUTS = {"x": "x", "input": "x", "weight": "weight", "w": "weight", "bias": "bias", "dy": "dy"}


def read_arrays(data: bytes) -> dict[str, Any]:
    """Returns an .npz file's arrays as `x`, `weight`, `bias`, `dy`, `out` and `indices`."""
    names = _INPUTS | dict.fromkeys(_RESULTS, "out") | {"indices": "indices"}
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ConvlabError(f"the arrays take more than {size_text(MOST_BYTES)}, the limit")
        with np.load(io.BytesIO(data)) as archive:
            for name in archive.files:
                if names.get(name.lower(), "out") in arrays or name.lower() not in names:
                    advice = "name its arrays x, weight, bias, dy, out and indices, each once"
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


def draw_uploaded(row: Row, params: ErrorParams, arrays: dict[str, Any]) -> Html:
    arrays = dict(arrays)
    values, indices = arrays.pop("out"), arrays.pop("indices", None)
    # NumPy holds bfloat16 and TF32 as float32, so there the case's dtype decides.
    is_widened = row.settings.dtype in ("bfloat16", "tf32") and values.dtype == np.float32
    dtype = row.settings.dtype if is_widened else dtype_of(values, None)
    got = values if indices is None else (values, indices)
    judgement, run = judge_user_tensors(row.case, got, arrays, row.settings.direction, dtype)
    if run is None:
        return Html(verdict_line(judgement))
    row = replace(row, settings=replace(row.settings, dtype=dtype))
    picture = draw_errors(row, params, error_planes(run, judgement, params.measure, params.at))
    return replace(picture, body=joined([verdict_line(judgement), picture.body]))
