"""A seeded random walk over the app's controls, Back, Forward and reload.

No step may show an error box. After each, a second tab must show the same at the same address, and
an entry of the history must show what it showed when it was left.
"""

import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator

from playwright.sync_api import BrowserContext, Locator, Page

from benchmarks.browser import chromium, served, settled

_PAGES = {
    "Sweep": "Check",
    "Explore": "Check",
    "Diff": "Check",
    "Tiles": "Learn",
    "Winograd": "Learn",
    "Quantization": "Learn",
    "Network": "Port",
    "Port": "Port",
}
_TYPED = {
    "slice": ["0", "1,1", "0,3", "0,0,1", ""],
    "tile size": ["2", "3x5", "2x2x2", ""],
    "Filter": ["wrong", "kernel=3", "verdict=exact", ""],
    "padding": ["same", "full"],
    "stride": ["1, 2", "1..3", ""],
    "kernel": ["1, 3", "1..3"],
    "channels": ["2, 4", ""],
}
_BUTTONS = re.compile(
    r"^(Run again|Next|Previous|Clear the form|Or edit .*|conv|\w+_pool|verdict.*)$"
)
_SHOWN = """() => {
  const main = document.querySelector("[data-testid=stMain]");
  const all = (selector) => [...main.querySelectorAll(selector)];
  const controls = all("input:not([type=file]), textarea").filter((input) => input.ariaLabel !== "updates");
  const hosts = all("[class*=st-key-view-] [data-testid=stBidiComponentIsolated]");
  const chosen = all("[role=radio][aria-checked=true], [data-testid=stMultiSelect], .xtitle, .ytitle");
  return [
    location.pathname,
    ...controls.map((input) => `${input.ariaLabel}: ${input.type === "checkbox" ? input.checked : input.value}`),
    ...chosen.map((one) => one.textContent),
    ...hosts.map((host) => {
      const copy = host.shadowRoot.querySelector(".convlab").cloneNode(true);
      // Times differ from one run to the next.
      for (const part of copy.querySelectorAll(".tip, .rows td:nth-last-child(2)")) part.remove();
      const text = copy.textContent.replace(/[0-9.e+-]+ ms/g, "");
      return /Fastest passing|in both/.test(text) ? text.slice(0, 30) : text;
    }),
  ].filter(Boolean);
}"""


def _shown(page: Page) -> list[str]:
    settled(page)
    while page.get_by_role("button", name="Cancel", exact=True).count():
        settled(page, 400)
    settled(page, 30)
    return page.evaluate(_SHOWN)


