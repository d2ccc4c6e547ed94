import re

import pytest
from actions import navigate, pick, tab
from playwright.sync_api import expect

from convlab.notebook.cells import lessons, read_notebook
from convlab.sweeps.links import Link
from convlab.views.registry import views

DRAWN = ".convlab:not(:has(.text, .share)):not(:empty), .js-plotly-plot"


@pytest.mark.parametrize("name", lessons())
def test_a_lesson_opens_from_its_link(name, visit):
    page = visit(f"notebook?v=1&lesson={name}")
    expect(page.get_by_role("button", name="Copy link")).to_be_visible()
    expect(page.locator(DRAWN)).to_have_count(
        sum(bool(cell.view) for cell in read_notebook(lessons()[name]))
    )
    expect(page.get_by_test_id("stAlert")).to_have_count(0)


@pytest.mark.parametrize("path", ["explore", "tiles", "winograd", "port"])
def test_every_view_of_a_page_opens(path, visit):
    page = visit(path)
    default_title = page.get_by_role("radio", checked=True).first.inner_text()
    for view in views().values():
        if view.page == path and view.name != "verdict":
            tab(page, view.title)
            # Only the default view is left out of the link.
            pattern = r"\?v=1(?!.*view=)" if view.title == default_title else rf"view={view.name}\b"
            expect(page).to_have_url(re.compile(pattern))
            expect(page.locator("[data-test-script-state=notRunning]")).to_be_visible()
            expect(page.get_by_test_id("stAlert")).to_have_count(0)
            expect(page.get_by_test_id("stException")).to_have_count(0)


def test_the_walk_adds_up_in_a_slide(visit):
    page = visit(
        "view?v=1&view=walk&sweep=op=conv;channels=2;size=(4,4);kernel=3;padding=1;bias=true&embed=true"
    )
    page.get_by_role("button", name="Play").click()
    page.get_by_role("button", name="Pause").click()
    for _ in range(6):
        page.get_by_role("button", name="Step").click()
        terms, total = page.locator(".readout").inner_text().replace("−", "-").split("=")
        assert eval(terms.replace("·", "*").replace("(bias)", "")) == int(total)


def test_a_gemm_tile_and_its_pixels_light_each_other(visit):
    page = visit("tiles")
    canvases, readout = page.locator(".convlab canvas"), page.locator(".readout")
    canvases.nth(2).hover(position={"x": 3, "y": 3})
    expect(readout).to_contain_text("Tile [0, 0] gives pixels 0 to 15 and channels 0 to 3")
    canvases.nth(3).hover(position={"x": 3, "y": 3})
    expect(readout).to_contain_text("pixel [0, 0, 0] 4 times")


def test_pin_edit_link_and_export(visit, tmp_path):
    page = visit("winograd?v=1&view=savings&r=5")
    page.get_by_role("button", name="Pin").click()
    expect(page.get_by_text("Pinned to")).to_be_visible()
    navigate(page, "Notebook")
    expect(page.get_by_label("r", exact=True)).to_have_value("5")
    tab(page, "Edit")
    page.get_by_role("button", name="Add text below").click()
    source = page.get_by_label(re.compile("^Markdown"))
    source.fill("# Mine\n![x](http://a.example/x.png) $a^2$")
    source.press("Control+Enter")
    expect(page.get_by_role("heading", name="Mine")).to_be_visible()
    page.get_by_role("button", name=re.compile(r"\bUp$")).nth(1).click()
    expect(page).to_have_url(re.compile("Mine.*savings"))
    link = page.url
    page.get_by_role("button", name="Remove").first.click()
    expect(page.get_by_role("heading", name="Mine")).to_have_count(0)
    page.get_by_role("button", name="Undo").click()
    pick(page, "Notebook", "Winograd")
    expect(page.get_by_role("heading", name="Winograd")).to_be_visible()
    pick(page, "Notebook", "My notebook")
    expect(page.get_by_role("heading", name="Mine")).to_be_visible()

    fresh = visit(link)
    tab(fresh, "Present")
    expect(fresh.locator(".js-plotly-plot")).to_have_count(0)
    fresh.get_by_role("button", name="Next").click()
    expect(fresh.locator(".js-plotly-plot")).to_be_visible()
    fresh.get_by_role("button", name="File").click()
    with fresh.expect_download() as download:
        fresh.get_by_role("button", name="Export to HTML").click()
    download.value.save_as(tmp_path / "book.html")
    offline = visit((tmp_path / "book.html").as_uri())
    expect(offline.locator("msup")).to_be_visible()
    expect(offline.locator(".js-plotly-plot .trace").first).to_be_visible()


def test_a_damaged_notebook_keeps_its_text(visit):
    page = visit(
        "notebook?" + Link("notebook", {"text": "%% convlab notebook 1\n%% veiw tiles"}).query()
    )
    expect(page.get_by_test_id("stAlert")).to_contain_text("a cell starts with")
    expect(page.get_by_label("The notebook's text")).to_have_value(re.compile("veiw"))
