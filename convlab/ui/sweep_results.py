"""A sweep's run button, progress and results, which fill in while it runs."""

from functools import partial

import numpy as np
import streamlit as st

from convlab.errors import plural
from convlab.formats.rows import csv_text, json_line
from convlab.judge.verdict import VERDICTS
from convlab.sweeps.links import Link
from convlab.ui.receipts import ask_for_receipt
from convlab.ui.show import share, shop, show, visitor
from convlab.ui.state import State, explained, go
from convlab.ui.text import complain, literal
from convlab.units import time_text
from convlab.views.board import Board
from convlab.views.catalog.errors import MOST_RIVALS
from convlab.views.catalog.sweep import AxisParams, axes_of, rival_names
from convlab.views.lab import CHEAP_SECONDS
from convlab.views.registry import titles

_POLL_SECONDS = 0.4
_MOST_TABLE_ROWS = 20_000


def results(state: State, board: Board) -> None:
    """A cheap sweep runs by itself; a costly one waits for a click."""
    if board.job is None and board.plan.seconds <= CHEAP_SECONDS:
        board.start(shop().pool_for(board.plan.seconds))
    polling = _following(board)
    st.fragment(_live, run_every=_POLL_SECONDS if polling else None)(state, board, polling)


def _following(board: Board) -> bool:
    return board.running and st.session_state.get("left") is not board.job


def _live(state: State, board: Board, polling: bool) -> None:
    if polling != _following(board):
        st.rerun()
    if polling:
        board.watch(visitor())
    _controls(state, board, polling)
    offered = titles("heatmap", "sizes", "speed", "fastest", "diagnosis")
    name = None
    with explained():
        with st.container(horizontal=True, vertical_alignment="bottom"):
            name = state.tabs("view", offered)
            if name in ("heatmap", "sizes"):
                options = list(dict.fromkeys([*board.axes, *board.columns]))
                x = state.choice("x axis", "x", options, axes_of(board, AxisParams())[0], width=150)
                if name == "heatmap":
                    state.choice(
                        "y axis", "y", options, axes_of(board, AxisParams(x=x))[1], width=150
                    )
        show(name, state, waits=False, clicked=partial(_open, board))
    _table(state, board)
    share(state, name)
    ask_for_receipt("fragment")


def _controls(state: State, board: Board, polling: bool) -> None:
    plan = board.plan

    def start() -> None:
        st.session_state.pop("left", None)
        board.start(shop().pool_for(board.plan.seconds))

    def cancel() -> None:
        st.session_state["left"] = board.job
        board.leave(visitor())

    with st.container(horizontal=True, vertical_alignment="center"):
        button = st.empty()
        if polling:
            button.button("Cancel", on_click=cancel)
        elif board.done < plan.count:
            button.button("Run the rest" if board.done else "Run", type="primary", on_click=start)
        cost = time_text(plan.seconds / shop().sweeps.size)
        st.markdown(f"**{plural(plan.count, 'row')}**, about {cost}", width="content")
        show("counts", state, waits=False)
    st.progress(board.done / plan.count) if polling else st.empty()
    if plan.left_out.count:
        st.caption(literal(plan.left_out))
    if board.job and isinstance(board.job.error, Exception):
        complain(board.job.error)


def _open(board: Board, number: int) -> None:
    """Goes to a row's case, with the other runs of that case ready to compare."""
    row = board.row(number)
    params = {"sweep": row.text, "view": "errors" if board.verdicts[number] >= 0 else "shapes"}
    others = np.flatnonzero(board.inputs == board.inputs[number])
    if board.rivals and len(others) > 1:
        params["against"] = ",".join(rival_names(board, others[others != number][:MOST_RIVALS]))
    go(Link("explore", params))


def _table(state: State, board: Board) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        wanted = state.several("Show verdicts", "verdicts", VERDICTS, placeholder="all", width=240)
        search = state.text(
            "Filter", "filter", placeholder="text in any column, or stride=2", width=240
        )
        ready = board.done > 0
        st.download_button(
            "CSV",
            lambda: csv_text(board.records()),
            "results.csv",
            disabled=not ready,
            icon=":material/download:",
            on_click="ignore",
        )
        st.download_button(
            "JSON Lines",
            lambda: "".join(map(json_line, board.records())),
            "results.jsonl",
            disabled=not ready,
            icon=":material/download:",
            on_click="ignore",
        )
    frame = board.frame(wanted, search)
    if len(frame) > _MOST_TABLE_ROWS:
        st.caption(
            f"The worst {_MOST_TABLE_ROWS:,} of {len(frame):,} rows. Filter or download for the rest."
        )
        frame = frame.loc[board.worst_first(frame.index.to_numpy())[:_MOST_TABLE_ROWS]]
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
            _open(board, int(frame.index[place]))
