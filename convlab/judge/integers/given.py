"""Reads the quantization of a user's own tensors: from `quant`, or from torch's quantized tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from convlab.problem.case import Case
from convlab.problem.quantization import GIVEN, Quantization
from convlab.problem.settings import Format, Settings
from convlab.reference.workspace import HOST, Array
from convlab.text.errors import ConvlabError, hint, shown

_DERIVED = ("multiplier", "shift", "out_min", "out_max")
_OTHER_PREFIXES = {"y": "out", "output": "out", "input": "x", "w": "weight", "filter": "weight"}
_PREFIXES = {"x": "x", "weight": "weight", "got": "out"}


def type_name(values: Any) -> str:
    """Names an array's type, and calls torch's `quint8` by the name of its integers."""
    return str(getattr(values, "dtype", "")).removeprefix("torch.").removeprefix("q")


def named_numbers(quant: Any) -> dict[str, Any]:
    """Returns the entries of a dict, or the attributes of the `quant` that a kernel is handed."""
    if quant is None or isinstance(quant, Mapping):
        numbers = dict(quant or {})
    elif not (numbers := {name: getattr(quant, name) for name in GIVEN if hasattr(quant, name)}):
        raise ConvlabError(f"quant must be a dict of {', '.join(GIVEN)}, not {shown(quant)}")
    for name in numbers.keys() - {*GIVEN, *_DERIVED}:
        prefix, _, rest = str(name).partition("_")
        advice = (
            hint(f"{_OTHER_PREFIXES.get(prefix, prefix)}_{rest}", GIVEN)
            or f" It takes {', '.join(GIVEN)}"
        )
        raise ConvlabError(f"quant has no {shown(name)}.{advice}")
    return numbers


def unwrapped(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns tensors with plain integers in place of torch's quantized ones, and their quantization.

    A quantized module may stand for the weight and the bias.
    """
    tensors, numbers = dict(given), dict[str, Any]()
    module: Any = tensors.get("weight")
    if callable(getattr(module, "weight", None)):
        bias = module.bias() if tensors.get("bias") is None else tensors["bias"]
        tensors |= {"weight": module.weight(), "bias": bias}
        numbers |= {"out_scale": module.scale, "out_zero_point": module.zero_point}
    for name, prefix in _PREFIXES.items():
        tensor: Any = tensors.get(name)
        if getattr(tensor, "is_quantized", False):
            try:
                scale, zero_point = tensor.q_scale(), tensor.q_zero_point()
            except RuntimeError:
                scale, zero_point = (
                    tensor.q_per_channel_scales(),
                    tensor.q_per_channel_zero_points(),
                )
            numbers |= {f"{prefix}_scale": scale, f"{prefix}_zero_point": zero_point}
            tensors[name] = tensor.int_repr()
    return tensors, numbers


def _numbers(name: str, value: Any, count: int) -> Array:
    """Returns one number, or `count` of them, as a flat array."""
    try:
        array = np.asarray(value.cpu() if hasattr(value, "cpu") else value, np.float64).ravel()
    except (ValueError, TypeError):
        raise ConvlabError(f"{name} must be numbers, not {shown(value)}") from None
    if len(array) not in (1, count):
        each = f", or one for each of the {count} output channels" if count > 1 else ""
        raise ConvlabError(f"{name} has {len(array)} values, and needs one{each}")
    return array


def _scale(name: str, value: Any, count: int = 1) -> Array:
    scales = _numbers(name, value, count)
    if not ((scales >= 1e-30) & (scales <= 1e30)).all():
        raise ConvlabError(f"{name} must be positive, from 1e-30 to 1e30")
    return np.resize(scales.astype(np.float32), count)


def _zero_point(name: str, value: Any, kind: Format, count: int = 1) -> Any:
    points, values = _numbers(name, value, count), kind.integers
    if not ((points == points.round()) & (points >= values[0]) & (points <= values[-1])).all():
        raise ConvlabError(
            f"{name} must be a whole number within {kind.storage}: {values[0]} to {values[-1]}"
        )
    return int(points[0]) if (points == points[0]).all() else points.astype(np.int64)


def checked_quantization(case: Case, settings: Settings, quant: Any) -> Quantization:
    """Returns a user's numbers, with 1 for a missing scale and 0 for a missing zero point.

    Pooling keeps its input's quantization unless the output's is given. Numbers that follow from
    the others may be given too, and must agree with them.
    """
    quantization = _quantization(case, settings, given := named_numbers(quant))
    derived = quantization.for_kernel(case.activation)
    for name in (name for name in _DERIVED if name in given):
        # A multiplier that was worked out in float32 differs in its last bits.
        values, tolerance = _numbers(name, given[name], case.out_channels), 2.0**-21
        if not np.allclose(values, derived[name], tolerance * (name == "multiplier"), 0):
            source = "the case's activation" if name.startswith("out") else "the three scales"
            raise ConvlabError(
                f"quant's {name} does not agree with {source}, from which convlab gets "
                f"{shown(derived[name])}. Correct that, or leave {name} out"
            )
    return quantization


def _quantization(case: Case, settings: Settings, given: dict[str, Any]) -> Quantization:
    numbers = {name: 1 if name.endswith("scale") else 0 for name in GIVEN} | given
    if not case.operator.has_weight:
        kept = {f"out_{part}": numbers[f"x_{part}"] for part in ("scale", "zero_point")}
        numbers |= kept | given | {"weight_scale": 1, "weight_zero_point": 0}
    elif settings.has_raw_sums:
        numbers |= {"x_scale": 1, "weight_scale": 1, "out_scale": 1, "out_zero_point": 0}
    elif lacking := [
        name for name in GIVEN if given and name.endswith("scale") and name not in given
    ]:
        raise ConvlabError(f"quant lacks {lacking[0]}: a quantized convolution has three scales")
    count, result = case.out_channels, settings.result_format
    return Quantization(
        float(_scale("x_scale", numbers["x_scale"])[0]),
        _zero_point("x_zero_point", numbers["x_zero_point"], settings.format),
        _scale("weight_scale", numbers["weight_scale"], count),
        _zero_point(
            "weight_zero_point",
            numbers["weight_zero_point"],
            settings.operand_format("weight"),
            count,
        ),
        float(_scale("out_scale", numbers["out_scale"])[0]),
        _zero_point("out_zero_point", numbers["out_zero_point"], result),
        result,
    )


def integer_tensor(name: str, tensor: Array, kind: Format) -> Array:
    """Returns a tensor as a NumPy array, if it holds only integers of a type."""
    array, values = HOST.peek(tensor), kind.integers
    if array.dtype.name == kind.storage:
        return array
    if not ((array == np.round(array)) & (array >= values[0]) & (array <= values[-1])).all():
        raise ConvlabError(
            f"{name} must hold {kind.storage} values: whole numbers from {values[0]} to {values[-1]}"
        )
    return array.astype(kind.storage)


def biases(bias: Array, quant: Quantization, settings: Settings) -> list[Array]:
    """Returns the ways to read a bias in units of the sum.

    A float bias is in real units, as torch holds it. Some kernels round it first, and some do not.
    """
    if "float" not in type_name(bias) or settings.has_raw_sums:
        return [integer_tensor("bias", bias, settings.operand_format("bias"))]
    units = HOST.read(bias) / (quant.x_scale * quant.weight_scale.astype(np.float64))
    if not np.isfinite(units).all():
        raise ConvlabError("bias must be finite")
    return [np.rint(units), units]
