"""What is on screen is true of what is named on screen."""

import re

import numpy as np
import pytest
from actions import button, enter, errors, finished, link, pick, point_at, tab, upload, view
from playwright.sync_api import expect

from benchmarks.browser import served, settled

CONV = "op = conv; batch = 2; channels = 6; size = (12, 19); kernel = 3; padding = 1"
WAITS = """
import pathlib, time, torch
def conv(x, weight):
    while x.shape[0] == 2 and not pathlib.Path({!r}).exists():
        time.sleep(0.05)
    return torch.conv2d(x, weight) * len(x)
"""


@pytest.mark.slow
def test_the_old_verdict_and_heatmap_fade_while_a_new_case_computes(visit, tmp_path):
    (file := tmp_path / "kernel.py").write_text(WAITS.format(str(flag := tmp_path / "go")))
    with served("--kernel", f"{file}:conv") as base:
        case = f"op = conv; size = (9, 9); kernel = 3; backend = '{file}:conv'"
        page = visit(f"{base}/{link('explore', sweep=case, view='errors')}")
        expect(view(page, "verdict")).to_contain_text("rounding")
        enter(page, "batch", "2")
        shown = [page.locator(f".st-key-view-{name} > *") for name in ("verdict", "errors")]
        for part in shown:
            expect(part).to_have_css("opacity", "0.15")
        flag.touch()
        expect(view(page, "verdict")).to_contain_text("wrong")
        for part in shown:
            expect(part).to_have_css("opacity", "1")


def test_rows_that_have_not_run_are_called_so(visit):
    page = visit(
        link("sweep", sweep="op=max_pool;size=(900,900);kernel=3;seed=range(8000)", view="fastest")
    )
    expect(view(page, "fastest")).to_contain_text("8,000 cases: not run yet 8,000.")
    tab(page, "Explain")
    button(page, "Run").click()
    expect(view(page, "counts")).to_contain_text("exact")
    button(page, "Cancel").click()
    expect(view(page, "diagnosis")).to_contain_text(re.compile(r"Only \d+ of 8,000 rows have run"))


@pytest.mark.slow
def test_the_demo_opens_on_what_failed_and_its_fault_goes_with_its_text(visit):
    page = visit("")
    button(page, "Find a planted fault").click()
    finished(page, "fault_partial_tile · float32 · forward")
    expect(view(page, "failures")).to_contain_text("A product is missing.")
    expect(view(page, "causes")).to_contain_text("output width is not a multiple of 4")
    assert view(page, "causes").bounding_box()["y"] < view(page, "heatmap").bounding_box()["y"]
    pick(page, "Preset", "megengine-group-conv")
    finished(page, "✓ 288 roundingtorch · float32 · forward")


def test_a_block_is_read_out_at_its_worst_elements_own_place(visit, tmp_path):
    x = np.ones((1, 1, 1100, 1500), np.float32)
    out = x.copy()
    out[0, 0, 551, 751] = 3
    np.savez_compressed(tmp_path / "large.npz", x=x, out=out)
    page = visit(
        link("explore", sweep="op = avg_pool; size = (1100, 1500); kernel = 1", view="errors")
    )
    upload(page, tmp_path / "large.npz")
    for note in ("the worst element of a 1×2 block", "one part of the 1100×1500 plane"):
        expect(view(page, "errors")).to_contain_text(note)
        expect(view(page, "errors")).to_contain_text("The ring is on output[0, 0, 551, 751]")
        where = point_at(page, view(page, "errors").locator("canvas").first, 0.501, 0.501)
        expect(page.get_by_role("tooltip")).to_contain_text(
            re.compile(r"^output\[0, 0, 551, 751\].*result: 3", re.S)
        )
        page.mouse.click(*where)
    button(page, "Show the whole plane").click()
    expect(view(page, "errors")).to_contain_text("1×2 block")


def test_a_slice_opens_by_a_click_and_compare_says_where_a_rival_is_wrong(visit):
    page = visit(link("explore", sweep=CONV, view="errors", against="fault_batch_stride"))
    page.mouse.click(*point_at(page, view(page, "errors").locator("canvas").last, 0.25, 0.4))
    expect(view(page, "errors")).to_contain_text("share of budget in output[0, 2]")
    tab(page, "Compare")
    expect(view(page, "compare")).to_contain_text("They are in other slices")
    enter(page, "slice", "")
    expect(view(page, "compare")).to_contain_text("the worst over all slices")
    point_at(page, view(page, "compare").locator("canvas").last, 0.5, 0.5)
    expect(page.get_by_role("tooltip")).to_contain_text(
        re.compile(r"fault_batch_stride.*\(over budget\)")
    )


def test_each_view_draws_the_case_that_is_named(visit):
    page = visit(
        link(
            "explore",
            view="tiles",
            sweep="op=winograd_output;size=(9,12);kernel=3;tile=4;direction=backward_data",
        )
    )
    expect(page.locator(".readout")).to_contain_text(
        "reads dy at rows 4, 5, 6; columns 4, 5, 6, 7: 12 taps"
    )
    enter(page, "Case", "op=adaptive_avg_pool;size=(56,56);out_size=14")
    tab(page, "Walk")
    expect(view(page, "walk").locator(".readout")).to_contain_text(") / 16 = ")
    pick(page, "direction", "backward_data")
    expect(view(page, "walk").locator(".readout")).to_contain_text(
        re.compile(r"^dx\[0, 0\] = \d·0.0625 = ")
    )
    button(page, "Step").click()
    expect(view(page, "walk").locator(".readout")).to_contain_text("dx[0, 1] = ")
    enter(page, "Case", "op=conv;size=(9,9);kernel=3;padding=same")
    tab(page, "Picture")
    pick(page, "filter", "gaussian")
    expect(view(page, "picture")).to_contain_text(re.compile("input96×96gaussian.*output96×96"))
    tab(page, "Stack")
    page.get_by_label("Further layers, one to a line").fill("op = conv; kernel = [3,5]")
    page.keyboard.press("Control+Enter")
    expect(errors(page)).to_contain_text("kernel is a list of values")


def test_canvas_numbers_follow_a_switch_to_the_dark_theme(visit):
    page = visit(link("explore", view="walk"))
    count = """(canvas, level) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const isInk = (at) => [1, 3].every((back) => Math.abs(data[at - back] - level) < 70);
        return data.filter((alpha, at) => at % 4 == 3 && alpha > 200 && isInk(at)).length;
    }"""
    canvas = view(page, "walk").locator("canvas").first
    assert canvas.evaluate(count, 20) > 100 > canvas.evaluate(count, 255)
    page.get_by_test_id("stMainMenuButton").click()
    page.get_by_role("menuitemradio", name="Dark").click()
    settled(page, 600)
    assert canvas.evaluate(count, 255) > 100 > canvas.evaluate(count, 20)
    page.keyboard.press("Escape")
    tab(page, "Tiles")
    expect(view(page, "tiles")).to_contain_text("A stronger colour")
