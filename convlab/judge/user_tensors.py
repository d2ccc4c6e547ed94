"""Checks a user's own arrays against a case, and puts their axes in convlab's order."""

from typing import Any

import numpy as np

from convlab.kernels.dense import unreadable_form
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.settings import SETTING_CHOICES, Settings
from convlab.problem.tensors import TensorSpec
from convlab.reference.block import Tensors
from convlab.reference.workspace import HOST, Array
from convlab.text.errors import ConvlabError

_HOW_TO_ADD = {
    "bias": ": set bias=True in it",
    "scale": ": set channel_scale=True in it",
    "residual": ": set residual=True in it",
    "dy": ": give a direction",
}


def as_array(name: str, value: Any) -> Array:
    """Returns an argument as a real array. A torch tensor stays one, to be read block by block."""
    if hasattr(value, "detach") and (form := unreadable_form(value)):
        raise ConvlabError(f"{name} is a {form} tensor: give a dense one that holds its values")
    if hasattr(value, "detach") and not value.is_complex():
        return value.detach()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ConvlabError(f"{name} is not an array: {error}") from None
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "fiub":
        raise ConvlabError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_floats(name: str, value: Any) -> Array:
    array = as_array(name, value)
    return array if "float" in str(array.dtype) else HOST.read(array)


def in_axis_order(array: Array, spec: TensorSpec, settings: Settings) -> Array:
    """Returns a view with convlab's order of axes, of an array whose axes are in their order in memory."""
    order = np.argsort(spec.memory_order(settings)).tolist()
    if array.ndim != len(order):
        return array
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)


def given_shape(spec: TensorSpec, settings: Settings) -> Shape:
    return tuple(spec.shape[dim] for dim in spec.memory_order(settings))


def _layout_advice(spec: TensorSpec, shape: Shape) -> str:
    """Names the layout under which an array would have the right shape, if there is one."""
    name = "weight_layout" if spec.is_weight else "layout"
    values = (value for value in SETTING_CHOICES[name] if value != "auto")
    fitting = (value for value in values if given_shape(spec, Settings(**{name: value})) == shape)  # type: ignore[arg-type]
    return next((f'. That shape would fit {name}="{value}"' for value in fitting), "")


def checked_tensors(case: Case, settings: Settings, given: dict[str, Any]) -> Tensors:
    """Returns a user's arrays, whose axes are as the layouts say, with convlab's order of axes."""
    if not isinstance(case, Case):
        raise ConvlabError(f"the first argument must be a convlab.Case, not {type(case).__name__}")
    direction = settings.direction
    case.result_shape(direction)
    specs, tensors = case.operands(settings), {}
    for name, value in given.items():
        if value is None:
            continue
        tensor = as_array(name, value) if settings.is_quantized else as_floats(name, value)
        if name not in specs:
            raise ConvlabError(
                f"{name} was given, but this case takes none{_HOW_TO_ADD.get(name, '')}"
            )
        if (shape := tuple(tensor.shape)) != (needed := given_shape(specs[name], settings)):
            raise ConvlabError(
                f"{name} has shape {shape}; the case needs {needed}{_layout_advice(specs[name], shape)}"
            )
        tensors[name] = in_axis_order(tensor, specs[name], settings)
    needs_all = direction == "forward" or case.is_gated(direction)
    needed_names = case.operator_in(direction).factors(direction) + (
        () if direction == "backward_bias" else ("scale",)
    )
    for name, spec in specs.items():
        if name not in tensors and (needs_all or name in needed_names):
            raise ConvlabError(
                f"{direction} of this case needs {name}, of shape {given_shape(spec, settings)}"
            )
    return tensors
