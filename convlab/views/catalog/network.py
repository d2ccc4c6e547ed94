"""An audit of a whole network, and the feature maps of one of its layers."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from convlab.backends import check_backend
from convlab.formats.onnx_model import is_format
from convlab.networks.result import Audit, Layer, bits_text, share_text
from convlab.networks.subject import Subject, read_input
from convlab.problem.settings import checked_setting
from convlab.sweeps.links import Link
from convlab.text.errors import ConvlabError, NotApplicableError, hint, shown
from convlab.text.units import shape_text
from convlab.views.catalog.errors import ErrorParams, draw_errors
from convlab.views.catalog.picture import built_in_picture
from convlab.views.heatmap_data import Measure
from convlab.views.lab import Lab
from convlab.views.markup import Html, badge, figures, tag
from convlab.views.network_requests import LayerMaps, NetworkRequest, WholeAudit
from convlab.views.network_strip import draw_audit
from convlab.views.registry import view
from convlab.views.results import MOST_KEPT_ELEMENTS
from convlab.views.uploads import Upload
from convlab.workers.job import Crash, Task

EXAMPLES = {
    "healthy": "small CNN",
    "overflow": "small CNN with large values",
    "cancellation": "small CNN with a large mean",
}
NARROW_TYPES = ("bfloat16", "float16", "float32")
_PICTURE_SIDE = 44
_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class NetworkParams:
    model: Literal["healthy", "overflow", "cancellation", "own"] = "healthy"
    """A variant of the built-in network, or `own` for the one that `convlab app --model` names."""
    dtype: Literal["bfloat16", "float16", "float32"] = "bfloat16"
    backend: str = "torch"
    layer: str = ""
    """Empty for the layer to blame."""
    upload: str = ""
    """The token of an ONNX model, which takes the place of `model`."""
    input: str = ""
    original: str = ""
    """The token of the float original of a quantized or half-precision upload."""


@dataclass(frozen=True)
class LayerParams(NetworkParams):
    error: Literal["local", "drift"] = "local"
    measure: Measure = "budget"
    slice: str = ""
    part: str = ""


def _subject(params: NetworkParams, lab: Lab) -> Subject:
    if params.upload:
        model = lab.upload(params.upload).data
        if not params.input:
            raise NotApplicableError("Now upload the model's input, as an .npy or an .npz file.")
        file, original = lab.upload(params.input), params.original and lab.upload(params.original)
        # A model that is given with its original computes in its own type.
        dtype = None if original or params.dtype == "float32" else params.dtype
        inputs = (read_input(file.data, file.name),)
        return Subject(model, inputs, dtype, against=original.data if original else None)
    kernels = lab.resources.kernels
    check_backend(name := checked_setting("backend", params.backend), kernels)
    backend = None if name == "torch" else kernels.get(name, name)
    if params.model != "own":
        picture = built_in_picture(_PICTURE_SIDE).astype(np.float32)[None, None]
        return Subject(None, (picture,), params.dtype, "cpu", backend)
    if (own := lab.resources.model) is None:
        raise ConvlabError("this link needs a model of your own: start convlab app with --model")
    if own.against:
        return own
    is_own_type = own.is_onnx and params.dtype == "float32"
    return replace(own, dtype=None if is_own_type else params.dtype, backend=backend)


def _ask[T](kind: type[NetworkRequest[T]], params: NetworkParams, lab: Lab, **more: Hashable) -> T:
    names = ("model", "dtype", "backend", "upload", "input", "original")
    key = (kind, *(getattr(params, name) for name in names), *more.values())
    subject, resources = _subject(params, lab), lab.resources

    def compute() -> Any:
        task = Task(
            kind(subject, params.model, **more),
            _TIMEOUT_SECONDS,
            device="cpu",
            kernel=subject.backend or "torch",
            modules=(kind.__module__, "convlab.networks.torch_network"),
        )
        is_built_in = subject.model is None and params.backend not in resources.kernels
        return (resources.built_in if is_built_in else resources.sweeps).call(task)

    answer = lab.cached(key, 0, compute)
    if isinstance(answer, Crash):
        raise ConvlabError(f"the audit crashed: {answer.message}")
    if isinstance(answer, ConvlabError):
        raise ConvlabError(str(answer))
    found: T = answer
    return found


def audit_of(params: NetworkParams, lab: Lab) -> Audit:
    return _ask(WholeAudit, params, lab)


def check_onnx(file: Upload) -> None:
    if not is_format(file.data):
        raise ConvlabError(f"{file.name} is not an ONNX model")


def _chosen(audit: Audit, name: str) -> Layer:
    layers = {layer.layer: layer for layer in audit.layers}
    if name and name not in layers:
        raise ConvlabError(f"the model has no layer {shown(name)}.{hint(name, layers)}")
    return layers[name or audit.blame]


@view("audit", "Layers", "network")
def audit(params: NetworkParams, lab: Lab) -> Html:
    found = audit_of(params, lab)
    return draw_audit(found, params.layer or found.blame)


@view("features", "Feature maps", "network")
def features(params: LayerParams, lab: Lab) -> Html:
    found = audit_of(params, lab)
    layer = _chosen(found, params.layer)
    shown_as = ErrorParams(measure=params.measure, slice=params.slice, part=params.part)
    has_budget = params.error == "local" and layer.verdict and layer.kind != "linear"
    if params.measure == "budget" and not has_budget:
        shown_as = replace(shown_as, measure="absolute")
    is_whole = prod(layer.shape) <= MOST_KEPT_ELEMENTS
    maps = _ask(
        LayerMaps,
        params,
        lab,
        layer=found.layers.index(layer),
        is_alone=params.error == "local",
        selection=None if is_whole else shown_as.selection_within(layer.shape),
    )
    if shown_as.measure == "budget" and not maps.has_budget:
        shown_as = replace(shown_as, measure="absolute")
    picture = draw_errors(maps.row, shown_as, maps.result)
    errors = {"local error": layer.local_error, "drift": layer.drift, "effect": layer.effect}
    numbers = [(name, share_text(value)) for name, value in errors.items()]
    numbers += [("bits of headroom", bits_text(layer.headroom))]
    lost = {"underflows": layer.underflow, "is clamped": layer.clamped}
    numbers += [(name, share_text(share)) for name, share in lost.items() if share]
    explore = layer.case and Link("explore", {"sweep": layer.case}).relative()
    heading = tag(
        "p",
        tag("b", layer.layer),
        f" ({layer.kind}), {shape_text(layer.shape)} ",
        badge(layer.verdict) if layer.verdict else None,
        " ",
        explore and tag("a.online", "Explore this shape", href=explore, target="_blank"),
    )
    message = tag("pre", layer.message) if layer.message else None
    body = tag("div", heading, figures(numbers), message, picture.body)
    return replace(picture, body=body)
