"""Keeps a page's state, which is its link's parameters, and binds widgets to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import streamlit as st

from convlab.sweeps.links import CUT_SHORT, CutShortError, Link, is_link, split_link
from convlab.text.errors import ConvlabError, NotApplicableError, shown
from convlab.text.values import typed
from convlab.ui import address
from convlab.ui.stale_values import is_stale, set_value, update_counter
from convlab.ui.text import literal, show_error


class State(dict[str, str]):
    """A page's link parameters, without those that are at their defaults.

    Nothing else holds what a user has entered: a widget only shows it, and reports an edit.
    """

    def __init__(self, page: str) -> None:
        super().__init__()
        self.page = page
        self.edited = False
        self.fits_in_link = True
        self._reading = address.Reading({}, [])
        self._written: dict[str, str] | None = None
        self._query = self._expected = ""

    @classmethod
    def stored(cls, page: str) -> "State":
        return st.session_state.setdefault(f"state.{page}", cls(page))

    @classmethod
    def of(cls, page: str, **defaults: str) -> "State":
        """Returns the page's state, in step with the address bar. A damaged link ends the page."""
        state = cls.stored(page)
        if st.session_state.get("page") != page or address.moved_in_history():
            state._arrive()
        st.session_state["page"] = page
        state.update(defaults | state)
        state._publish("address")
        with st.container():
            for problem in state._reading.problems:
                show_error(problem)
            if CUT_SHORT in state:
                show_error(f"{CutShortError(state)}. Ask for the link again, or for a file.")
                st.button(
                    "Go on with the part that arrived", on_click=state.set, kwargs={CUT_SHORT: None}
                )
        if not state._reading.is_readable:
            st.button("Start afresh", on_click=state.set)
            st.stop()
        return state

    def _arrive(self) -> None:
        """Takes the state from the address. The navigation's links have no query, and restore it."""
        self._expected, self.edited = address.current_query(), False
        self._reading = address.read_address(self.page)
        if self._expected or address.moved_in_history():
            self.clear()
            self.update(self._reading.params)
        st.session_state.pop("destination", None)

    def _publish(self, key: str) -> None:
        is_new = self != self._written
        if is_new:
            self._query, self.fits_in_link = address.query_of(self.link())
        if self.edited and (is_new or self._reading.problems):
            address.add_entry(self._query)
            self._expected, self._reading = self._query, address.Reading({}, [])
        self._written, self.edited = dict(self), False
        # A damaged address stays as it is, so that it can be mended, and a reload reports it again.
        is_left = self._reading.problems or self.page not in address.PAGE_PARAMS
        address.write_address(self.page, None if is_left else self._query, self._expected, key)

    def fragment(self, draw: Callable[[], None], shared: Sequence[str]) -> None:
        """Draws a part of the page that answers its own controls alone, which is quicker.

        `shared` names the parameters that it can set and that the rest of the page shows too.
        """
        before = [self.get(name) for name in shared]

        @st.fragment
        def part() -> None:
            if before != [self.get(name) for name in shared] or (
                self._reading.problems and self.edited
            ):
                st.rerun()
            self._publish("address.fragment")
            draw()
            update_counter("fragment")

        part()

    @property
    def is_complete(self) -> bool:
        """Whether the state is more than what is left of a link that was cut short."""
        return CUT_SHORT not in self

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
            value = new = st.session_state[key]
            with deferring_errors():
                is_pasted_link = key.endswith((".sweep", ".link")) and is_link(new)
                if is_pasted_link and (parts := split_link(new))[0] in address.PAGE_PARAMS:
                    address.go("?".join(parts))
                else:
                    changed(new)

        if key not in st.session_state or st.session_state[key] != value:
            set_value(key, value)
        # The browser falls back on the default when it mounts a widget anew.
        if kind.__name__ == "selectbox":
            options["index"] = None if value is None else args[1].index(value)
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

    def tabs(self, name: str, options: Mapping[str, str], default: str | None = None) -> str:
        """Draws tabs. Unlike with `st.tabs`, the page computes only the chosen one."""
        style: dict[str, Any] = {"required": True, "wrap": True, "label_visibility": "collapsed"}
        return self.choice(name, name, options, default, kind=st.segmented_control, **style)

    def text(
        self,
        label: str,
        name: str,
        default: str = "",
        kind: Any = None,
        clears: Sequence[str] = (),
        **more: Any,
    ) -> str:
        value, changed = self.get(name, default), self._setter(name, default, clears)
        self.widget(kind or st.text_input, name, value, changed, label, **more)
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

        self.widget(st.multiselect, name, values, changed, label, every, select_all=False, **more)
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
    except NotApplicableError as error:
        st.caption(literal(error))
    except ConvlabError as error:
        show_error(error)
