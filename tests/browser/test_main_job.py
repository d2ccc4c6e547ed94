import re

from playwright.sync_api import expect

import convlab
from convlab.sweeps.links import Link, read_link
from convlab.sweeps.presets import presets


def enter(page, label, text):
    box = page.get_by_label(label, exact=True)
    box.fill(text)
    box.press("Control+Enter" if label == "Sweep text" else "Enter")


def pick(page, label, option):
    page.get_by_role("combobox", name=re.compile(rf"\b{label}$")).fill(option)
    page.get_by_role("option", name=option, exact=True).click()


def tab(page, name):
    page.get_by_role("radio", name=name, exact=True).click()


def test_run_click_the_worst_cell_and_send_the_link(visit):
    page = visit("sweep")
    expect(page.locator(".badge")).to_have_text("✓ 288 rounding")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    cells = page.locator(".textpoint text")
    expect(cells.filter(has_text="·")).to_have_count(0)
    worst = max(cells.all_text_contents(), key=float)
    box = cells.filter(has_text=worst).first.bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5, steps=3)
    expect(page.locator(".hovertext")).to_contain_text(worst)
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    expect(page.get_by_text(f"the worst error is {float(worst):.0%} of its budget")).to_be_visible()
    expect(page.get_by_text("worst over all slices")).to_be_visible()
    tab(page, "Shapes")
    expect(page.get_by_text("2 groups, each")).to_be_visible()
    tab(page, "Tiles")
    enter(page, "tile size", "5x3")
    expect(page.get_by_text("tiles of 5×3")).to_be_visible()
    expect(page).to_have_url(re.compile("tile=5x3"))
    link = page.get_by_label("Link", exact=True).input_value()
    assert link == page.url and "?v=1&sweep=op+=+conv;" in link
    expect(visit(link).locator(".readout")).to_have_text(
        page.locator(".readout").inner_text(), use_inner_text=True
    )
    page.go_back()
    expect(page.locator(".badge")).to_have_text("✓ 288 rounding")


def test_a_table_row_opens_its_case(visit):
    page = visit(
        "sweep?"
        + Link(
            "sweep", {"sweep": "op = max_pool; size = [5, 6, 7]; kernel = 2", "filter": "size=6"}
        ).query()
    )
    expect(page.locator(".badge")).to_have_text("= 3 exact")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV", exact=True).click()
    assert download.value.path().read_text().count("exact") == 3
    table = page.get_by_test_id("stDataFrame")
    expect(table.locator("canvas td").first).to_be_attached()
    table.hover(position={"x": 95, "y": 52})
    table.click(position={"x": 90, "y": 50}, delay=100)
    expect(page.get_by_label("Case", exact=True)).to_have_value(
        "op = max_pool; size = 6; kernel = 2"
    )


def test_preset_form_and_text_stay_in_step(visit):
    page = visit("sweep?v=1&sweep=megengine-group-conv&edit=form")
    enter(page, "stride", "2")
    expect(page.get_by_text("144 rows", exact=True)).to_be_visible()
    pick(page, "op", "max_pool")
    expect(page.get_by_text("72 rows", exact=True)).to_be_visible()
    tab(page, "Text")
    expect(page.get_by_label("Sweep text")).to_have_value(
        re.compile(r"op = max_pool[\s\S]*stride = 2;")
    )
    pick(page, "Preset", "megengine-pooling")
    expect(page.get_by_label("Sweep text")).to_have_value(re.compile("pooling.h"))
    enter(
        page,
        "Sweep text",
        "https://elsewhere.example/sweep?v=1&sweep=megengine-chanwise-conv3d&seed=1,2",
    )
    expect(page.get_by_text("24 rows", exact=True)).to_be_visible()


def test_a_costly_sweep_waits_survives_a_reload_and_can_be_cancelled(visit):
    page = visit("sweep?v=1&sweep=op=max_pool;size=(900,900);kernel=3;seed=range(9000)")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator(".badge")).to_be_visible()
    page.reload()
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    page.wait_for_timeout(3200)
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


def test_one_bad_element_in_a_wide_plane_stays_visible(visit):
    page = visit(
        "explore?v=1&view=errors&sweep=op=conv;channels=2;size=(300,700);kernel=3;backend=fault_one_term"
    )
    expect(page.locator(".badge")).to_contain_text("wrong")
    red = (
        page.locator(".convlab canvas")
        .nth(2)
        .evaluate(
            """canvas => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.filter((r, at) => at % 4 == 0 && r > 190 && data[at + 2] < 40).length;
        }"""
        )
    )
    assert 2 <= red <= 40


def test_a_link_from_another_machine_opens_whole(visit):
    page = visit("")
    enter(
        page,
        "Open a link that was made on another machine",
        "http://their-laptop:1/winograd?v=1&view=steps&m=2&step=3",
    )
    expect(page.get_by_text("3. Product of F(2, 3)")).to_be_visible()


def test_a_link_that_is_cut_short_says_so_and_keeps_what_came(visit):
    expect(visit("sweep?v=1&swee").get_by_test_id("stAlert")).to_contain_text("Did you mean sweep?")
    page = visit(
        "sweep?" + Link("sweep", {"sweep": presets()["acl-winograd-output"]}).query()[:-99]
    )
    expect(page.get_by_test_id("stAlert").first).to_contain_text("cut short")
    expect(page.get_by_label("Sweep text")).to_have_value(re.compile("op = winograd_output"))


def test_a_pasted_log_becomes_a_link_of_cases(visit):
    page = visit("sweep")
    enter(
        page,
        "Sweep text",
        "private noise\nMIOpenDriver pool -n 1 -H 9 -W 9 -F 1\nMIOpenDriver pool --nope 1",
    )
    expect(page.get_by_test_id("stAlert")).to_contain_text("line 3")
    expect(page.locator(".badge")).to_have_text("= 1 exact")
    expect(page).to_have_url(re.compile("max_pool"))
    assert "private" not in page.url


def test_two_result_files_are_compared(visit, tmp_path):
    page = visit("diff")
    expect(page.get_by_text("here is an example")).to_be_visible()
    for place, backend in enumerate(("torch", "fault_last_tap")):
        convlab.run(
            "op = conv; size = [8, 9]; kernel = 3", backend=backend, out=tmp_path / f"{place}.csv"
        )
        page.locator("input[type=file]").nth(place).set_input_files(tmp_path / f"{place}.csv")
        # Streamlit's uploader can drop a file that is given within milliseconds of another.
        expect(page.get_by_test_id("stFileUploader").nth(place)).to_contain_text(f"{place}.csv")
        expect(page.locator("[data-test-script-state=notRunning]")).to_be_attached()
    expect(page.get_by_text("Of 2 runs in both, 2 changed verdict")).to_be_visible()


def test_a_control_can_be_put_back_to_the_value_that_the_page_took_from_it(visit):
    page = visit("sweep?v=1&sweep=op+=+conv;size=[8,9,10];kernel=[1,2];stride=[1,2]")
    expect(page.locator(".badge").first).to_be_visible()
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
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
