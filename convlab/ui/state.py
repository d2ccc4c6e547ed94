"""Keeps a page's state, which is its link's parameters, and binds widgets to them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import streamlit as st

from convlab.sweeps.links import CutShortError, Link, is_link, read_link, read_params
from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import typed
from convlab.ui.stale_values import is_stale, set_value
from convlab.ui.text import show_error
from convlab.views.registry import views

# The pages that links lead to, each with the parameters that it has besides those of its views.
_PAGE_PARAMS = {
    "sweep": ("edit", "block", "verdicts", "filter"),
    "notebook": ("lesson", "text", "mode", "cell"),
    **dict.fromkeys(("explore", "tiles", "winograd", "port", "view"), ()),
}


def _param_names(page: str) -> set[str]:
    offered = (view for view in views().values() if page in (view.page, "view"))
    return {"view", *_PAGE_PARAMS.get(page, ()), *(name for view in offered for name in view.names)}


def _read_query(page: str, query: dict[str, str]) -> dict[str, str]:
    """Returns the parameters that the page can use, and shows an error for the rest."""
    try:
        params = read_params(query.items())
    except ConvlabError as error:
        show_error(error)
        params = {name: text for name, text in query.items() if name not in ("v", "z")}
        params |= error.params if isinstance(error, CutShortError) else {}
    for name in params.keys() - _param_names(page):
        del params[name]
        # Mail and chat programs add parameters of their own.
        if not re.fullmatch(r"utm_\w+|\w+clid", name):
            advice = hint(name, _param_names(page))
            show_error(f"the link has a part {shown(name)} that means nothing here.{advice}")
    return params


class State(dict[str, str]):
    """A page's link parameters, without those that are at their defaults."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.page = page
        self.query: dict[str, str] | None = None
        self.edited = False

    @classmethod
    def stored(cls, page: str) -> "State":
        return st.session_state.setdefault(f"state.{page}", cls(page))

    @classmethod
    def of(cls, page: str) -> "State":
        """Returns the page's state, updated from the address bar if that has a new query."""
        if link := st.session_state.pop("pasted", None):
            go(link)
        state = cls.stored(page)
        query = st.query_params.to_dict()
        came_back = st.session_state.get("page") != page
        if query and (came_back or (query != state.query and not state.edited)):
            params = _read_query(page, query)
            if params != state:
                state.clear()
                state.update(params)
        state.query, state.edited, st.session_state["page"] = query, False, page
        return state

    def set(self, **changes: Any) -> None:
        """Sets parameters, and removes those whose value is empty."""
        self.edited = True
        for name, value in changes.items():
            if value is None or value == "":
                self.pop(name, None)
            else:
                self[name] = str(value)

    def link(self) -> Link:
        return Link(self.page, dict(self))

    def widget(
        self,
        kind: Callable[..., Any],
        key: str,
        value: Any,
        changed: Callable[[Any], None],
        *args: Any,
        **options: Any,
    ) -> None:
        """Draws a widget that shows `value`, and calls `changed` when the user enters another.

        A link that is pasted into a `sweep` or `link` widget opens its page instead.
        """
        key = f"{self.page}.{key}"

        def report() -> None:
            nonlocal value
            # A widget that has left the page can report the value that it had.
            if st.session_state[key] == value or is_stale(key):
                st.session_state[key] = value
                return
            self.edited = True
            value = new = st.session_state[key]
            with deferring_errors():
                is_pasted_link = key.endswith((".sweep", ".link")) and is_link(new)
                if is_pasted_link and (link := read_link(new)).page in _PAGE_PARAMS:
                    st.session_state["pasted"] = link
                else:
                    changed(new)

        if key not in st.session_state or st.session_state[key] != value:
            set_value(key, value)
        # The browser falls back on the default when it mounts a widget anew.
        if kind.__name__ == "selectbox":
            options["index"] = args[1].index(value)
        else:
            takes_default = kind.__name__ in ("segmented_control", "multiselect")
            options["default" if takes_default else "value"] = value
        kind(*args, key=key, on_change=report, **options)

    def _setter(self, name: str, default: Any, clears: Sequence[str] = ()) -> Callable[[Any], None]:
        cleared = dict.fromkeys(clears)
        return lambda value: self.set(**cleared, **{name: None if value == default else value})

    def choice(
        self,
        label: str,
        name: str,
        options: Sequence[str] | Mapping[str, str],
        default: str | None = None,
        kind: Any = None,
        clears: Sequence[str] = (),
        **more: Any,
    ) -> str:
        """Draws a choice. A mapping gives each option a label. A new choice removes `clears`."""
        default = next(iter(options)) if default is None else default
        value = self.get(name, default)
        if value not in options:
            show_error(f"the link's {name} is {shown(value)}, not one of {', '.join(options)}")
            self.pop(name, None)
            value = default
        labels = options if isinstance(options, Mapping) else {}
        more["format_func"] = lambda option: labels.get(option, option)
        changed = self._setter(name, default, clears)
        self.widget(kind or st.selectbox, name, value, changed, label, list(options), **more)
        return value

    def tabs(self, name: str, options: Mapping[str, str]) -> str:
        """Draws tabs. Unlike with `st.tabs`, the page computes only the chosen one."""
        style: dict[str, Any] = {"required": True, "wrap": True, "label_visibility": "collapsed"}
        return self.choice(name, name, options, kind=st.segmented_control, **style)

    def text(self, label: str, name: str, default: str = "", kind: Any = None, **more: Any) -> str:
        value = self.get(name, default)
        self.widget(kind or st.text_input, name, value, self._setter(name, default), label, **more)
        return value

    def number(self, label: str, name: str, default: int, low: int, high: int, **more: Any) -> int:
        """Draws a number input. It clamps a value that is out of range, which the view reports."""
        given = typed(self.get(name, str(default)))
        value = min(max(given, low), high) if isinstance(given, int) else default
        changed = self._setter(name, default)
        self.widget(st.number_input, name, value, changed, label, low, high, **more)
        return value

    def multiselect(
        self, label: str, name: str, options: Sequence[str], default: str = "", **more: Any
    ) -> list[str]:
        values = list(dict.fromkeys(filter(None, self.get(name, default).split(","))))
        every = list(dict.fromkeys([*options, *values]))

        def changed(chosen: list[str]) -> None:
            self.set(**{name: ",".join(chosen) or ("," if default else "")})

        self.widget(st.multiselect, name, values, changed, label, every, **more)
        return values


@contextmanager
def deferring_errors() -> Iterator[None]:
    """Saves a callback's error for `showing_errors`, since callbacks run before the page."""
    try:
        yield
    except ConvlabError as error:
        st.session_state["deferred error"] = error


@contextmanager
def showing_errors() -> Iterator[None]:
    """Shows a `ConvlabError` that ends the block, and lets the page go on."""
    if deferred := st.session_state.pop("deferred error", None):
        show_error(deferred)
    try:
        yield
    except ConvlabError as error:
        show_error(error)


def go(link: Link) -> NoReturn:
    state = State.stored(link.page)
    state.clear()
    state.update(link.params)
    st.switch_page(f"pages/{link.page}.py")
