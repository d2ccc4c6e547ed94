"""Spells out each output of a quantized row, from its integers through its accumulator to its step."""

from typing import Any

import numpy as np

from convlab import reference
from convlab.epilogues.requantize import SCHEMES, Sums
from convlab.judge.integers.grading import integer_run
from convlab.judge.integers.steps import Steps
from convlab.judge.integers.values import draw, filled
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.problem.support import why_unsupported
from convlab.text.errors import NotApplicableError, names_text


def integer_walk(
    case: Case, settings: Settings
) -> tuple[dict[str, np.ndarray], np.ndarray, dict[str, Any]]:
    """Returns the tensors, the output, and what the script needs beside them."""
    if reason := why_unsupported(case, settings):
        raise NotApplicableError(f"There is nothing to walk through: {reason}.")
    arrays, quant = draw(case, settings, filled(case, settings.fill))
    output, lines = np.zeros(case.output_shape), np.empty(case.output_shape, object)
    run = integer_run(case, settings, quant, arrays, (output, None))
    with reference.quiet():
        for block in run.reference():
            for place in np.ndindex(block.value.shape):
                sums = run.steps.sums(block, tuple(np.array([index]) for index in place))
                output[block.index][place] = want = int(run.steps.allowed(sums).want[0])
                lines[block.index][place] = _lines(run.steps, settings, sums, want)
    zero_points = {"x": quant.x_zero_point, "weight": quant.weight_zero_point}
    return arrays, output, {"zero_points": zero_points, "endings": lines.ravel().tolist()}


def _lines(steps: Steps, settings: Settings, sums: Sums, want: int) -> str:
    """Returns what follows the terms of one output."""
    case, quant = steps.case, steps.quant
    if not np.isfinite(total := float(sums.total[0])):
        return f"\nThe window holds only padding, so the output is the lowest integer, {want}."
    lines, real = [f" = {total:,.0f}"], float(sums.real[0])
    if case.operator.has_weight:
        lines[0] += ", the int32 accumulator"
    if settings.has_raw_sums:
        return lines[0] + (f"\nrelu gives {want:,}" if case.activation != "none" else "")
    rounded = round(real)
    if steps.rounds:
        divided = f" / {np.ravel(sums.divisor)[0]}" if case.operator.averages else ""
        multiplier = float(quant.real_multiplier[0])
        scaled = f" × {multiplier:.6g} (the multiplier)" if multiplier != 1 else ""
        results = {
            name: int(ways[0](sums)[0])
            for name, ways in SCHEMES.items()
            if case.operator.has_weight
        }
        rounded = results.get(steps.scheme or "", rounded)
        lines.append(f"{total:,.0f}{divided}{scaled} = {real:.4f}, which rounds to {rounded}")
        if others := [name for name, result in results.items() if result != rounded]:
            lines[-1] += (
                f". It is next to a tie, and rounds to {results[others[0]]} under {names_text(others)}"
            )
        elif abs(real - rounded) == 0.5:
            lines[-1] += ". It is a tie, which libraries round either way"
    shifted = rounded + quant.out_zero_point
    lines.append(
        f"{rounded} + {quant.out_zero_point} (the output's zero point) = {shifted}".replace(
            "+ -", "− "
        )
    )
    if shifted != want:
        low, high = quant.limits(case.activation)
        lines[-1] += f", which the clamp to {low}…{high} makes {want}"
    return "\n".join(lines)
