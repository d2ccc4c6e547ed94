"""A notebook's cells, and the text file that holds them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from convlab.sweeps.statements import tidy
from convlab.text.errors import ConvlabError, shown

VERSION = "1"
MOST_CELLS = 200
MOST_CHARACTERS = 1_000_000

_HEAD = "%% convlab notebook "


@dataclass(frozen=True)
class Cell:
    """A view's name and its link's parameters, or, with no view, Markdown."""

    view: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    text: str = ""


def write_params(params: Mapping[str, str]) -> str:
    return "".join(
        f"{name}: {value}".replace("\n", "\n  ") + "\n" for name, value in params.items()
    )


def read_params(text: str) -> dict[str, str]:
    """`NAME: VALUE` lines. A line that is indented goes on with the value before it."""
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
            guarded = re.sub(r"(?m)^(?=\\*%%)", r"\\", cell.text.strip("\n"))
            parts.append(f"%% text\n{guarded}\n")
    return "\n".join(parts)


def read_notebook(text: str) -> list[Cell]:
    if len(text) > MOST_CHARACTERS:
        raise ConvlabError(f"a notebook is limited to {MOST_CHARACTERS:,} characters")
    head, _, rest = tidy(text).lstrip().partition("\n")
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
    for part in [f"text\n{before}"] * bool(before.strip()) + parts:
        marker, _, body = part.partition("\n")
        match marker.split():
            case ["text"]:
                cells.append(Cell(text=re.sub(r"(?m)^\\(?=\\*%%)", "", body.strip("\n"))))
            case ["view", name]:
                cells.append(Cell(name, read_params(body)))
            case _:
                raise ConvlabError(
                    f"a cell starts with %% text or %% view NAME, not {shown('%%' + marker)}"
                )
    return cells


def title_of(cells: Sequence[Cell]) -> str:
    headings = (re.match(r"#+ +(.+)", cell.text) for cell in cells)
    return next((found[1] for found in headings if found), "Notebook")


@cache
def lessons() -> dict[str, str]:
    """Their texts by name, in the order of the numbers that their files start with."""
    files = sorted((Path(__file__).parent / "lessons").glob("*.txt"))
    return {file.stem.partition("-")[2]: file.read_text(encoding="utf-8") for file in files}
