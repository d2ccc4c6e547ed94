"""Mistakes that depend on values, with their numbers: a scale, an offset, a clamp, an activation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import isfinite, log2, prod, sqrt

import numpy as np

from convlab.diagnose.mistakes import Edit, Mistakes, editing, padded_with
from convlab.diagnose.positions import along_axis
from convlab.diagnose.sample import Sample
from convlab.epilogues.activations import activation_of, ceiling
from convlab.epilogues.functions import FUNCTIONS
from convlab.findings.text import distinct_numbers
from convlab.problem.tensors import ADDENDS
from convlab.reference.workspace import HOST

_BLOCKS = (16, 8, 4, 32, 64, 2)
_MOST_PIECES = 64


def value_mistakes(sample: Sample, other_inputs: Sequence[Sample]) -> Mistakes:
    """Yields each mistake with its sentence. Its numbers are fitted, and the caller checks the fit."""
    if not np.isfinite(sample.got[sample.bad]).all():
        return
    yield from _scales_and_offsets(sample)
    for failing in (sample, *(other for other in other_inputs if other.bad_count)):
        # Inputs of one sign show only one end of a clamp.
        yield from _clamped_results(failing)
    yield from _misplaced_activations(sample)
    if not activation_of(sample.case).reach:
        yield from _clamped_or_flushed_inputs(sample)
    yield from _flushed_results(sample)


def _roundest(low: float, high: float) -> float:
    """Returns the number between two others that has the fewest digits, in base ten or two."""
    low, high = sorted((low, high))
    middle = (low + high) / 2
    candidates = [float(f"{middle:.{digits}g}") for digits in range(1, 17)]
    if middle:
        candidates.insert(1, np.sign(middle) * 2.0 ** round(log2(abs(middle))))
    return float(next((value for value in candidates if low <= value <= high), middle))


def _activated(sample: Sample, sums: np.ndarray) -> np.ndarray:
    return activation_of(sample.case).value(HOST, sums) if sample.direction == "forward" else sums


def _before_activation(sample: Sample) -> np.ndarray:
    if sample.case.activation == "none" or sample.direction != "forward":
        return sample.want
    return sample.reference(sample.case.replace(activation="none"))


def _fit(sample: Sample, columns: list[np.ndarray | float]) -> list[float] | None:
    """Fits the errors of the wrong elements as a sum of columns, and rounds each factor."""
    function = activation_of(sample.case)
    limits = () if sample.case.activation == "none" else (function.low, function.high)
    used = sample.bad & ~np.isin(sample.got, limits) & ~np.isin(sample.want, limits)
    used &= np.isfinite(sample.want)
    if used.sum() < 4 * len(columns):
        return None
    matrix = np.transpose([np.broadcast_to(column, used.shape)[used] for column in columns])
    # Each element counts by its precision, so that large ones do not drown an offset.
    weights = 1 / (sample.budget[used] + abs(sample.got[used]) * sample.roundoff + 1e-300)
    weights /= weights.max()
    matrix, errors = matrix * weights[:, None], (sample.got - sample.want)[used] * weights
    factors = np.linalg.lstsq(matrix, errors)[0]
    scatter = sqrt(np.mean((errors - matrix @ factors) ** 2))
    margins = 3 * scatter / np.linalg.norm(matrix, axis=0) + 2.0**-22 * abs(factors)
    if not np.isfinite(margins).all() or (abs(factors) <= margins).any():
        return None
    return [_roundest(f - margin, f + margin) for f, margin in zip(factors, margins, strict=True)]


def _times(more: float) -> str:
    return f"times {distinct_numbers(1 + more, 1)[0]}"


def _plus(offset: float) -> str:
    return f"{'minus' if offset < 0 else 'plus'} {abs(offset):.4g}"


def _scales_and_offsets(sample: Sample) -> Mistakes:
    def affine(more: float, offset: float, s: Sample) -> np.ndarray:
        return s.want * (1 + more) + offset

    def scaled_sum(more: float, offset: float, s: Sample) -> np.ndarray:
        sums, bias = _before_activation(s), s.bias
        return _activated(s, sums + more * (sums - bias) + offset)

    is_plain = sample.direction != "forward" or sample.case.activation == "none"
    if found := _fit(sample, [sample.want]):
        divisor = ", as with a wrong divisor" if sample.case.operator.averages else ""
        yield f"Its result is the true one {_times(*found)}{divisor}", partial(affine, found[0], 0)
    if found := _fit(sample, [1.0]):
        yield f"Its result is the true one {_plus(*found)}", partial(affine, 0, found[0])
        if not is_plain:
            words = f"Before the activation, its sum is the true one {_plus(*found)}"
            yield words, partial(scaled_sum, 0, found[0])
    if (sample.case.bias or not is_plain) and (found := _fit(sample, [sample.want - sample.bias])):
        step = "bias" if sample.case.bias else "activation"
        words = f"Before the {step}, its sum is the true one {_times(*found)}"
        yield words, partial(scaled_sum, found[0], 0)
    if (found := _fit(sample, [sample.want, 1.0])) and found[0] != -1:
        words = f"Its result is the true one {_times(found[0])}, {_plus(found[1])}"
        yield words, partial(affine, found[0], found[1])
    leaked = sample.bad & (sample.got < 0) & (sample.want <= 0)
    if not is_plain and not activation_of(sample.case).is_curved and leaked.sum() > 3:
        slopes = sample.got[leaked] / _before_activation(sample)[leaked]
        slope = _roundest(*np.quantile(slopes, (0.1, 0.9)))
        words = f"Its activation lets negative sums through, times {slope:.4g}"
        yield words, lambda s: s.want.clip(min=0) + slope * np.minimum(_before_activation(s), 0)


def _clamp_limits(sample: Sample) -> tuple[float, float]:
    """Returns the least and the greatest result, or infinity where no wrong element is at that end."""
    got, wrong = sample.got[np.isfinite(sample.got)], sample.got[sample.bad]
    low, high = float(got.min()), float(got.max())
    return low if low in wrong else -np.inf, high if high in wrong else np.inf


def _range_words(low: float, high: float) -> str:
    if isfinite(low) and isfinite(high):
        return f"to ±{high:.6g}" if low == -high else f"to the range from {low:.6g} to {high:.6g}"
    return f"to at most {high:.6g}" if isfinite(high) else f"to at least {low:.6g}"


def _padded_and_overhanging(value: float, sample: Sample) -> np.ndarray:
    """Pads a maximum's input with a value, as far as the last window reaches."""
    covered = [(axis.before, max(axis.after, axis.overrun)) for axis in sample.case.axes]
    case = sample.case.replace(padding=covered, ceil=False)
    return padded_with(constant_values=value)(replace(sample, case=case))


