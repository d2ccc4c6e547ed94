"""Starts the app and Chromium, for the page benchmarks and the browser tests."""

import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright


@contextmanager
def served(
    *flags: str, command: Sequence[str] = (sys.executable, "-m", "convlab"), **options: Any
) -> Iterator[str]:
    """Yields the app's address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = [*command, "app", "--headless", "--port", str(port), *flags]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, **options) as process:
        try:
            base, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 60
            while True:
                with suppress(OSError), urllib.request.urlopen(f"{base}/_stcore/health"):
                    break
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the app did not start")
                time.sleep(0.02)
            yield base
        finally:
            process.kill()


@contextmanager
def chromium() -> Iterator[Browser]:
    # The headless shell loads a page in two thirds of the time.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    found = map(shutil.which, names)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(filter(None, found), None))


# Resolves when no script has run, and no picture has been loading, for a while.
_SETTLED = """async (quiet) => {
  const isBusy = () =>
    !document.querySelector("[data-test-script-state=notRunning] .st-key-address") ||
    document.querySelector("[data-testid=stSkeleton]") ||
    [...document.querySelectorAll("[data-testid=stBidiComponentIsolated]")].some((host) => {
      const root = host.shadowRoot?.querySelector(".convlab");
      return !root?.stamp || root.matches(".loading");
    });
  const deadline = performance.now() + 120000;
  for (let since = performance.now(); performance.now() - since < quiet; ) {
    await new Promise((resolve) => setTimeout(resolve, 15));
    if (isBusy()) since = performance.now();
    if (performance.now() > deadline) throw new Error("the page did not settle");
  }
}"""


def settled(page: Page, quiet_ms: int = 200) -> None:
    page.evaluate(_SETTLED, quiet_ms)
