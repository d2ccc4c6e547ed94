"""Finds the convolution and pooling commands of MIOpenDriver in a log or a script."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from convlab.formats.imports import Import, numbered_lines
from convlab.formats.miopen_flags import CONV_FLAGS, FLAG, POOL_FLAGS
from convlab.text.errors import ConvlabError

_PROGRAM = "MIOpenDriver"
_LOGGER = "Command ["
_AFTER_PROGRAM = r"(?:\.exe)?[:\"]?(?=[\s\\])"
_CALL = re.compile(_PROGRAM + _AFTER_PROGRAM)
# A line that starts at the sub-command needs a flag or a backslash to tell it from prose.
_BARE = rf"[^\S\n]*(?:conv|pool)(?:b?fp\d+|int\d+)?[^\S\n]+(?:{FLAG}\s|\\)"
_BARE_START, _BARE_LINE = re.compile(_BARE), re.compile(r"\n" + _BARE)
# A shell's second prompt, and a quotation in Markdown, put > before a line.
_FLAG_START = re.compile(rf"[\s>]*({FLAG}(?:\s.*|$))")
_PART_OF_VALUE = re.compile(rf"\s*(?:(?:x?\d|[,_])\S*|[NCDHW]+)\s+{FLAG}(?:\s|$)")
_PART_OF_LAST_VALUE = re.compile(r"[\dx,NCDHW]+|_in")
_SEVERAL_SIZES = re.compile(r"(?: -[nckHWyxpquv] \d++){4}")
_SHELL_COMMENT, _REDIRECTION = re.compile(r"\s#.*"), re.compile(r"\s\d?>.*")
# What stands between two commands that no shell operator separates: a log's prefix, or a path.
_BEFORE_CALL = re.compile(r"(?:MIOpen\(.*|(?<!\S)\S*)$")
_KNOWN_FLAGS = frozenset((*CONV_FLAGS, *POOL_FLAGS))


class Command(NamedTuple):
    text: str
    """The sub-command and its flags."""
    logged: bool
    """Whether MIOpen's logger printed it."""
    comment: str
    """The comment line above it."""


def has_command(text: str) -> bool:
    return bool(_CALL.search(text) or _BARE_START.match(text) or _BARE_LINE.search(text))


def commands(text: str, result: Import) -> Iterator[tuple[Command, list[int]]]:
    """Yields each distinct line's commands with the numbers of its lines, since logs repeat."""
    places: dict[tuple[str, bool, str], list[int]] = {}
    for number, line, comment in _whole_lines(text, result):
        # A log's prefix may hold a time, which would make every line distinct.
        prefix, program, rest = line.partition(_PROGRAM)
        logged = _LOGGER in prefix
        if program and (logged or not _BARE_START.match(prefix)):
            line = program + rest
        places.setdefault((line, logged, comment), []).append(number)
    for (line, logged, comment), numbers in places.items():
        found = [call for call in _calls(line, logged) if call[0].startswith(("conv", "pool"))]
        if not found:
            result.passed_over += len(numbers)
        for place, (call, is_logged) in enumerate(found):
            yield Command(call, is_logged, "" if place else comment), numbers


def _whole_lines(text: str, result: Import) -> Iterator[tuple[int, str, str]]:
    """Yields each command line, joined with its continuations, as (number, text, comment above)."""
    first, command, above, comment, previous = 0, "", "", "", ""
    for number, line in numbered_lines(text):
        # Most lines of a log start with the logger's name, and continue nothing.
        if command and not line.startswith("MIOpen(") and (joined := _continued(command, line)):
            command = joined
            continue
        is_comment = line.lstrip().startswith("#")
        if command and not is_comment:
            yield first, command, above
            command = ""
        if is_comment:
            comment = line
        elif _PROGRAM in line or _LOGGER in line or _BARE_START.match(line):
            first, command, above, comment = number, line, comment, ""
        elif (_starts_with_flags(line) or _SEVERAL_SIZES.search(line)) and not previous.endswith(
            "\\"
        ):
            with result.at([number]):
                raise ConvlabError("it has flags but no command: join it to its command's line")
        else:
            result.passed_over += 1
        previous = line
    if command:
        yield first, command, above


def _continued(command: str, line: str) -> str | None:
    """Returns the command with the next line joined to it, or None if that is no part of it."""
    # No command is nearly this long, and joining without end would take quadratic time.
    if len(command) > 10_000 or (_LOGGER in line and not _FLAG_START.match(line)):
        return None
    last = command[command.rfind(" ") + 1 :]
    if flags := _FLAG_START.match(line):
        return f"{_without_continuation_mark(command)} {flags[1]}"
    if last.endswith("\\"):
        return command[:-1] + line
    if last in ("`", "^"):
        return f"{_without_continuation_mark(command)} {line}"
    if _PROGRAM not in command and _LOGGER in command:
        return command + line if _PROGRAM in command + line else None
    if _PROGRAM in line or line.lstrip().startswith("#"):
        return None
    word = line.split(None, 1)[0]
    if last.startswith("-") and last + word in _KNOWN_FLAGS:
        return command + line.lstrip()
    if command.removesuffix(last).rstrip().endswith(_PROGRAM) and _BARE_START.match(last + line):
        return command + line
    if _PROGRAM in last and word.startswith(("conv", "pool")):
        return f"{command} {line}"
    # After a whole value, the rest of a value is joined as a word of its own and is then refused.
    is_rest = _PART_OF_VALUE.match(line) or _starts_with_flags(line.lstrip().removeprefix(word))
    # A logged line's shape comes before its -t, and a lone number after it is other output.
    is_end = _PART_OF_LAST_VALUE.fullmatch(line) and " -t " not in command
    if last in _KNOWN_FLAGS or is_end or (is_rest and not _BARE_START.match(line)):
        return f"{command} {line}"
    return None


def _without_continuation_mark(command: str) -> str:
    """Removes the last character if it continues a line in sh, PowerShell or cmd.exe."""
    return command[:-1] if command.endswith(("\\", " `", " ^")) else command


def _starts_with_flags(line: str) -> bool:
    """Returns whether a line starts with several of the driver's flags and their values."""
    if not line.lstrip().startswith("-"):
        return False
    flags = line.split()[:6:2]
    return len(flags) > 1 and _KNOWN_FLAGS.issuperset(flags)


def _calls(line: str, logged: bool) -> Iterator[tuple[str, bool]]:
    """Yields the arguments of each call on a line, and whether the logger printed that call."""
    has_shell = "|" in line or ";" in line or "&" in line or ">" in line or "#" in line
    for part in re.split("[|;&]", _SHELL_COMMENT.sub("", line)) if has_shell else [line]:
        pieces = _CALL.split(part)
        for place, piece in enumerate(pieces):
            is_last = place == len(pieces) - 1
            if place or _BARE_START.match(piece):
                call = piece if is_last else _BEFORE_CALL.sub("", piece)
                yield (_REDIRECTION.sub("", call) if has_shell else call).strip(), logged
                logged = False
            logged = logged or _LOGGER in piece
