"""Exports a notebook to Jupyter."""

import re
from collections.abc import Sequence

from convlab.notebook.cells import Cell
from convlab.views.registry import views


def _code(cell: Cell) -> str:
    view = views().get(cell.view or "")
    params = view.select_params(cell.params) if view else {}
    arguments = "".join(f"    {name}={value!r},\n" for name, value in params.items())
    return f"convlab.view(\n    {cell.view!r},\n{arguments})"


def _disable_html(markdown: str) -> str:
    """Inserts a zero-width space into images and tags, so that Jupyter shows them as text."""
    return re.sub(r"(!(?=\[)|<(?=[A-Za-z/!?]))", "\\1\N{ZERO WIDTH SPACE}", markdown)


def to_jupyter(cells: Sequence[Cell]) -> str:
    import nbformat.v4 as jupyter

    converted = []
    for cell in cells:
        before = [f"### {cell.title}" if cell.title else "", cell.text]
        after = [
            f"**{name}:** {text}"
            for name, text in (("Try", cell.question), ("Answer", cell.answer))
            if text
        ]
        above, below = (
            _disable_html("\n\n".join(filter(None, parts))) for parts in (before, after)
        )
        converted += [jupyter.new_markdown_cell(above)] if above else []
        converted += [jupyter.new_code_cell(_code(cell))] if cell.view else []
        converted += [jupyter.new_markdown_cell(below)] if below else []
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    book = [jupyter.new_code_cell("import convlab"), *converted]
    return jupyter.writes(jupyter.new_notebook(cells=book, metadata={"kernelspec": kernel}))
