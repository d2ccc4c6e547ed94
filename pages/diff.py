"""The Diff page shows what changed between two result files."""

import streamlit as st

from convlab.runner.result_files.diff import diff, results_of
from convlab.ui.component import html
from convlab.ui.resources import lab, resources
from convlab.ui.show import show_glossary
from convlab.ui.state import State, showing_errors
from convlab.ui.uploads import uploaded_file, uploader
from convlab.views.diff import draw_diff, example

FILES = {"before": "First result file", "after": "Second result file"}

state = State.of("diff")
result, given = st.container(), [state[name] for name in FILES if name in state]
for column, (name, label) in zip(st.columns(2, border=True), FILES.items(), strict=True):
    with column, st.container(horizontal=True, vertical_alignment="bottom"):
        uploader(state, name, label, lambda file: results_of(*file))
        uploaded_file(state, name)
st.caption("A result file comes from `convlab run --out`, or from a download on the Sweep page.")
details = st.container()
show_glossary()

with result, showing_errors():
    if len(given) == 1:
        st.markdown("#### Now give the other file")
    else:
        files = [lab().upload(token) for token in given] or example(lab())
        headline, listing = lab().cached(
            ("diff", *given), 0, lambda: draw_diff(diff(*files), resources().kernels, not given)
        )
        html(headline, "view.headline")
        with details:
            html(listing, "view.diff")
