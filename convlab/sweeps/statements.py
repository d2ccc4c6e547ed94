"""Splits sweep text into blocks and statements, and edits one without disturbing the rest."""

import re
from dataclasses import dataclass

from convlab.problem.row import NAMES
from convlab.sweeps.expressions import canonical
from convlab.text.errors import ConvlabError, shown

MOST_CHARACTERS = 1_000_000
WHERE = "where"

_PIECE = re.compile(
    r"""(?P<rule>^[ \t]*-{3,}[ \t]*(?:\#[^\n]*)?$) | (?P<comment>\#[^\n]*) | (?P<end>[;\n])
      | (?P<open>[(\[]) | (?P<close>[)\]]) | (?P<space>[^\S\n]+)
      | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' | [^\s;\#"'()\[\]]+ | (?P<stray>.)""",
    re.VERBOSE | re.MULTILINE,
)
_NAME = r"[^\W\d]\w*+"
_STATEMENT = re.compile(rf"(?i:where)\b\s*|(?P<names>{_NAME}(?:\s*,\s*{_NAME})*+)\s*=(?!=)\s*")
# Word processors and chat programs substitute these for typed characters.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u2212\u00a0", "\"\"''- ")


@dataclass(frozen=True)
class Statement:
    names: tuple[str, ...]
    """The names that it sets: none for a `where`, several for a table."""
    source: str
    line: int
    start: int
    end: int


def normalize_newlines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def split(text: str) -> list[list[Statement]]:
    """Returns the blocks of sweep text that has been through `normalize_newlines`."""
    if len(text) > MOST_CHARACTERS:
        raise ConvlabError(f"sweep text is limited to {MOST_CHARACTERS:,} characters")
    if '"' not in text:
        text = text.translate(_TYPOGRAPHY)
    blocks: list[list[Statement]] = [[]]
    depth, line, first_line, start, end = 0, 1, 1, -1, 0
    for piece in _PIECE.finditer(text + "\n"):
        kind = piece.lastgroup
        if kind == "stray":
            raise ConvlabError(f"line {line}: a quote is never closed")
        if kind == "rule" and not depth:
            blocks.append([])
        elif kind == "end" and not depth:
            if start >= 0:
                blocks[-1].append(_statement(text, start, end, first_line))
            start = -1
        elif kind not in ("comment", "space", "end"):
            if start < 0:
                start, first_line = piece.start(), line
            end = piece.end()
            depth += (kind == "open") - (kind == "close")
            if depth < 0:
                raise ConvlabError(f"line {line}: {piece[0]} closes nothing")
        line += piece[0] == "\n"
    if depth:
        raise ConvlabError(f"line {first_line}: a bracket is never closed")
    return [block for block in blocks if block]


def _statement(text: str, start: int, end: int, line: int) -> Statement:
    head = _STATEMENT.match(text, start, end)
    if not head or head.end() == end:
        given = shown(text[start:end])
        raise ConvlabError(f"line {line}: expected NAME = VALUE or where CONDITION, not {given}")
    names = head["names"].split(",") if head["names"] else []
    source = text[head.end() : end]
    return Statement(tuple(canonical(name.strip()) for name in names), source, line, start, end)


def assign(text: str, block: int, name: str, source: str) -> str:
    """Sets a name of a block, or its first `where`, to `source`. An empty source removes it."""
    statements = split(text)[block]
    names, head = ((), WHERE) if name == WHERE else ((name,), f"{name} =")
    new = f"{head} {source.strip()}" if source.strip() else ""
    old = next((statement for statement in statements if statement.names == names), None)
    if old is None and new and not statements[-1].names:
        # A condition at the end can use every name, so it stays at the end.
        start = statements[-1].start
        return f"{text[:start]}{new}\n{text[start:]}"
    if old is None:
        line_end = (text + "\n").index("\n", statements[-1].end)
        return f"{text[:line_end]}\n{new}{text[line_end:]}" if new else text
    before, after = text[: old.start], text[old.end :]
    if new:
        return before + new + after
    if after.lstrip(" ").startswith(";"):
        return before + after.lstrip("; ")
    before = before.rstrip("; ")
    return before + (after.removeprefix("\n") if before[-1:] in ("", "\n") else after)


def drop_unused_helpers(text: str, block: int) -> str:
    """Removes the helper variables of a block that no later statement uses."""

    def statements() -> list[Statement]:
        return next(iter(split(text)[block:]), [])

    for place in reversed(range(len(statements()))):
        statement, *later = statements()[place:]
        if len(statement.names) == 1 and (name := statement.names[0]) not in NAMES:
            used = any(re.search(rf"\b{name}\b", other.source) for other in later)
            text = text if used else assign(text, block, name, "")
    return text
