"""Draws an uploader whose file belongs to the page's state, so that only its owner removes it."""

from collections.abc import Callable, Sequence

import streamlit as st

from convlab.ui.resources import keep, kept
from convlab.ui.state import State, deferring_errors
from convlab.ui.text import literal
from convlab.views.uploads import Upload


def uploader(
    state: State,
    name: str,
    label: str,
    check: Callable[[Upload], object],
    clears: Sequence[str] = (),
) -> None:
    """Sets the parameter `name` to a file's token. A file that `check` refuses changes nothing."""
    # The key changes with the file, which empties the widget once the state has taken it.
    key = f"upload.{state.page}.{name}.{state.get(name, '')}"

    def uploaded() -> None:
        if given := st.session_state[key]:
            with deferring_errors():
                check(file := Upload(given.name, given.getvalue()))
                state.set(**dict.fromkeys(clears), **{name: keep(*file)})

    st.file_uploader(label, key=key, on_change=uploaded, width=250)


def uploaded_file(state: State, name: str, clears: Sequence[str] = ()) -> Upload | None:
    """Names the file that a parameter stands for, beside a button that removes it."""
    if name not in state:
        return None
    file = kept(state[name])
    title = literal(file.name if file else "the upload")
    st.button(
        f"Remove {title}",
        f"remove.{name}",
        icon=":material/close:",
        on_click=state.set,
        kwargs=dict.fromkeys([name, *clears]),
    )
    return file
