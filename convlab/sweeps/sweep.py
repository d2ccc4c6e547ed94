"""`Sweep`: whatever a user gave as a SWEEP, read into rows."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from convlab.case import FIELDS, OPERATORS, Case
from convlab.errors import ConvlabError, ImpossibleError, hint, plural, shown
from convlab.formats import rows as files
from convlab.row import NAMES, Row
from convlab.settings import SETTINGS, checked_setting
from convlab.sweeps import language
from convlab.sweeps.expressions import MOST_ROWS, too_many
from convlab.sweeps.links import Link, is_link, read_link
from convlab.sweeps.presets import presets
from convlab.sweeps.statements import tidy
from convlab.values import frozen, plain

MOST_FILE_BYTES = 1_000_000_000

Overrides = Mapping[str, tuple[Any, ...]]
SweepLike = str | os.PathLike[str] | Case | Row | Iterable[Case | Row | Mapping[str, Any]]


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
    source: str
    """A preset's name, sweep text, or the text of a file of rows. Never a path or a link."""
    overrides: Overrides = field(default_factory=dict)
    """Settings that replace the sweep's own, each an axis."""
    path: Path | None = None
    """The file that it was read from."""

    @property
    def text(self) -> str:
        return presets().get(self.source.strip().lower(), self.source)

    @property
    def is_rows(self) -> bool:
        return files.is_json(self.text) or files.is_csv(self.text)

    def with_settings(self, settings: Mapping[str, Any]) -> "Sweep":
        """Takes each setting as one value, a list, or text with commas."""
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
        """The sweep as a link holds it."""
        source = self.source
        if self.is_rows:
            # A result file's verdicts and versions are no part of the sweep.
            source = _json_text(Sweep(source).rows())
        flags = {name: ",".join(map(str, values)) for name, values in self.overrides.items()}
        return {"sweep": source.strip(), **flags}

    def link(self) -> Link:
        return Link("sweep", self.params())

    def rows(self, left_out: LeftOut | None = None) -> Iterator[Row]:
        """The rows in order. Impossible combinations are told to `left_out`."""
        left_out = LeftOut() if left_out is None else left_out
        flags = [dict(zip(self.overrides, v, strict=True)) for v in self._flag_values()]
        count = 0
        for place, values in self._combinations(left_out, len(flags)):
            for flag in flags:
                try:
                    row = Row.of(values | flag if flag else values)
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
        """The names and values of each combination, whether or not they make a case."""
        for _, values in self._combinations(LeftOut(), 1):
            for flags in self._flag_values():
                yield values | dict(zip(self.overrides, flags, strict=True))

    def _flag_values(self) -> Iterator[tuple[Any, ...]]:
        if prod(map(len, self.overrides.values())) > MOST_ROWS:
            raise too_many()
        return product(*self.overrides.values())

    def _combinations(self, left_out: LeftOut, copies: int) -> Iterator[tuple[str, dict[str, Any]]]:
        text = self.text
        distinct = _Distinct()
        if self.is_rows:
            reader = files.read_json if files.is_json(text) else files.read_csv
            ops = {str(values.get("op")).lower() for _, values in reader(text)}
            foreign = self._foreign(ops & set(OPERATORS))
            for line, values in reader(text):
                if distinct.admits(values, foreign):
                    yield f"line {line}: ", values
            return
        if "=" not in text and len(text.split()) == 1:
            raise ConvlabError(
                f"{shown(text.strip())} is no preset, file, link or sweep text."
                + (hint(text, presets()) or f" The presets are {', '.join(presets())}")
            )
        for block in language.parse(text, copies):
            foreign = self._foreign(block.operators)
            for values in block.combinations(left_out):
                if distinct.admits(values, foreign):
                    yield "", values

    def _foreign(self, operators: set[str]) -> dict[str, tuple[str, ...]]:
        """By operator, the names to take from its rows: other operators' fields, and overrides."""
        fields = {name for op in operators for name in OPERATORS[op]}
        return {
            op: (*(n for n in FIELDS if n in fields and n not in OPERATORS[op]), *self.overrides)
            for op in operators
        }


class _Distinct:
    """Takes names out of rows, without letting an axis that is taken out repeat the rest."""

    def __init__(self) -> None:
        self.first: dict[str, str] = {}

    def admits(self, values: dict[str, Any], foreign: dict[str, tuple[str, ...]]) -> bool:
        names = foreign.get(str(values.get("op")).lower(), ())
        taken = [(name, values.pop(name)) for name in names if name in values]
        if not taken:
            return True
        kept = repr([(name, values[name]) for name in NAMES if name in values])
        return self.first.setdefault(kept, repr(taken)) == repr(taken)


def from_text(text: str) -> Sweep:
    """A preset's name, sweep text, rows or a link. Reads no file, so it is safe for the app."""
    text = tidy(text)
    return from_params(read_link(text).params) if is_link(text) else Sweep(text)


def from_params(params: Mapping[str, str]) -> Sweep:
    if "sweep" not in params:
        raise ConvlabError("the link holds no sweep: it may be cut short")
    flags = {name: params[name] for name in SETTINGS if params.get(name)}
    return Sweep(tidy(params["sweep"])).with_settings(flags)


def decoded(data: bytes, name: str) -> str:
    try:
        return tidy(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConvlabError(f"{name} is not UTF-8 text: save it as UTF-8") from None


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise ConvlabError(f"{path} is larger than {MOST_FILE_BYTES:,} bytes, the limit")
        return decoded(path.read_bytes(), str(path))
    except OSError as error:
        raise ConvlabError(f"cannot read {path}: {error.strerror}") from None


def resolve(sweep: SweepLike) -> Sweep:
    """Any SWEEP of the command line or Python, where a path may be named."""
    if isinstance(sweep, str) and (sweep in presets() or not os.path.exists(sweep)):
        return from_text(sweep)
    if isinstance(sweep, str | os.PathLike):
        return replace(from_text(read_text(Path(sweep))), path=Path(sweep).resolve())
    if isinstance(sweep, Case | Row):
        return Sweep((Row(sweep) if isinstance(sweep, Case) else sweep).text)
    if not isinstance(sweep, Iterable):
        raise ConvlabError(f"{shown(sweep)} is no sweep: give text, a path, a Case or a list")
    return Sweep(_json_text([sweep] if isinstance(sweep, Mapping) else sweep))


def _json_text(items: Iterable[Any]) -> str:
    return "".join(files.json_line(_brief_record(item)) for item in items)


def _brief_record(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return {name: plain(frozen(value)) for name, value in item.items()}
    if not isinstance(item, Case | Row):
        raise ConvlabError(f"{shown(item)} is not a Case, a row or a dict of fields")
    row = Row(item) if isinstance(item, Case) else item
    rest = {k: v for k, v in row.record().items() if k not in (*FIELDS, "output_shape")}
    return {name: plain(value) for name, value in row.case.brief().items()} | rest
