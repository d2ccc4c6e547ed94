"""The Diff page shows two result files side by side."""

import streamlit as st

from convlab.runner.result_files.diff import diff
from convlab.ui.show import html, lab
from convlab.ui.state import State, showing_errors
from convlab.views.diff import draw_diff, example

State.of("diff")
files = [
    column.file_uploader(f"{title} result file, from `convlab run --out` or the Sweep page")
    for column, title in zip(st.columns(2), ("First", "Second"), strict=True)
]
with showing_errors():
    given = [(file.name, file.getvalue()) for file in files if file]
    if len(given) == 2:
        st.caption("These are your own files, so this view cannot be linked.")
    else:
        st.caption("Until both are given, here is an example: torch against a kernel with a fault.")
        given = example(lab())
    html(draw_diff(diff(*given)), "diff")
