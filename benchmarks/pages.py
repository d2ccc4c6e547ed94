"""The app in Chromium, which shares the machine's cores with it."""

import time
from collections.abc import Iterator
from statistics import median

from playwright.sync_api import Page

from benchmarks.browser import chromium, served, settled
from benchmarks.scale import sweep
from convlab.sweeps.links import Link

# From an action to the first frame after the watched view has been drawn anew.
_TIMED = """async ([target, text, watched]) => {
  const drawn = () => document.querySelector(`${watched} [data-testid=stBidiComponentIsolated]`)
    ?.shadowRoot?.querySelector(".convlab")?.drawn;
  const control = document.querySelector(target), before = drawn();
  if (text !== null) {
    control.focus();
    control.select();
    document.execCommand("insertText", false, text);
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  const start = performance.now();
  text === null ? control.click() : control.blur();
  do await new Promise(requestAnimationFrame); while (!drawn() || drawn() === before);
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""
_LARGE = "op = conv; batch = 2; channels = 2; out_channels = 4; size = (700, 700); kernel = 3; padding = 1"


def _timed(page: Page, view: str, target: str, text: str | None = None) -> float:
    """Times a click on a control, or the entry of text into it."""
    settled(page, 350)
    return page.evaluate(_TIMED, [target, text, f".st-key-view-{view}"])


def _timed_choice(page: Page, view: str, label: str, option: str) -> float:
    settled(page, 350)
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).evaluate("option => option.id = 'timed'")
    return _timed(page, view, "#timed")


def _line(what: str, times: list[float]) -> str:
    return f"| {what}, median of {len(times)} | {median(times):.0f} | {max(times):.0f} |"


def _explore(page: Page, base: str) -> Iterator[str]:
    for view in ("shapes", "tiles", "errors"):
        page.goto(f"{base}/explore?v=1&view={view}")
        step = '[class*="case-size-1-2"] [data-testid=stNumberInputStepUp]'
        times = [_timed(page, view, step) for _ in range(15)]
        yield _line(f"A control in Explore to the new {view.title()} picture", times)
    page.goto(Link("explore", {"sweep": _LARGE, "view": "errors", "slice": "0,0"}).url(base))
    slices = [f"{n},{c}" for n in range(2) for c in range(4)][1:]
    times = [_timed(page, "errors", ".st-key-explore-slice input", at) for at in slices]
    yield _line("A 2×4×700×700 result: a new slice", times)
    measures = ("absolute error", "relative error", "error in ulps")
    times = [_timed_choice(page, "errors", "measure", measure) for measure in measures]
    yield _line("A 2×4×700×700 result: a new measure", times)


def _large_sweep(page: Page, base: str, quick: bool) -> Iterator[str]:
    page.goto(Link("sweep", {"sweep": sweep(100)}).url(base))
    if not quick:
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("button", name="Run again").wait_for(timeout=600_000)
    names = ("channels", "size", "kernel") * 2
    yield _line(
        "100,000 rows: a new x axis", [_timed_choice(page, "heatmap", "x axis", n) for n in names]
    )
    words = ("stride=2", "kernel=3") * 3
    times = [_timed(page, "rows", ".st-key-sweep-filter input", word) for word in words]
    yield _line("100,000 rows: a new filter", times)


def measure(quick: bool) -> Iterator[str]:
    yield "| What | ms | Slowest |\n|---|--:|--:|"
    with chromium() as browser:
        page, start = browser.new_page(), time.perf_counter()
        with served() as base:
            page.goto(base)
            page.locator(".convlab canvas").first.wait_for()
            yield f"| First picture after starting the app | {1e3 * (time.perf_counter() - start):,.0f} | |"
            yield from _explore(page, base)
            yield from _large_sweep(page, base, quick)
