"""Reads whatever a user gave as a SWEEP into rows."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from convlab.formats import rows as files
from convlab.formats.imports import Unread
from convlab.problem.fields import FIELDS
from convlab.problem.operator import OPERATORS
from convlab.problem.row import NAMES, Row
from convlab.problem.settings import checked_setting
from convlab.problem.support import overridden
from convlab.sweeps import language
from convlab.sweeps.expressions import MOST_ROWS, too_many
from convlab.sweeps.links import Link
from convlab.sweeps.presets import presets
from convlab.text.errors import ConvlabError, ImpossibleError, hint, plural, shown
from convlab.text.values import plain


@dataclass
class LeftOut:
    """A sweep's impossible combinations: how many of each kind, with the first as an example."""

    kinds: dict[str, tuple[int, str]] = field(default_factory=dict)

    def __call__(self, error: ImpossibleError) -> None:
        kind = re.sub(r"-?\d+", "", str(error))
        count, example = self.kinds.get(kind, (0, str(error)))
        self.kinds[kind] = (count + 1, example)

    @property
    def count(self) -> int:
        return sum(count for count, _ in self.kinds.values())

    def __str__(self) -> str:
        ranked = sorted(self.kinds.values(), reverse=True)[:5]
        reasons = "; ".join(f"{count:,} such as: {example}" for count, example in ranked)
        return f"Left out {plural(self.count, 'impossible combination')} ({reasons})"


@dataclass(frozen=True)
class Sweep:
    source: str = ""
    """A preset's name, sweep text, or the text of a file of rows. Never a path or a link."""
    overrides: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """Settings that replace those of the source, each with the values to try."""
    paths: tuple[Path, ...] = ()
    """The files that it was read from."""
    given: tuple[Row, ...] | None = None
    """Rows from Python or from another tool's format, which replace `source`."""
    notes: tuple[str, ...] = ()
    """An import's summary, then anything that was changed or not read."""
    unread: Unread = field(default_factory=Unread)
    """What an import could not read, unless the user has accepted that."""

    @cached_property
    def text(self) -> str:
        if self.given is not None:
            return _json_text(self.given)
        return presets().get(self.source[:100].strip().lower(), self.source)

    @cached_property
    def is_rows(self) -> bool:
        return self.given is not None or files.is_json(self.text) or files.is_csv(self.text)

    def with_settings(self, settings: Mapping[str, Any]) -> "Sweep":
        """Returns the sweep with overrides, each one value, a list, or text with commas."""
        overrides = dict(self.overrides)
        for name, given in settings.items():
            values = given.split(",") if isinstance(given, str) else given
            if values is not None:
                values = values if isinstance(values, list | tuple | range) else [values]
                if not values or values[MOST_ROWS:]:
                    raise ConvlabError(f"{name} needs 1 to {MOST_ROWS:,} values")
                overrides[name] = tuple(dict.fromkeys(checked_setting(name, v) for v in values))
        return replace(self, overrides=overrides)

    def params(self) -> dict[str, str]:
        """Returns the parameters of the sweep's link."""
        source = self.source
        if self.is_rows:
            # A result file's verdicts and versions are no part of the sweep.
            source = _json_text(replace(self, overrides={}).rows())
        return {"sweep": source.strip(), **self.flags()}

    def flags(self) -> dict[str, str]:
        """Returns the overrides as comma-separated lists."""
        return {name: ",".join(map(str, values)) for name, values in self.overrides.items()}

    def link(self) -> Link:
        return Link("sweep", self.params())

    def rows(self, left_out: LeftOut | None = None) -> Iterator[Row]:
        """Yields the rows in order, and counts impossible combinations in `left_out`."""
        if self.given and not self.overrides:
            yield from self.given
            return
        left_out = LeftOut() if left_out is None else left_out
        flags = list(self._override_combinations())
        count = 0
        for place, values in self._combinations(left_out, len(flags)):
            for flag in flags:
                try:
                    row = Row.of(overridden(values, flag) if flag else values)
                except ImpossibleError as error:
                    left_out(ImpossibleError(f"{place}{error}") if place else error)
                    continue
                except ConvlabError as error:
                    raise ConvlabError(f"{place}{error}") from None
                count += 1
                if count > MOST_ROWS:
                    raise too_many()
                yield row
        if not count:
            reasons = [example for _, example in left_out.kinds.values()]
            if left_out.count == 1:
                raise ConvlabError(reasons[0])
            why = f". {left_out}" if reasons else ": it has no rows, or where removes them all"
            raise ConvlabError(f"the sweep has no possible case{why}")

    def combinations(self) -> Iterator[dict[str, Any]]:
        """Yields each combination's values by name, whether or not they make a case."""
        for _, values in self._combinations(LeftOut(), 1):
            for flags in self._override_combinations():
                yield overridden(values, flags)

    def _override_combinations(self) -> Iterator[dict[str, Any]]:
        if prod(map(len, self.overrides.values())) > MOST_ROWS:
            raise too_many()
        for values in product(*self.overrides.values()):
            yield dict(zip(self.overrides, values, strict=True))

    def _combinations(self, left_out: LeftOut, copies: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields each combination's prefix for error messages, and its values."""
        first_removed: dict[str, str] = {}

        def keep(values: dict[str, Any], unused: dict[str, tuple[str, ...]]) -> bool:
            """Removes a row's unused names, and rejects it if they alone made it a new row."""
            names = unused.get(str(values.get("op")).lower(), ())
            removed = [(name, values.pop(name)) for name in names if name in values]
            if not removed:
                return True
            kept = repr([(name, values[name]) for name in NAMES if name in values])
            # What a flag's dtype does to the other settings depends on the dtype that it replaces.
            values.update(item for item in removed if item[0] == "dtype")
            return first_removed.setdefault(kept, repr(removed)) == repr(removed)

        if self.given is not None:
            unused = dict.fromkeys(OPERATORS, tuple(self.overrides))
            every = (row.values() for row in self.given)
            yield from (("", values) for values in every if keep(values, unused))
            return
        text = self.text
        if self.is_rows:
            ops = {str(values.get("op")).lower() for _, values in files.read(text)}
            unused = self._unused_names(ops & set(OPERATORS))
            for line, values in files.read(text):
                if keep(values, unused):
                    yield f"line {line}: ", values
            return
        if "=" not in text and len(text.split()) == 1:
            raise ConvlabError(
                f"{shown(text.strip())} is no preset, file, link or sweep text."
                + (hint(text, presets()) or f" The presets are {', '.join(presets())}")
            )
        for block in language.parse(text, copies):
            unused = self._unused_names(block.operators)
            yield from (("", v) for v in block.combinations(left_out) if keep(v, unused))

    def _unused_names(self, operators: set[str]) -> dict[str, tuple[str, ...]]:
        """Returns, for each operator, the overrides and the fields that only the others have."""
        fields = [n for n in FIELDS if any(n in OPERATORS[op].fields for op in operators)]
        return {
            op: (*(n for n in fields if n not in OPERATORS[op].fields), *self.overrides)
            for op in operators
        }


def _json_text(rows: Iterable[Row]) -> str:
    def record(row: Row) -> dict[str, Any]:
        rest = {k: v for k, v in row.record().items() if k not in (*FIELDS, "output_shape")}
        return {name: plain(value) for name, value in row.case.brief().items()} | rest

    return "".join(files.json_line(record(row)) for row in rows)
