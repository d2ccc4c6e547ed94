"""Tells a user's edit from an echo.

When the page sets a widget's value, a message that is already on its way from the browser still
holds the old one, and would pass for an edit that undoes the change. So a hidden widget at the end
of the page is set to the count of such changes, and each message shows how many its sender had seen.
"""

from typing import Any

import streamlit as st

_RECEIPTS = {"page": "receipt.page", "fragment": "receipt.fragment"}


def _replaced() -> dict[str, list[tuple[int, Any]]]:
    """By widget, the values that it lost, each with the count that a browser must have seen."""
    return st.session_state.setdefault("replaced values", {})


def set_value(key: str, value: Any) -> None:
    if key in st.session_state:
        count = st.session_state["replacements"] = st.session_state.get("replacements", 0) + 1
        _replaced()[key] = [*_replaced().get(key, [])[-3:], (count, st.session_state[key])]
    st.session_state[key] = value


def is_echo(key: str) -> bool:
    """For the callback of a widget whose value has changed."""
    seen = max(st.session_state.get(receipt, 0) for receipt in _RECEIPTS.values())
    lost = _replaced().get(key, [])
    return any(seen < count and st.session_state[key] == value for count, value in lost)


def ask_for_receipt(part: str = "page") -> None:
    """Goes after every other widget of a part that can be drawn by itself."""
    st.session_state[_RECEIPTS[part]] = count = st.session_state.get("replacements", 0)
    st.number_input("receipt", value=count, key=_RECEIPTS[part])
