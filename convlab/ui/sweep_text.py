"""Puts a new sweep into the Sweep page's state, without losing the text that it replaces."""

import json
from typing import NamedTuple

import streamlit as st

from convlab.sweeps.presets import presets
from convlab.sweeps.sources import from_text
from convlab.sweeps.sweep import Sweep
from convlab.text.errors import ConvlabError
from convlab.ui.resources import keep, kept
from convlab.ui.state import State

_IMPORT = "import"


class Imported(NamedTuple):
    """What an import leaves besides its cases. A log may be private, so this is no part of a link."""

    notes: tuple[str, ...] = ()
    text: str = ""
    """The text as it was typed, with the lines that the notes cite."""


def imported(state: State) -> Imported:
    file = kept(state.get("imported", ""))
    return Imported(*json.loads(file.data)) if file and file.name == _IMPORT else Imported()


def store_sweep(state: State, sweep: Sweep, typed: str = "") -> None:
    """Stores a sweep. Of an import, the link gets the cases, and the server keeps the rest."""
    source = sweep.source if sweep.given is None else sweep.text
    same = [name for name, preset in presets().items() if preset.strip() == source.strip()]
    token = None
    if sweep.given is not None:
        token = keep(_IMPORT, json.dumps(Imported(sweep.notes, typed)).encode())
    state.set(sweep=same[0] if same else source or " ", imported=token, first=None, **sweep.flags())


def store_text(state: State, text: str) -> None:
    """Stores typed text or a log. Unreadable text stays for editing."""
    try:
        sweep = from_text(text)
    except ConvlabError:
        sweep = Sweep(text)
    store_sweep(state, sweep, text)


def earlier_sweeps() -> list[dict[str, str | None]]:
    """Returns the user's own sweeps that others have replaced."""
    return st.session_state.setdefault("sweep.earlier", [])


def set_aside(state: State) -> None:
    """Remembers the user's own sweep, before a preset, a file or a clean form takes its place."""
    own = {name: state.get(name) for name in ("sweep", "imported")}
    if state["sweep"].strip() not in ("", *presets()) and own not in earlier_sweeps():
        earlier_sweeps().append(own)
    state.set(block=None, filter=None, verdicts=None, sort=None)
