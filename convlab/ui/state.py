"""A page's state, which is its link's parameters, and widgets that are bound to them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import streamlit as st

from convlab.sweeps.links import CutShortError, Link, is_link, read_link, read_params
from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import typed
from convlab.ui.receipts import is_echo, set_value
from convlab.ui.text import complain
from convlab.views.registry import views

# The pages that links lead to, each with the parameters that it has besides those of its views.
_OWN = {
    "sweep": ("edit", "block", "verdicts", "filter"),
    "notebook": ("lesson", "text", "mode", "cell"),
    **dict.fromkeys(("explore", "tiles", "winograd", "port", "view"), ()),
}


def _names(page: str) -> set[str]:
    own = (view for view in views().values() if page in (view.page, "view"))
    return {"view", *_OWN.get(page, ()), *(name for view in own for name in view.names)}


class State(dict[str, str]):
    """Parameters that are at their defaults are left out."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.page = page
        self.arrived: dict[str, str] | None = None
        self.edited = False

    @classmethod
    def held(cls, page: str) -> "State":
        return st.session_state.setdefault(f"state.{page}", cls(page))

    @classmethod
    def of(cls, page: str) -> "State":
        """Takes up the address bar when it has changed. Coming back with none keeps the state."""
        if link := st.session_state.pop("pasted", None):
            go(link)
        state = cls.held(page)
        arrived = st.query_params.to_dict()
        returned = st.session_state.get("page") != page
        if arrived and (returned or (arrived != state.arrived and not state.edited)):
            try:
                params = read_params(arrived.items())
            except ConvlabError as error:
                complain(error)
                params = {name: text for name, text in arrived.items() if name not in ("v", "z")}
                params |= error.params if isinstance(error, CutShortError) else {}
            for name in params.keys() - _names(page):
                del params[name]
                # Mail and chat programs add parameters of their own.
                if not re.fullmatch(r"utm_\w+|\w+clid", name):
                    advice = hint(name, _names(page))
                    complain(
                        ConvlabError(
                            f"the link has a part {shown(name)} that means nothing here.{advice}"
                        )
                    )
            if params != state:
                state.clear()
                state.update(params)
        state.arrived, state.edited, st.session_state["page"] = arrived, False, page
        return state

    def set(self, **changes: Any) -> None:
        """An empty value removes a parameter."""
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
        """Shows `value`, whatever the widget held before, and reports a new one."""
        key = f"{self.page}.{key}"

        def report() -> None:
            nonlocal value
            # A widget that has left the page can report the value that it had.
            if st.session_state[key] == value or is_echo(key):
                st.session_state[key] = value
                return
            self.edited = True
            value = new = st.session_state[key]
            with complaining():
                if (
                    key.endswith((".sweep", ".link"))
                    and is_link(new)
                    and (link := read_link(new)).page in _OWN
                ):
                    st.session_state["pasted"] = link
                else:
                    changed(new)

        if key not in st.session_state or st.session_state[key] != value:
            set_value(key, value)
        # The browser falls back on the default when it mounts a widget anew.
        if kind.__name__ == "selectbox":
            options["index"] = args[1].index(value)
        else:
            listing = kind.__name__ in ("segmented_control", "multiselect")
            options["default" if listing else "value"] = value
        kind(*args, key=key, on_change=report, **options)

    def _setter(self, name: str, default: Any, clears: Sequence[str] = ()) -> Callable[[Any], None]:
        return lambda value: self.set(
            **dict.fromkeys(clears), **{name: None if value == default else value}
        )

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
        """A mapping gives each option the words to show for it. A new choice removes `clears`."""
        default = next(iter(options)) if default is None else default
        value = self.get(name, default)
        if value not in options:
            complain(
                ConvlabError(
                    f"the link's {name} is {shown(value)}, not one of {', '.join(options)}"
                )
            )
            self.pop(name, None)
            value = default
        words = options if isinstance(options, Mapping) else {option: option for option in options}
        self.widget(
            kind or st.selectbox,
            name,
            value,
            self._setter(name, default, clears),
            label,
            list(options),
            format_func=lambda option: words.get(option, option),
            **more,
        )
        return value

    def tabs(self, name: str, options: Mapping[str, str]) -> str:
        """Only the chosen one is computed, unlike with `st.tabs`."""
        return self.choice(
            name,
            name,
            options,
            kind=st.segmented_control,
            required=True,
            wrap=True,
            label_visibility="collapsed",
        )

    def text(self, label: str, name: str, default: str = "", kind: Any = None, **more: Any) -> str:
        value = self.get(name, default)
        self.widget(kind or st.text_input, name, value, self._setter(name, default), label, **more)
        return value

    def number(
        self,
        label: str,
        name: str,
        default: int,
        least: int,
        most: int,
        kind: Any = None,
        **more: Any,
    ) -> int:
        """A value out of range is for the view to complain of."""
        given = typed(self.get(name, str(default)))
        value = min(max(given, least), most) if isinstance(given, int) else default
        self.widget(
            kind or st.number_input,
            name,
            value,
            self._setter(name, default),
            label,
            least,
            most,
            **more,
        )
        return value

    def several(
        self, label: str, name: str, options: Sequence[str], default: str = "", **more: Any
    ) -> list[str]:
        values = list(dict.fromkeys(filter(None, self.get(name, default).split(","))))
        every = list(dict.fromkeys([*options, *values]))

        def changed(chosen: list[str]) -> None:
            self.set(**{name: ",".join(chosen) or ("," if default else "")})

        self.widget(st.multiselect, name, values, changed, label, every, **more)
        return values


@contextmanager
def complaining() -> Iterator[None]:
    """For callbacks, which run before the page: its first `explained` block shows the message."""
    try:
        yield
    except ConvlabError as error:
        st.session_state["complaint"] = error


@contextmanager
def explained() -> Iterator[None]:
    """Bad input ends the block with one message, and the page goes on."""
    if complaint := st.session_state.pop("complaint", None):
        complain(complaint)
    try:
        yield
    except ConvlabError as error:
        complain(error)


def go(link: Link) -> NoReturn:
    state = State.held(link.page)
    state.clear()
    state.update(link.params)
    st.switch_page(f"pages/{link.page}.py")
