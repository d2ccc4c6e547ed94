"""A sweep and a case can be built without the sweep language, and no choice leads to an error."""

import re

import pytest
from actions import button, enter, errors, finished, link, options, params, pick, tab, view
from playwright.sync_api import expect

from benchmarks.browser import settled


@pytest.mark.slow
def test_three_kernels_two_strides_and_two_dtypes_are_twelve_rows(visit):
    page = visit("sweep")
    tab(page, "Form")
    button(page, "conv").click()
    enter(page, "kernel", "2, 3, 5")
    enter(page, "stride", "1..2")
    for dtype in ("float32", "float16"):
        pick(page, "dtype", dtype)
    expect(page.get_by_text("12 rows", exact=True)).to_be_visible()
    enter(page, "where", "kernel > dilation + 1")
    expect(page.get_by_text("8 rows", exact=True)).to_be_visible()
    for activation in ("relu", "relu6"):
        pick(page, "activation", activation)
    expect(page.get_by_text("16 rows", exact=True)).to_be_visible()
    pick(page, "axes", "3-D")
    expect(page.get_by_label("size", exact=True)).to_have_value("16x16x16")
    pick(page, "op", "max_pool")
    finished(page, "8 exacttorch · float16, float32 · forward")
    assert options(page, "direction") == ["forward", "backward_data"]
    tab(page, "Text")
    expect(page.get_by_label("Sweep text")).to_have_value(
        re.compile(r"op = max_pool.*kernel = \[2, 3, 5\]", re.S)
    )


@pytest.mark.slow
def test_a_preset_can_be_edited_in_the_form_and_a_pasted_link_opens(visit):
    page = visit(link("sweep", sweep="megengine-group-conv", edit="form"))
    button(page, "Or edit this preset in the form").click()
    enter(page, "stride", "2")
    expect(page.get_by_text("144 rows", exact=True)).to_be_visible()
    pick(page, "op", "max_pool")
    finished(page, "1 exact")
    tab(page, "Text")
    enter(
        page,
        "Sweep text",
        "https://elsewhere.example/sweep?v=1&sweep=megengine-chanwise-conv3d&seed=1,2",
    )
    expect(page.get_by_text("24 rows", exact=True)).to_be_visible()


@pytest.mark.slow
def test_explores_controls_offer_only_what_is_possible(visit):
    case = "op=conv;channels=6;size=(3,8);kernel=3;stride=2;direction=backward_weight"
    page = visit(link("explore", sweep=case, view="errors", slice="5,5", tile="2x3"))
    assert options(page, "groups") == ["1", "2", "3", "6"]
    steps = page.locator("[class*=case-kernel-0] [data-testid^=stNumberInputStep]")
    expect(steps.first).to_be_enabled()
    expect(steps.last).to_be_disabled()
    for label, choice in (
        ("axes", "3-D"),
        ("op", "winograd_output"),
        ("op", "avg_pool"),
        ("axes", "1-D"),
    ):
        pick(page, label, choice)
        settled(page)
        expect(view(page, "errors")).to_contain_text("share of budget")
        expect(errors(page)).to_have_count(0)
    assert params(page)["sweep"] == "op = avg_pool; channels = 6; size = (8,); kernel = 3"
    assert options(page, "direction") == ["forward", "backward_data"]
    expect(page.get_by_role("radio", name="Picture")).to_have_count(0)


def test_the_home_page_leads_to_a_preset_to_ones_shapes_and_to_ones_kernel(visit):
    page = visit("")
    button(page, "Run a preset").click()
    finished(page, "rounding")
    page.go_back()
    button(page, "Sweep your own shapes").click()
    expect(page.get_by_label("size", exact=True)).to_have_value("16x16")
    page.go_back()
    page.get_by_role("button", name="Check your own kernel").click()
    expect(page.get_by_text("convlab app --kernel")).to_be_visible()
    button(page, "Upload a result").click()
    expect(page.get_by_text("Your own result: an .npz")).to_be_visible()
    expect(page.get_by_test_id("stTopNavSection")).to_contain_text(["Check", "Learn", "Port"])
