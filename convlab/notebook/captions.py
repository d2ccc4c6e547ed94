"""Writes what stands round a cell's picture: its title, its case in words, and its question."""

from contextlib import suppress

from convlab.notebook.cells import Cell
from convlab.notebook.prose import prose
from convlab.problem.fields import FIELDS
from convlab.sweeps.case_edits import padding_name
from convlab.text.errors import ConvlabError, plural
from convlab.text.units import shape_text
from convlab.views.lab import Lab
from convlab.views.markup import Html, Markup, page, tag
from convlab.views.registry import find
from convlab.views.sweep_table import label
from convlab.views.verdicts import settings_text, sweep_settings_text

_REPLACED_BY_PICTURE = ("kernel", "out_channels", "groups", "bias", "channel_scale", "residual")


def cell_title(cell: Cell) -> str:
    return cell.title or find(cell.view or "").title


def description(cell: Cell, lab: Lab) -> str:
    """Says what a cell is drawn for, with every setting that applies."""
    view = find(cell.view or "")
    if "sweep" not in view.names:
        return ""
    params = view.read(cell.params)
    if view.page == "sweep":
        table = lab.sweep_table(params.read())
        names = ", ".join(name for name, _ in params.flags)
        overrides = f". This overrides the sweep's own {names}" if names else ""
        operators = ", ".join(table.columns["op"].labels)
        settings = "" if view.name == "sizes" else f" on {sweep_settings_text(table)}{overrides}"
        return f"{plural(table.plan.count, 'case' if not settings else 'row')} of {operators}{settings}"
    row, is_picture = lab.row(params.sweep), view.name == "picture"
    case = row.case
    values = case.brief() | ({"padding": name} if (name := padding_name(params.sweep)) else {})
    hidden = (
        "op",
        "size",
        "batch",
        "channels",
        *(_REPLACED_BY_PICTURE if is_picture and case.operator.has_weight else ()),
    )
    facts = [f"{n} {label(n, values[n])}" for n in FIELDS if n in values and n not in hidden]
    shape = [] if is_picture else [f"input {shape_text(case.input_shape)}"]
    is_backward = row.settings.direction != "forward" and not is_picture
    settings = (
        settings_text(row.settings)
        if "upload" in view.names
        else row.settings.direction
        if is_backward
        else ""
    )
    return " · ".join(filter(None, [case.operator.title, *shape, *facts, settings]))


def heading(cell: Cell, lab: Lab) -> Markup:
    words = ""
    # The picture's place says what is wrong with a cell.
    with suppress(ConvlabError):
        words = description(cell, lab)
    return tag("div.heading", tag("h3", cell_title(cell)), tag("span.note", words))


def question(cell: Cell) -> Html:
    """Returns what to try, over an answer that a click reveals."""
    answer = (
        tag("details", tag("summary", "Answer"), prose(cell.answer).body) if cell.answer else None
    )
    asked = prose(f"**Try:** {cell.question}").body if cell.question else None
    return page(asked, answer, script="formulas")
