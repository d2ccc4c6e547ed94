"""Escapes users' text for Streamlit's messages, which would read it as Markdown."""

import re

import streamlit as st


def literal(text: object) -> str:
    # The word joiner keeps an address from becoming a link, and :name: from becoming an icon.
    escaped = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", str(text))
    return re.sub(r"(\\:|\\@|www)(?=\S)", "\\1\N{WORD JOINER}", escaped).replace("\n", "  \n")


def show_error(error: Exception | str) -> None:
    st.error(literal(error))
