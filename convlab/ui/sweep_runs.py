"""Starts, watches and stops the runs of sweeps."""

from collections.abc import Callable

import streamlit as st

from convlab.sweeps.links import Link
from convlab.text.errors import plural
from convlab.text.units import time_text
from convlab.ui import address
from convlab.ui.resources import lab, resources, visitor
from convlab.ui.state import State
from convlab.ui.text import literal, show_error
from convlab.views.lab import CHEAP_SECONDS
from convlab.views.sweep_table import SweepTable, unwatched_seconds

_POLL_SECONDS = 0.5


def _start(table: SweepTable) -> None:
    table.watch(visitor())
    table.start(resources().pool_for(table.plan.seconds))


def _start_again(table: SweepTable) -> None:
    _start(lab().sweep_table(table.plan.sweep, afresh=True))


def _stop(table: SweepTable) -> None:
    if not table.stop_for(visitor()):
        st.session_state["sweep.shared"] = table.token


def start_if_cheap(table: SweepTable) -> None:
    """Starts a cheap sweep. A costly one waits for a click."""
    if table.job is None and table.plan.seconds <= CHEAP_SECONDS:
        _start(table)


def live(state: State, table: SweepTable, was_running: bool, draw: Callable[[], None]) -> None:
    """Draws a part of the page again and again while the sweep runs, and then the whole page once."""

    def part() -> None:
        # A click in this part reruns only it, and the page must then write the address.
        has_new_destination = st.session_state.get("destination") is not destination
        if table.running != was_running or state.edited or has_new_destination:
            st.rerun()
        table.watch(visitor())
        draw()

    if not was_running:
        # A fragment has a container too, and an element that keeps its place is not drawn anew.
        with st.container():
            draw()
        return
    destination = st.session_state.get("destination")
    st.fragment(part, run_every=_POLL_SECONDS)()


def run_button(table: SweepTable, is_running: bool) -> None:
    if is_running:
        st.button("Cancel", on_click=_stop, args=[table])
    elif table.done < table.plan.count:
        st.button(
            "Run the rest" if table.done else "Run", type="primary", on_click=_start, args=[table]
        )
    else:
        st.button("Run again", on_click=_start_again, args=[table])


def run_notes(table: SweepTable) -> None:
    if table.running and st.session_state.get("sweep.shared") == table.token:
        st.caption("The run goes on, because another visitor is watching it.")
    elif table.was_abandoned:
        st.caption(
            f"The run stopped after nobody had watched it for {time_text(unwatched_seconds())}."
        )
    if (kernels := resources().kernels) and not kernels.keys() & table.columns["backend"].values:
        st.caption(
            literal(
                f"This does not check your kernel. To do so, pick {min(kernels)} as the backend."
            )
        )
    if table.plan.left_out.count:
        st.caption(literal(table.plan.left_out))
    if table.job and isinstance(table.job.error, Exception):
        show_error(table.job.error)


def _open(table: SweepTable) -> None:
    sweep = table.plan.sweep
    params = {"sweep": sweep.source if sweep.given is None else sweep.text, **sweep.flags()}
    address.go(f"sweep?{address.query_of(Link('sweep', params))[0]}")


def other_runs(shown: SweepTable | None) -> None:
    """Lists this visitor's running sweeps besides the one shown, and counts those of others."""

    def running() -> list[SweepTable]:
        tables = (reference() for reference in resources().tables_by_token.valuerefs())
        return [table for table in tables if table and table.running and table is not shown]

    def listing() -> None:
        tables = running()
        own = [table for table in tables if visitor() in table.watchers]
        for table in own:
            with st.container(horizontal=True, vertical_alignment="center"):
                if st.button("Show", f"open.{table.token}"):
                    _open(table)
                    st.rerun()
                st.button("Stop", f"stop.{table.token}", on_click=_stop, args=[table])
                name = " ".join((table.plan.sweep.source[:200] or "imported rows").split())[:70]
                is_shared = st.session_state.get("sweep.shared") == table.token
                note = " Another visitor is watching it." if is_shared else ""
                st.caption(
                    literal(
                        f"Still running, at {table.done:,} of {table.plan.count:,} rows: {name}{note}"
                    )
                )
        if others := len(tables) - len(own):
            st.caption(f"The server is also running {plural(others, 'sweep')} for other visitors.")

    if running():
        st.fragment(listing, run_every=2 * _POLL_SECONDS)()
