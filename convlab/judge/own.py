"""`expected` and `compare`: the reference and the budget on a user's own tensors. Needs no torch."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import psutil

from convlab import reference
from convlab.case import Case
from convlab.errors import ConvlabError
from convlab.judge import findings
from convlab.judge.budget import Budget, budget_for, rounded, with_operands_in
from convlab.judge.kinks import near_kinks
from convlab.judge.tally import Grader
from convlab.judge.verdict import Judgement
from convlab.reference.block import Tensors
from convlab.reference.workspace import HOST, Array
from convlab.settings import DTYPES, Settings, checked_setting
from convlab.units import size_text

_NO_PROBE = "Judged by the budget only: with your own tensors there is no probe."


def _array(name: str, value: Any) -> Array:
    """A torch tensor stays one; it is read a block at a time."""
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


def needed(case: Case, direction: str) -> list[str]:
    """The tensors that the result depends on."""
    names = list(case.tensor_shapes(direction))
    if direction == "forward" or case.activation != "none" or case.is_max:
        return names
    unused = ("bias", "x" if direction == "backward_data" else "weight")
    return [name for name in names if name not in unused]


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
        if tuple(tensor.shape) != shapes[name]:
            raise ConvlabError(
                f"{name} has shape {tuple(tensor.shape)}; the case needs {shapes[name]}"
            )
    for name in needed(case, direction):
        if name not in tensors:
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
    """The true result, as a float64 NumPy array. A tie's gradient goes to the first maximum."""
    direction = checked_setting("direction", direction)
    tensors = checked_tensors(case, direction, {"x": x, "weight": weight, "bias": bias, "dy": dy})
    need, free = 8 * prod(case.result_shape(direction)), psutil.virtual_memory().available
    if need > free:
        raise ConvlabError(f"the result needs {size_text(need)}, and {size_text(free)} is free")
    return reference.assembled(case, direction, tensors)


def own_grader(case: Case, settings: Settings, tensors: Tensors) -> Grader:
    budget = budget_for(case, settings)
    if settings.direction != "forward" and case.activation != "none":
        budget = replace(budget, slack=_kink_slack(case, settings, tensors))
    return Grader(case, settings, HOST, budget)


def _kink_slack(case: Case, settings: Settings, tensors: Tensors) -> Array:
    """What the gradients that may or may not have passed the activation could add up to."""
    sizes = {name: abs(HOST.read(tensor)) for name, tensor in tensors.items()}
    margin = budget_for(case, replace(settings, direction="forward"))
    for where, near in near_kinks(case, tensors, HOST, margin):
        sizes["dy"][where] *= near
    slack = np.empty(case.result_shape(settings.direction))
    with reference.quiet():
        for block in reference.blocks(case.replace(activation="none"), settings.direction, sizes):
            slack[block.index] = block.norm() if block.norm and not case.is_conv else block.value
    return slack


def _coarse(case: Case, settings: Settings, budget: Budget) -> Budget:
    """What the coarsest honest kernel could need: bfloat16 factors, and sums in half precision."""
    running = DTYPES["bfloat16" if settings.dtype == "bfloat16" else "float16"].roundoff
    budget = with_operands_in(budget, 8, reference.terms(case, settings.direction))
    return replace(budget, per_norm=budget.per_norm + 1.5 * running)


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
    """Judges a result that you computed, in `dtype` or else in its own, by the budget alone."""
    direction = checked_setting("direction", direction)
    tensors = checked_tensors(case, direction, {"x": x, "weight": weight, "bias": bias, "dy": dy})
    values = got[0] if isinstance(got, tuple) and len(got) == 2 else got
    settings = Settings(dtype=dtype_of(values, dtype), direction=direction)
    found = judged_alone(case, settings, tensors, got)
    if not found.passed and any(t.itemsize > settings.format.bytes for t in tensors.values()):
        # The inputs were given wider than the result, so the kernel may have had them rounded.
        with reference.quiet():
            narrow = {n: HOST.read(t) for n, t in tensors.items()}
            narrow = {
                n: np.where(np.isfinite(t), rounded(HOST, t, settings.format), t)
                for n, t in narrow.items()
            }
        found = judged_alone(case, settings, narrow, got)
    return replace(found, message=f"{found.message} {_NO_PROBE}".strip())


def judged_alone(case: Case, settings: Settings, tensors: Tensors, got: Any) -> Judgement:
    """One result by its budget, with no further runs to ask for."""
    direction = settings.direction
    got, indices = got if isinstance(got, tuple) and len(got) == 2 else (got, None)
    values, indices = _floats("got", got), None if indices is None else _array("indices", indices)
    if amiss := findings.wrong_form(case, direction, values, indices):
        return Judgement("wrong", f"{amiss}.")
    grader = own_grader(case, settings, tensors)
    tally = grader.tally(
        reference.blocks(case, direction, tensors), values, indices, tensors.get("x")
    )
    if amiss := findings.plainly_wrong(tally, direction):
        return findings.judged(tally, "wrong", f"{amiss}.")
    if tally.passes:
        return findings.passed(tally)
    coarse = replace(grader, budget=_coarse(case, settings, grader.budget))
    explained = coarse.tally(reference.blocks(case, direction, tensors), values).passes
    # Lost bits touch most elements. A few that stand far out are a fault.
    isolated = tally.used > 30 and tally.over < prod(values.shape) / 20
    extent = findings.extent(tally, case, direction)
    if explained and not (isolated and not settings.format.is_half):
        message = f"errors of the size that coarser arithmetic gives: {extent}"
        return findings.judged(tally, "imprecise", f"{message}.")
    return findings.judged(tally, "wrong", f"more than rounding explains: {extent}.")
