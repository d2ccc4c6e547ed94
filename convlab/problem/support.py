"""Which settings go together with a case, and the zero points that they stand for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from convlab.problem.case import Case
from convlab.problem.settings import (
    INTEGER_SETTINGS,
    INTEGER_TYPES,
    QUANTIZED_DTYPES,
    Settings,
    is_lacking_dtype,
)
from convlab.text.errors import ImpossibleError

# Counted from the middle of a type's range. The output's is even, so that it makes no difference to
# a tie whether a kernel adds it before or after it rounds.
_X_ZERO_POINT, _OUT_ZERO_POINT = -37, 14
INTEGER_ACTIVATIONS = ("none", "relu", "relu6")


class ZeroPoints(NamedTuple):
    x: int
    weight: int
    out: int


def zero_points(case: Case, settings: Settings) -> ZeroPoints:
    """Returns a quantized row's zero points, with a number in place of each `auto`."""

    def chosen(given: int | str, values: range, offset: int) -> int:
        return given if isinstance(given, int) else values[len(values) // 2] + offset

    x = chosen(settings.zero_point, settings.format.integers, _X_ZERO_POINT)
    if settings.has_raw_sums:
        out = 0
    elif case.operator.has_weight:
        out = chosen(settings.out_zero_point, settings.result_format.integers, _OUT_ZERO_POINT)
    else:
        # Pooling keeps its input's quantization.
        offset = x - settings.format.integers[128]
        out = chosen(settings.out_zero_point, settings.result_format.integers, offset)
    weight = chosen(settings.weight_zero_point, settings.weight_values, 0)
    return ZeroPoints(x, weight if case.operator.has_weight else 0, out)


def check_types(settings: Settings) -> None:
    """Raises ImpossibleError if a zero point or `out_dtype` contradicts the row's types."""
    if not settings.is_quantized:
        if settings.out_dtype in INTEGER_TYPES and not is_lacking_dtype(settings.dtype):
            raise ImpossibleError(
                f"out_dtype {settings.out_dtype} needs dtype int8 or uint8, not {settings.dtype}"
            )
        return
    formats = {
        "zero_point": settings.format,
        "out_zero_point": settings.result_format,
        "weight_zero_point": settings.operand_format("weight"),
    }
    for name, kind in formats.items():
        value, values = getattr(settings, name), kind.integers
        if values and value != "auto" and value not in values:
            raise ImpossibleError(
                f"{name} {value} is outside {kind.storage}, which holds {values[0]} to {values[-1]}"
            )


def why_unsupported(case: Case, settings: Settings) -> str | None:
    """Returns the reason that no backend can run a row, if there is one."""
    if is_lacking_dtype(settings.dtype):
        if (plain := settings.dtype.removeprefix("q")) in ("int8", "uint8"):
            return f"convlab calls {settings.dtype} by the name of its integers: give dtype {plain}"
        return (
            f"convlab has no {settings.dtype}. To check this shape in another type, "
            "give --dtype (dtype= in Python), as in --dtype float32"
        )
    if not settings.is_quantized:
        return "fill = extremes needs dtype int8 or uint8" if settings.fill == "extremes" else None
    if not settings.result_format.integers:
        return (
            f"convlab has no {settings.out_dtype} result from {settings.dtype}. "
            "To check the sums, give --out-dtype int32; to check this shape in floating point, --dtype float32"
        )
    lacking = {
        case.operator.title: not case.operator.has_integer_form,
        "gradients": settings.direction != "forward",
        case.activation: case.activation not in INTEGER_ACTIVATIONS,
        "channel_scale": case.channel_scale,
        "residual": case.residual,
        f"sums in {settings.accumulate}": settings.accumulate != "auto",
        "NaN or infinity for fill = special": settings.fill == "special",
        "raw int32 sums of pooling": settings.has_raw_sums and not case.operator.has_weight,
        "relu6 on raw int32 sums": settings.has_raw_sums and case.activation == "relu6",
    }
    return next((f"in {settings.dtype}, convlab has no {w}" for w in lacking if lacking[w]), None)


def overridden(values: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Applies flags to a row's values. What a quantized row says of its types follows a new dtype.

    A float dtype drops it. The other 8-bit type moves a zero point that it cannot hold by 128.
    """
    old, new = str(values.get("dtype")).lower(), flags.get("dtype")
    if old not in QUANTIZED_DTYPES or new in (None, old):
        return {**values, **flags}
    if new not in QUANTIZED_DTYPES:
        dropped = (*INTEGER_SETTINGS, "out_dtype")
        return {name: value for name, value in values.items() if name not in dropped} | dict(flags)
    has_own_type = values.get("out_dtype", "auto") != "auto"
    names = ("zero_point",) if has_own_type else ("zero_point", "out_zero_point")
    allowed, shift = INTEGER_TYPES[new].integers, 128 if new == "uint8" else -128
    outside = [
        name for name in names if type(values.get(name)) is int and values[name] not in allowed
    ]
    return {**values, **{name: values[name] + shift for name in outside}, **flags}
