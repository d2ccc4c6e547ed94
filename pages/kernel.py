"""The Kernel page shows how to plug in a kernel of one's own."""

import streamlit as st

from convlab.kernels.c import HEADER
from convlab.kernels.starters import FILE_NAMES, starter
from convlab.sweeps.links import Link
from convlab.ui.address import go
from convlab.ui.resources import resources
from convlab.ui.state import State
from convlab.ui.text import literal

state = State.of("kernel")
st.subheader("Check your own kernel", anchor=False)
for name in resources().kernels:
    link = Link("sweep", {"sweep": "edge-cases-conv", "backend": name}).relative()
    st.button(literal(f"Check {name}"), on_click=go, args=[link], type="primary")
language = state.tabs("language", {"torch": "PyTorch", "numpy": "NumPy", "c": "C or C++"})
file, text = FILE_NAMES[language], starter(language)
steps, code = st.columns([2, 3])
with code:
    st.code(text, "c" if language == "c" else "python", wrap_lines=True)
with steps:
    st.markdown("**1.** Save this starter, which is correct, and put your own code into it.")
    with st.container(horizontal=True):
        st.download_button(f"Download {file}", text, file, on_click="ignore")
        if language == "c":
            st.download_button(
                "Download convlab.h", HEADER.read_bytes(), HEADER.name, on_click="ignore"
            )
    st.markdown(
        "**2.** A page never loads code, so start the app with it. It is then the first backend."
    )
    st.code(f"convlab app --kernel {file}:conv", "bash", wrap_lines=True)
    st.markdown(
        "**3.** After an edit, run the sweep again. In a terminal, this says where and why it fails:"
    )
    st.code(f"convlab explain edge-cases-conv --backend {file}:conv", "bash", wrap_lines=True)
    if language == "c":
        st.markdown(
            "For a board or an emulator, build it yourself, and give the command that starts it:"
        )
        command = 'convlab explain edge-cases-conv --backend "exec:ssh board ./mine"'
        st.code(f"cc -DCONVLAB_MAIN=conv mine.c -o mine\n{command}", "bash", wrap_lines=True)
    st.markdown("If convlab cannot call it, save one result with `numpy.savez`.")
    st.button("Upload a result", on_click=go, args=[Link("explore", {"view": "errors"}).relative()])
