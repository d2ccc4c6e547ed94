"""The fields of a case. An operator or an epilogue declares those that only it has."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from convlab.text.values import LARGEST

Kind = Literal["count", "per_axis", "flag", "choice", "number", "other"]


class Field(NamedTuple):
    """A field of a case. Its kind decides how it is checked, and which control the app gives it."""

    name: str
    kind: Kind
    default: Any = None
    choices: Collection[str] = ()
    most: int = LARGEST
    samples: tuple[Any, ...] = ()
    """The values that `hunt` draws from, where it has no rule of its own."""


FIELDS: dict[str, Field] = {}
DEFAULTS: dict[str, Any] = {}


def declare(*fields: Field) -> None:
    """Makes fields known to cases, sweeps, files and the app."""
    FIELDS.update((field.name, field) for field in fields)
    DEFAULTS.update((field.name, field.default) for field in fields)


def of_kind(kind: Kind, among: Collection[str]) -> list[str]:
    return [name for name, field in FIELDS.items() if field.kind == kind and name in among]
