"""Collects the distinct rows of another tool's format, and reports what was not read."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from convlab.formats import explicit
from convlab.problem.operator import OPERATORS
from convlab.problem.row import Row
from convlab.problem.settings import (
    QUANTIZED_DTYPES,
    SETTING_CHOICES,
    ZERO_POINTS,
    is_lacking_dtype,
)
from convlab.text.errors import ConvlabError, plural, shown

_DTYPES = {
    **dict.fromkeys(("f32", "fp32", "float", "float32"), "float32"),
    **dict.fromkeys(("f16", "fp16", "float16"), "float16"),
    **dict.fromkeys(("bf16", "bfp16", "bfloat16"), "bfloat16"),
    **dict.fromkeys(("f64", "fp64", "double", "float64"), "float64"),
    **dict.fromkeys(("bf8", "bfp8"), "bfloat8"),
    "tf32": "tf32",
    **dict.fromkeys(("s8", "int8"), "int8"),
    **dict.fromkeys(("u8", "uint8"), "uint8"),
}
_TYPE_PREFIXES = {"s": "int", "u": "uint", "f": "float", "fp": "float"}
_MOST_LISTED = 50
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Unread:
    """The lines or nodes of an import that could not be read. It is false if there are none."""

    count: int = 0
    unit: str = "line"

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        return (
            f"{plural(self.count, self.unit)} could not be read, "
            "which fails without --skip-unread (skip_unread=True in Python)"
        )


class Rows(list[Row]):
    """A list of rows that remembers what their import left unread, so that a run of it fails."""

    def __init__(self, rows: Iterable[Row], unread: Unread) -> None:
        super().__init__(rows)
        self.unread = unread


def _dtype(name: str) -> str:
    """Returns convlab's name for another tool's type, such as int8 for s8."""
    word = name.lower()
    if word in _DTYPES:
        return _DTYPES[word]
    if match := re.fullmatch(r"([a-z]+)([0-9]+)_?(e[0-9]m[0-9][a-z]*)?", word):
        kind, width, layout = match.groups()
        word = _TYPE_PREFIXES.get(kind, kind) + width + (f"_{layout}" if layout else "")
    if not is_lacking_dtype(word):
        raise ConvlabError(f"{shown(name)} is no data type that convlab knows")
    return word


def quantized_values(
    x: str,
    out: str,
    weight: str,
    zero_points: tuple[Any, Any, Any],
    is_per_channel: bool,
    largest_weight: int = 255,
) -> dict[str, Any]:
    """Returns the settings of a quantized row. `zero_points` are of x, the output and the weight.

    None stands for a zero point that the source leaves open. `largest_weight` is the size of the largest.
    """
    # A quantizer's 7-bit weights may reach 64, which cannot saturate either.
    bits = (
        max(largest_weight - 1, 1).bit_length() + 1
        if weight == "int8"
        else largest_weight.bit_length()
    )
    values = dict(zip(ZERO_POINTS, zero_points, strict=True)) | {
        "out_dtype": None if out == x else out,
        "weight_dtype": None if weight == "int8" else weight,
        "weight_scales": None if is_per_channel else "per_tensor",
        "weight_bits": max(bits, 2) if bits < 8 else None,
    }
    if (weight, values["weight_zero_point"]) == ("int8", 0):
        del values["weight_zero_point"]
    return {"dtype": x} | {name: value for name, value in values.items() if value is not None}


@dataclass(slots=True)
class _Seen:
    count: int = 0
    label: str | None = None


class Import:
    """The rows, remarks and problems that a reader collects from one source."""

    def __init__(self, source: str, unit: str = "line") -> None:
        self.source, self.unit = source, unit
        self.passed_over = 0
        self.unread = Unread(0, unit)
        self.problems: list[str] = []
        self.remarks: dict[str, None] = {}
        self._seen: dict[Row, _Seen] = {}

    def add(
        self, values: Mapping[str, Any], count: int = 1, label: str = "", comment: str = ""
    ) -> None:
        """Adds a row, with its export's `comment`. A repeated row keeps its first label."""
        row = explicit.apply_comment(Row.of(_without_unused(values)), comment)
        seen = self._seen.setdefault(row, _Seen())
        seen.count, seen.label = seen.count + count, seen.label or label or None

    def remark(self, text: str) -> None:
        self.remarks[text] = None

    def dtype(self, *names: str) -> str:
        """Returns the first of a row's tensor types that convlab lacks, or else the first."""
        dtypes = [_dtype(name) for name in names]
        if len({name in QUANTIZED_DTYPES for name in dtypes if not is_lacking_dtype(name)}) > 1:
            dtypes = [f"float_with_{name}" if name in QUANTIZED_DTYPES else name for name in dtypes]
        if lacking := next(filter(is_lacking_dtype, dtypes), None):
            self.remark(
                f"convlab has no {shown(lacking)}: those rows are unsupported, "
                "unless --dtype gives them another type."
            )
        return lacking or dtypes[0]

    def dtypes(self, direction: str, *names: str) -> dict[str, Any]:
        """Returns `dtype` and any `out_dtype`, from the types of the input, any weight, and the output."""
        *inputs, last = dtypes = [_dtype(name) for name in names]
        if set(inputs or dtypes) <= set(QUANTIZED_DTYPES) and last in SETTING_CHOICES["out_dtype"]:
            # These formats have zero points of 0 and one scale, unless an attribute says otherwise.
            has_weight = len(inputs) > 1
            return quantized_values(
                dtypes[0], last, inputs[1] if has_weight else "int8", (0, 0, 0), False
            )
        dtype = self.dtype(*names)
        result = dtypes.pop({"forward": -1, "backward_data": 0}.get(direction, len(dtypes) // 2))
        if is_lacking_dtype(dtype) or len(set(dtypes)) != 1 or result == dtypes[0]:
            return {"dtype": dtype}
        return {"dtype": dtypes[0], "out_dtype": result}

    @contextmanager
    def at(self, places: Iterable[object]) -> Iterator[None]:
        """Records a `ConvlabError` of the block as a problem at these identical lines or nodes."""
        try:
            yield
        except ConvlabError as error:
            first, *more = places
            others = f" (and {len(more):,} like it)" if more else ""
            self.problems.append(f"{self.unit} {first}{others}: {error}")
            self.unread = Unread(self.unread.count + 1 + len(more), self.unit)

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


def _without_unused(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Drops what a quantized pooling row would say of weights, and an output that is like its input."""
    if "zero_point" not in values or OPERATORS[values["op"]].has_weight:
        return values
    is_kept = values.get("out_zero_point") == values["zero_point"] and "out_dtype" not in values
    unused = ("weight_scales", *(["out_zero_point"] if is_kept else []))
    return {name: value for name, value in values.items() if name not in unused}


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank with its number, without colours or trailing spaces."""
    # Text that is copied from a web page may have no-break spaces.
    plain = _COLOUR_CODE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")
    lines = enumerate(map(str.rstrip, plain.split("\n")), 1)
    return filter(itemgetter(1), lines)


def distinct_lines(text: str, pattern: re.Pattern[str], result: Import) -> dict[str, list[int]]:
    """Groups line numbers by the pattern's first group, since logs repeat."""
    places: dict[str, list[int]] = {}
    for number, line in numbered_lines(text):
        if line.lstrip().startswith("#"):
            continue
        if match := pattern.search(line):
            places.setdefault(match[1], []).append(number)
        else:
            result.passed_over += 1
    return places
