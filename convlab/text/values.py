"""Parses, checks and writes the values of fields and settings."""

import json
import re
from collections.abc import Collection
from fractions import Fraction
from numbers import Real
from typing import Any

from convlab.text.errors import ConvlabError, ImpossibleError, hint, shown

LARGEST = 2**40
_NUMBER = r"[-+]?[0-9]{1,20}(?:\.0*)?"


def whole(name: str, value: Any, least: int = 1, most: int = LARGEST) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Real) or value - value != 0:
            raise ConvlabError(f"{name} must be a whole number, not {shown(value)}")
        number: Any = value
        if number % 1:
            raise ImpossibleError(f"{name} must be a whole number, not {shown(value)}")
        value = int(number)
    if value < least:
        raise ImpossibleError(f"{name} must be at least {least}, not {shown(value)}")
    if value > most:
        raise ConvlabError(f"{name} must be at most {most:,}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if value in (0, 1):
        return bool(value)
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise ConvlabError(f"{name} must be true or false, not {shown(value)}")


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if type(value) is str and value in choices:
        return value
    word = value.strip().lower() if isinstance(value, str) else None
    if word is None or word not in choices:
        raise ConvlabError(
            f"{name} must be one of {', '.join(choices)}, not {shown(value)}.{hint(value, choices)}"
        )
    return word


def rational(name: str, value: Any) -> Fraction:
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    try:
        # An exponent could ask for a number of any length.
        if len(text) <= 24 and "e" not in text.lower():
            return Fraction(text)
    except (ValueError, ZeroDivisionError):
        pass
    raise ConvlabError(f"{name} must be numbers or fractions such as -1/2, not {shown(value)}")


def real(name: str, value: Any, most: float) -> float:
    """Reads a number or a fraction. A smaller size than 0.0001 would print with an exponent."""
    try:
        if isinstance(value, str):
            text = value.replace(",", ".").replace("\N{MINUS SIGN}", "-")
            number = float(rational(name, text) if "/" in text else text)
        else:
            number = float(value)
    except (ValueError, TypeError, OverflowError):
        raise ConvlabError(
            f"{name} must be a number or a fraction such as 1/10, not {shown(value)}"
        ) from None
    if isinstance(value, bool) or not (number == 0 or 1e-4 <= abs(number) <= most):
        raise ConvlabError(
            f"{name} must be 0, or from 0.0001 to {most} in size, not {shown(value)}"
        )
    return number + 0.0


def frozen(value: Any) -> Any:
    """Turns lists and arrays into tuples, at every depth."""
    if isinstance(value, (list, tuple)):
        return tuple([item if type(item) is int else frozen(item) for item in value])
    return frozen(value.tolist()) if hasattr(value, "tolist") else value


def per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * rank
    if len(value) != rank:
        example = ", as in ((1, 2),) for an uneven pair" if name == "padding" else ""
        raise ImpossibleError(
            f"{name} {spelled(value)} has {len(value)} values, but size has {rank}: "
            f"give one value, or one for each axis{example}"
        )
    return value


def to_rank(value: Any, rank: int) -> tuple[Any, ...]:
    """Returns a value for each axis: the last `rank`, with the first repeated if there are too few."""
    values = value if isinstance(value, tuple) and value else (value,)
    return (values[:1] * rank + values)[-rank:]


def typed(given: str) -> Any:
    """Parses `3`, `23x24`, `(23, 24)`, `[23, 24]` and `TRUE`. Anything else stays text."""
    text = given.strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(_NUMBER, text):
        return int(text.partition(".")[0])
    if re.fullmatch(rf"{_NUMBER}(\s*[x×,]\s*{_NUMBER})+", text):
        return tuple(int(number.partition(".")[0]) for number in re.findall(_NUMBER, text))
    if text[:1] not in ("(", "[") or len(text) > 400:
        return given
    try:
        nested = re.sub(r",\s*\]", "]", given.replace("(", "[").replace(")", "]"))
        value = json.loads(f"[{nested}]")
    except ValueError:
        return given
    return frozen(value[0] if len(value) == 1 else value)


def listed(text: str) -> tuple[str, ...]:
    """Splits a list as people type it, with or without brackets."""
    return tuple(re.findall(r"[^\s,;()\[\]\"']+", text))


def plain(value: Any) -> Any:
    """Returns a value in the types that JSON has."""
    if isinstance(value, tuple):
        return [item if type(item) is int else plain(item) for item in value]
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else str(value)
    return value


def spelled(value: Any, words: Collection[str] = ()) -> str:
    """Writes a value as sweep text. Text is quoted unless it is one of `words`."""
    if isinstance(value, tuple | list):
        items = ", ".join(spelled(item, words) for item in value)
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, str):
        return value if value in words else json.dumps(value, ensure_ascii=False)
    return str(value).lower()
