"""The mistakes of quantized kernels: in zero points, accumulators, scales, rounding and clamps."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import cast

import numpy as np

from convlab.diagnose.epilogue_mistakes import known_mistakes
from convlab.diagnose.integer_sample import IntegerSample
from convlab.diagnose.miscounts import miscount_mistakes
from convlab.diagnose.mistakes import Mistakes, padded_with
from convlab.judge.integers.saturation import PAIRINGS, lost_to_saturation
from convlab.reference.integers import weight_zero_points

_Mistakes = Iterator[tuple[str, Callable[[IntegerSample], np.ndarray]]]
_MOST_TERMS_TO_PAIR = 100_000_000


def _raw_weight(s: IntegerSample) -> np.ndarray:
    return s.tensors["weight"] + weight_zero_points(s.case, s.quant)


def _padded_with_raw(value: Callable[[IntegerSample], int], s: IntegerSample) -> np.ndarray:
    if s.case.operator.windows != "sliding" or s.case.pad_mode != "zeros":
        raise ValueError
    if value(s) == s.quant.x_zero_point:
        raise ValueError
    padding = [(max(before, 0), max(after, 0)) for before, after in s.case.padding]
    x = np.pad(
        s.tensors["x"], [(0, 0), (0, 0), *padding], constant_values=value(s) - s.quant.x_zero_point
    )
    crop = [(min(before, 0), min(after, 0)) for before, after in s.case.padding]
    return s.reference(s.case.replace(size=x.shape[2:], padding=crop), x=x)


def _zero_point_mistakes(s: IntegerSample) -> _Mistakes:
    words = "It pads with the integer 0, not with the zero point"
    if s.case.operator.selects_largest:
        words = "It pads with the integer 0, not with the lowest value"
        yield "It pads with the zero point, not with the lowest value", padded_with()
        yield (
            "Its maximum starts from the integer 0, not from the lowest value",
            lambda s: np.maximum(s.want, -s.quant.out_zero_point),
        )
    yield words, partial(_padded_with_raw, lambda _: 0)
    yield (
        "It pads with the output's zero point, not with the input's",
        partial(_padded_with_raw, lambda s: s.quant.out_zero_point),
    )
    for words, times in (
        ("It ignores the input's zero point", 1),
        ("It adds the input's zero point, where it should subtract it", 2),
    ):
        yield (
            words,
            partial(lambda n, s: s.reference(x=s.tensors["x"] + n * s.quant.x_zero_point), times),
        )
    yield "It ignores the input's zero point, and pads with it", _uncorrected
    yield (
        "It subtracts the input's zero point in 8 bits, where the difference wraps around",
        lambda s: s.reference(x=(s.tensors["x"] + 128) % 256 - 128),
    )
    yield "It ignores the weight's zero point", lambda s: s.reference(weight=_raw_weight(s))
    yield "It leaves out the product of the two zero points", _without_cross_term
    misplaced: dict[str, Callable[[IntegerSample, int], np.ndarray]] = {
        "It leaves out the output's zero point": lambda s, zero: s.sums * s.multiplier - zero,
        "It subtracts the output's zero point, where it should add it": lambda s, zero: (
            s.sums * s.multiplier - 2 * zero
        ),
        "It adds the output's zero point to the sum, before the multiplier": lambda s, zero: (
            (s.sums + zero) * s.multiplier - zero
        ),
        "It adds the input's zero point to the output, not the output's": lambda s, zero: (
            s.sums * s.multiplier + s.quant.x_zero_point - zero
        ),
    }
    for words, compute in misplaced.items():
        yield words, partial(lambda f, s: s.clamped(f(s, s.quant.out_zero_point)), compute)
    yield "It adds the output's zero point after the clamp, not before it", _zero_point_after_clamp


def _filter_sums(s: IntegerSample, weight: np.ndarray) -> np.ndarray:
    """Returns the sum of each filter's weights, shaped to broadcast over the output."""
    if s.case.operator.windows != "sliding":
        raise ValueError
    return weight.reshape(len(weight), -1).sum(1).reshape(s.multiplier.shape)


def _uncorrected(s: IntegerSample) -> np.ndarray:
    return s.output_of(s.sums + s.quant.x_zero_point * _filter_sums(s, s.tensors["weight"]))


def _without_cross_term(s: IntegerSample) -> np.ndarray:
    zero_points = _filter_sums(s, _raw_weight(s) - s.tensors["weight"])
    return s.output_of(s.sums - s.quant.x_zero_point * zero_points)


