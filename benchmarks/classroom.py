"""Thirty visitors open lessons at once, on an idle server and beside a heavy sweep.

Each speaks the page's own protocol, since thirty Chromiums on the server's cores would measure
themselves. The last line is with real ones all the same.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from statistics import median

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from benchmarks.browser import chromium, served, settled
from convlab.notebook.cells import lessons

VISITORS = 30


def _visit(base: str, lesson: str) -> float:
    """Seconds until the server has sent the whole lesson."""
    start, request, answer = time.perf_counter(), BackMsg(), ForwardMsg()
    request.rerun_script.page_name = "notebook"
    request.rerun_script.query_string = f"v=1&lesson={lesson}"
    with connect(f"{base.replace('http', 'ws')}/_stcore/stream", max_size=None) as socket:
        socket.send(request.SerializeToString())
        while answer.WhichOneof("type") != "script_finished":
            answer.ParseFromString(socket.recv(120, decode=False))
            assert answer.delta.new_element.WhichOneof("type") not in ("exception", "alert")
    return time.perf_counter() - start


def _line(title: str, times: list[float]) -> str:
    return f"| {title} | {len(times)} | {median(times):.1f} | {max(times):.1f} |"


def measure(quick: bool) -> Iterator[str]:
    yield "| Server | Served | Median (s) | Slowest (s) |\n|---|--:|--:|--:|"
    wanted = list(islice(cycle(lessons()), VISITORS))

    def together(base: str) -> list[float]:
        with ThreadPoolExecutor(VISITORS) as visitors:
            return list(visitors.map(lambda lesson: _visit(base, lesson), wanted))

    with chromium() as browser:
        with served() as base:
            page = browser.new_page()
            page.goto(
                f"{base}/sweep?v=1&sweep=op=max_pool;size=(6000,6000);kernel=5;seed=range(999)"
            )
            page.get_by_role("button", name="Run", exact=True).click()
            page.get_by_role("button", name="Cancel").wait_for()
            yield _line("Nothing cached, beside a heavy sweep", together(base))
            assert page.get_by_role("button", name="Cancel").is_visible()
            page.close()
        with served() as base:
            yield _line("Just started", together(base))
            yield _line("Warm", together(base))
            if not quick:
                pages, start, times = [browser.new_page() for _ in wanted], time.perf_counter(), []
                for page, lesson in zip(pages, wanted, strict=True):
                    page.goto(
                        f"{base}/notebook?v=1&lesson={lesson}", wait_until="commit", timeout=300_000
                    )
                for page in pages:
                    settled(page)
                    times.append(time.perf_counter() - start)
                yield _line("Warm, with 30 Chromium windows on the same cores", times)
