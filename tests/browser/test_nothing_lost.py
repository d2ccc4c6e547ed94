"""What a user typed, uploaded or started stays until they say, and Back gives the page they saw."""

import os
import random
import re

import numpy as np
import pytest
from actions import (
    button,
    combobox,
    copied_link,
    enter,
    errors,
    finished,
    link,
    navigate,
    params,
    path_of,
    pick,
    point_at,
    second_tab,
    tab,
    upload,
    view,
)
from playwright.sync_api import expect

import convlab
from benchmarks.browser import served, settled
from convlab.sweeps.presets import presets

MINE = "op = max_pool; size = [5, 6, 7]; kernel = [1, 2]; stride = [1, 2]"
LONG_RUN = "op = max_pool; size = (900, 900); kernel = 3; seed = range({})"


def text_of(page):
    return page.get_by_role("textbox", name="Sweep text", exact=True)


def test_back_after_a_reload_of_explore_gives_the_users_sweep(visit):
    page = visit("sweep")
    enter(page, "Sweep text", MINE)
    finished(page, "12 exact")
    page.mouse.click(*point_at(page, view(page, "heatmap").locator("canvas"), 0.3, 0.3))
    expect(view(page, "verdict")).to_contain_text("exact")
    page.reload()
    expect(view(page, "verdict")).to_contain_text("exact")
    page.go_back()
    expect(text_of(page)).to_have_value(MINE)
    page.go_back()
    expect(combobox(page, "Preset")).to_have_value("megengine-group-conv")
    page.go_forward()
    page.go_forward()
    expect(view(page, "verdict")).to_contain_text("exact")


def test_back_undoes_each_edit_and_the_navigation_keeps_the_last(visit):
    page = visit("explore")
    for batch in "34":
        enter(page, "batch", batch)
        expect(page.get_by_text(f"output {batch}×8×11×14")).to_be_visible()
    for batch in "32":
        page.go_back()
        expect(page.get_by_text(f"output {batch}×8×11×14")).to_be_visible()
        expect(page.get_by_label("batch", exact=True)).to_have_value(batch)
    enter(page, "batch", "3")
    expect(page).to_have_url(re.compile(r"batch\+=\+3"))
    navigate(page, "Sweep")
    navigate(page, "Explore")
    expect(page.get_by_text("output 3×8×11×14")).to_be_visible()


@pytest.mark.slow
def test_the_form_keeps_its_fields_in_place_and_survives_a_typo(visit):
    page = visit(link("sweep", sweep="op = conv; size = (9, 9); kernel = 3", edit="form"))
    page.get_by_label("padding", exact=True).fill("1")
    page.get_by_label("stride", exact=True).click()
    page.keyboard.type("[1, 2]", delay=80)
    page.keyboard.press("Enter")
    finished(page, "2 rounding")
    expect(page.get_by_label("stride", exact=True)).to_have_value("1, 2")
    enter(page, "kernel", "[2,3")
    expect(errors(page)).to_contain_text("kernel must be a whole number, not '[2,3'")
    page.reload()
    expect(page.get_by_label("kernel", exact=True)).to_have_value("[2,3")
    enter(page, "kernel", "[2,3]")
    finished(page, "4 rounding")


def test_typed_text_outlasts_a_refused_upload_and_a_preset(visit, tmp_path):
    page = visit(link("sweep", sweep=MINE, edit="file"))
    (tmp_path / "notes.txt").write_text("these are my notes\non two lines")
    upload(page, tmp_path / "notes.txt")
    expect(errors(page)).to_contain_text("expected NAME = VALUE")
    tab(page, "Text")
    expect(text_of(page)).to_have_value(MINE)
    pick(page, "Preset", "megengine-pooling")
    expect(text_of(page)).to_have_value(re.compile("pooling.h"))
    pick(page, "Preset", "Your text 1")
    expect(text_of(page)).to_have_value(MINE)


