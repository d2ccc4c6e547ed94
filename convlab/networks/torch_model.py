"""Gets a torch module and its arguments from what a user gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn
from torch.utils._pytree import tree_map_only

from convlab.kernels.arrays import as_tensor
from convlab.kernels.load import user_function
from convlab.kernels.source import Source
from convlab.text.errors import ConvlabError
from convlab.text.tracebacks import kernel_traceback


def as_arguments(inputs: tuple[Any, ...]) -> tuple[Any, dict[str, Any]]:
    inputs = tree_map_only(np.ndarray, as_tensor, inputs)
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        return (), dict(inputs[0])
    return inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple) else inputs, {}


def module_and_inputs(model: Any, inputs: tuple[Any, ...]) -> tuple[nn.Module, tuple[Any, ...]]:
    """Calls a user's function for its module. It may return the module's input with it."""
    if isinstance(source := model, Source):
        try:
            model = user_function(source)()
        except ConvlabError:
            raise
        except Exception as error:
            raise ConvlabError(f"{source.name} failed: {kernel_traceback(error)}") from None
        if isinstance(model, tuple) and model:
            model, inputs = model[0], inputs or model[1:]
    if not isinstance(model, nn.Module):
        given = f"{source.name} returned" if isinstance(source, Source) else "the model is"
        raise ConvlabError(f"{given} a {type(model).__name__}, not a torch module or an ONNX model")
    if not inputs:
        raise ConvlabError(
            "the model needs an input: give --input X.npy, or have its function return (model, input)"
        )
    return model, inputs
