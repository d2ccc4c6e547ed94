"""Gives a page the server's shared resources, and tells its visitors apart."""

import json
import os
import re
import threading
import uuid

import streamlit as st
from cachetools import cached

from convlab.kernels.source import KERNELS_VARIABLE, Source
from convlab.networks.subject import MODEL_VARIABLE, Subject, read_inputs
from convlab.views.lab import Lab, SharedResources
from convlab.views.uploads import Upload

VISITOR_COOKIE = "convlab_visitor"


@cached({}, condition=threading.Condition())
def resources() -> SharedResources:
    names = json.loads(os.environ.get(KERNELS_VARIABLE, "[]"))
    model, inputs, against = json.loads(os.environ.get(MODEL_VARIABLE, "[null, [], null]"))
    subject = Subject(model, read_inputs(inputs), against=against) if model else None
    return SharedResources({name: Source.named(name) for name in names}, subject)


def visitor() -> str:
    """Returns a random name for the browser, which its tabs share and a reload keeps."""
    if "visitor" not in st.session_state:
        known = str(st.context.cookies.get(VISITOR_COOKIE))
        st.session_state["visitor"] = (
            known if re.fullmatch(r"[0-9a-f]{32}", known) else uuid.uuid4().hex
        )
    return st.session_state["visitor"]


def lab(waits: bool = True, allow_slow: bool = False) -> Lab:
    return Lab(resources(), allow_slow, waits, visitor())


def keep(name: str, data: bytes) -> str:
    """Keeps data on the server for this visitor, and returns the token that an address names it by."""
    return resources().uploads.add(visitor(), Upload(name, data))


def kept(token: str) -> Upload | None:
    return resources().uploads.get(visitor(), token)
