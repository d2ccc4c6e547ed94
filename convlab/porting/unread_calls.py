"""Says what becomes of the calls in a source that are no layer that convlab reads."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from convlab.porting.calls import Call
from convlab.text.errors import names_text

_LOOKS_LIKE_A_LAYER = re.compile(r"conv(?!er)|pool", re.IGNORECASE)
_OF_A_FRAMEWORK = re.compile(r"(\w+\.)*(nn|layers|F|functional)\.")
_JOINS = re.compile(r"cat|concat|concatenate", re.IGNORECASE)
_KEEPS_ITS_SHAPE = re.compile(
    r".*(norm|lu\d?_?$|drop|activation|sigmoid|tanh|identity|sequential|modulelist|swish|softmax|^add$|^input|^model$).*",
    re.IGNORECASE,
)
_TORCH_NAMES = ("Conv", "ConvTranspose", "MaxPool", "AvgPool", "AdaptiveAvgPool")
_KERAS_NAMES = ("Conv{}", "Conv{}Transpose", "DepthwiseConv{}", "MaxPooling{}", "AveragePooling{}")


def _meant(call: Call) -> list[str]:
    """Returns the layer that a call's name may be a typo for."""
    names = [f"{name}{n}d" for name in _TORCH_NAMES for n in "213" if "layers" not in call.prefix]
    names += [
        name.format(f"{n}D") for name in _KERAS_NAMES for n in "213" if "nn." not in call.prefix
    ]
    return get_close_matches(call.name[:40], set(names) - {call.name}, 1, 0.8)


def is_like_a_layer(call: Call) -> bool:
    return bool(_LOOKS_LIKE_A_LAYER.search(call.prefix + call.name) or _meant(call))


def is_unknown_layer(call: Call) -> bool:
    """Says whether a call is a typo, or a framework's own layer that convlab lacks."""
    return bool(_OF_A_FRAMEWORK.fullmatch(call.prefix)) and (
        bool(_LOOKS_LIKE_A_LAYER.search(call.name) or _meant(call))
    )


def refusal(call: Call) -> str:
    kinds = "convolution or pooling layer of PyTorch, Keras or ONNX"
    advice = "".join(f" Did you mean {name}?" for name in _meant(call) if call.prefix != "self.")
    return f"{call.prefix}{call.name} is no {kinds} that convlab reads.{advice}"


def unread_note(calls: Sequence[Call]) -> list[str]:
    """Names the calls that may change the shape."""
    names = [
        call.name
        for call in calls
        if call.name[:1].isupper()
        or _OF_A_FRAMEWORK.fullmatch(call.prefix)
        or _LOOKS_LIKE_A_LAYER.search(call.name)
        or _JOINS.fullmatch(call.name)
    ]
    others = [name for name in dict.fromkeys(names) if not _KEEPS_ITS_SHAPE.fullmatch(name)]
    if not others:
        return []
    return [
        f"convlab does not follow {names_text(others)}. "
        "If that changes the shape, the layers after it get the wrong input."
    ]
