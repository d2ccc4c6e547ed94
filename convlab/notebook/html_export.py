"""Exports a notebook as one HTML file that needs no network. Small controls work by stored frames."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from convlab.notebook.captions import heading, question
from convlab.notebook.cells import Cell, title_of
from convlab.notebook.controls import Control, all_controls, is_possible_cell, with_value
from convlab.notebook.prose import prose
from convlab.problem.geometry import axis_names
from convlab.text.errors import ConvlabError, names_text
from convlab.views.lab import Lab
from convlab.views.markup import Html, in_script, offline_page, page, tag
from convlab.views.plots import notes_of
from convlab.views.registry import find

_MOST_FRAMES = 128
_MOST_UNDECLARED_FRAMES = 30
"""The limit where the author has listed no values, and so has not asked for the frames' cost."""
_NEAREST = 2
_MOST_BYTES = 6_000_000
_TRY = re.compile(r"(?ms)^\*\*Try:\*\*.*?(?=\n\n|\Z)")


def _frame(cell: Cell, lab: Lab) -> str:
    """Returns, as JSON, a cell's heading and its picture."""
    picture = find(cell.view or "").draw(cell.params, lab)
    parts = {"heading": page(heading(cell, lab)), "figure": None, "picture": picture}
    if not isinstance(picture, Html):
        parts |= {"figure": picture, "picture": notes_of(picture) or page()}
    return (
        "{" + ", ".join(f'"{name}": {part.to_json()}' for name, part in parts.items() if part) + "}"
    )


def _stored_controls(controls: Sequence[Control], frame_bytes: int) -> list[Control]:
    """Returns the controls whose every combination fits in the file."""
    chosen, count = [], 1
    # The input's size comes last, unless the author has asked for it, since it shows least.
    for control in sorted(controls, key=lambda c: c.name in axis_names(3) and not c.is_declared):
        if control.kind == "slider" and not control.is_declared:
            at = control.options.index(control.value)
            control = control._replace(
                options=control.options[max(at - _NEAREST, 0) : at + _NEAREST + 1]
            )
        most = min(
            _MOST_FRAMES if control.is_declared else _MOST_UNDECLARED_FRAMES,
            _MOST_BYTES // frame_bytes,
        )
        if control.options[1:] and count * len(control.options) <= most:
            chosen.append(control)
            count *= len(control.options)
    return chosen


def _frames(cell: Cell, controls: Sequence[Control], first: str, lab: Lab) -> list[str | None]:
    """Returns a frame for each combination, or None for one that is impossible or costly."""
    frames: list[str | None] = []
    for values in product(*(control.options for control in controls)):
        changed, frame = cell, None
        with suppress(ConvlabError):
            for control, value in zip(controls, values, strict=True):
                changed = (
                    changed if value == control.value else with_value(changed, control.name, value)
                )
            if changed is cell:
                frame = first
            elif is_possible_cell(changed):
                frame = _frame(changed, replace(lab, allow_slow=False))
        frames.append(frame)
    return frames


def _view_cell(cell: Cell, lab: Lab) -> tuple[str, dict[str, Any]]:
    """Returns a view cell's HTML, and its data. Its question is left out unless all its controls work."""
    try:
        first, controls = _frame(cell, lab), all_controls(cell)
    except ConvlabError as error:
        return page(tag("p.note", f"{cell.title or cell.view}: {error}")).fragment(), {}
    stored = _stored_controls(controls, len(first))
    data = {
        "controls": [{**c._asdict(), "label": c.label, "kind": c.kind} for c in stored],
        "frames": _frames(cell, stored, first, lab),
        "is_whole": len(stored) == len(controls),
        "has_figure": '"figure": ' in first,
    }
    arguments = f"document.currentScript.previousElementSibling, {in_script(json.dumps(data))}"
    script = f"<section></section><script>showFrames({arguments})</script>"
    if data["is_whole"]:
        return script + question(cell).fragment(), data
    names = {control.name for control in stored}
    fixed = names_text([control.label for control in controls if control.name not in names])
    return script + page(tag("p.note", f"Only the app has controls for {fixed}.")).fragment(), data


def to_html(cells: Sequence[Cell], lab: Lab, title: str = "") -> str:
    from plotly.offline import get_plotlyjs

    parts: list[str] = []
    has_figure, can_be_tried = False, True
    for cell in reversed(cells):
        if cell.view:
            html, data = _view_cell(cell, lab)
            has_figure |= data.get("has_figure", False)
            can_be_tried = data.get("is_whole", False)
        else:
            # A paragraph that starts with "Try:" speaks of the controls of the next view.
            html = prose(cell.text if can_be_tried else _TRY.sub("", cell.text)).fragment()
        parts.insert(0, html)
    own_script, own_style = (
        Path(__file__).with_suffix(s).read_text(encoding="utf-8") for s in (".js", ".css")
    )
    body = f"<script>{get_plotlyjs() if has_figure else ''}</script>{''.join(parts)}"
    return offline_page(title or title_of(cells), body, own_style, own_script)
