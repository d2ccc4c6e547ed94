"""Tells a user's edit from a stale value that the browser sends.

When the page sets a widget's value, a message that is already on its way from the browser still
holds the old one, and would pass for an edit that undoes the change. So a hidden widget at the end
of the page is set to the count of such changes, and each message shows how many its sender had seen.
"""

from typing import Any

import streamlit as st

_PARTS = ("page", "fragment")


def _old_values() -> dict[str, list[tuple[int, Any]]]:
    """Returns each widget's latest replaced values, with the number of the update that did so."""
    return st.session_state.setdefault("old values", {})


def set_value(key: str, value: Any) -> None:
    if key in st.session_state:
        count = st.session_state["updates"] = st.session_state.get("updates", 0) + 1
        _old_values()[key] = [*_old_values().get(key, [])[-3:], (count, st.session_state[key])]
    st.session_state[key] = value


def is_stale(key: str) -> bool:
    """Returns whether the browser sent a widget's value before it saw the value replaced."""
    seen = max(st.session_state.get(f"updates.{part}", 0) for part in _PARTS)
    old = _old_values().get(key, [])
    return any(seen < count and st.session_state[key] == value for count, value in old)


def update_counter(part: str = "page") -> None:
    """Draws the hidden widget. It must follow every other widget of the page or fragment."""
    st.session_state[f"updates.{part}"] = count = st.session_state.get("updates", 0)
    st.number_input("updates", value=count, key=f"updates.{part}")
