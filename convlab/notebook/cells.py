"""Reads and writes the text file that stores a notebook's cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from convlab.sweeps.statements import normalize_newlines
from convlab.text.errors import ConvlabError, shown

VERSION = "1"
MOST_CELLS = 200
MOST_CHARACTERS = 1_000_000

_HEAD = "%% convlab notebook "
_DESCRIPTIONS = ("title", "controls", "question", "answer")


@dataclass(frozen=True)
class Cell:
    """A view's name and link parameters or, if `view` is None, Markdown text."""

    view: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    text: str = ""
    title: str = ""
    controls: str | None = None
    """The controls that a reader gets, or None for the view's usual ones."""
    question: str = ""
    """Markdown that says what to try with the controls."""
    answer: str = ""
    unread: tuple[str, ...] = ()
    """The lines of a view cell that are not `NAME: VALUE`. They are kept, to be mended."""

    @classmethod
    def of_params(cls, view: str, given: Mapping[str, str], unread: Sequence[str] = ()) -> "Cell":
        params = {name: value for name, value in given.items() if name not in _DESCRIPTIONS}
        descriptions = {name: given[name] for name in _DESCRIPTIONS if name in given}
        return cls(view, params, unread=tuple(unread), **descriptions)

    @classmethod
    def of_source(cls, view: str | None, source: str) -> "Cell":
        """Reads a cell's Markdown, or its `NAME: VALUE` lines, which an indented line continues."""
        if not view:
            return cls(text=source.strip("\n"))
        given: dict[str, str] = {}
        name, unread = None, []
        for line in source.split("\n"):
            if name and line.startswith("  "):
                given[name] += "\n" + line[2:]
            elif found := re.fullmatch(r"(\w+): ?(.*)", line):
                name = found[1]
                given[name] = found[2]
            elif line.strip():
                name = None
                unread.append(line)
        return cls.of_params(view, given, unread)

    @property
    def source(self) -> str:
        if not self.view:
            return self.text.strip("\n")
        given = {"title": self.title or None, **self.params, "controls": self.controls}
        given |= {"question": self.question or None, "answer": self.answer or None}
        lines = (f"{n}: {v}".replace("\n", "\n  ") for n, v in given.items() if v is not None)
        return "\n".join([*self.unread, *lines])


def write_notebook(cells: Sequence[Cell]) -> str:
    parts = [f"{_HEAD}{VERSION}\n"]
    for cell in cells:
        escaped = re.sub(r"(?m)^(?=\\*%%)", r"\\", cell.source)
        parts.append(f"%% {f'view {cell.view}' if cell.view else 'text'}\n{escaped}\n")
    return "\n".join(parts)


def read_notebook(text: str) -> list[Cell]:
    if len(text) > MOST_CHARACTERS:
        raise ConvlabError(f"a notebook is limited to {MOST_CHARACTERS:,} characters")
    head, _, rest = normalize_newlines(text).lstrip().partition("\n")
    if not head.startswith(_HEAD):
        raise ConvlabError(f"this is no notebook: its first line must be {_HEAD}{VERSION}")
    if (version := head.removeprefix(_HEAD).strip()) != VERSION:
        raise ConvlabError(
            f"the notebook has version {shown(version)}, and this convlab reads version {VERSION}"
        )
    before, *parts = re.split(r"(?m)^%%", rest)
    if len(parts) > MOST_CELLS:
        raise ConvlabError(f"a notebook is limited to {MOST_CELLS} cells")
    cells = []
    for part in [f"text\n{before}", *parts] if before.strip() else parts:
        marker, _, body = part.partition("\n")
        source = re.sub(r"(?m)^\\(?=\\*%%)", "", body)
        match marker.split():
            case ["text"]:
                cells.append(Cell.of_source(None, source))
            case ["view", name]:
                cells.append(Cell.of_source(name, source))
            case _:
                start = shown(f"%%{marker}")
                raise ConvlabError(f"a cell starts with %% text or %% view NAME, not {start}")
    return cells


def title_of(cells: Sequence[Cell]) -> str:
    headings = (re.match(r"#+ +(.+)", cell.text) for cell in cells)
    return next((found[1] for found in headings if found), "Notebook")


@cache
def lessons() -> dict[str, str]:
    """Returns the lessons' texts by name, in the order of their numbered files."""
    folder = Path(__file__).parent / "lessons"
    files = sorted(folder.glob("*.txt"), key=lambda file: int(file.stem.partition("-")[0]))
    return {file.stem.partition("-")[2]: file.read_text(encoding="utf-8") for file in files}
