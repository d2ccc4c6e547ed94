"""Mistakes in an epilogue: a step that is missing, misplaced, misindexed or another one."""

from functools import partial
from math import prod

import numpy as np

from convlab.diagnose.mistakes import (
    Mistakes,
    as_channels_first,
    as_channels_last,
    editing,
    indexing_mistakes,
    of_first_group,
    only_in,
    repeat_first,
    with_fields,
    zeros,
)
from convlab.diagnose.sample import Sample
from convlab.problem.case import Case
from convlab.problem.fields import FIELDS

_GELUS = {"gelu", "gelu_tanh"}


def known_mistakes(case: Case, direction: str) -> Mistakes:
    """Yields the mistakes that a kernel could make on a case, the likelier ones first."""
    if direction == "backward_bias":
        yield from _bias_gradient_mistakes(case)
        return
    yield from _bias_mistakes(case) if case.bias else ()
    yield from _scale_mistakes(case) if case.channel_scale else ()
    yield from _residual_mistakes() if case.residual else ()
    yield from _activation_mistakes(case) if "activation" in case.operator.fields else ()
    yield from indexing_mistakes(case)


def _bias_mistakes(case: Case) -> Mistakes:
    yield "It ignores the bias", with_fields(bias=False)
    yield "It adds the bias twice", editing("bias", lambda b: 2 * b)
    yield "It subtracts the bias", editing("bias", np.negative)
    first = editing("bias", lambda b: repeat_first(b, 0))
    yield "It adds the first channel's bias to every channel", first
    yield "Every group uses the first group's bias", partial(of_first_group, "bias")
    late = only_in("forward", lambda s: with_fields(bias=False)(s) + s.per_channel("bias"))
    yield "It adds the bias after the activation", late


def _scaled_too(operands: tuple[str, ...], sample: Sample) -> np.ndarray:
    scales = {"bias": sample.tensors["scale"], "residual": sample.per_channel("scale")}
    return sample.reference(**{name: sample.tensors[name] * scales[name] for name in operands})


def _scaled_last(sample: Sample) -> np.ndarray:
    unscaled, scale = sample.case.replace(channel_scale=False), sample.per_channel("scale")
    if sample.direction == "forward":
        return sample.reference(unscaled) * scale
    return sample.reference(unscaled, dy=sample.tensors["dy"] * scale)


def _scale_mistakes(case: Case) -> Mistakes:
    yield "It ignores the scale", with_fields(channel_scale=False)
    for operands in (("bias",), ("residual",), ("bias", "residual")):
        words = f"It adds the {' and the '.join(operands)} before it applies the scale"
        yield words, partial(_scaled_too, operands)
    if case.activation != "none":
        yield "It applies the scale after the activation", _scaled_last
    yield "It applies the scale twice", editing("scale", np.square)
    yield "It divides by the scale", editing("scale", np.reciprocal)
    yield (
        "It uses the first channel's scale for every channel",
        editing("scale", lambda v: repeat_first(v, 0)),
    )
    yield "Every group uses the first group's scale", partial(of_first_group, "scale")


def _residual_mistakes() -> Mistakes:
    yield "It ignores the residual", with_fields(residual=False)
    late = only_in("forward", lambda s: with_fields(residual=False)(s) + s.tensors["residual"])
    yield "It adds the residual after the activation", late
    yield "It adds the residual twice", editing("residual", lambda r: 2 * r)
    yield "It subtracts the residual", editing("residual", np.negative)
    yield (
        "It reads the first batch element's residual",
        editing("residual", lambda r: repeat_first(r, 0)),
    )
    yield "It reads the residual as channels-last", editing("residual", as_channels_last)
    yield (
        "It reads a channels-last residual as channels-first",
        editing("residual", as_channels_first),
    )


def _gradient_masked_by(operand: str, sample: Sample) -> np.ndarray:
    if sample.direction == "forward":
        raise ValueError
    dy = sample.tensors["dy"] * (sample.tensors[operand] > 0)
    return sample.reference(sample.case.replace(activation="none"), dy=dy)


def _quick_gelu(sample: Sample) -> np.ndarray:
    sums = with_fields(activation="none")(sample)
    return sums / (1 + np.exp(-1.702 * sums))


def _activation_mistakes(case: Case) -> Mistakes:
    own = case.activation
    instead = "" if own == "none" else f", not {own}"
    for name in FIELDS["activation"].choices:
        words = "It ignores the activation" if name == "none" else f"It applies {name}{instead}"
        if {name, own} == _GELUS:
            words = f"It applies the other GELU, {name}{instead}"
        if name != "leaky_relu" or own != "none":
            yield words, with_fields(activation=name)
    if own in _GELUS:
        yield (
            "It applies x · sigmoid(1.702 x), a coarse stand-in for GELU",
            only_in("forward", _quick_gelu),
        )
    for slope in dict.fromkeys(FIELDS["leaky_slope"].samples) if own == "leaky_relu" else ():
        yield (
            f"Its leaky_relu has a slope of {slope:g}, not {case.leaky_slope:g}",
            with_fields(leaky_slope=slope),
        )
    for operand in ("dy", "x") if own != "none" else ():
        words = f"It masks the gradient by the sign of {operand}, not of the sum"
        yield words, partial(_gradient_masked_by, operand)


def _one_image(place: int, sample: Sample) -> np.ndarray:
    dy = np.zeros_like(sample.tensors["dy"])
    dy[place] = sample.tensors["dy"][place]
    return sample.reference(dy=dy)


def _bias_gradient_mistakes(case: Case) -> Mistakes:
    yield from _activation_mistakes(case)
    if case.channel_scale:
        yield (
            "It multiplies the bias's gradient by the scale",
            lambda s: s.want * s.tensors["scale"],
        )
    yield "It sums only the first batch element", partial(_one_image, 0)
    yield "It sums only the last batch element", partial(_one_image, -1)
    yield "It averages over the batch, where it should sum", lambda s: s.want / s.case.batch
    yield (
        "It takes the mean of dy, not its sum",
        lambda s: s.want / s.case.batch / prod(s.case.output_size),
    )
    yield "It reads dy as channels-last", editing("dy", as_channels_last)
    yield "It reads a channels-last dy as channels-first", editing("dy", as_channels_first)
    yield "It gives zeros, as if the work were skipped", zeros