def _wrapped(s: IntegerSample, steps: np.ndarray) -> np.ndarray:
    """Returns outputs as a cast to the result's type leaves them."""
    values = s.quant.out_format.integers
    lowest = values[0] - s.quant.out_zero_point - 0.5
    wrapped = (steps - lowest) % len(values) + lowest
    # Next to the tie at which it wraps, rounding decides between the two ends.
    other_end = wrapped + np.sign(s.got - wrapped) * len(values)
    return np.where(abs(s.got - other_end) <= s.budget, other_end, wrapped)


def _zero_point_after_clamp(s: IntegerSample) -> np.ndarray:
    low, high = s.quant.real_limits(s.case.activation)
    if s.case.activation != "none":
        low, high = (
            0,
            min(
                6 / s.quant.out_scale if s.case.activation == "relu6" else np.inf,
                s.quant.out_format.largest,
            ),
        )
    return _wrapped(s, (s.sums * s.multiplier).clip(low, high))


def _saturated(pairing: str, as_unsigned: bool, s: IntegerSample) -> np.ndarray:
    if s.case.terms > _MOST_TERMS_TO_PAIR:
        raise ValueError
    offset = s.quant.x_zero_point - (s.settings.format.integers[0] if as_unsigned else 0)
    weight = _raw_weight(s) - (128 if s.settings.weight_dtype == "uint8" else 0)
    return s.output_of(s.sums - lost_to_saturation(s.case, s.tensors["x"], weight, offset, pairing))


def _narrow(bits: int, wraps: bool, holds_bias: bool, s: IntegerSample) -> np.ndarray:
    apart, limit = s.per_channel("bias") if s.case.bias and not holds_bias else 0, 2 ** (bits - 1)
    held = s.sums - apart
    return s.output_of(
        apart + ((held + limit) % (2 * limit) - limit if wraps else held.clip(-limit, limit - 1))
    )


def _accumulator_mistakes(s: IntegerSample) -> _Mistakes:
    for bits in (16, 24, 20):
        for wraps, verb in ((True, "wraps around"), (False, "saturates")):
            for holds_bias in (False, True) if s.case.bias else (False,):
                yield (
                    f"Its accumulator is too narrow, and {verb} at {bits} bits",
                    partial(_narrow, bits, wraps, holds_bias),
                )
    yield (
        "Its accumulator is too narrow, and keeps the 24 bits of float32",
        lambda s: s.output_of(s.sums.astype(np.float32)),
    )
    words = "Its products saturate in pairs at 16 bits"
    for pairing in PAIRINGS:
        advice = (
            ", as x86's uint8 × int8 instruction does without VNNI (weight_bits = 7 avoids that)"
        )
        yield words + advice, partial(_saturated, pairing, True)
    for pairing in PAIRINGS if s.settings.dtype == "int8" else ():
        yield words, partial(_saturated, pairing, False)


def _with_multiplier(edit: Callable[[np.ndarray], np.ndarray], s: IntegerSample) -> np.ndarray:
    return s.clamped(s.sums * edit(s.multiplier))


def _cut(
    bits: int, rounding: Callable[[np.ndarray], np.ndarray], multiplier: np.ndarray
) -> np.ndarray:
    fraction, exponent = np.frexp(multiplier)
    return np.ldexp(rounding(fraction * 2**bits), exponent - bits)


