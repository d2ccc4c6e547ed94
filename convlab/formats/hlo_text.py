"""Finds XLA's HLO instructions in a module or a log, and parses their operands and attributes."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from convlab.text.errors import ConvlabError, shown

# Every repeat is bounded or gives nothing back, so that a search takes linear time.
_SHAPE = r"\b([a-z]\w{0,20}+)\[([^\[\]\n]{0,200}+)\](?:\{([^{}\n]{0,200}+)\})?+"
_TUPLE = rf"\((?={_SHAPE})(?:[^()\n]|\([^()\n]{{0,200}}+\)){{0,2000}}+\)"
_START = re.compile(
    r"(?:(?<![\w.-])(?P<name>[\w.-]++) ?= ?)?"
    rf"(?P<result>{_SHAPE}|{_TUPLE})\s++(?P<opcode>[a-z-]++)\("
    r"|\bHloModule\b"
)
_STRING = r'"(?:[^"\\]|\\.)*+"'
_BRACKET = re.compile(rf'{_STRING}|["(){{}}]')
_ATTRIBUTE = re.compile(r"\s*+,\s*+(\w++)=")
_PLAIN_VALUE = re.compile(rf'{_STRING}|[^\s,"{{}}]++')
_OPERAND = re.compile(rf"(?P<shape>{_SHAPE})(?:\s++%?[\w.-]++)?|%?(?P<name>[\w.-]++)")
_COMMENT = re.compile(r"/\*[^*]{0,100}+\*/")


class Tensor(NamedTuple):
    dtype: str
    dims: tuple[int, ...]
    innermost: int
    """The axis whose elements are next to each other in memory."""


class Instruction(NamedTuple):
    line: int
    name: str
    opcode: str
    result: str
    rest: str
    """The text from the opening parenthesis of the operands to the next instruction."""
    defined: Mapping[str, str]
    """The shapes of the module's instructions by name, as far as the text has been read."""

    def operands(self) -> list[Tensor]:
        """Returns the operands, whose shapes are printed here or where they are defined."""
        if (end := _closing(self.rest, 0)) is None:
            raise ConvlabError("the line is cut short in its operands")
        tensors = []
        for operand in _OPERAND.finditer(_COMMENT.sub("", self.rest[:end])):
            if not (shape := operand["shape"] or self.defined.get(operand["name"])):
                raise ConvlabError(
                    f"the shape of its operand {shown(operand['name'])} is not given: "
                    "include the line that defines it"
                )
            tensors.append(first_tensor(shape))
        return tensors

    def attributes(self) -> dict[str, str]:
        """Returns the text of each attribute, up to the first that is cut short."""
        found, end = {}, _closing(self.rest, 0)
        while end and (attribute := _ATTRIBUTE.match(self.rest, end)):
            start = attribute.end()
            if self.rest.startswith("{", start):
                end = _closing(self.rest, start)
            else:
                end = value.end() if (value := _PLAIN_VALUE.match(self.rest, start)) else None
            if end:
                found[attribute[1]] = self.rest[start:end]
        return found


def instructions(text: str) -> Iterator[Instruction]:
    """Yields each instruction. One may follow a log's prefix, and may go on over several lines."""
    defined: dict[str, str] = {}
    line, counted = 1, 0
    for match, following in pairwise([*_START.finditer(text), None]):
        if not match or not match["opcode"]:
            defined = {}
            continue
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        rest = text[match.end() - 1 : following.start() if following else None]
        yield Instruction(
            line, match["name"] or "", match["opcode"], match["result"], rest, defined
        )
        if match["name"]:
            defined[match["name"]] = match["result"]


def first_tensor(shape: str) -> Tensor:
    """Parses a shape such as f32[8,3]{1,0}. Of a tuple of shapes it returns the first."""
    match = re.search(_SHAPE, shape)
    assert match, "an instruction's shapes were found by this pattern"
    sizes = [size.strip() for size in match[2].split(",")] if match[2] else []
    if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        raise ConvlabError(f"the shape {shown(match[0])} has a size that is not a fixed number")
    # A layout lists the axes from the innermost outwards.
    innermost = re.match(r"[0-9]+", match[3] or "")
    return Tensor(
        match[1], tuple(map(int, sizes)), int(innermost[0]) if innermost else len(sizes) - 1
    )


def _closing(text: str, start: int) -> int | None:
    """Returns the position after the bracket that closes the one at `start`, if there is one."""
    depth = 0
    for token in _BRACKET.finditer(text, start):
        if token[0] == '"':
            return None
        depth += (token[0] in ("(", "{")) - (token[0] in (")", "}"))
        if depth == 0:
            return token.end()
    return None
