import pytest
from playwright.sync_api import expect

from benchmarks.browser import chromium, served

expect.set_options(timeout=40_000)


@pytest.fixture(scope="session")
def base():
    with served() as address:
        yield address


@pytest.fixture(scope="session")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(base, browser):
    """Opens an address in a fresh browser. No page may raise, or fetch from anywhere else."""
    pages, faults = [], []

    def opened(path, **options):
        page = browser.new_context(
            **{"viewport": {"width": 1280, "height": 900}, **options}
        ).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda r: (
                r.url.startswith(("http://127.0.0.1", "data:", "blob:", "file:"))
                or faults.append(r.url)
            ),
        )
        page.goto(path if path.startswith(("http:", "file:")) else f"{base}/{path}")
        pages.append(page)
        return page

    yield opened
    for page in pages:
        faults += page.get_by_test_id("stException").all_inner_texts()
        page.context.close()
    assert not faults
