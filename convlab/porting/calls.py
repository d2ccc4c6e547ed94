"""Finds the calls in a fragment of Python source, or in a printed module. Nothing is executed."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from convlab.text.errors import ConvlabError, hint, shown

MOST_CHARACTERS = 200_000
_MOST_CALL_CHARACTERS = 5000
_NOT_CODE = re.compile(
    r"""\#[^\n]* | \"\"\".*?\"\"\" | \'\'\'.*?\'\'\' | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+'""",
    re.VERBOSE | re.DOTALL,
)
_CALL = re.compile(r"(?<![\w.])(?:(def|class|\d{1,4} x) +)?((?:\w++\.)*+)(\w++)\(")
_ASSIGNMENT = re.compile(r"(?m)^[ \t]*+([\w.]++)[ \t]*+=[ \t]*+([^=\n][^\n]*)$")
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u2212\u00a0", "\"\"''- ")


class RefusedError(ConvlabError):
    """A framework would raise on this layer."""


def parsed(text: str) -> ast.expr | None:
    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(text.strip(), mode="eval").body
    return None


@dataclass(frozen=True)
class Call:
    prefix: str
    """What stands before the name, as in `tf.keras.layers.`"""
    name: str
    arguments: str
    """The text of the arguments, with their brackets."""
    line: int
    label: str = ""
    """The name that the source gives the layer."""

    @property
    def text(self) -> str:
        with suppress(ConvlabError):
            return self.prefix + ast.unparse(self.node)
        return self.prefix + self.name + self.arguments

    @cached_property
    def node(self) -> ast.Call:
        if not self.arguments.endswith(")"):
            raise ConvlabError(f"the bracket after {self.name} is never closed")
        is_short = len(self.arguments) <= _MOST_CALL_CHARACTERS
        node = parsed(self.name + self.arguments) if is_short else None
        if not isinstance(node, ast.Call):
            raise ConvlabError(
                f"the arguments of {self.name} are not valid Python: {shown(self.arguments)}"
            )
        return node

    def bind(
        self, parameters: str, ignored: Collection[str] | re.Pattern[str] = ()
    ) -> dict[str, ast.expr]:
        """Returns the arguments by name. `parameters` lists the names in their order."""
        order, args, keywords = parameters.split(), self.node.args, self.node.keywords
        for unpacked in (
            *(a for a in args if isinstance(a, ast.Starred)),
            *(k for k in keywords if not k.arg),
        ):
            raise ConvlabError(
                f"{self.name} gets {ast.unparse(unpacked)}: write those arguments out, "
                "or delete it if it holds only such things as the device and the dtype"
            )
        if len(args) > len(order):
            raise RefusedError(f"{self.name} takes at most {len(order)} arguments without a name")
        bound = dict(zip(order, args, strict=False))
        for name, value in ((keyword.arg or "", keyword.value) for keyword in keywords):
            if name in bound:
                raise RefusedError(f"{self.name} gets {name} twice")
            is_ignored = (
                ignored.fullmatch(name) if isinstance(ignored, re.Pattern) else name in ignored
            )
            if name not in order and not is_ignored:
                raise RefusedError(
                    f"{self.name} has no argument {name}.{hint(name, order)}".removesuffix(".")
                )
            bound |= {} if is_ignored else {name: value}
        return bound


class Source:
    """Text in which brackets need not balance, so that any lines of a file can be pasted."""

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise ConvlabError(f"source code is limited to {MOST_CHARACTERS:,} characters")
        self._text = text.translate(_TYPOGRAPHY)
        self._code = _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), self._text)
        self._ends: dict[int, int] = {}
        opened = []
        for bracket in re.finditer(r"[()]", self._code):
            if bracket[0] == "(":
                opened.append(bracket.start())
            elif opened:
                self._ends[opened.pop()] = bracket.end()

    def calls(self) -> list[Call]:
        """Returns the calls in the order in which they run: an argument before what it is given to."""
        found: list[tuple[tuple[int, int], Call]] = []
        repeats, line, counted = [], 1, 0
        for match in _CALL.finditer(self._code):
            start = match.end() - 1
            line, counted = line + self._code.count("\n", counted, start), start
            end = self._ends.get(start)
            if match[1] in ("def", "class"):
                continue
            if match[1] and end:
                repeats.append((start, end, int(match[1].split()[0])))
            arguments = self._text[start : min(end or start + 1, start + _MOST_CALL_CHARACTERS)]
            arguments += ")" if end and end - start > _MOST_CALL_CHARACTERS else ""
            before = self._code[
                max(
                    self._code.rfind("\n", 0, match.start()) + 1, match.start() - 80
                ) : match.start()
            ]
            label = re.search(r"(?:\((\w+)\):|self\.(\w+) *=) *$", before)
            call = Call(match[2], match[3], arguments, line, label[1] or label[2] if label else "")
            # A Keras layer runs when it is applied, as in Conv2D(8, 3)(x).
            found.append(((self._ends.get(end or -1, end or start), start), call))
        found.sort(key=lambda pair: pair[0])
        # A printed module writes "3 x Block(…)" for three equal blocks in a row.
        for start, end, count in reversed(repeats):
            inside = [place for place, ((_, at), _) in enumerate(found) if start <= at < end]
            if len(found) + len(inside) * count > MOST_CHARACTERS:
                raise ConvlabError(f"the repeated blocks have more than {MOST_CHARACTERS:,} layers")
            found[inside[0] : inside[-1] + 1] *= count
        return [call for _, call in found]

    def constants(self) -> dict[str, Any]:
        """Returns the names that are assigned once, to a literal, outside any bracket."""
        values: dict[str, list[Any]] = {}
        for name, text in self._assignments():
            value = None
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(parsed(text) or ast.Name(""))
            values.setdefault(name, []).append(value)
        return {
            name: found[0]
            for name, found in values.items()
            if found[0] is not None and not found[1:]
        }

    def _assignments(self) -> Iterator[tuple[str, str]]:
        spans, inside_until = iter(sorted(self._ends.items())), 0
        span = next(spans, None)
        for match in _ASSIGNMENT.finditer(self._text):
            while span and span[0] < match.start():
                inside_until, span = max(inside_until, span[1]), next(spans, None)
            is_code = self._code[match.start(1)] != " " and not match[2].rstrip().endswith(",")
            if is_code and match.start() >= inside_until:
                yield match[1], match[2]
