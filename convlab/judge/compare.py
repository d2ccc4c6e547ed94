"""Runs the reference and the checks on a user's own tensors, without importing torch."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import psutil

from convlab import reference
from convlab.judge.budget import budget_for, narrowed, near_thresholds
from convlab.judge.evidence import Evidence, Run, wrong_form
from convlab.judge.run_checks import run_checks
from convlab.judge.verdict import Judgement
from convlab.kernels.dense import unreadable_form
from convlab.problem.case import Case
from convlab.problem.settings import Settings, checked_setting
from convlab.reference.block import Tensors
from convlab.reference.workspace import HOST, Array
from convlab.text.errors import ConvlabError
from convlab.text.units import size_text


def _array(name: str, value: Any) -> Array:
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


def _floats(name: str, value: Any) -> Array:
    array = _array(name, value)
    return array if "float" in str(array.dtype) else HOST.read(array)


def checked_tensors(case: Case, direction: str, given: dict[str, Any]) -> Tensors:
    if not isinstance(case, Case):
        raise ConvlabError(f"the first argument must be a convlab.Case, not {type(case).__name__}")
    case.result_shape(direction)
    shapes = case.tensor_shapes(direction)
    tensors = {name: _floats(name, value) for name, value in given.items() if value is not None}
    for name, tensor in tensors.items():
        if name not in shapes:
            advice = {"bias": ": set bias=True in it", "dy": ": give a direction"}.get(name, "")
            raise ConvlabError(f"{name} was given, but this case takes none{advice}")
        if (shape := tuple(tensor.shape)) != shapes[name]:
            raise ConvlabError(f"{name} has shape {shape}; the case needs {shapes[name]}")
    needs_all = direction == "forward" or case.is_gated(direction)
    for name in shapes:
        if name not in tensors and (needs_all or name in case.operator.factors(direction)):
            raise ConvlabError(f"{direction} of this case needs {name}, of shape {shapes[name]}")
    return tensors


def expected(
    case: Case,
    x: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    dy: Any = None,
    direction: str = "forward",
) -> Array:
    """Returns the true result as a float64 NumPy array. A tie's gradient goes to the first maximum."""
    direction = checked_setting("direction", direction)
    tensors = checked_tensors(case, direction, {"x": x, "weight": weight, "bias": bias, "dy": dy})
    need, free = 8 * prod(case.result_shape(direction)), psutil.virtual_memory().available
    if need > free:
        raise ConvlabError(f"the result needs {size_text(need)}, and {size_text(free)} is free")
    return reference.assembled(case, direction, tensors)


def _user_run(
    case: Case, settings: Settings, tensors: Tensors, values: Array, indices: Array
) -> Run:
    budget = budget_for(case, settings)
    if settings.direction != "forward" and case.activation != "none":
        budget = replace(budget, slack=_threshold_slack(case, settings, tensors))
    blocks = partial(reference.blocks, case, settings.direction, tensors)
    return Run(case, settings, HOST, budget, tensors, values, indices, blocks)


@dataclass
class SingleResult(Evidence):
    main_run: Run


def _threshold_slack(case: Case, settings: Settings, tensors: Tensors) -> Array:
    """Returns, for each element, the sum of the gradients that rounding may let pass or stop."""
    sizes = {name: abs(HOST.read(tensor)) for name, tensor in tensors.items()}
    margin = budget_for(case, replace(settings, direction="forward"))
    for where, near in near_thresholds(case, tensors, HOST, margin):
        sizes["dy"][where] *= near
    slack = np.empty(case.result_shape(settings.direction))
    with reference.quiet():
        for block in reference.blocks(case.replace(activation="none"), settings.direction, sizes):
            is_signed = case.operator.has_signed_constants
            slack[block.index] = block.norm() if block.norm and is_signed else block.value
    return slack


def dtype_of(values: Any, dtype: Any) -> str:
    name = str(getattr(values, "dtype", "float64")).removeprefix("torch.")
    return str(checked_setting("dtype", dtype or (name if "float" in name else "float64")))


def compare(
    case: Case,
    got: Any,
    x: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    dy: Any = None,
    direction: str = "forward",
    dtype: Any = None,
) -> Judgement:
    """Judges a result that you computed, in `dtype` or else in its own."""
    given = {"x": x, "weight": weight, "bias": bias, "dy": dy}
    return judge_user_tensors(case, got, given, direction, dtype)[0]


def judge_user_tensors(
    case: Case, got: Any, given: dict[str, Any], direction: str, dtype: Any
) -> tuple[Judgement, Run | None]:
    """Returns the verdict, and the run that it is about if the result has the right form."""
    direction = checked_setting("direction", direction)
    tensors = checked_tensors(case, direction, given)
    got, indices = got if isinstance(got, tuple) and len(got) == 2 else (got, None)
    settings = Settings(dtype=dtype_of(got, dtype), direction=direction)
    values, indices = _floats("got", got), None if indices is None else _array("indices", indices)
    if finding := wrong_form(case, direction, values, indices):
        return Judgement("wrong", findings=(finding,)), None
    run = _user_run(case, settings, tensors, values, indices)
    if not run.stats.passes and any(t.itemsize > settings.format.bytes for t in tensors.values()):
        # The inputs were given wider than the result, so the kernel may have had them rounded.
        with reference.quiet():
            tensors = {n: narrowed(HOST, HOST.read(t), settings.format) for n, t in tensors.items()}
        other = _user_run(case, settings, tensors, values, indices)
        run = min(other, run, key=lambda one: (not one.stats.passes, one.stats.over))
    return run_checks(SingleResult(run))[0], run