class Walk:
    def __init__(self, context: BrowserContext, base: str, seed: int) -> None:
        self._rng, self._page, self._other = (
            random.Random(seed),
            context.new_page(),
            context.new_page(),
        )
        self._entries: dict[str, list[str]] = {}
        self.problems: list[str] = []
        self.actions = Counter[str]()
        self._page.on("pageerror", lambda error: self.problems.append(f"script error: {error}"))
        self._page.goto(f"{base}/explore")
        self._page.set_default_timeout(20_000)
        self._main = self._page.get_by_test_id("stMain")
        self._check("the start", is_new=True)

    def _any(self, found: Locator) -> Locator | None:
        visible = found.filter(visible=True)
        return visible.nth(self._rng.randrange(count)) if (count := visible.count()) else None

    def _click(self, found: Locator) -> str | None:
        if not (target := self._any(found)):
            return None
        name = target.evaluate(
            "e => e.innerText || e.closest('[class*=st-key-]').className.match(/st-key-(\\S+)/)[1]"
        )
        target.click()
        return name[:60] or "a control"

    def tab(self) -> str | None:
        return self._click(self._main.get_by_role("radio", checked=False))

    def step(self) -> str | None:
        return self._click(self._main.locator("[data-testid^=stNumberInputStep]:enabled"))

    def toggle(self) -> str | None:
        return self._click(self._main.locator("[data-testid=stCheckbox] label:has(input:enabled)"))

    def button(self) -> str | None:
        return self._click(self._main.get_by_role("button", name=_BUTTONS))

    def row(self) -> str | None:
        return self._click(self._main.locator(".convlab .opens a, .convlab .entry a"))

    def choose(self) -> str | None:
        if not (box := self._any(self._main.get_by_role("combobox", disabled=False))):
            return None
        # Scrolling closes an open list.
        box.scroll_into_view_if_needed()
        settled(self._page, 80)
        box.click()
        self._page.get_by_role("listbox").wait_for()
        option = self._click(
            self._page.get_by_role("option").and_(self._page.locator(":not([aria-disabled=true])"))
        )
        self._page.keyboard.press("Escape")
        return option

    def type(self) -> str | None:
        label = re.compile(f"^({'|'.join(_TYPED)})$")
        if not (box := self._any(self._main.get_by_role("textbox", name=label, disabled=False))):
            return None
        name = box.get_attribute("aria-label") or ""
        box.fill(text := self._rng.choice(_TYPED[name]))
        box.press("Enter")
        return f"{text!r} in {name}"

    def cell(self) -> str | None:
        if not (canvas := self._any(self._main.locator(".heatmap canvas"))):
            return None
        box = canvas.bounding_box()
        assert box
        x, y = (self._rng.uniform(0.3, 0.7) * box[side] for side in ("width", "height"))  # type: ignore[literal-required]
        canvas.click(position={"x": x, "y": y})
        return "a cell"

    def navigate(self) -> str:
        title = self._rng.choice([*_PAGES, "Sweep", "Sweep", "Explore", "Explore"])
        self._page.get_by_test_id("stTopNavSection").filter(has_text=_PAGES[title]).click()
        self._page.get_by_role("menuitem", name=title, exact=True).click()
        return title

    def back(self) -> str | None:
        return self._page.evaluate("navigation.canGoBack ? (history.back(), 'once') : null")

    def forward(self) -> str | None:
        return self._page.evaluate("navigation.canGoForward ? (history.forward(), 'once') : null")

    def reload(self) -> str:
        self._page.reload()
        return "the page"

    def take(self, count: int) -> None:
        weights: dict[Callable[[], str | None], int] = {
            **{self.tab: 6, self.choose: 8, self.step: 5, self.toggle: 1, self.type: 4},
            **{self.button: 2, self.row: 1, self.cell: 2, self.navigate: 2},
            **{self.back: 3, self.forward: 5, self.reload: 1},
        }
        while self.actions.total() < count:
            (action,) = self._rng.choices(list(weights), list(weights.values()))
            if target := action():
                self.actions[action.__name__] += 1
                is_new = action not in (self.back, self.forward, self.reload)
                self._check(f"step {self.actions.total()}, {action.__name__} {target}", is_new)

    def _check(self, step: str, is_new: bool) -> None:
        page, shown = self._page, _shown(self._page)
        boxes = page.locator("[data-testid=stAlertContentError], [data-testid=stException]")
        self.problems += [
            f"{step} shows {text!r} at {page.url}" for text in boxes.all_inner_texts()
        ]
        entry = page.evaluate("navigation.currentEntry.key")
        self._other.goto(page.url)
        expected = {"a second tab": _shown(self._other)}
        if not is_new:
            expected["the history's entry"] = self._entries[entry]
        for name, other in expected.items():
            if other != shown:
                differing = [text[:200] for text in set(other) ^ set(shown)]
                self.problems.append(f"after {step}, {name} differs in {differing} at {page.url}")
        self._entries[entry] = shown


def measure(quick: bool) -> Iterator[str]:
    with served() as base, chromium() as browser:
        start = time.perf_counter()
        walk = Walk(browser.new_context(viewport={"width": 1280, "height": 720}), base, seed=13)
        walk.take(50 if quick else 500)
        kinds = ", ".join(f"{name} {count}" for name, count in walk.actions.most_common())
        yield f"{walk.actions.total()} actions ({kinds}) in {time.perf_counter() - start:.0f} s."
        yield f"{len(walk.problems)} problems."
        yield from walk.problems
