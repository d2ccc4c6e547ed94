"""Exports a notebook to Jupyter, or as one HTML file that needs no network."""

import json
import re
from collections.abc import Sequence

from convlab.notebook.cells import Cell, title_of
from convlab.notebook.prose import prose
from convlab.text.errors import ConvlabError
from convlab.views.lab import Lab
from convlab.views.markup import Html, in_script, page, scripts, styles, tag
from convlab.views.registry import find, views

_PAGE = "body { max-width: 1000px; margin: 2em auto; padding: 0 1em } body > div { margin-bottom: 1.2em }"
_PLOT = "{responsive: true, displayModeBar: false}"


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

    converted = [
        jupyter.new_code_cell(_code(c))
        if c.view
        else jupyter.new_markdown_cell(_disable_html(c.text))
        for c in cells
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    book = [jupyter.new_code_cell("import convlab"), *converted]
    return jupyter.writes(jupyter.new_notebook(cells=book, metadata={"kernelspec": kernel}))


def to_html(cells: Sequence[Cell], lab: Lab) -> str:
    from plotly.offline import get_plotlyjs

    parts, has_plots = [], False
    for cell in cells:
        try:
            picture = find(cell.view).draw(cell.params, lab) if cell.view else prose(cell.text)
        except ConvlabError as error:
            picture = page(tag("p.note", f"{cell.view}: {error}"))
        if isinstance(picture, Html):
            parts.append(picture.fragment())
        else:
            has_plots = True
            element = "document.currentScript.previousElementSibling"
            figure = (
                f"{{...JSON.parse({in_script(json.dumps(picture.to_json()))}), config: {_PLOT}}}"
            )
            parts.append(f"<div></div><script>Plotly.newPlot({element}, {figure})</script>")
    head = (
        '<!doctype html><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"{tag('title', title_of(cells))}<style>{styles()}{_PAGE}</style><script>{scripts()}</script>"
    )
    return head + f"<script>{get_plotlyjs() if has_plots else ''}</script><body>{''.join(parts)}"
