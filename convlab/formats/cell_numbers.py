"""Reads numbers as spreadsheets write them, and refuses those that could mean two things."""

import re
from math import isfinite

from convlab.text.errors import ConvlabError, shown

_GROUPED = r"(?<![\d.])[1-9]\d{0,2}(?P<mark>[%s])\d{3}(?:(?P=mark)\d{3})*+(?!\d|(?P=mark)\d)"
_MARKS = ".'’ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPED_ANYHOW = re.compile(r"(?<!\d,)" + _GROUPED % f",{_MARKS}")
_GROUPED_IN_BRACKETS = re.compile(_GROUPED % _MARKS)
_SQUARE = re.compile(r"(\d+)(?:,\1){1,2}")
_DECIMAL_COMMA = re.compile(r"(-?\d+),0+")
_EXPONENT = re.compile(r"(-?\d)(?:[.,](\d+))?[eE]\+?(\d{1,2})")
_PADDINGS = ("padding", "output_padding")


def grouped_number(cell: str) -> str | None:
    """Returns the first number of a cell that seems to have a thousands separator."""
    # Nobody means 224224 by 224,224, and between brackets a comma separates the axes.
    if len(cell) < len("1,000") or _SQUARE.fullmatch(cell):
        return None
    match = (_GROUPED_IN_BRACKETS if cell[0] in "([" else _GROUPED_ANYHOW).search(cell)
    return match[0] if match else None


def unambiguous(name: str, cell: str, decimal_comma: bool) -> str:
    """Returns the text of a field or setting. With `decimal_comma`, a cell such as 4,0 is 4."""
    # Where digits are missing, as in 1.6E+04, a spreadsheet may have rounded the number.
    if (match := _EXPONENT.fullmatch(cell)) and (power := int(match[3])) <= len(match[2] or ""):
        decimals = match[2] or ""
        return cell if decimals[power:].strip("0") else match[1] + decimals[:power]
    if number := grouped_number(cell):
        groups = re.findall(r"\d+", number)
        is_axes = "," in number and not any(group.startswith("0") for group in groups)
        other = f", or {'x'.join(groups)} for several axes" if is_axes else ""
        raise ConvlabError(
            f"{name} {shown(number)} may be {''.join(groups)} with a thousands separator: "
            f"write {''.join(groups)} if it is{other}"
        )
    if not decimal_comma or not (match := _DECIMAL_COMMA.fullmatch(cell)):
        return cell
    # Only a padding can be 0 along its second axis.
    if name in _PADDINGS and cell == f"{match[1]},0" and match[1] != "0":
        raise ConvlabError(
            f"{name} {shown(cell)} may be one number or two: write {match[1]} or {match[1]}x0"
        )
    return match[1]


def measurement(name: str, cell: str, decimal_comma: bool) -> float | None:
    """Returns a result's time or error, written with a decimal point or a decimal comma."""
    if cell in ("", "null"):
        return None
    if not decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise ConvlabError(
            f"{name} {shown(cell)} may be {cell.replace(',', '')} or {cell.replace(',', '.')}: "
            "write the one that is meant"
        )
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        rule = "must be a number with no thousands separator"
        raise ConvlabError(f"{name} {rule}, not {shown(cell)}") from None
    return value if isfinite(value) else None