def _scale_mistakes(s: IntegerSample) -> _Mistakes:
    picks: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "the first channel's": lambda m: m[:1],
        "the last channel's": lambda m: m[-1:],
        "the largest": np.max,
        "the smallest": np.min,
        "their mean": np.mean,
    }
    for which, pick in picks.items():
        yield f"It uses one scale for all channels, {which}", partial(_with_multiplier, pick)
    yield (
        "Every group uses the first group's scales",
        lambda s: s.clamped(
            s.sums
            * np.concatenate([s.multiplier[: len(s.multiplier) // s.case.groups]] * s.case.groups)
        ),
    )
    for words, factor in (
        ("twice as large as it should be", 2),
        ("half as large as it should be", 0.5),
    ):
        yield (
            f"Its multiplier is {words}, as when a shift is off by one",
            partial(_with_multiplier, partial(np.multiply, factor)),
        )
    yield (
        "It leaves out the left shift of a multiplier above 1",
        partial(_with_multiplier, lambda m: np.where(m < 1, m, np.frexp(m)[0])),
    )
    for bits in (7, 8, 11, 15, 16):
        for verb, rounding in (("cut", np.floor), ("rounded", np.rint)):
            yield (
                f"Its multiplier is {verb} to {bits} bits",
                partial(_with_multiplier, partial(_cut, bits, rounding)),
            )


def _rounded_by(
    rounding: Callable[[np.ndarray], np.ndarray], with_zero_point: bool, s: IntegerSample
) -> np.ndarray:
    added = s.quant.out_zero_point * with_zero_point
    real = s.sums * s.multiplier + added
    # Where the value is all but whole, the kernel's own multiplier decides which side it is on.
    low, high = (s.clamped(rounding(real + nudge) - added) for nudge in (-1e-4, 1e-4))
    return s.got.clip(low, high)


def _rounding_mistakes() -> _Mistakes:
    yield "It truncates towards zero, where it should round", partial(_rounded_by, np.trunc, False)
    yield (
        "It truncates downwards, as a shift does, where it should round",
        partial(_rounded_by, np.floor, False),
    )
    yield (
        "It truncates after it adds the zero point, where it should round",
        partial(_rounded_by, np.trunc, True),
    )
    yield "It rounds up, not to the nearest step", partial(_rounded_by, np.ceil, False)
    for with_zero_point in (False, True):
        yield (
            "It adds a half and truncates, which misrounds negative values",
            partial(_rounded_by, lambda v: np.trunc(v + 0.5), with_zero_point),
        )


def _unclamped(s: IntegerSample) -> np.ndarray:
    steps = s.sums * s.multiplier
    if s.case.activation != "none":
        steps = steps.clip(0, 6 / s.quant.out_scale if s.case.activation == "relu6" else None)
    return _wrapped(s, steps)


def _clamped_at_127(s: IntegerSample) -> np.ndarray:
    return s.reference().clip(min=-127 - s.quant.out_zero_point)


def _clamp_mistakes(s: IntegerSample) -> _Mistakes:
    yield "The clamp is missing, so its output wraps around", _unclamped
    yield (
        "Its output passes through 16 bits before the clamp, and wraps around there",
        lambda s: s.clamped((s.sums * s.multiplier + 2**15) % 2**16 - 2**15),
    )
    if s.case.activation != "none":
        yield (
            "Its ReLU clamps at the integer 0, not at the zero point",
            lambda s: (
                (s.sums * s.multiplier + s.quant.out_zero_point).clip(
                    0, s.quant.limits(s.case.activation)[1]
                )
                - s.quant.out_zero_point
            ),
        )
        yield (
            "Its relu6 truncates its upper limit, where it should round",
            lambda s: s.reference().clip(max=6 // s.quant.out_scale),
        )
        yield (
            "Its relu6 clamps at 6 steps, not at the real value 6",
            lambda s: s.reference().clip(max=6),
        )


def _bias_apart(added: Callable[[IntegerSample], np.ndarray], s: IntegerSample) -> np.ndarray:
    return s.clamped((s.sums - s.per_channel("bias")) * s.multiplier + added(s))


def _bias_rounded_apart(s: IntegerSample) -> np.ndarray:
    scaled, margin = s.per_channel("bias") * s.multiplier, s.budget - 0.5
    low, high = (
        _bias_apart(partial(lambda v, _: np.rint(v), scaled + nudge), s)
        for nudge in (-margin - 1e-9, margin + 1e-9)
    )
    return s.got.clip(low, high)


def _bias_only_where_reached(s: IntegerSample) -> np.ndarray:
    ones = {name: np.ones_like(s.tensors[name]) for name in ("x", "weight")}
    taps = s.sums_of(s.case, bias=0 * s.tensors["bias"], **ones)
    return s.output_of(s.sums * (taps > 0))


def _bias_mistakes() -> _Mistakes:
    yield (
        "It adds the bias after the multiplier, not to the sum",
        partial(_bias_apart, lambda s: s.per_channel("bias")),
    )
    yield (
        "It adds the bias after it has rounded the sum, and rounds the two apart",
        _bias_rounded_apart,
    )
    yield "It leaves out the bias where no tap reaches the output", _bias_only_where_reached
    yield (
        "It holds the bias in 16 bits",
        lambda s: s.reference(bias=(s.tensors["bias"] + 2**15) % 2**16 - 2**15),
    )


def integer_mistakes(sample: IntegerSample) -> Mistakes:
    """Yields the mistakes that a quantized kernel could make, and then those that any kernel could."""
    case = sample.case
    own = [_zero_point_mistakes(sample)]
    if case.operator.has_sums("forward") or sample.quant.x_scale != sample.quant.out_scale:
        own += [_rounding_mistakes()]
    own += [iter([("It clamps at -127, not at -128", _clamped_at_127)])]
    if case.operator.has_weight:
        own += [_clamp_mistakes(sample), _scale_mistakes(sample)]
        own += [_bias_mistakes()] if case.bias else []
    # Pairing the terms is slow, so it comes after the simpler mistakes that could fit as well.
    last = _accumulator_mistakes(sample) if case.operator.has_weight else ()
    return cast(
        Mistakes, chain(*own, known_mistakes(case, "forward"), last, miscount_mistakes(sample))
    )
