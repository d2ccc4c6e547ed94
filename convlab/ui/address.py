"""Reads and writes the address bar, which holds a page's whole state.

Each edit makes one entry of the browser's history, so Back undoes it. What does not fit in a link
is kept on the server, and the address names it by a token.
"""

import json
import re
import uuid
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from convlab.sweeps.links import CUT_SHORT, CutShortError, Link, TooLongError, read_params
from convlab.text.errors import ConvlabError, hint, shown
from convlab.ui.component import html
from convlab.ui.resources import VISITOR_COOKIE, keep, kept, visitor
from convlab.views.markup import page
from convlab.views.registry import views

# The pages that links lead to, each with the parameters that it has besides those of its views.
PAGE_PARAMS = {
    "sweep": ("edit", "block", "imported"),
    "diff": ("before", "after"),
    "notebook": ("lesson", "text", "book", "mode", "cell", "changes"),
    "kernel": ("language",),
    "view": ("title", "controls", "text"),
    **dict.fromkeys(("explore", "tiles", "winograd", "quantization", "port", "network"), ()),
}
_KEPT = "kept"


class Reading(NamedTuple):
    params: dict[str, str]
    problems: list[str]
    is_readable: bool = True


def _param_names(page: str) -> set[str]:
    offered = (view for view in views().values() if page in (view.page, "view"))
    names = (name for view in offered for name in view.names)
    return {"view", CUT_SHORT, *PAGE_PARAMS.get(page, ()), *names}


def _kept_params(token: str) -> dict[str, str]:
    file = kept(token)
    if file is None or file.name != _KEPT:
        raise ConvlabError(
            "this address stands for text that was too long for a link. The server keeps that only "
            "for the browser that it came from, and only until it restarts: open the text's file"
        )
    return json.loads(file.data)


def read_address(page: str) -> Reading:
    """Returns the parameters that the page can use, and says what is wrong with the rest."""
    try:
        params = read_params(st.query_params.to_dict().items())
        params = _kept_params(params[_KEPT]) if _KEPT in params else params
    except CutShortError as error:
        params = error.params
    except ConvlabError as error:
        return Reading({}, [str(error)], is_readable=False)
    problems = []
    for name in sorted(params.keys() - _param_names(page)):
        del params[name]
        # Mail and chat programs add parameters of their own.
        if not re.fullmatch(r"utm_\w+|\w+clid", name):
            advice = hint(name, _param_names(page))
            problems.append(f"the link has a part {shown(name)} that means nothing here.{advice}")
    return Reading(params, problems)


def moved_in_history() -> bool:
    """Says whether Back, Forward or `go` started this run. Other runs can bring an outdated query."""
    context = get_script_run_ctx()
    return bool(context and context.is_history_navigation)


def query_of(link: Link) -> tuple[str, bool]:
    """Returns the query that reopens a link's state, and whether it does so for other visitors."""
    try:
        return link.query(), True
    except TooLongError:
        token = keep(_KEPT, json.dumps(dict(link.params)).encode())
        return Link(link.page, {_KEPT: token}).query(), False


def add_entry(query: str) -> None:
    """Adds an entry to the history. Streamlit then knows the query, should it have to reconnect."""
    st.query_params.from_dict(parse_qsl(query, keep_blank_values=True))


def current_query() -> str:
    return urlencode(st.query_params.to_dict())


def write_address(name: str, query: str | None, expected: str, key: str) -> None:
    """Writes the query in readable form over the current entry, if that still has `expected`."""
    data: Mapping[str, object] = {
        "page": name,
        "query": query,
        "expected": expected,
        "cookie": f"{VISITOR_COOKIE}={visitor()}",
        "destination": st.session_state.get("destination"),
    }
    html(page(script="address", data=data), key)


def go(href: str) -> None:
    """Has the browser open a link of the app. It is for callbacks, which run before the page."""
    st.session_state["destination"] = {"id": uuid.uuid4().hex, "href": href}
