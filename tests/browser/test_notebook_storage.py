"""No order of pinning, reloading, Back and opening lessons loses a cell."""

import json
import random
import re

import pytest
from actions import button, copied_link, errors, link, navigate, second_tab, slide_to, upload
from playwright.sync_api import expect

from benchmarks.browser import settled
from convlab.notebook.cells import Cell, read_notebook, write_notebook
from convlab.sweeps.links import read_link

# A notebook as version 1 of the browser's storage has it.
STORED = {
    "version": 1,
    "name": "Stored",
    "revision": "a1",
    "cells": [
        {"id": "c1", "view": None, "source": "# First"},
        {"id": "c2", "view": "savings", "source": "title: Second\nr: 5\ncontrols: r = 2..6"},
        {"id": "c3", "view": None, "source": "# Third"},
    ],
}


def stored_page(visit, mode="edit", **changes):
    page = visit("")
    page.evaluate(
        "text => localStorage.setItem('convlab.notebook.b1', text)", json.dumps(STORED | changes)
    )
    page.goto(page.url.rstrip("/") + "/" + link("notebook", book="b1", mode=mode))
    return page


def headings(page):
    return page.locator(".convlab :is(h1, h3)")


def sources(page):
    return page.locator("textarea.source")


def pin(page):
    settled(page)
    button(page, "Pin").click()
    expect(page.get_by_text("Pinned to")).to_be_visible()


@pytest.mark.slow
def test_no_order_of_actions_loses_a_pin(visit):
    page, rng, pins = visit("explore"), random.Random(3), 0

    def pin_a_case():
        nonlocal pins
        navigate(page, "Explore")
        pin(page)
        pins += 1

    def try_a_lesson():
        navigate(page, "Notebook")
        page.get_by_label("Notebook", exact=True).select_option(
            label="3. Groups and depthwise convolution"
        )
        expect(page.get_by_role("heading", name="Groups", exact=True)).to_be_visible()
        slide_to(page, "groups", 1)

    def open_a_link():
        page.goto(
            page.url.rpartition("/")[0]
            + "/"
            + link("notebook", text=write_notebook([Cell(text="# Theirs")]))
        )

    actions = [
        pin_a_case,
        try_a_lesson,
        open_a_link,
        page.reload,
        page.go_back,
        lambda: navigate(page, "Sweep"),
    ]
    navigate(page, "Diff")
    navigate(page, "Tiles")
    for action in [*rng.sample(actions, 6), *rng.sample(actions, 6), pin_a_case]:
        action()
        settled(page)
    other = page.context.new_page()
    other.goto(page.url.rpartition("/")[0] + "/notebook")
    expect(headings(other)).to_have_text(["Shapes"] * pins)
    expect(other.locator("optgroup[label='In this browser'] option")).to_have_text(["My notebook"])
    slide_to(other, "stride", 1)
    other.reload()
    expect(other.get_by_text("output 2×8×6×7")).to_have_count(1)


def test_text_is_saved_as_it_is_typed_and_tabs_share_it(visit):
    page = stored_page(visit)
    other = second_tab(page)
    expect(headings(other)).to_have_text(["First", "Second", "Third"])
    # A pause in typing would start another step to undo.
    page.evaluate("() => { const now = Date.now(); Date.now = () => now; }")
    sources(page).first.press("End")
    page.keyboard.type(" of all", delay=150)
    sources(other).last.fill("# Last")
    page.reload()
    for one in (page, other):
        expect(headings(one)).to_have_text(["First of all", "Second", "Last"])
    for step, first, last in (
        ("Undo", "First of all", "Third"),
        ("Undo", "First", "Third"),
        ("Redo", "First of all", "Third"),
    ):
        button(page, step).click()
        expect(headings(other)).to_have_text([first, "Second", last])


def test_cells_move_and_a_double_click_removes_one(visit):
    page = stored_page(visit)
    button(page, "Down").first.click()
    expect(headings(page)).to_have_text(["Second", "First", "Third"])
    settled(page)
    box = button(page, "Remove").first.bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 9)
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(headings(page)).to_have_text(["First", "Third"])
        settled(page)
    expect(sources(page)).to_have_count(2)


def test_a_bad_line_stays_and_its_error_is_beside_it(visit):
    page = stored_page(visit)
    box = sources(page).nth(1)
    for text, message in (("r: 5\noops", "'oops' is left out"), ("rr: 5", "'rr' is left out")):
        box.fill(text)
        expect(errors(page)).to_contain_text(message)
        expect(box).to_be_focused()
        assert 0 < errors(page).bounding_box()["y"] - box.bounding_box()["y"] < 150
    page.reload()
    expect(box).to_have_value("rr: 5")


@pytest.mark.slow
def test_a_link_from_edit_opens_for_reading_and_a_copy_overwrites_nothing(visit):
    page = stored_page(visit)
    slide_to(page, "r", 1)
    expect(sources(page).nth(1)).to_have_value(re.compile("r: 6"))
    copied = copied_link(page)
    assert list(read_link(copied).params) == ["text"]
    page.goto(copied)
    expect(headings(page)).to_have_text(["First", "Second", "Third"])
    expect(sources(page)).to_have_count(0)
    button(page, "Edit a copy").click()
    page.get_by_role("textbox", name="Name", exact=True).fill("Renamed")
    own = page.locator("optgroup[label='In this browser'] option")
    expect(own).to_have_text(["Renamed", "Stored"])
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete this notebook").click()
    expect(own).to_have_text(["Stored"])
    expect(errors(visit(link("notebook", book="b1")))).to_contain_text(
        "this browser has no such notebook"
    )


def test_a_notebook_goes_to_a_file_and_comes_back_as_another(visit, tmp_path):
    page = stored_page(visit, "read")
    expect(headings(page)).to_have_count(3)
    page.get_by_role("button", name="File").click()
    with page.expect_download() as download:
        button(page, "Save as text").click()
    download.value.save_as(file := tmp_path / "Saved.txt")
    assert [cell.source for cell in read_notebook(file.read_text())] == [
        c["source"] for c in STORED["cells"]
    ]
    upload(page, file)
    expect(page.locator("optgroup[label='In this browser'] option")).to_have_text(
        ["Saved", "Stored"]
    )
    expect(page.locator("option:checked")).to_have_text("Saved")


def test_a_notebook_of_a_later_version_is_left_as_it_is(visit):
    page = stored_page(visit, version=2)
    expect(errors(page)).to_contain_text("has version 2")
    navigate(page, "Explore")
    pin(page)
    assert json.loads(page.evaluate("localStorage.getItem('convlab.notebook.b1')")) == STORED | {
        "version": 2
    }


def test_a_slider_that_is_moved_right_after_typing_keeps_both(visit):
    page = stored_page(visit)
    settled(page)
    source = sources(page).nth(1)
    source.fill(STORED["cells"][1]["source"] + "\nquestion: Why?")
    page.get_by_role("slider").press("ArrowLeft")
    expect(source).to_have_value(re.compile(r"r: 4[\s\S]*question: Why\?"))
