"""Checks NaN, infinity, and the indices of a maximum."""

import numpy as np

from convlab.findings.finding import Finding
from convlab.findings.kinds import Fault, Imprecision
from convlab.judge.evidence import Run
from convlab.judge.grading import ErrorStats


def misplaced_special(stats: ErrorStats) -> Finding | None:
    """Returns a NaN, an infinity or an index that no amount of rounding explains."""
    if stats.unexpected_nan:
        return Finding(Fault.STRAY_NAN, {"count": stats.unexpected_nans}, stats.unexpected_nan)
    if stats.missing_nan:
        return Finding(Fault.LOST_NAN, element=stats.missing_nan)
    if stats.bad_index and stats.used <= 1:
        numbers = {"at": stats.bad_index.at, "index": int(stats.bad_index.got)}
        return Finding(Fault.WRONG_INDEX, numbers)
    return None


def has_special_inputs(run: Run) -> bool:
    if run.inputs:
        return any(recipe.fill == "special" for recipe in run.inputs.recipes.values())
    ws = run.ws
    return not all(ws.xp.isfinite(ws.peek(tensor)).all() for tensor in run.tensors.values())


def judge_specials(run: Run, finite_run: Run | None) -> Finding | None:
    """Judges a run whose inputs hold NaN or infinity. `finite_run` is on the same inputs without."""
    case, direction, stats = run.case, run.direction, run.stats
    is_maximum = not case.operator_in(direction).has_sums(direction)
    leaks = not stats.nan_planes <= _reachable_planes(run)
    if (leaks or stats.bad_index or is_maximum) and (found := misplaced_special(stats)):
        return found
    precise = finite_run is not None and finite_run.stats.passes
    spoiled = stats.worst if stats.used > 2 and precise else None
    # An activation turns what was spread into finite values, or into gradients that it stops.
    activated = (
        case.activation != "none" and case.operator_in(direction).special_operand(direction) == "x"
    )
    if stats.missing_nan and not (activated and stats.unexpected_nan):
        return Finding(Fault.LOST_NAN, element=stats.missing_nan)
    if spoiled and not activated:
        return Finding(Fault.NAN_SPOILS_OTHERS, element=spoiled)
    if example := stats.unexpected_nan or spoiled:
        count = stats.unexpected_nans or stats.over
        return Finding(Imprecision.SPREADS_NAN, {"count": count}, example)
    return None


def _reachable_planes(run: Run) -> set[tuple[int, ...]]:
    """Returns the planes of the result that share a batch element and a group with a special value."""
    case, direction, ws = run.case, run.direction, run.ws
    shape = case.result_shape(direction)
    groups = case.operator.independent_groups(case)
    special = ~ws.xp.isfinite(
        ws.peek(run.tensors[case.operator_in(direction).special_operand(direction)])
    )
    if direction == "backward_bias":
        channels = ws.to_host(special.reshape(case.batch, shape[0], -1)).any((0, 2))
        return {(channel,) for channel in np.flatnonzero(channels).tolist()}
    held = ws.to_host(special.reshape(case.batch, groups, -1).any(2))
    if direction == "backward_weight":
        planes = np.broadcast_to(held.any(0).repeat(shape[0] // groups)[:, None], shape[:2])
    else:
        planes = held.repeat(shape[1] // groups, 1)
    return {(row, column) for row, column in np.argwhere(planes).tolist()}