def _clamped_results(sample: Sample) -> Mistakes:
    low, high = _clamp_limits(sample)
    if sample.case.op == "max_pool" and (value := float(sample.got[sample.bad][0])):
        yield f"It pads with {value:.6g}, not with -inf", partial(_padded_and_overhanging, value)
    if low == high:
        if constant := low:
            yield f"It gives the constant {constant:.6g}", lambda s: np.full_like(s.want, constant)
        # All of the result is at one limit.
        low, high = (low, np.inf) if (sample.want <= low).all() else (-np.inf, high)
    if isfinite(low) or isfinite(high):
        yield f"It clamps its result {_range_words(low, high)}", lambda s: s.want.clip(low, high)
        if activation_of(sample.case).only_clamps and (top := ceiling(sample.case)) and high > top:
            words = f"Its activation clamps at {high:.6g}, not at {top:g}"
            yield words, lambda s: _before_activation(s).clip(0, high)


def _misplaced_activations(sample: Sample) -> Mistakes:
    """Yields an activation or a clamp that is applied to the input, or to parts of the sum."""
    case = sample.case
    if sample.direction != "forward":
        return
    name = "relu" if case.activation == "none" else case.activation
    activate: Edit = partial(
        (activation_of(case) if name == case.activation else FUNCTIONS[name]).value, HOST
    )
    steps = {f"applies {name}": activate}

    def on_input(s: Sample, **changes: str) -> np.ndarray:
        return s.reference(s.case.replace(**changes), x=activate(s.tensors["x"]))

    def before_bias(s: Sample) -> np.ndarray:
        return _activated(s, activate(s.reference(s.case.linear_part)) + s.bias)

    yield f"It applies {name} to its input", on_input
    if case.activation != "none":
        words = f"It applies {name} to its input, and not to its result"
        yield words, partial(on_input, activation="none")
    if case.bias:
        again = "" if case.activation == "none" else ", and again after it"
        yield f"It applies {name} before the bias{again}", before_bias
    if not case.operator.has_weight:
        return
    if (limit := abs(sample.got - sample.bias).max()) and case.activation == "none":
        limit = _roundest(limit * (1 - 2**-7), limit * (1 + 2**-7))
        steps[f"clamps its sum to ±{limit:.6g}"] = partial(np.clip, min=-limit, max=limit)
    pieces = {f"block of {n} input channels": partial(_channel_blocks, n) for n in _BLOCKS}
    pieces["input channel"] = partial(_channel_blocks, 1)
    pieces["tap"] = partial(_taps, case.rank)
    if case.rank > 1:
        pieces["row of the kernel"] = partial(_taps, case.rank - 1)
    bias_orders = (False, True) if case.bias else (False,)
    for step, piece, bias_first in product(steps, pieces, bias_orders):
        clamped = partial(_clamp_pieces, pieces[piece], steps[step], bias_first)
        yield f"It {step} after each {piece}, before the sum is complete", partial(clamped, True)
        words = f"It {step} separately for each {piece}, and then adds them up"
        yield words, partial(clamped, False)


