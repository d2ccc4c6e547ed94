"""Runs the reference and the checks on a user's own tensors, without importing torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import psutil

from convlab import reference
from convlab.findings.finding import Finding
from convlab.findings.kinds import Remark
from convlab.judge.budget import budget_for, narrowed
from convlab.judge.evidence import Evidence, Run, wrong_form
from convlab.judge.gating import with_gating
from convlab.judge.integers.given import named_numbers, type_name, unwrapped
from convlab.judge.integers.single_result import expected_integers, integer_runs
from convlab.judge.run_checks import run_checks
from convlab.judge.user_tensors import (
    as_array,
    as_floats,
    checked_tensors,
    given_shape,
    in_axis_order,
)
from convlab.judge.verdict import Judgement
from convlab.problem.case import Case
from convlab.problem.settings import INTEGER_TYPES, QUANTIZED_DTYPES, Settings, checked_setting
from convlab.problem.support import check_types, why_unsupported
from convlab.problem.tensors import OPERANDS
from convlab.reference.block import Tensors
from convlab.reference.workspace import HOST, Array
from convlab.text.errors import ConvlabError
from convlab.text.units import size_text


def checked_settings(**given: Any) -> Settings:
    return Settings(
        **{n: checked_setting(n, value) for n, value in given.items() if value is not None}
    )


def quantized_types(tensors: dict[str, Any], quant: Any, types: dict[str, Any]) -> dict[str, Any]:
    """Returns the types of a quantized row that are not stated, from those of its arrays."""
    x, weight, got = (type_name(tensors.get(name)) for name in ("x", "weight", "got"))
    dtype = types.get("dtype") or next(
        (name for name in (x, got) if name in QUANTIZED_DTYPES), None
    )
    if dtype is None and quant:
        raise ConvlabError("quant was given, so x must be int8 or uint8: convert it, or give dtype")
    return types | {
        "dtype": dtype,
        "out_dtype": types.get("out_dtype")
        or (got if got in INTEGER_TYPES and got != dtype else None),
        "weight_dtype": weight if weight in QUANTIZED_DTYPES else None,
    }


def is_quantized(case: Case, tensors: dict[str, Any], quant: Any, dtype: Any) -> bool:
    """Without `quant` or `dtype`, 8-bit inputs count as quantized if their result is integers too."""
    if dtype is not None:
        return checked_setting("dtype", dtype) in QUANTIZED_DTYPES
    x, got = (type_name(tensors.get(name)) for name in ("x", "got"))
    is_plain = isinstance(case, Case) and not why_unsupported(case, Settings(dtype="int8"))
    return bool(quant) or (
        is_plain and x in QUANTIZED_DTYPES and got in INTEGER_TYPES and tensors.get("dy") is None
    )


def _checked(case: Case, settings: Settings, given: dict[str, Any], quant: Any) -> Tensors:
    tensors = checked_tensors(case, settings, given)
    check_types(settings)
    if settings.is_quantized and (reason := why_unsupported(case, settings)):
        raise ConvlabError(reason)
    if quant and not settings.is_quantized:
        raise ConvlabError(
            f"the tensors are quantized, so dtype must be int8 or uint8, not {settings.dtype}"
        )
    return tensors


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
    quant: Any = None,
    requantize: str = "any",
    out_dtype: Any = None,
) -> Array:
    """Returns the true result as a float64 NumPy array. A tie's gradient goes to the first maximum.

    `layout` and `weight_layout` give the order of the arrays' axes, and of the result's. With `quant`
    or torch's quantized tensors the result is integers, of x's type or `out_dtype`.
    """
    given, numbers = unwrapped(
        dict(zip(OPERANDS, (x, weight, bias, dy, scale, residual), strict=True))
    )
    quant, types = numbers | named_numbers(quant), {"out_dtype": out_dtype}
    if quant or out_dtype:
        types = quantized_types(given, quant, types) | {"requantize": requantize}
    settings = checked_settings(
        direction=direction, layout=layout, weight_layout=weight_layout, **types
    )
    tensors = _checked(case, settings, given, quant)
    result = case.result(settings)
    need, free = 8 * prod(result.shape), psutil.virtual_memory().available
    if need > free:
        raise ConvlabError(f"the result needs {size_text(need)}, and {size_text(free)} is free")
    if settings.is_quantized:
        values = expected_integers(case, settings, tensors, quant)
    else:
        values = reference.assembled(case, settings.direction, tensors)
    return values.transpose(result.memory_order(settings))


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
    lacks_quant: bool = False

    def remarks(self) -> Iterable[Finding]:
        run = self.main_run
        is_reordered = (run.settings.layout, run.settings.weight_order) != (
            "channels_first",
            "oihw",
        )
        return [
            *(
                [Finding(Remark.NO_QUANTIZATION)]
                if self.lacks_quant and not run.stats.passes
                else []
            ),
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
    quant: Any = None,
    requantize: str = "any",
) -> Judgement:
    """Judges a result that you computed, in `dtype` or else in its own.

    With `out_dtype`, `dtype` is that of the inputs. `layout` and `weight_layout` give the order of
    the arrays' axes, so that under `channels_last` an image is (batch, height, width, channel).
    `quant` holds the scales and zero points of integer arrays. Torch's quantized tensors have their
    own, and a quantized module may be given as the weight.
    """
    values, indices = got if isinstance(got, tuple) and len(got) == 2 else (got, None)
    operands = dict(zip(OPERANDS, (x, weight, bias, dy, scale, residual), strict=True))
    given, numbers = unwrapped(operands | {"got": values})
    quant = numbers | named_numbers(quant)
    types = {"dtype": dtype, "accumulate": accumulate, "out_dtype": out_dtype}
    if is_quantized(case, given, quant, dtype):
        types = quantized_types(given, quant, types) | {"requantize": requantize}
    elif dtype is None:
        types["dtype"] = dtype_of(values if out_dtype is None else x if dy is None else dy)
    settings = checked_settings(
        direction=direction, layout=layout, weight_layout=weight_layout, **types
    )
    return judge_user_tensors(case, settings, (given.pop("got"), indices), given, quant)[0]


def judge_user_tensors(
    case: Case, settings: Settings, got: tuple[Any, Any], given: dict[str, Any], quant: Any = None
) -> tuple[Judgement, Run | None]:
    """Returns the verdict on values and any indices, and their run if they have the right form."""
    tensors, result = _checked(case, settings, given, quant), case.result(settings)
    values = (as_array if settings.is_quantized else as_floats)("got", got[0])
    indices = None if got[1] is None else as_array("indices", got[1])
    if finding := wrong_form(
        case, settings.direction, values, indices, given_shape(result, settings)
    ):
        return Judgement("wrong", findings=(finding,)), None
    values = in_axis_order(values, result, settings)
    indices = None if indices is None else in_axis_order(indices, result, settings)
    if settings.is_quantized:
        runs = integer_runs(case, settings, tensors, quant, values, indices)
        best = min(runs, key=lambda one: one.stats.over)
        return run_checks(SingleResult(best, lacks_quant=not quant))[0], best
    run = _user_run(case, settings, tensors, values, indices)
    if not run.stats.passes and any(t.itemsize > settings.format.bytes for t in tensors.values()):
        # The inputs were given wider than the result, so the kernel may have had them rounded.
        with reference.quiet():
            tensors = {n: narrowed(HOST, HOST.read(t), settings.format) for n, t in tensors.items()}
        other = _user_run(case, settings, tensors, values, indices)
        run = min(other, run, key=lambda one: (not one.stats.passes, one.stats.over))
    return run_checks(SingleResult(run))[0], run
