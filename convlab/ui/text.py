"""Users' text in Streamlit's messages, which would otherwise read it as Markdown."""

import re

import streamlit as st


def literal(text: object) -> str:
    # The word joiner keeps an address from becoming a link, and :name: from becoming an icon.
    escaped = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", str(text))
    return re.sub(r"(\\:|\\@|www)(?=\S)", "\\1\N{WORD JOINER}", escaped).replace("\n", "  \n")


def complain(error: Exception) -> None:
    st.error(literal(error))