def _channel_blocks(block: int, sample: Sample) -> np.ndarray:
    """Numbers the weight's elements by their block of input channels within a group."""
    case = sample.case
    each, shape = case.channels // case.groups, sample.tensors["weight"].shape
    dim = case.operands(sample.settings)["weight"].axes.index("input channel")
    return along_axis(np.arange(shape[dim]) % each // block, dim, len(shape))


def _taps(axes: int, sample: Sample) -> np.ndarray:
    """Numbers the weight's elements by their tap along the first axes."""
    kernel = sample.case.kernel
    return np.arange(prod(kernel[:axes])).reshape(*kernel[:axes], *(1,) * (len(kernel) - axes))


def _clamp_pieces(
    number_pieces: Callable[[Sample], np.ndarray],
    clamp: Edit,
    bias_first: bool,
    running: bool,
    sample: Sample,
) -> np.ndarray:
    """Sums the weight's pieces in turn, and clamps the running sum or else each piece."""
    plain, bias = sample.case.linear_part, sample.bias
    piece_of = number_pieces(sample)
    count = int(piece_of.max()) + 1
    if not 1 < count <= _MOST_PIECES:
        raise ValueError
    total = np.zeros_like(sample.want)
    for piece in range(count):
        part = sample.reference(plain, weight=sample.tensors["weight"] * (piece_of == piece))
        part = part + (bias if bias_first and piece == 0 else 0)
        total = clamp(total + part) if running else total + clamp(part)
    return _activated(sample, total + (0 if bias_first else bias))


def _flush_threshold(sample: Sample, tensors: dict[str, np.ndarray], operand: str) -> float | None:
    """Bisects for the factor on one of the tensors below which the kernel gives only zeros."""

    def gives_zero(factor: float) -> bool:
        return not sample.call_kernel(tensors | {operand: tensors[operand] * factor}).any()

    below, above = 2.0 ** (-24 if sample.settings.has_float16_range else -100), 8.0
    if not gives_zero(below) or gives_zero(above):
        return None
    for _ in range(18):
        middle = sqrt(below * above)
        below, above = (middle, above) if gives_zero(middle) else (below, middle)
    return _roundest(below * (1 - 2**-7), above * (1 + 2**-7))


def _flushed(limit: float, values: np.ndarray) -> np.ndarray:
    return np.where(abs(values) < limit, 0, values)


def _unit_inputs(sample: Sample) -> dict[str, np.ndarray]:
    """Returns the inputs with no bias, and each brought to a size near 1 by a power of two."""
    sizes = {operand: abs(tensor).max() or 1 for operand, tensor in sample.tensors.items()}
    tensors = {
        operand: t / 2.0 ** np.ceil(np.log2(sizes[operand]))
        for operand, t in sample.tensors.items()
    }
    return tensors | {name: 0 * tensors[name] for name in tensors.keys() & ADDENDS}


def _clamped_or_flushed_inputs(sample: Sample) -> Mistakes:
    """Measures, on inputs that are all of one size, where the kernel clamps or drops a value."""
    tensors = _unit_inputs(sample)
    size, large = (2.0**15, 2.0**7) if sample.settings.has_float16_range else (2.0**40, 2.0**30)
    factors = sample.operator.factors(sample.direction)
    for operand in factors if sample.case.operator.has_sums(sample.direction) else ():
        ends, ones = [], np.ones_like(tensors[operand])
        for sign in (-1, 1):
            want = sample.reference(**tensors | {operand: sign * ones})
            got = sample.call_kernel(tensors | {operand: sign * size * ones})
            end = (got * want).sum() / ((want**2).sum() or np.nan)
            is_clamped = 0 < end < size / 2
            ends.append(sign * (_roundest(end * 0.998, end * 1.002) if is_clamped else np.inf))
        if isfinite(min(ends, key=abs)):
            edit = partial(np.clip, min=ends[0], max=ends[1])
            yield f"It clamps {operand} {_range_words(*ends)}", editing(operand, edit)
        # The other factor is made large, so that no product and no result is small.
        inputs = tensors | {name: tensors[name] * large for name in factors}
        if limit := _flush_threshold(
            sample, inputs | {operand: np.sign(tensors[operand])}, operand
        ):
            words = f"It takes values of {operand} that are smaller than about {limit:.3g} for zero"
            yield words, editing(operand, partial(_flushed, limit))


def _flushed_results(sample: Sample) -> Mistakes:
    if sample.got[sample.bad].any():
        return
    tensors, operand = _unit_inputs(sample), sample.operator.factors(sample.direction)[0]
    largest = abs(np.nan_to_num(sample.reference(**tensors), posinf=0, neginf=0)).max()
    tensors[operand] = tensors[operand] / (largest or 1)
    if limit := _flush_threshold(sample, tensors, operand):
        words = f"It sets results that are smaller than about {limit:.3g} to zero"
        yield words, lambda s: _flushed(limit, s.want)
