"""Draws a sweep's run button, progress and results, which fill in while it runs."""

from functools import partial

import numpy as np
import streamlit as st

from convlab.formats.rows import csv_text, json_line
from convlab.judge.verdict import VERDICTS
from convlab.sweeps.links import Link
from convlab.text.errors import plural
from convlab.text.units import time_text
from convlab.ui.show import resources, share, show, visitor
from convlab.ui.stale_values import update_counter
from convlab.ui.state import State, go, showing_errors
from convlab.ui.text import literal, show_error
from convlab.views.catalog.errors import MOST_COMPARED
from convlab.views.catalog.sweep import AxisParams, axes_of
from convlab.views.lab import CHEAP_SECONDS
from convlab.views.registry import titles
from convlab.views.sweep_table import PENDING, SweepTable

_POLL_SECONDS = 0.4
_MOST_TABLE_ROWS = 20_000


def results(state: State, table: SweepTable) -> None:
    """Draws the results. A cheap sweep runs by itself, and a costly one waits for a click."""
    if table.job is None and table.plan.seconds <= CHEAP_SECONDS:
        table.start(resources().pool_for(table.plan.seconds))
    polling = _is_polling(table)
    st.fragment(_fragment, run_every=_POLL_SECONDS if polling else None)(state, table, polling)


def _is_polling(table: SweepTable) -> bool:
    return table.running and st.session_state.get("cancelled job") is not table.job


def _fragment(state: State, table: SweepTable, polling: bool) -> None:
    if polling != _is_polling(table):
        st.rerun()
    if polling:
        table.watch(visitor())
    _controls(state, table, polling)
    offered = titles("heatmap", "sizes", "speed", "fastest", "diagnosis")
    name = None
    with showing_errors():
        with st.container(horizontal=True, vertical_alignment="bottom"):
            name = state.tabs("view", offered)
            if name in ("heatmap", "sizes"):
                options = list(dict.fromkeys([*table.axes, *table.columns]))
                default, _ = axes_of(table, AxisParams())
                x = state.choice("x axis", "x", options, default, width=150)
                if name == "heatmap":
                    _, default = axes_of(table, AxisParams(x=x))
                    state.choice("y axis", "y", options, default, width=150)
        show(name, state, waits=False, clicked=partial(_open_row, table))
    _row_list(state, table)
    share(state, name)
    update_counter("fragment")


def _controls(state: State, table: SweepTable, polling: bool) -> None:
    plan = table.plan

    def start() -> None:
        st.session_state.pop("cancelled job", None)
        table.start(resources().pool_for(plan.seconds))

    def cancel() -> None:
        st.session_state["cancelled job"] = table.job
        table.stop_watching(visitor())

    with st.container(horizontal=True, vertical_alignment="center"):
        button = st.empty()
        if polling:
            button.button("Cancel", on_click=cancel)
        elif table.done < plan.count:
            button.button("Run the rest" if table.done else "Run", type="primary", on_click=start)
        cost = time_text(plan.seconds / resources().sweeps.size)
        st.markdown(f"**{plural(plan.count, 'row')}**, about {cost}", width="content")
        show("counts", state, waits=False)
    st.progress(table.done / plan.count) if polling else st.empty()
    if plan.left_out.count:
        st.caption(literal(plan.left_out))
    if table.job and isinstance(table.job.error, Exception):
        show_error(table.job.error)


def _open_row(table: SweepTable, number: int) -> None:
    """Goes to a row's case, with the other runs of that case ready to compare."""
    view = "shapes" if table.verdicts[number] == PENDING else "errors"
    params = {"sweep": table.row(number).text, "view": view}
    runs = np.flatnonzero(table.input_ids == table.input_ids[number])
    if table.compared_settings and len(runs) > 1:
        params["against"] = ",".join(table.settings_labels(runs[runs != number][:MOST_COMPARED]))
    go(Link("explore", params))


def _row_list(state: State, table: SweepTable) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        wanted = state.multiselect(
            "Show verdicts", "verdicts", VERDICTS, placeholder="all", width=240
        )
        example = "text in any column, or stride=2"
        search = state.text("Filter", "filter", placeholder=example, width=240)
        icon, empty = ":material/download:", table.done == 0
        download = partial(st.download_button, disabled=empty, icon=icon, on_click="ignore")
        download("CSV", lambda: csv_text(table.records()), "results.csv")
        download("JSON Lines", lambda: "".join(map(json_line, table.records())), "results.jsonl")
    frame = table.frame(wanted, search)
    if len(frame) > _MOST_TABLE_ROWS:
        advice = "Filter or download for the rest."
        st.caption(f"The worst {_MOST_TABLE_ROWS:,} of {len(frame):,} rows. {advice}")
        frame = frame.loc[table.worst_first(frame.index.to_numpy())[:_MOST_TABLE_ROWS]]
    columns = {name: st.column_config.NumberColumn(format="%.3g") for name in table.numbers}
    event = st.dataframe(
        frame,
        key="sweep.table",
        height=min(36 + 35 * len(frame), 320) + 2,
        on_select="rerun",
        selection_mode="single-cell",
        column_config=columns | {"verdict": st.column_config.Column(width=90)},
    )
    for place, _ in event["selection"]["cells"]:
        if place < len(frame):
            _open_row(table, int(frame.index[place]))
