"""Translates between sweep text and lists as people type them, such as `2, 3x5, 8..64 step 8`."""

import ast
import re
import warnings

from convlab.sweeps.statements import split
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import spelled, to_rank

_RANGE = re.compile(
    r"(-?[0-9]{1,20})\s*(?:\.{2,3}|…|to|-|–)\s*([0-9]{1,20})(?:\s*(?:step|by)\s*([1-9][0-9]{0,19}))?"
)
_NUMBER = re.compile(r"-?[0-9]{1,20}")
_TIMES = re.compile(r"\s*[x×]\s*")
_MOST_SQUARES = 2000
_FEWEST_IN_RANGE = 4

_Side = int | range
"""The value along one axis, or the values that it takes in turn."""


def _items(text: str) -> list[str]:
    """Splits at the commas outside brackets, or at spaces if there are only numbers and sizes."""
    if re.fullmatch(r"[0-9]+([x×][0-9]+)*(\s+[0-9]+([x×][0-9]+)*)+", text):
        return text.split()
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def _sides(item: str) -> list[_Side] | None:
    """Reads `3`, `3x5` or `6x9..20`. Anything else is an expression, and gives None."""
    sides: list[_Side] = []
    for part in _TIMES.split(item.lower()):
        if _NUMBER.fullmatch(part):
            sides.append(int(part))
        elif (ends := _RANGE.fullmatch(part)) and int(ends[1]) <= int(ends[2]):
            sides.append(range(int(ends[1]), int(ends[2]) + 1, int(ends[3] or 1)))
        else:
            return None
    return sides


def expanded(typed: str, most: int) -> list[str]:
    """Returns each value of a typed list as text, with its ranges spelled out."""
    values: list[str] = []
    for item in _items(typed.strip()):
        match _sides(item):
            case [range() as numbers]:
                values += map(str, numbers[: most + 1])
            case _:
                values.append(item)
    if values[most:]:
        raise ConvlabError(f"{shown(typed)} has more than {most} values, which is the limit")
    return values


def _side_source(side: _Side) -> str:
    return repr(side) if isinstance(side, range) else str(side)


def _item_sources(item: str, square_rank: int) -> list[str]:
    sides = _sides(item)
    if sides is None:
        return [item]
    if sides[1:]:
        return [f"({', '.join(map(_side_source, sides))})"]
    (side,) = sides
    if square_rank == 1:
        return [_side_source(side)]
    numbers = side if isinstance(side, range) else [side]
    if numbers[_MOST_SQUARES:]:
        return [item]
    return [spelled((number,) * square_rank) for number in numbers]


def _parsed(source: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"({source}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def safe_source(source: str) -> str:
    """Quotes text that is no expression, so that a typo stays in its field and spoils no other."""
    try:
        is_one = [[one.source for one in block] for block in split(f"a = {source}")] == [[source]]
    except ConvlabError:
        is_one = False
    return source if not source or (is_one and _parsed(source)) else spelled(source)


def to_source(name: str, typed: str, rank: int) -> str:
    """Returns the sweep text of a field's typed values. One number for `size` stands for every axis."""
    items = _items(typed.strip())
    if name == "points" and items and not re.search(r"[(\[]", typed):
        source = f"({', '.join(items)},)"
    else:
        sources = [
            one for item in items for one in _item_sources(item, rank if name == "size" else 1)
        ]
        source = f"[{', '.join(sources)}]" if sources[1:] else "".join(sources)
    return source if safe_source(source) == source else spelled(typed.strip())


def _side_of(node: ast.expr) -> _Side | None:
    text = ast.unparse(node)
    if _NUMBER.fullmatch(text):
        return int(text)
    bounds = re.fullmatch(r"range\((?:(-?\d+), )?(\d+)(?:, ([1-9]\d*))?\)", text)
    values = range(int(bounds[1] or 0), int(bounds[2]), int(bounds[3] or 1)) if bounds else None
    return values if values and values[-1] >= 0 else None


def _side_text(side: _Side) -> str:
    if isinstance(side, int):
        return str(side)
    return f"{side.start}..{side[-1]}" + (f" step {side.step}" if side.step > 1 else "")


def _item_text(node: ast.expr) -> str:
    parts = node.elts if isinstance(node, ast.Tuple) and node.elts[1:] else [node]
    sides = [side for part in parts if (side := _side_of(part)) is not None]
    return "x".join(map(_side_text, sides)) if len(sides) == len(parts) else ast.unparse(node)


def _squares_as_range(items: list[str]) -> str | None:
    squares = [re.fullmatch(r"([0-9]+)(?:x\1)+", item) for item in items]
    sides = [int(square[1]) for square in squares if square]
    if len(sides) < max(len(items), _FEWEST_IN_RANGE) or sides[1] <= sides[0]:
        return None
    values = range(sides[0], sides[-1] + 1, sides[1] - sides[0])
    is_even = len(values) == len(sides) and list(values) == sides
    return _side_text(values) if is_even and len({i.count("x") for i in items}) == 1 else None


def to_typed(name: str, source: str) -> str:
    """Returns what a user would type for a field's sweep text."""
    match _parsed(source) if source else None:
        case None:
            return source
        case ast.Constant(value=str(text)):
            return source if safe_source(text) == text else text
        case ast.Tuple(elts=points) if name == "points":
            return ", ".join(ast.unparse(point).replace(" ", "") for point in points)
        case ast.List(elts=[_, *_] as nodes) if name != "points":
            items = list(map(_item_text, nodes))
            return (_squares_as_range(items) if name == "size" else None) or ", ".join(items)
        case node:
            return _item_text(node)


def source_at_rank(name: str, source: str, rank: int) -> str:
    """Rewrites the sizes in a per-axis field's sweep text for another number of axes."""

    def item_at_rank(item: str) -> str:
        sides = _sides(item)
        return (
            "x".join(map(_side_text, to_rank(tuple(sides), rank))) if sides and sides[1:] else item
        )

    items = dict.fromkeys(map(item_at_rank, _items(to_typed(name, source))))
    return to_source(name, ", ".join(items), rank)
