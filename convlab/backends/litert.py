"""LiteRT with its default delegate, XNNPACK. Needs the `litert` extra."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convlab.formats import tflite_writer
from convlab.formats.code import ExportError
from convlab.kernels.call import Call, Kernel


def _with_matching_types(call: Call) -> Call:
    """Returns a quantized call whose tensors all have the weight's type, as LiteRT requires."""
    settings, quant = call.settings, call.scales
    has_weight = call.case.operator.has_weight
    if settings.result_format != settings.format:
        raise NotImplementedError("LiteRT's result has the type of its input")
    if has_weight and settings.weight_dtype == "uint8":
        if (settings.dtype, settings.weight_scales, call.case.operator.windows) != (
            "uint8",
            "per_tensor",
            "sliding",
        ) or call.case.groups not in (1, call.case.channels):
            raise NotImplementedError(
                "LiteRT takes uint8 weights with a uint8 input, one scale, and no groups but depthwise"
            )
        return call
    if quant.weight_zero_point:
        raise NotImplementedError("LiteRT's int8 weights have a zero point of 0")
    if settings.dtype == "int8" or not has_weight:
        return call
    call.notes.append("shifted to int8")
    shifted = replace(
        quant, x_zero_point=quant.x_zero_point - 128, out_zero_point=quant.out_zero_point - 128
    )
    return replace(call.with_tensors(x=(call.x ^ 128).view(torch.int8)), quant=shifted)


def forward(resolver: str, given: Call) -> Tensor:
    """`resolver` names the member of LiteRT's `OpResolverType` that chooses its kernels."""
    case, settings = given.case, given.settings
    if not find_spec("ai_edge_litert"):
        raise NotImplementedError("LiteRT is not installed: install convlab's litert extra")
    if settings.direction != "forward":
        raise NotImplementedError("LiteRT computes no gradients")
    if not given.quant and given.x.dtype != torch.float32:
        raise NotImplementedError("LiteRT takes float32, int8 and uint8 here")
    call = _with_matching_types(given) if given.quant else given
    arrays = {name: tensor.numpy() for name, tensor in call.tensors.items()}
    try:
        model = tflite_writer.model(
            case, arrays, call.quant, settings.weight_scales == "per_channel"
        )
    except ExportError as error:
        raise NotImplementedError(str(error)) from None
    try:
        interpreter = _interpreter(model.data, resolver)
    except (RuntimeError, ValueError) as error:
        raise NotImplementedError(f"LiteRT declined: {str(error).strip()[-300:]}") from None
    is_delegated = interpreter._get_ops_details()[-1]["op_name"] == "DELEGATE"
    call.notes.extend([*model.operators, *(["XNNPACK"] if is_delegated else [])])
    interpreter.set_tensor(0, np.moveaxis(arrays["x"], 1, -1).reshape(model.input_shape))
    interpreter.invoke()
    y = torch.from_numpy(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    y = y.movedim(-1, 1).reshape(case.output_shape)
    return y if call.x.dtype == given.x.dtype else y.view(torch.uint8) ^ 128


@contextmanager
def _without_standard_error() -> Iterator[None]:
    """Hides the line that LiteRT prints on making its delegate, which no option turns off."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@lru_cache(maxsize=1)
def _interpreter(model: bytes, resolver: str) -> Any:
    """Returns an interpreter for a model. It is cached, so that a warm call does not pay for it."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=model,
        num_threads=torch.get_num_threads(),
        experimental_op_resolver_type=OpResolverType[resolver],
    )
    with _without_standard_error():
        interpreter.allocate_tensors()
    return interpreter


def kernel_with(resolver: str) -> Kernel:
    run = partial(forward, resolver)
    return Kernel(run, computes_gradients=True, cpu_only=True, takes_strides=False, quantized=run)


KERNEL = kernel_with("BUILTIN")
