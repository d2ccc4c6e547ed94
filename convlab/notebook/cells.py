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


@dataclass(frozen=True)
class Cell:
    """A view's name and link parameters or, if `view` is None, Markdown text."""

    view: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    text: str = ""


def write_params(params: Mapping[str, str]) -> str:
    lines = (f"{name}: {value}".replace("\n", "\n  ") for name, value in params.items())
    return "".join(f"{line}\n" for line in lines)


def read_params(text: str) -> dict[str, str]:
    """Parses `NAME: VALUE` lines. An indented line continues the value before it."""
    params: dict[str, str] = {}
    name = None
    for line in text.split("\n"):
        if name and line.startswith("  "):
            params[name] += "\n" + line[2:]
        elif found := re.fullmatch(r"(\w+): ?(.*)", line):
            name = found[1]
            params[name] = found[2]
        elif line.strip():
            raise ConvlabError(f"a view's parameters are NAME: VALUE lines, not {shown(line)}")
    return params


def write_notebook(cells: Sequence[Cell]) -> str:
    parts = [f"{_HEAD}{VERSION}\n"]
    for cell in cells:
        if cell.view:
            parts.append(f"%% view {cell.view}\n{write_params(cell.params)}")
        else:
            escaped = re.sub(r"(?m)^(?=\\*%%)", r"\\", cell.text.strip("\n"))
            parts.append(f"%% text\n{escaped}\n")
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
        match marker.split():
            case ["text"]:
                cells.append(Cell(text=re.sub(r"(?m)^\\(?=\\*%%)", "", body.strip("\n"))))
            case ["view", name]:
                cells.append(Cell(name, read_params(body)))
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
    files = sorted((Path(__file__).parent / "lessons").glob("*.txt"))
    return {file.stem.partition("-")[2]: file.read_text(encoding="utf-8") for file in files}