@pytest.mark.slow
def test_pasted_lines_stay_as_typed_and_out_of_the_link(visit):
    page, log = (
        visit("sweep"),
        "private noise\nMIOpenDriver pool -n 1 -H 9 -W 9 -F 1\nMIOpenDriver pool -m nope",
    )
    enter(page, "Sweep text", log)
    for _ in range(2):
        finished(page, "= 1 exact")
        expect(page.get_by_test_id("stAlert")).to_contain_text("line 3")
        expect(text_of(page)).to_have_value(log)
        page.reload()
    assert "imported" not in copied_link(page) and "private" not in page.url
    other = visit(page.url)
    finished(other, "= 1 exact")
    assert "private" not in text_of(other).input_value()


def test_an_edit_keeps_the_chosen_axes(visit):
    page = visit(link("sweep", sweep=MINE, x="stride", y="kernel"))
    enter(page, "Sweep text", MINE.replace("7", "7, 8"))
    finished(page, "16 exact")
    assert [combobox(page, f"{axis} axis").input_value() for axis in "xy"] == ["stride", "kernel"]


def test_an_upload_stays_until_it_is_removed(visit, tmp_path):
    case = convlab.Case(op="avg_pool", size=(6, 6), kernel=2)
    x = np.random.default_rng(0).random(case.input_shape)
    out = convlab.expected(case, x=x)
    out[0, 0, 2, 3] += 1
    np.savez(tmp_path / "mine.npz", x=x, out=out)
    page = visit(link("explore", sweep="op = avg_pool; size = (7, 7); kernel = 2", view="errors"))
    upload(page, tmp_path / "mine.npz")
    expect(errors(page)).to_contain_text("'mine.npz' does not fit this case")
    button(page, "Take the case's shapes from it").click()
    verdict = view(page, "verdict")
    for step in (lambda: tab(page, "Shapes"), page.reload, lambda: tab(page, "Explain")):
        expect(verdict).to_contain_text("✕ wrongmine.npz · float64 · forward")
        step()
        settled(page)
    expect(view(page, "explain")).to_contain_text("output[0, 0, 2, 3]")
    expect(button(page, "Copy link")).to_have_count(0)
    for clash in ("size = (6, 6); kernel = 9", "size = (6, 7); kernel = 2"):
        enter(page, "Case", f"op = avg_pool; {clash}")
        expect(errors(page)).to_have_count(1)
        expect(verdict).to_have_count(0)
    enter(page, "size W", "6")
    expect(verdict).to_contain_text("wrongmine.npz")
    stranger = visit(page.url)
    expect(errors(stranger)).to_contain_text("does not have for this browser")
    expect(view(stranger, "verdict")).to_have_count(0)
    page.get_by_role("button", name="Remove mine.npz").click()
    expect(verdict).to_contain_text("torch · float32")


def test_diff_leads_with_its_result_and_keeps_its_files(visit, tmp_path):
    page = visit("diff")
    expect(page.get_by_text("here is an example")).to_be_visible()
    for place, (backend, sizes) in enumerate((("torch", [7, 8, 9]), ("fault_last_tap", [8, 9]))):
        convlab.run(
            f"op = conv; size = {sizes}; kernel = 3", backend=backend, out=tmp_path / f"{place}.csv"
        )
        upload(page, tmp_path / f"{place}.csv", place)
        expect(page.get_by_role("button", name=f"Remove {place}.csv")).to_be_visible()
    headline = view(page, "headline")
    expect(headline).to_contain_text("Of 2 runs in both, 2 changed verdict")
    assert (
        headline.bounding_box()["y"]
        < page.get_by_test_id("stFileUploader").first.bounding_box()["y"]
    )
    expect(view(page, "diff")).to_contain_text(
        "Only in 0.csv: 1 rowop = conv; size = 7; kernel = 3"
    )
    view(page, "diff").get_by_role("link").first.click()
    expect(view(page, "verdict")).to_contain_text("wrongfault_last_tap")
    page.reload()
    settled(page)
    page.go_back()
    expect(headline).to_contain_text("Of 2 runs in both, 2 changed verdict")


def test_a_link_that_is_cut_short_runs_nothing_until_the_user_says(visit):
    expect(errors(visit("sweep?v=1&swee"))).to_contain_text("Did you mean sweep?")
    text = "".join(
        f"op = max_pool; size = {n * n % 997 + 2}; kernel = 2\n---\n" for n in range(200)
    )
    page = visit(link("sweep", sweep=text)[:-99])
    for step in (lambda: tab(page, "File"), page.reload, lambda: tab(page, "Text")):
        step()
        settled(page)
        expect(errors(page)).to_contain_text("cut short")
        expect(view(page, "counts")).to_have_count(0)
    arrived = text_of(page).input_value()
    assert 1000 < len(arrived) < len(text) and text.startswith(arrived)
    button(page, "Go on with the part that arrived").click()
    assert "cut" not in params(page)


