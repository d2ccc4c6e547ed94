"""Reads an input's shape as people write it, and fits it to the first layer."""

import re
from typing import Any

from convlab.porting.layer import Needs
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import whole

_USUAL_CHANNELS = 3


def typed_shape(text: str) -> tuple[int | None, ...]:
    """Reads `1x3x8x8`, `(None, 8, 8, 3)` or `torch.Size([1, 3, 8, 8])`. An open size is None."""
    inside = re.sub(r"^[^(\[]*[(\[]+|[)\]].*$", "", text.strip())
    words = re.split(r"[\s,×*]+|(?<=[\d?eN])x", inside.strip(" ,"))
    if not all(re.fullmatch(r"-1|\d{1,13}|\?|[A-Za-z_]+", word) for word in words if word):
        raise ConvlabError(f"the input's shape needs numbers, as in 1x3x8x8, not {shown(text)}")
    return tuple(int(word) if word.isdecimal() else None for word in words if word and word != "x")


def fitted_shape(given: tuple[Any, ...], needs: Needs) -> tuple[Shape, list[str]]:
    """Returns a shape with its channels first, and notes on how it was read.

    It may lack the batch, or the batch and the channels. Channels that the layer names prevail.
    """
    rank, notes = needs.rank or min(max(len(given) - 2, 1), 3), []
    if not rank <= len(given) <= rank + 2:
        raise ConvlabError(
            f"a {rank}-D layer needs an input of {rank + 2} axes, and this has {len(given)}"
        )
    if len(given) == rank:
        batch, channels, size = 1, None, given
    else:
        batch, *rest = (1, *given)[-rank - 2 :]
        is_last = needs.is_channels_last
        if needs.channels and not is_last and rest[0] != needs.channels == rest[-1]:
            is_last = True
            notes.append("The input's channels are taken to come last, where they fit the layer.")
        channels, size = (rest[-1], tuple(rest[:-1])) if is_last else (rest[0], tuple(rest[1:]))
    if None in size:
        raise ConvlabError(
            "the input's height, width or depth is left open: give the input's shape"
        )
    if needs.channels and channels and channels != needs.channels:
        notes.append(
            f"The layer has {needs.channels} input channels, so those replace the input's {channels}."
        )
    shape = (batch or 1, needs.channels or channels or _USUAL_CHANNELS, *size)
    return tuple(whole("the input's shape", side) for side in shape), notes
