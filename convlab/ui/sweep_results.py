"""A sweep's run button, progress and results, which fill in while it runs."""

from functools import partial

import numpy as np
import streamlit as st

from convlab.formats.rows import csv_text, json_line
from convlab.judge.verdict import VERDICTS
from convlab.sweeps.links import Link
from convlab.text.errors import plural
from convlab.text.units import time_text
from convlab.ui.receipts import ask_for_receipt
from convlab.ui.show import resources, share, show, visitor
from convlab.ui.state import State, explained, go
from convlab.ui.text import complain, literal
from convlab.views.catalog.errors import MOST_RIVALS
from convlab.views.catalog.sweep import AxisParams, axes_of, rival_names
from convlab.views.lab import CHEAP_SECONDS
from convlab.views.registry import titles
from convlab.views.sweep_table import SweepTable

_POLL_SECONDS = 0.4
_MOST_TABLE_ROWS = 20_000


def results(state: State, sweep_table: SweepTable) -> None:
    """A cheap sweep runs by itself; a costly one waits for a click."""
    if sweep_table.job is None and sweep_table.plan.seconds <= CHEAP_SECONDS:
        sweep_table.start(resources().pool_for(sweep_table.plan.seconds))
    polling = _following(sweep_table)
    st.fragment(_live, run_every=_POLL_SECONDS if polling else None)(state, sweep_table, polling)


def _following(sweep_table: SweepTable) -> bool:
    return sweep_table.running and st.session_state.get("left") is not sweep_table.job


def _live(state: State, sweep_table: SweepTable, polling: bool) -> None:
    if polling != _following(sweep_table):
        st.rerun()
    if polling:
        sweep_table.watch(visitor())
    _controls(state, sweep_table, polling)
    offered = titles("heatmap", "sizes", "speed", "fastest", "diagnosis")
    name = None
    with explained():
        with st.container(horizontal=True, vertical_alignment="bottom"):
            name = state.tabs("view", offered)
            if name in ("heatmap", "sizes"):
                options = list(dict.fromkeys([*sweep_table.axes, *sweep_table.columns]))
                x = state.choice(
                    "x axis", "x", options, axes_of(sweep_table, AxisParams())[0], width=150
                )
                if name == "heatmap":
                    state.choice(
                        "y axis", "y", options, axes_of(sweep_table, AxisParams(x=x))[1], width=150
                    )
        show(name, state, waits=False, clicked=partial(_open, sweep_table))
    _table(state, sweep_table)
    share(state, name)
    ask_for_receipt("fragment")


def _controls(state: State, sweep_table: SweepTable, polling: bool) -> None:
    plan = sweep_table.plan

    def start() -> None:
        st.session_state.pop("left", None)
        sweep_table.start(resources().pool_for(sweep_table.plan.seconds))

    def cancel() -> None:
        st.session_state["left"] = sweep_table.job
        sweep_table.leave(visitor())

    with st.container(horizontal=True, vertical_alignment="center"):
        button = st.empty()
        if polling:
            button.button("Cancel", on_click=cancel)
        elif sweep_table.done < plan.count:
            button.button(
                "Run the rest" if sweep_table.done else "Run", type="primary", on_click=start
            )
        cost = time_text(plan.seconds / resources().sweeps.size)
        st.markdown(f"**{plural(plan.count, 'row')}**, about {cost}", width="content")
        show("counts", state, waits=False)
    st.progress(sweep_table.done / plan.count) if polling else st.empty()
    if plan.left_out.count:
        st.caption(literal(plan.left_out))
    if sweep_table.job and isinstance(sweep_table.job.error, Exception):
        complain(sweep_table.job.error)


def _open(sweep_table: SweepTable, number: int) -> None:
    """Goes to a row's case, with the other runs of that case ready to compare."""
    row = sweep_table.row(number)
    params = {
        "sweep": row.text,
        "view": "errors" if sweep_table.verdicts[number] >= 0 else "shapes",
    }
    others = np.flatnonzero(sweep_table.inputs == sweep_table.inputs[number])
    if sweep_table.rivals and len(others) > 1:
        params["against"] = ",".join(
            rival_names(sweep_table, others[others != number][:MOST_RIVALS])
        )
    go(Link("explore", params))


def _table(state: State, sweep_table: SweepTable) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        wanted = state.several("Show verdicts", "verdicts", VERDICTS, placeholder="all", width=240)
        search = state.text(
            "Filter", "filter", placeholder="text in any column, or stride=2", width=240
        )
        ready = sweep_table.done > 0
        st.download_button(
            "CSV",
            lambda: csv_text(sweep_table.records()),
            "results.csv",
            disabled=not ready,
            icon=":material/download:",
            on_click="ignore",
        )
        st.download_button(
            "JSON Lines",
            lambda: "".join(map(json_line, sweep_table.records())),
            "results.jsonl",
            disabled=not ready,
            icon=":material/download:",
            on_click="ignore",
        )
    frame = sweep_table.frame(wanted, search)
    if len(frame) > _MOST_TABLE_ROWS:
        st.caption(
            f"The worst {_MOST_TABLE_ROWS:,} of {len(frame):,} rows. Filter or download for the rest."
        )
        frame = frame.loc[sweep_table.worst_first(frame.index.to_numpy())[:_MOST_TABLE_ROWS]]
    formats = {"budget_used": "%.3g", "max_abs_error": "%.3g", "time_ms": "%.3g"}
    event = st.dataframe(
        frame,
        key="sweep.table",
        height=min(36 + 35 * len(frame), 320) + 2,
        on_select="rerun",
        selection_mode="single-cell",
        column_config={name: st.column_config.NumberColumn(format=f) for name, f in formats.items()}
        | {"verdict": st.column_config.Column(width=90)},
    )
    for place, _ in event["selection"]["cells"]:
        if place < len(frame):
            _open(sweep_table, int(frame.index[place]))