def test_a_damaged_link_shows_no_other_sweep_in_its_place(visit):
    page = visit(link("sweep", sweep=presets()["acl-winograd-output"]).replace("z=e", "z=f"))
    expect(errors(page)).to_contain_text("cannot be read")
    expect(view(page, "counts")).to_have_count(0)
    button(page, "Start afresh").click()
    finished(page, "288 rounding")


def test_a_sweep_that_is_too_long_for_a_link_has_an_address_of_its_own(visit):
    page, text = visit("sweep"), f"{MINE}\n# {random.Random(0).randbytes(60_000).hex()}"
    enter(page, "Sweep text", text)
    finished(page, "12 exact")
    expect(page.get_by_text("too long for a link")).to_be_visible()
    assert list(params(page)) == ["kept"]
    page.reload()
    expect(text_of(page)).to_have_value(text)
    expect(errors(visit(page.url))).to_contain_text("too long for a link")


def started(page):
    button(page, "Run").click()
    expect(view(page, "counts")).to_contain_text("exact")
    return page


@pytest.mark.slow
def test_cancel_stops_every_tab_or_says_that_another_visitor_watches(visit):
    page = started(visit(link("sweep", sweep=LONG_RUN.format(9001))))
    other, stranger = second_tab(page), visit(page.url)
    for one in (other, stranger):
        expect(view(one, "counts")).to_contain_text("exact")
    button(page, "Cancel").click()
    expect(page.get_by_text("because another visitor is watching")).to_be_visible()
    stranger.goto("about:blank")
    page.wait_for_timeout(3500)
    button(page, "Cancel").click()
    for one in (page, other):
        expect(button(one, "Run the rest")).to_be_visible()


@pytest.mark.slow
def test_a_run_that_an_edit_leaves_behind_is_listed(visit):
    page = started(visit(link("sweep", sweep=LONG_RUN.format(9002))))
    enter(page, "Sweep text", MINE)
    expect(page.get_by_text(re.compile(r"Still running, at [\d,]+ of 9,002 rows"))).to_be_visible()
    button(page, "Show").click()
    expect(button(page, "Cancel")).to_be_visible()
    page.go_back()
    button(page.get_by_test_id("stMainBlockContainer"), "Stop").click()
    expect(page.get_by_text("Still running")).to_have_count(0)


@pytest.mark.slow
def test_a_run_that_nobody_watches_stops(visit):
    with served(env=os.environ | {"CONVLAB_UNWATCHED_SECONDS": "3"}) as base:
        page = started(visit(f"{base}/{link('sweep', sweep=LONG_RUN.format(9003))}"))
        page.wait_for_timeout(4000)
        expect(button(page, "Cancel")).to_be_visible()
        navigate(page, "Explore")
        page.wait_for_timeout(5000)
        page.go_back()
        expect(page.get_by_text("The run stopped after nobody had watched it")).to_be_visible()
        assert path_of(page) == "/sweep"


@pytest.mark.slow
def test_downloads_work_during_a_run(visit):
    page, counts = started(visit(link("sweep", sweep=LONG_RUN.format(9004)))), []
    for name in ("CSV", "JSON Lines") * 5:
        with page.expect_download() as download:
            page.get_by_role("link", name=name, exact=True).click()
        counts.append(download.value.path().read_text().count("exact"))
    button(page, "Cancel").click()
    assert 0 < counts[0] < counts[-1] and counts == sorted(counts)


def test_a_finished_sweep_runs_again(visit):
    page = visit(link("sweep", sweep=MINE + "; seed = 5"))
    finished(page, "12 exact")
    times = view(page, "rows").locator("td:nth-last-child(2)")
    before = times.all_inner_texts()
    button(page, "Run again").click()
    expect(times).not_to_have_text(before)
    finished(page, "12 exact")
