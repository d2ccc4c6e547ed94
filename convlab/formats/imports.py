"""What reading another tool's format gives: distinct rows, and an account of all the rest."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from convlab.errors import ConvlabError, plural, shown
from convlab.formats import explicit
from convlab.row import Row

DTYPES = {
    **dict.fromkeys(("f32", "fp32", "float", "float32"), "float32"),
    **dict.fromkeys(("f16", "fp16", "float16"), "float16"),
    **dict.fromkeys(("bf16", "bfp16", "bfloat16"), "bfloat16"),
    **dict.fromkeys(("f64", "fp64", "double", "float64"), "float64"),
}
_MOST_LISTED = 50
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(slots=True)
class _Seen:
    count: int = 0
    label: str | None = None


class Import:
    def __init__(self, source: str, unit: str = "line") -> None:
        self.source, self.unit = source, unit
        self.passed_over = 0
        self.problems: list[str] = []
        self.remarks: dict[str, None] = {}
        self._seen: dict[Row, _Seen] = {}

    def add(
        self, values: Mapping[str, Any], count: int = 1, label: str = "", comment: str = ""
    ) -> None:
        """A row that is there already keeps its first label. `comment` may come from an export."""
        row = explicit.restored(Row.of(values), comment)
        seen = self._seen.setdefault(row, _Seen())
        seen.count, seen.label = seen.count + count, seen.label or label or None

    def remark(self, text: str) -> None:
        self.remarks[text] = None

    def dtype(self, name: str) -> str:
        if name.lower() not in DTYPES:
            self.remark(
                f"convlab has no {shown(name)}: those rows keep their geometry and run in float32."
            )
        return DTYPES.get(name.lower(), "float32")

    @contextmanager
    def at(self, places: Iterable[object]) -> Iterator[None]:
        """Reports what cannot be read in these places, which all hold the same, and goes on."""
        try:
            yield
        except ConvlabError as error:
            first, *more = places
            self.problems.append(
                f"{self.unit} {first}{f' (and {len(more):,} like it)' * bool(more)}: {error}"
            )

    def rows(self) -> tuple[Row, ...]:
        if not self._seen:
            why = "; ".join(self.problems[:3]) or "it holds no convolution or pooling"
            raise ConvlabError(f"read as {self.source}, this gives no row: {why}")
        return tuple(
            Row(r.case, r.settings, r.named, s.label, s.count) for r, s in self._seen.items()
        )

    def notes(self) -> tuple[str, ...]:
        summary = f"Read {plural(len(self._seen), 'distinct row')} from {self.source}"
        if self.passed_over:
            summary += f", and passed over {plural(self.passed_over, 'other ' + self.unit)}"
        problems = [f"Not read: {problem}" for problem in self.problems[:_MOST_LISTED]]
        if rest := len(self.problems[_MOST_LISTED:]):
            problems.append(f"Not read: {rest:,} more")
        return (f"{summary}.", *self.remarks, *problems)


def distinct_lines(text: str, payload: Any, found: Import) -> dict[tuple[Any, str], list[int]]:
    """The numbers of the lines with each (payload, export comment). Logs repeat themselves."""
    places: dict[tuple[Any, str], list[int]] = {}
    comment = ""
    for number, line in enumerate(_COLOUR_CODE.sub("", text).split("\n"), 1):
        if line.lstrip().startswith("#"):
            comment = line
        elif (held := payload(line)) is not None:
            places.setdefault((held, comment), []).append(number)
            comment = ""
        elif line.strip():
            found.passed_over += 1
    return places
