"""Finds the calls and the constants in a fragment of Python source, or in a printed module."""

import ast
import re
from bisect import bisect_right
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from convlab.porting.calls import MOST_CALL_CHARACTERS, Call, parsed
from convlab.text.errors import ConvlabError

MOST_CHARACTERS = 200_000
_MOST_CALLS = 100_000
_NOT_CODE = re.compile(
    r"""\#[^\n]* | \"\"\".*?\"\"\" | \'\'\'.*?\'\'\' | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+'""",
    re.VERBOSE | re.DOTALL,
)
_CALL = re.compile(r"(?<![\w.])(?:(def|class|\d{1,4} x) +)?((?:\w++\.)*+)(\w++)\(")
_LABEL = re.compile(r"(?:\(([\w-]+)\):|self\.(\w+) *=) *$")
_TARGET = re.compile(r"[ \t]*+(\w++) *+= *+")
_FIRST_VARIABLE = re.compile(r"\(\s*+(\w++)\s*+[,)]")
_TAKES_A_TENSOR = re.compile(r"self\.|(\w+\.)*(F|functional|torch|nn|ops|layers)\.")
_ALIAS = re.compile(r"(?m)^[ \t]*+(\w++) *+= *+([a-z_]\w*+)[ \t\r]*+$")
_ASSIGNMENT = re.compile(r"(?m)^[ \t]*+([\w.]++)[ \t]*+=(?!=)")
_TARGETS = re.compile(r"(?m)^([^=\n]*+)=(?!=)|\bfor\b(.{0,200}?)\bin\b")
_SIGNATURE = re.compile(r"\bdef +\w++(?=\()")
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u2212\u00a0", "\"\"''- ")


class _Placed(NamedTuple):
    runs_at: int
    """Where its last bracket closes, so that an argument runs before what it is given to."""
    start: int
    call: Call
    repeats: int = 1
    """A printed module writes "3 x Block(…)" for three equal blocks in a row."""


class Source:
    """Text in which brackets need not balance, so that any lines of a file can be pasted."""

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise ConvlabError(f"source code is limited to {MOST_CHARACTERS:,} characters")
        self._text = text.translate(_TYPOGRAPHY)
        self._code = _NOT_CODE.sub(lambda found: _blank(found[0]), self._text)
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", self._code))]
        self._ends: dict[int, int] = {}
        opened = []
        for bracket in re.finditer(r"[()]", self._code):
            if bracket[0] == "(":
                opened.append(bracket.start())
            elif opened:
                self._ends[opened.pop()] = bracket.end()

    @property
    def has_control_flow(self) -> bool:
        return re.search(r"\b(?:for|while)\b|(?m:^[ \t]*+if\b)", self._code) is not None

    def calls(self) -> list[Call]:
        """Returns the calls in the order in which they run. `a = b` is a call without a name.

        A module that is assigned to `self` runs where it is called, if the source shows that.
        """
        matches = (m for m in _CALL.finditer(self._code) if m[1] not in ("def", "class"))
        placed = [*map(self._placed, matches)]
        for alias in _ALIAS.finditer(self._outside_brackets()):
            call = Call("", "", "", 0, reads=alias[2], writes=alias[1])
            placed.append(_Placed(alias.end(), alias.start(), call))
        # Each group is the calls of one expression, which an enclosing call then takes over.
        groups: list[tuple[int, list[Call]]] = []
        for one in sorted(placed, key=lambda one: one[:2]):
            inner: list[Call] = []
            while groups and groups[-1][0] > one.start:
                inner[:0] = groups.pop()[1]
            if name := one.call.label:
                inner = [replace(c, label=f"{name}.{c.label}".rstrip(".")[-200:]) for c in inner]
            _limit((len(inner) + 1) * one.repeats)
            groups.append((one.start, [*inner, one.call] * one.repeats))
        return _where_they_are_called([calls for _, calls in groups])

    def _placed(self, match: re.Match[str]) -> _Placed:
        start, (repeat, prefix, name) = match.end() - 1, match.groups()
        end, line = self._ends.get(start), bisect_right(self._line_starts, start)
        arguments = self._text[start : min(end or start + 1, start + MOST_CALL_CHARACTERS)]
        arguments += ")" if end and end - start > MOST_CALL_CHARACTERS else ""
        before = self._code[max(self._line_starts[line - 1], match.start() - 80) : match.start()]
        label, target = _LABEL.search(before), _TARGET.fullmatch(before)
        # A Keras layer runs when it is applied, as in Conv2D(8, 3)(x).
        applied = self._ends.get(end or -1)
        is_function = name.islower() and _TAKES_A_TENSOR.fullmatch(prefix)
        variable = _FIRST_VARIABLE.match(self._code, end if end and applied else start)
        reads = variable[1] if variable and (applied or is_function) else ""
        names = (label[1] or label[2] if label else "", reads, target[1] if target else "")
        count = int(repeat.split()[0]) if repeat else 1
        call = Call(prefix, name, arguments, line, *names)
        return _Placed(applied or end or start, start, call, count)

    def _outside_brackets(self) -> str:
        """Returns the code with blanks for whatever stands in round brackets."""
        parts, done = [], 0
        for start, end in sorted(self._ends.items()):
            if start >= done:
                parts += [
                    self._code[done : start + 1],
                    _blank(self._code[start + 1 : end - 1]),
                    ")",
                ]
                done = end
        return "".join(parts) + self._code[done:]

    def constants(self) -> dict[str, Any]:
        """Returns the names that are assigned a literal, and that nothing else sets."""
        code = self._outside_brackets()
        targets = [found[1] or found[2] or "" for found in _TARGETS.finditer(code)]
        targets += [
            self._code[found.end() : self._ends.get(found.end(), 0)]
            for found in _SIGNATURE.finditer(code)
        ]
        times_set = Counter(re.findall(r"[\w.]+", " ".join(targets)))
        values = {}
        for match in _ASSIGNMENT.finditer(code):
            text = self._text[match.end() : match.end() + 200].partition("\n")[0]
            if times_set[match[1]] == 1 and not text.rstrip().endswith(","):
                with suppress(ValueError, TypeError):
                    values[match[1]] = ast.literal_eval(parsed(text) or ast.Name(""))
        return {name: value for name, value in values.items() if value is not None}


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _limit(count: int) -> None:
    if count > _MOST_CALLS:
        raise ConvlabError(f"the source gives more than {_MOST_CALLS:,} calls, which is the limit")


def _where_they_are_called(groups: list[list[Call]]) -> list[Call]:
    """Moves the calls that define `self.NAME` to each place where `self.NAME(…)` is called."""
    called = {call.name for calls in groups for call in calls if call.prefix == "self."}
    defined: dict[str, list[Call]] = {}
    ordered: list[Call] = []
    for calls in filter(None, groups):
        if calls[-1].label in called:
            defined[calls[-1].label] = calls
            continue
        for call in calls:
            if call.prefix == "self." and call.name in defined:
                nameless = Call("", "", "", call.line)
                ordered.append(replace(nameless, reads=call.reads))
                ordered += [*defined[call.name], replace(nameless, writes=call.writes)]
            else:
                ordered.append(call)
            _limit(len(ordered))
    return ordered
