"""Draws what stands round a notebook's cells: the chooser, the modes, the files and the slides' keys."""

from functools import partial
from pathlib import Path

import streamlit as st

from convlab.notebook.cells import lessons, read_notebook, title_of, write_notebook
from convlab.notebook.html_export import to_html
from convlab.notebook.jupyter import to_jupyter
from convlab.sweeps.links import Link, TooLongError
from convlab.sweeps.sources import decoded
from convlab.ui.component import html
from convlab.ui.open_notebook import OpenNotebook, add_to_browser, stored_form
from convlab.ui.resources import lab
from convlab.ui.show import copy_button, with_buttons
from convlab.ui.state import State, deferring_errors
from convlab.views.markup import Markup, page, tag


def lesson_titles() -> dict[str, str]:
    return {name: title_of(read_notebook(text)) for name, text in lessons().items()}


def _mode_button(label: str, mode: str, current: str, **attributes: str) -> Markup:
    is_current = "true" if mode == current else "false"
    return tag(
        "button", label, data_set="mode", data_value=mode, aria_pressed=is_current, **attributes
    )


def notebook_bar(state: State, notebook: OpenNotebook | None, is_edited: bool) -> None:
    is_own, mode = "book" in state, "edit" if is_edited else ""
    buttons = [tag("select", name="notebook", aria_label="Notebook")]
    if notebook and is_own:
        buttons += [_mode_button("Read", "", mode), _mode_button("Edit", "edit", mode)]
    elif notebook:
        purpose = "Make a notebook of your own from this one, which stays as it is"
        buttons.append(tag("button", "Edit a copy", name="copy", data_tip=purpose))
    if notebook and notebook.cells:
        buttons.append(_mode_button("Present", "present", mode, name="present"))
    if notebook and is_own:
        buttons += [tag("button", step.title(), name=step) for step in ("undo", "redo")]
    if "changes" in state:
        buttons.append(tag("button", "Reset the controls", data_set="changes", data_value=""))
    buttons.append(tag("button", "New", name="new"))
    editing = [
        tag("label", "Name ", tag("input", type="text", name="title", maxlength=80)),
        tag("button", "Add text at the top", name="add"),
        tag("button", "Delete this notebook", name="delete"),
    ]
    is_shared = "text" in state and not is_own
    place = Link("", {name: state[name] for name in ("changes", "cell") if name in state})
    data = {
        "lessons": lesson_titles(),
        "lesson": None if is_own or is_shared else state.get("lesson"),
        "book": state.get("book"),
        "title": notebook.title if notebook and not is_own else "",
        "cells": None
        if is_own or not (notebook or is_shared)
        else list(map(stored_form, notebook.cells.values() if notebook else ())),
        "place": "".join(place.query().partition("&")[1:]) if state.fits_in_link else "",
    }
    rows = tag("div.bar.share", buttons), tag("p.bar.share", editing) if is_edited else None
    html(page(rows, script="notebookBar", data=data), "bar", state.set)


def copy_link(state: State, notebook: OpenNotebook) -> None:
    """Offers a link that opens anywhere, for reading."""
    params = {name: state[name] for name in ("lesson", "text", "changes") if name in state}
    if "book" in state:
        params = {"text": write_notebook(list(notebook.cells.values()))}
    try:
        button = copy_button("Copy link", Link("notebook", params))
    except TooLongError:
        button = tag("span.note", "Too long for a link")
    with st.container(width=110):
        html(with_buttons(tag("div.bar.share", button)), "share")


def _open_file() -> None:
    if file := st.session_state["notebook.file"]:
        with deferring_errors():
            add_to_browser(Path(file.name).stem, read_notebook(decoded(file.getvalue(), file.name)))


def file_menu(notebook: OpenNotebook | None) -> None:
    with st.popover("File"):
        if notebook:
            cells, download = (
                list(notebook.cells.values()),
                partial(st.download_button, on_click="ignore"),
            )
            name = "".join(c if c.isalnum() else " " for c in notebook.title).split()
            stem = "-".join(name).lower() or "notebook"
            download("Save as text", write_notebook(cells), f"{stem}.txt")
            download("Export to Jupyter", partial(to_jupyter, cells), f"{stem}.ipynb")
            exported = partial(to_html, cells, lab(allow_slow=True), notebook.title)
            download("Export to HTML", exported, f"{stem}.html")
        st.file_uploader("Open a saved notebook", key="notebook.file", on_change=_open_file)


def next_lesson(name: str) -> None:
    titles = lesson_titles()
    names = list(titles)
    for following in names[names.index(name) + 1 :][:1]:
        href = Link("notebook", {"lesson": following}).relative()
        html(page(tag("p.large", "Next: ", tag("a", titles[following], href=href))), "next")


def slide_keys(state: State, slide: int, count: int) -> None:
    signs = {"Previous cell": "‹", "Next cell": "›", "Stop presenting": "✕"}
    buttons = [tag("button", sign, aria_label=name, title=name) for name, sign in signs.items()]
    bar = tag("div.bar.slides", buttons, f"{slide} of {count}")
    html(page(bar, script="slides", data={"slide": slide, "count": count}), "slides", state.set)
