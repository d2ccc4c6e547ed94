"""Opens ONNX models for an audit, and runs them on ONNX Runtime."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import helper
from onnx.inliner import inline_local_functions
from onnxruntime.capi import onnxruntime_pybind11_state as state

from convlab.formats.onnx_graph import nested_nodes, type_name
from convlab.networks.onnx_segments import FLOAT_TYPES, Graph, has_external_data, sort_nodes
from convlab.text.errors import ConvlabError, names_text, plural, shown
from convlab.text.units import shape_text
from convlab.workers.pool import cores

REFUSALS = (
    state.Fail,
    state.NotImplemented,
    state.InvalidArgument,
    state.RuntimeException,
    state.InvalidGraph,
    state.InvalidProtobuf,
)
_KNOWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


def opened(source: Any) -> Graph:
    """Reads a path, a ModelProto or the bytes of an upload. Only a path may have external weights."""
    name = str(source) if isinstance(source, str | Path) else "the model"
    try:
        if isinstance(source, str | Path):
            model = onnx.load(source, format="protobuf")
        else:
            model = onnx.load_model_from_string(
                source if isinstance(source, bytes) else source.SerializeToString()
            )
        if has_external_data(model):
            raise ConvlabError(
                f"{name} keeps weights in another file. Save it as one file, or give its path to convlab audit"
            )
        model = inline_local_functions(model) if model.functions else model
        sort_nodes(model.graph)
        inferred = onnx.shape_inference.infer_shapes(model).graph
    except ConvlabError:
        raise
    except OSError as error:
        raise ConvlabError(f"cannot read {name}: {error.strerror or error}") from None
    except (
        DecodeError,
        ValueError,
        RuntimeError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ConvlabError(
            f"{name} is no ONNX model that can be read: {str(error).strip()[:200]}"
        ) from None
    if not model.graph.node:
        raise ConvlabError(f"{name} is no ONNX model, or has no nodes")
    for node in nested_nodes(model.graph):
        # An EPContext node holds or names compiled code.
        if node.domain not in _KNOWN_DOMAINS or node.op_type == "EPContext":
            raise ConvlabError(
                f"{name} has a node {shown(type_name(node))}, which needs code of its own"
            )
    values = (*inferred.input, *inferred.value_info, *inferred.output)
    return Graph(model, {value.name: value.type.tensor_type.elem_type for value in values})


@contextmanager
def reporting_refusal(what: str) -> Iterator[None]:
    try:
        yield
    except REFUSALS as error:
        raise ConvlabError(f"ONNX Runtime cannot run {what}: {str(error).strip()[-300:]}") from None


def session(model: Any, fuses: bool = True, optimized_copy: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, cores()
    # There is a session for each layer. None may hold on to memory or to the cores.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not fuses:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if optimized_copy:
        options.optimized_model_filepath = str(optimized_copy)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def declared_shapes(graph: Graph) -> dict[str, list[int | None]]:
    """Returns each input's sizes, with None for one that the model leaves open."""
    values = (value for value in graph.model.graph.input if value.name in graph.inputs)
    return {
        value.name: [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]
        for value in values
    }


def named_inputs(graph: Graph, inputs: tuple[Any, ...]) -> dict[str, np.ndarray]:
    """Returns arrays, given in order or by name, if they fit the model's inputs."""
    if len(inputs) == 1 and isinstance(inputs[0], tuple):
        inputs = inputs[0]
    given = dict(inputs[0]) if len(inputs) == 1 and isinstance(inputs[0], Mapping) else None
    if given is None or len(given) == len(graph.inputs) == 1:
        if len(values := list(given.values()) if given else inputs) != len(graph.inputs):
            names = f" ({names_text(graph.inputs)})" if graph.inputs else ""
            raise ConvlabError(
                f"the model takes {plural(len(graph.inputs), 'input')}{names}, and was given "
                f"{len(values)}. On the command line, each is an --input X.npy"
            )
        given = dict(zip(graph.inputs, values, strict=True))
    if given.keys() != set(graph.inputs):
        raise ConvlabError(
            f"the model's inputs are {shown(graph.inputs)}, not {shown(list(given))}"
        )
    arrays = {}
    for name, sizes in declared_shapes(graph).items():
        value, kind = given[name], graph.types[name]
        if not kind:
            raise ConvlabError(f"the model's input {name} is not a tensor")
        array = np.asarray(
            value.detach().cpu().double()
            if hasattr(value, "detach") and value.is_floating_point()
            else value
        )
        if array.dtype.kind not in "fiub" or (array.dtype.kind == "f" and kind not in FLOAT_TYPES):
            raise ConvlabError(
                f"the model takes {name} as {helper.tensor_dtype_to_np_dtype(kind)}, not {array.dtype}"
            )
        if sizes and (
            len(sizes) != array.ndim
            or any(n not in (None, own) for n, own in zip(sizes, array.shape, strict=True))
        ):
            wanted = "×".join(str(size or "any") for size in sizes)
            raise ConvlabError(f"the model takes {name} as {wanted}, not {shape_text(array.shape)}")
        arrays[name] = array.astype(helper.tensor_dtype_to_np_dtype(kind))
    return arrays
