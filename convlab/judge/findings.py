"""What a tally proves by itself, before any probe."""

from math import isfinite, prod
from typing import Any

from convlab.case import Case
from convlab.errors import plural
from convlab.judge.tally import RESULT_NAMES, Tally
from convlab.judge.verdict import Judgement


def wrong_form(case: Case, direction: str, values: Any, indices: Any) -> str | None:
    """What is amiss with a result's shape or its indices' type."""
    shape, name = case.result_shape(direction), RESULT_NAMES[direction]
    if tuple(values.shape) != shape:
        return f"another shape: {name} is {tuple(values.shape)}, not {shape}"
    if indices is not None:
        if not case.indices or direction != "forward":
            return f"it returned a pair, where {name} alone is due"
        if tuple(indices.shape) != shape:
            return f"another shape: the indices are {tuple(indices.shape)}, not {shape}"
        if "int" not in str(indices.dtype):
            return f"another dtype: the indices are {indices.dtype}, not integers"
    return None


def plainly_wrong(tally: Tally, direction: str) -> str | None:
    """A fault that no amount of rounding gives."""
    name = RESULT_NAMES[direction]
    if tally.stray:
        kind = "infinity" if tally.stray.got == tally.stray.got else "NaN"
        return f"a stray {kind} in {plural(tally.strays, 'element')}: {tally.stray.sentence(name)}"
    if tally.dropped:
        return f"a NaN or an infinity is lost: {tally.dropped.sentence(name)}"
    if tally.bad_index and tally.used <= 1:
        return (
            f"another index: indices{list(tally.bad_index.at)} is {tally.bad_index.got:.0f}, "
            "which is not a maximum of that window"
        )
    return None


def extent(tally: Tally, case: Case, direction: str) -> str:
    """How many elements are over budget, and the worst of them."""
    if not tally.over or not tally.worst:
        return "tied maxima do not share their gradient"
    total = prod(case.result_shape(direction))
    return f"{tally.over:,} of {total:,} are off; {tally.worst.sentence(RESULT_NAMES[direction])}"


def judged(tally: Tally, verdict: str, message: str = "") -> Judgement:
    numeric = not (tally.stray or tally.dropped) or verdict != "wrong"
    used = max(tally.used, tally.unshared if tally.unshared > 1 else 0)
    return Judgement(
        verdict,
        message,
        used if numeric and isfinite(used) else None,
        tally.max_abs_error if numeric and isfinite(tally.max_abs_error) else None,
    )


def passed(tally: Tally) -> Judgement:
    return judged(tally, "exact" if tally.exact else "rounding")
