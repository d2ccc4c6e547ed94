"""`Row`: a case, its settings, and its label, count and helper variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any

from convlab.problem.case import Case
from convlab.problem.fields import DEFAULTS, FIELDS
from convlab.problem.geometry import PADDINGS
from convlab.problem.settings import (
    DEVICES,
    OPTIONAL_SETTINGS,
    SETTING_CHOICES,
    SETTINGS,
    Settings,
    row_setting,
)
from convlab.problem.support import check_types
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import plain, spelled, whole

NAMES = (*FIELDS, *SETTINGS, "label", "count")
"""Every name that a sweep or a file can set. Any other is a helper variable."""
RESULT_COLUMNS = (
    *("row", "output_shape", "verdict", "budget_used", "max_abs_error"),
    *("algorithm", "time_ms", "finding", "message", "versions"),
)
PLAIN_WORDS = frozenset(PADDINGS).union(
    DEVICES, *SETTING_CHOICES.values(), *(field.choices for field in FIELDS.values())
)
_NAMES = frozenset(NAMES)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    case: Case
    settings: Settings = field(default_factory=Settings)
    named: tuple[str, ...] = ()
    """The settings and the optional fields that the sweep named; the others have their defaults."""
    label: str | None = None
    count: int | None = None
    vars: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Row":
        """Makes a row from the values of fields, settings and helper variables, by name."""
        case = Case(**{name: value for name, value in values.items() if name in FIELDS})
        named = tuple([name for name in SETTINGS if name in values])
        settings = _settings(named, tuple([row_setting(n, values[n]) for n in named]))
        if settings.direction != "forward":
            case.result_shape(settings.direction)
        named += tuple([name for name in case.operator.optional_fields if name in values])
        label, count = values.get("label"), values.get("count")
        if isinstance(label, tuple | list | dict):
            raise ConvlabError(f"label must be text, not {shown(label)}")
        helpers = {name: value for name, value in values.items() if name not in _NAMES}
        for text in (label, *helpers.values()):
            if isinstance(text, str) and not text.isascii() and _SURROGATE.search(text):
                raise ConvlabError(f"{ascii(text)[:80]} is not valid text")
        label = None if label is None else str(label)
        count = None if count is None else whole("count", count)
        return cls(case, settings, named, label, count, helpers)

    def values(self) -> dict[str, Any]:
        """Returns the values from which `of` makes this row."""
        return self._fields() | self._columns(every_setting=False) | dict(self.vars)

    def record(self, *, every_setting: bool = False) -> dict[str, Any]:
        """Returns the row as a line of a file holds it."""
        fields = self._fields().items()
        record = {name: plain(value) if type(value) is tuple else value for name, value in fields}
        record |= self._columns(every_setting)
        if self.vars:
            record["vars"] = {name: plain(value) for name, value in self.vars.items()}
        record["output_shape"] = list(self.case.output_shape)
        return record

    def brief(self) -> dict[str, Any]:
        """Returns the fewest values that give this run."""
        changed = [n for n in SETTINGS if getattr(self.settings, n) != getattr(Settings, n)]
        return self.case.brief() | {name: getattr(self.settings, name) for name in changed}

    @property
    def text(self) -> str:
        """Sweep text that gives this run alone."""
        return statements(self.brief())

    @property
    def bytes(self) -> int:
        """The memory that the kernel's own tensors take."""
        case, settings = self.case, self.settings
        indices = 8 * prod(case.output_shape) if case.indices else 0
        specs = (*case.operands(settings).values(), case.result(settings))
        return sum([spec.bytes for spec in specs]) + indices

    def _fields(self) -> dict[str, Any]:
        fields = self.case.fields()
        for name in self.case.operator.optional_fields:
            if fields[name] == DEFAULTS[name] and name not in self.named:
                del fields[name]
        return fields

    def _columns(self, every_setting: bool) -> dict[str, Any]:
        columns = {}
        for name, value in vars(self.settings).items():
            is_usual = name not in OPTIONAL_SETTINGS or value != getattr(Settings, name)
            if name in self.named or (every_setting and is_usual):
                columns[name] = value
        if self.label is not None:
            columns["label"] = self.label
        if self.count is not None:
            columns["count"] = self.count
        return columns


def statements(values: Mapping[str, Any]) -> str:
    """Writes names and values as one line of sweep text."""
    backend = str(values.get("backend", ""))
    words = PLAIN_WORDS | {backend} if backend.isidentifier() else PLAIN_WORDS
    return "; ".join(f"{name} = {spelled(value, words)}" for name, value in values.items())


@lru_cache(maxsize=1024)
def _settings(names: tuple[str, ...], values: tuple[Any, ...]) -> Settings:
    settings = Settings(**dict(zip(names, values, strict=True)))
    check_types(settings)
    return settings
