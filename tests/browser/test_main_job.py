import re

import pytest
from actions import button, copied_link, enter, finished, link, pick, point_at, tab, view
from playwright.sync_api import expect

from benchmarks.walk import Walk
from convlab.sweeps.links import Link, read_link


@pytest.mark.slow
def test_a_costly_sweep_waits_survives_a_reload_and_can_be_cancelled(visit):
    page = visit("sweep?v=1&sweep=op=max_pool;size=(900,900);kernel=3;seed=range(9000)")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(view(page, "counts")).to_contain_text("exact")
    page.reload()
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("button", name="Run the rest")).to_be_visible()


def test_a_damaged_link_keeps_its_text_as_text(visit):
    text = "op = conv; size = 8; kernel = 3; dtype = '![x](http://a.example/x.png) <b>'"
    page = visit("sweep?" + Link("sweep", {"sweep": text}).query())
    expect(page.get_by_test_id("stAlert")).to_contain_text("![x](http")
    expect(page.get_by_test_id("stAlert").locator("img, a, b")).to_have_count(0)
    expect(page.get_by_label("Sweep text")).to_have_value(text)


def test_controls_edit_the_case_and_mend_a_clash(visit):
    page = visit("explore?v=1&sweep=op=conv;size=(4,9);kernel=5")
    expect(page.get_by_test_id("stAlert")).to_contain_text("the padded height is 4")
    enter(page, "padding", "same")
    expect(page.get_by_text("output 1×1×4×9")).to_be_visible()
    enter(page, "stride W", "2")
    expect(page.get_by_text("output 1×1×4×5")).to_be_visible()
    pick(page, "axes", "3-D")
    pick(page, "op", "adaptive_avg_pool")
    expect(page.get_by_text("output 1×1×2×2×2")).to_be_visible()
    expect(page).to_have_url(re.compile("adaptive"))
    assert read_link(page.url).params == {
        "sweep": "op = adaptive_avg_pool; size = (4, 4, 9); out_size = 2"
    }


def test_hover_needs_no_server(visit):
    page = visit("explore?v=1&view=tiles&sweep=op=conv_transpose;size=(3,3);kernel=3;stride=2")
    result = page.locator(".convlab canvas").nth(1)
    cell = result.bounding_box()["width"] / 7
    page.context.set_offline(True)
    for (row, column), words in {
        (2, 2): "rows 0, 1; columns 0, 1: 4 taps",
        (1, 6): "rows 0; columns 2: 1 tap.",
    }.items():
        result.hover(position={"x": (column + 0.5) * cell, "y": (row + 0.5) * cell})
        expect(page.locator(".readout")).to_contain_text(
            f"output[{row}, {column}] reads input at {words}"
        )


def test_a_link_from_another_machine_opens_whole(visit):
    page = visit("")
    enter(
        page,
        "Open a link that was made on another machine",
        "http://their-laptop:1/winograd?v=1&view=steps&m=2&step=3",
    )
    expect(page.get_by_text("3. Product of F(2, 3)")).to_be_visible()


def test_a_control_can_be_put_back_to_the_value_that_the_page_took_from_it(visit):
    page = visit("sweep?v=1&sweep=op+=+conv;size=[8,9,10];kernel=[1,2];stride=[1,2]")
    finished(page, "12 ")
    y = page.get_by_role("combobox", name=re.compile(r"\by axis$"))
    expect(y).to_have_value("kernel")
    pick(page, "x axis", "kernel")
    expect(y).to_have_value("size")
    expect(page).to_have_url(re.compile("x=kernel"))
    pick(page, "y axis", "kernel")
    expect(page).to_have_url(re.compile("y=kernel"))
    counter = page.get_by_label("updates").first
    expect(counter).to_be_attached()
    expect(counter).to_be_hidden()


def test_run_click_the_worst_cell_and_send_the_link(visit):
    page = visit("sweep")
    finished(page, "✓ 288 rounding")
    where = point_at(page, view(page, "heatmap").locator("canvas"), 0.5, 0.9)
    tip = page.get_by_role("tooltip")
    expect(tip).to_contain_text(re.compile("kernel 7×8, .*channels 8,"))
    share = re.search(r"the worst error is \d+% of its budget", tip.inner_text())[0]
    page.mouse.click(*where)
    expect(view(page, "verdict")).to_contain_text(share)
    expect(page.get_by_text("worst over all slices")).to_be_visible()
    tab(page, "Shapes")
    expect(page.get_by_text("2 groups, each")).to_be_visible()
    tab(page, "Tiles")
    enter(page, "tile size", "5x3")
    expect(page.get_by_text("tiles of 5×3")).to_be_visible()
    copied = copied_link(page)
    assert copied == page.url and "?v=1&sweep=op+=+conv;" in copied and "tile=5x3" in copied
    expect(visit(copied).locator(".readout")).to_have_text(
        page.locator(".readout").inner_text(), use_inner_text=True
    )


def test_the_table_filters_sorts_downloads_and_opens_a_case(visit):
    sweep = "op = max_pool; size = range(5, 70); kernel = 1; backend = fault_partial_tile"
    page = visit(link("sweep", sweep=sweep, filter="verdict=exact"))
    finished(page, "49 wrong")
    rows = view(page, "rows")
    expect(rows).to_contain_text("1 to 16 of 16 rows")
    enter(page, "Filter", "")
    button(page, "Next").click()
    expect(rows).to_contain_text("51 to 65 of 65 rows")
    button(page, "size").click()
    button(page, "size ▲").click()
    first = rows.locator("tbody").first
    expect(first).to_contain_text("1×1×69")
    expect(first).to_contain_text("1 of 69 outputs is wrong")
    assert first.evaluate("row => getComputedStyle(row).backgroundColor") != "rgba(0, 0, 0, 0)"
    assert not re.search(r"\b(None|nan)\b", rows.inner_text())
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV", exact=True).click()
    assert download.value.path().read_text().count(",exact,") == 16
    first.get_by_text("1×1×69").click()
    expect(page.get_by_label("Case", exact=True)).to_have_value(
        "op = max_pool; size = 69; kernel = 1; backend = fault_partial_tile"
    )


def test_a_point_of_a_chart_opens_its_case(visit):
    page = visit(link("sweep", sweep="op = max_pool; size = [5, 9]; kernel = 2", view="sizes"))
    finished(page, "2 exact")
    box = page.locator(".scatterlayer .point").last.bounding_box()
    page.mouse.move(box["x"] + 4, box["y"] + 4, steps=3)
    expect(page.locator(".hovertext")).to_be_visible()
    page.mouse.click(box["x"] + 4, box["y"] + 4)
    expect(page.get_by_label("Case", exact=True)).to_have_value(
        "op = max_pool; size = 9; kernel = 2"
    )
    page.go_back()
    finished(page, "2 exact")


@pytest.mark.slow
def test_a_random_walk_meets_no_error_and_every_address_reopens_its_page(base, browser):
    """`python -m benchmarks walk` takes 500 steps."""
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        walk = Walk(context, base, seed=1)
        walk.take(12)
    assert walk.problems == [] and walk.actions["back"]
