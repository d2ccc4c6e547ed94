"""The one error type, and the wording that its messages share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_NAMES = 6
# What other tools call the same thing.
_OTHER_NAMES = {
    **{"swish": "silu", "logistic": "sigmoid", "gelu_erf": "gelu", "scale": "channel_scale"},
    **{"nchw": "channels_first", "nhwc": "channels_last"},
    **{
        "fp16": "float16",
        "half": "float16",
        "bf16": "bfloat16",
        "fp32": "float32",
        "fp64": "float64",
    },
}


class ConvlabError(ValueError):
    """Bad input. The message names the cause and is fit to show as it is."""


class ImpossibleError(ConvlabError):
    """Well-formed values that clash. A sweep leaves such a combination out and goes on."""


class NotApplicableError(ConvlabError):
    """The input is valid, but the view that is asked for has nothing to show of it."""


def shown(value: object) -> str:
    """Quotes a user's value for a message, cut short if it is long."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else text[:77] + "..."


def hint(word: object, known: Iterable[str]) -> str:
    """Returns a sentence that names the likely meaning of a mistyped word, or nothing."""
    text, known = str(word)[:80], list(known)
    same = [name for name in known if name == _OTHER_NAMES.get(text.lower())]
    close = same or get_close_matches(text, known, n=1, cutoff=0.7)
    return f" Did you mean {close[0]}?" if close else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def names_text(names: Sequence[object]) -> str:
    """Joins names as in "x, weight and bias"."""
    words = [str(name) for name in names[:_MOST_NAMES]]
    if rest := len(names[_MOST_NAMES:]):
        words.append(f"{rest:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
