"""The app in Chromium, which shares the machine's cores with it."""

import time
from collections.abc import Iterator
from statistics import median

from playwright.sync_api import Page

from benchmarks.browser import chromium, served, settled
from benchmarks.scale import sweep
from convlab.sweeps.links import Link

# From a click to the first frame after the watched element has changed.
_CLICK = """async ([target, watched]) => {
  const deep = (root) =>
    [...root.querySelectorAll("*")].flatMap((e) => [e, ...(e.shadowRoot ? deep(e.shadowRoot) : [])]);
  const holder = document.querySelector(watched);
  const drawn = () => deep(holder).filter((e) => e.matches(".convlab")).map((e) => e.shown).join() + holder.textContent;
  const before = drawn(), start = performance.now();
  document.querySelector(target).click();
  do await new Promise(requestAnimationFrame); while (drawn() === before);
  return performance.now() - start;
}"""


def _step(page: Page, view: str) -> float:
    page.wait_for_timeout(350)
    settled(page)
    button = '[class*="case-size-1-2"] [data-testid=stNumberInputStepUp]'
    page.locator(button).wait_for()
    return page.evaluate(_CLICK, [button, f".st-key-view-{view}"])


def measure(quick: bool) -> Iterator[str]:
    yield "| What | ms |\n|---|--:|"
    with chromium() as browser:
        page, start = browser.new_page(), time.perf_counter()
        with served() as base:
            page.goto(base)
            page.locator(".convlab canvas").first.wait_for()
            yield f"| First picture after starting the app | {1e3 * (time.perf_counter() - start):,.0f} |"
            for view in ("shapes", "tiles", "errors"):
                page.goto(f"{base}/explore?v=1&view={view}")
                times = [_step(page, view) for _ in range(15)]
                yield f"| A control in Explore to the new {view.title()} picture, median of 15 | {median(times):.0f} |"
            page.goto(Link("sweep", {"sweep": sweep(100)}).url(base))
            if not quick:
                page.get_by_role("button", name="Run", exact=True).click()
                page.get_by_text("100,000 exact").wait_for(timeout=600_000)
            for label, values in (
                ("x axis", ("channels", "size", "kernel") * 2),
                ("Filter", ("stride=2", "kernel=3") * 3),
            ):
                times = []
                for value in values:
                    page.wait_for_timeout(800)
                    settled(page)
                    box = page.get_by_role(
                        "combobox" if label == "x axis" else "textbox", name=label
                    )
                    box.fill(value)
                    start, url = time.perf_counter(), page.url
                    page.get_by_role(
                        "option", name=value, exact=True
                    ).click() if label == "x axis" else box.press("Enter")
                    # The link is written after the heatmap and the table.
                    page.wait_for_function("url => location.href != url", arg=url)
                    times.append(1e3 * (time.perf_counter() - start))
                yield f"| 100,000 rows: a new {label.lower()}, median of 6 | {median(times):.0f} |"
