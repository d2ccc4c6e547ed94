"""ONNX Runtime on the CPU, with explicit pads. Needs the `onnx` extra."""

import re
from functools import lru_cache
from importlib.util import find_spec
from math import prod
from typing import Any

import torch

from convlab.formats import onnx_nodes, onnx_quantized
from convlab.formats.code import ExportError
from convlab.kernels.call import Call, Kernel, KernelOutput
from convlab.kernels.layout import torch_dtype


def forward(call: Call, auto_pad: str | None = None) -> KernelOutput:
    case, settings = call.case, call.settings
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise NotImplementedError("onnxruntime is not installed: install convlab's onnx extra")
    if settings.direction != "forward":
        raise NotImplementedError("onnxruntime computes no gradients")
    if settings.layout != "channels_first" or settings.dtype == "bfloat16":
        raise NotImplementedError("onnxruntime takes neither channels_last nor bfloat16 here")
    if case.operator.has_weight and settings.weight_order != "oihw":
        raise NotImplementedError("an ONNX weight is always oihw")
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    arrays = {name: call.tensors[name].numpy() for name in case.tensor_shapes()}
    try:
        if call.quant:
            model = onnx_quantized.model(case, settings, call.quant, arrays, auto_pad)
        else:
            model = onnx_nodes.model(case, onnx_nodes.nodes(case, auto_pad), arrays)
    except ExportError as error:
        raise NotImplementedError(str(error)) from None
    call.notes.extend(node.op_type for node in model.graph.node)
    call.notes.extend([f"auto_pad={auto_pad}"] if auto_pad else [])
    quant = call.quant if call.quant and onnx_quantized.is_paired(case, settings) else None
    if quant:
        arrays["x"] = ((call.x.float() - quant.x_zero_point) * quant.x_scale).numpy()
    refusals = (
        state.Fail,
        state.NotImplemented,
        state.InvalidArgument,
        state.RuntimeException,
        state.InvalidGraph,
    )
    try:
        session = _session(model.SerializeToString())
        values, *indices = map(
            torch.from_numpy,
            session.run(None, {one.name: arrays[one.name] for one in session.get_inputs()}),
        )
    except refusals as error:
        reason = re.sub(r"\S+\.(cc|h):\d+ .*(was false\.|\)(?= [A-Z]))", "", str(error))
        raise NotImplementedError(f"onnxruntime declined: {reason.strip()[-300:]}") from None
    if quant:
        values = ((values / quant.out_scale).round() + quant.out_zero_point).to(
            torch_dtype(case.result(settings))
        )
    # ONNX counts an index from the start of the whole tensor.
    return (values, indices[0] % prod(case.size)) if indices else values


@lru_cache(maxsize=1)
def _session(model: bytes) -> Any:
    """Returns a session for a model. It is cached, so that a warm call does not pay for it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


KERNEL = Kernel(
    forward, computes_gradients=True, cpu_only=True, takes_strides=False, quantized=forward
)
