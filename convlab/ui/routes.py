"""Serves large arrays and result files over plain HTTP, where no rerun of a page can disturb them."""

import hashlib
import threading

import numpy as np
from cachetools import LRUCache
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from convlab.formats.rows import csv_text, json_line
from convlab.ui.resources import resources
from convlab.views.markup import array_bytes, inline
from convlab.views.sweep_table import SweepTable

_MOST_INLINE = 16_384
_arrays = LRUCache[str, memoryview](300_000_000, len)
_arrays_lock = threading.Lock()


def encode_array(array: np.ndarray) -> dict[str, str]:
    """Returns a small array itself, and a large one's URL. Equal arrays are loaded only once."""
    if array.size <= _MOST_INLINE:
        return inline(array)
    data = array_bytes(array)
    name = hashlib.sha256(data).hexdigest()[:32]
    with _arrays_lock:
        _arrays[name] = data
    return {"url": f"convlab-arrays/{name}"}


def results_url(table: SweepTable, suffix: str) -> str:
    return f"convlab-results/{table.token}/results.{suffix}"


def _gone() -> Response:
    return PlainTextResponse("The server no longer has this. Reload the page.", 404)


async def _array(request: Request) -> Response:
    with _arrays_lock:
        data = _arrays.get(request.path_params["name"])
    # Floats compress poorly, and it would take longer than sending them.
    headers = {"Content-Encoding": "identity", "Cache-Control": "no-store"}
    return _gone() if data is None else Response(data, 200, headers, "application/octet-stream")


def _results(request: Request) -> Response:
    table = resources().tables_by_token.get(request.path_params["token"])
    suffix = request.path_params["suffix"]
    if table is None or suffix not in ("csv", "jsonl"):
        return _gone()
    records = table.records()
    text = csv_text(records) if suffix == "csv" else "".join(map(json_line, records))
    headers = {
        "Content-Disposition": f"attachment; filename=results.{suffix}",
        "Cache-Control": "no-store",
    }
    return Response(text, 200, headers, "text/csv" if suffix == "csv" else "application/jsonl")


# The app may be served under a base path.
ROUTES = [
    Route("/{base:path}convlab-arrays/{name}", _array),
    Route("/{base:path}convlab-results/{token}/results.{suffix}", _results),
]
