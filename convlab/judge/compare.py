"""Runs the reference and the checks on a user's own tensors, without importing torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import psutil

from convlab import reference
from convlab.findings.finding import Finding
from convlab.findings.kinds import Remark
from convlab.judge.budget import budget_for, narrowed
from convlab.judge.evidence import Evidence, Run, wrong_form
from convlab.judge.gating import with_gating
from convlab.judge.run_checks import run_checks
from convlab.judge.verdict import Judgement
from convlab.kernels.dense import unreadable_form
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.settings import SETTING_CHOICES, Settings, checked_setting
from convlab.problem.tensors import OPERANDS, TensorSpec
from convlab.reference.block import Tensors
from convlab.reference.workspace import HOST, Array
from convlab.text.errors import ConvlabError
from convlab.text.units import size_text

_HOW_TO_ADD = {
    "bias": ": set bias=True in it",
    "scale": ": set channel_scale=True in it",
    "residual": ": set residual=True in it",
    "dy": ": give a direction",
}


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


def in_axis_order(array: Array, spec: TensorSpec, settings: Settings) -> Array:
    """Returns a view with convlab's order of axes, of an array whose axes are in their order in memory."""
    order = np.argsort(spec.memory_order(settings)).tolist()
    if array.ndim != len(order):
        return array
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)


def _given_shape(spec: TensorSpec, settings: Settings) -> Shape:
    return tuple(spec.shape[dim] for dim in spec.memory_order(settings))


def _layout_advice(spec: TensorSpec, shape: Shape) -> str:
    """Names the layout under which an array would have the right shape, if there is one."""
    name = "weight_layout" if spec.is_weight else "layout"
    values = (value for value in SETTING_CHOICES[name] if value != "auto")
    fitting = (value for value in values if _given_shape(spec, Settings(**{name: value})) == shape)  # type: ignore[arg-type]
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
        tensor = _floats(name, value)
        if name not in specs:
            raise ConvlabError(
                f"{name} was given, but this case takes none{_HOW_TO_ADD.get(name, '')}"
            )
        if (shape := tuple(tensor.shape)) != (needed := _given_shape(specs[name], settings)):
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
                f"{direction} of this case needs {name}, of shape {_given_shape(spec, settings)}"
            )
    return tensors


def _settings(**given: Any) -> Settings:
    return Settings(
        **{n: checked_setting(n, value) for n, value in given.items() if value is not None}
    )


def expected(
    case: Case,
    x: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    scale: Any = None,
    residual: Any = None,
    dy: Any = None,
    direction: str = "forward",
    layout: str = "channels_first",
    weight_layout: str | None = None,
) -> Array:
    """Returns the true result as a float64 NumPy array. A tie's gradient goes to the first maximum.

    `layout` and `weight_layout` give the order of the arrays' axes, and of the result's.
    """
    settings = _settings(direction=direction, layout=layout, weight_layout=weight_layout)
    tensors = checked_tensors(
        case, settings, dict(zip(OPERANDS, (x, weight, bias, dy, scale, residual), strict=True))
    )
    result = case.result(settings)
    need, free = 8 * prod(result.shape), psutil.virtual_memory().available
    if need > free:
        raise ConvlabError(f"the result needs {size_text(need)}, and {size_text(free)} is free")
    return reference.assembled(case, settings.direction, tensors).transpose(
        result.memory_order(settings)
    )


def _user_run(
    case: Case, settings: Settings, tensors: Tensors, values: Array, indices: Array
) -> Run:
    budget = with_gating(
        budget_for(case, settings), case, settings, HOST, tensors, None, at_thresholds=True
    )
    blocks = partial(reference.blocks, case, settings.direction, tensors)
    return Run(case, settings, HOST, budget, tensors, values, indices, blocks)


@dataclass
class SingleResult(Evidence):
    main_run: Run

    def remarks(self) -> Iterable[Finding]:
        run = self.main_run
        is_reordered = (run.settings.layout, run.settings.weight_order) != (
            "channels_first",
            "oihw",
        )
        return [
            *super().remarks(),
            *([Finding(Remark.AXES_REORDERED)] if is_reordered and not run.stats.passes else []),
        ]


def dtype_of(values: Any) -> str:
    name = str(getattr(values, "dtype", "float64")).removeprefix("torch.")
    return str(checked_setting("dtype", name if "float" in name else "float64"))


def compare(
    case: Case,
    got: Any,
    x: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    scale: Any = None,
    residual: Any = None,
    dy: Any = None,
    direction: str = "forward",
    dtype: Any = None,
    accumulate: Any = None,
    out_dtype: Any = None,
    layout: str = "channels_first",
    weight_layout: str | None = None,
) -> Judgement:
    """Judges a result that you computed, in `dtype` or else in its own.

    With `out_dtype`, `dtype` is that of the inputs. `layout` and `weight_layout` give the order of
    the arrays' axes, so that under `channels_last` an image is (batch, height, width, channel).
    """
    given = dict(zip(OPERANDS, (x, weight, bias, dy, scale, residual), strict=True))
    if dtype is None:
        values = got[0] if isinstance(got, tuple) and len(got) == 2 else got
        dtype = dtype_of(values if out_dtype is None else x if dy is None else dy)
    types = {"dtype": dtype, "accumulate": accumulate, "out_dtype": out_dtype}
    settings = _settings(direction=direction, layout=layout, weight_layout=weight_layout, **types)
    return judge_user_tensors(case, settings, got, given)[0]


def judge_user_tensors(
    case: Case, settings: Settings, got: Any, given: dict[str, Any]
) -> tuple[Judgement, Run | None]:
    """Returns the verdict, and the run that it is about if the result has the right form."""
    tensors, result = checked_tensors(case, settings, given), case.result(settings)
    got, indices = got if isinstance(got, tuple) and len(got) == 2 else (got, None)
    values, indices = _floats("got", got), None if indices is None else _array("indices", indices)
    if finding := wrong_form(
        case, settings.direction, values, indices, _given_shape(result, settings)
    ):
        return Judgement("wrong", findings=(finding,)), None
    values = in_axis_order(values, result, settings)
    indices = None if indices is None else in_axis_order(indices, result, settings)
    run = _user_run(case, settings, tensors, values, indices)
    if not run.stats.passes and any(t.itemsize > settings.format.bytes for t in tensors.values()):
        # The inputs were given wider than the result, so the kernel may have had them rounded.
        with reference.quiet():
            tensors = {n: narrowed(HOST, HOST.read(t), settings.format) for n, t in tensors.items()}
        other = _user_run(case, settings, tensors, values, indices)
        run = min(other, run, key=lambda one: (not one.stats.passes, one.stats.over))
    return run_checks(SingleResult(run))[0], run
