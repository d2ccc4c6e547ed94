"""Draws a sweep's results, which fill in while it runs."""

from functools import partial

import streamlit as st

from convlab.backends import backend_names
from convlab.backends.faults import FAULTS
from convlab.judge.verdict import VERDICTS, failing_verdicts
from convlab.text.errors import plural
from convlab.text.units import time_text
from convlab.ui import address
from convlab.ui.component import html
from convlab.ui.resources import resources
from convlab.ui.routes import results_url
from convlab.ui.show import share, show, show_glossary
from convlab.ui.state import State, showing_errors
from convlab.ui.sweep_runs import live, run_button, run_notes, start_if_cheap
from convlab.views.catalog.sweep import AxisParams, axes_of
from convlab.views.markup import page, tag
from convlab.views.registry import titles
from convlab.views.sweep_table import SweepTable


def results(state: State, table: SweepTable) -> None:
    start_if_cheap(table)
    is_running = table.running
    refreshed = partial(live, state, table, is_running)

    def clicked(open: str | None = None, **params: str) -> None:
        if open is not None and int(open) < table.plan.count:
            address.go(table.link(int(open)).relative())
        elif params:
            state.set(**{"first": None, **params})

    with st.container(horizontal=True, vertical_alignment="center"):
        run_button(table, is_running)
        cost = time_text(table.plan.seconds / resources().sweeps.size)
        # A kernel under development is run on about ten sets of inputs, at its own speed.
        is_built_in = {*table.columns["backend"].values} <= {*backend_names()} - FAULTS.keys()
        estimate = f", {'about' if is_built_in else 'at least'} {cost}" if table.job is None else ""
        st.markdown(f"**{plural(table.plan.count, 'row')}**{estimate}", width="content")
    with st.container():
        refreshed(partial(_status, state, table, is_running))
    causes, name = st.container(), None
    with st.container(), showing_errors():
        name = _view_controls(state, table)
        with st.container():
            refreshed(partial(show, name, state, waits=False, changed=clicked))
    _row_controls(state, table)
    with st.container():
        refreshed(partial(show, "rows", state, waits=False, changed=clicked))
    share(state, name)
    show_glossary()
    # The search for a cause takes a moment, so it comes last.
    if (
        not is_running
        and name != "diagnosis"
        and table.has_verdict(failing_verdicts(strict=True)).any()
    ):
        with causes.container(key="causes"), st.spinner("Looking for the cause"):
            show("causes", state, waits=False)


def _status(state: State, table: SweepTable, is_running: bool) -> None:
    show("counts", state, waits=False)
    with st.container():
        if is_running:
            st.progress(table.done / table.plan.count)
        run_notes(table)
    if table.has_verdict(failing_verdicts(strict=True)).any():
        show("failures", state, waits=False)


def _view_controls(state: State, table: SweepTable) -> str:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = state.tabs("view", titles("heatmap", "diagnosis", "sizes", "speed", "fastest"))
        if name in ("heatmap", "sizes"):
            options = list(dict.fromkeys([*table.axes, *table.columns]))
            x, y = axes_of(table, AxisParams(x=state.get("x", ""), y=state.get("y", "")))
            for axis, value in {"x": x, "y": y}.items() if name == "heatmap" else [("x", x)]:
                changed = partial(lambda axis, new: state.set(**{axis: new}), axis)
                state.widget(st.selectbox, axis, value, changed, f"{axis} axis", options, width=150)
    return name


def _row_controls(state: State, table: SweepTable) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        state.multiselect("Show verdicts", "verdicts", VERDICTS, placeholder="all", width=200)
        example = "any text, or stride=2"
        state.text("Filter", "filter", clears=["first"], placeholder=example, width=200)
        files = [
            tag("a.button", title, href=results_url(table, suffix), download=f"results.{suffix}")
            for title, suffix in (("CSV", "csv"), ("JSON Lines", "jsonl"))
        ]
        if table.job:
            html(page(tag("div.bar.share", tag("span.note", "Download"), files)), "downloads")
