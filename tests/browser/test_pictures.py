"""The heatmap can be read to the element without the server, and every page fits a phone."""

import re

from actions import button, enter, link, pick, point_at, upload, view
from PIL import Image
from playwright.sync_api import expect

from benchmarks.browser import settled

WIDE = "op = conv; channels = 2; size = (256, 700); kernel = 3; padding = 1"
RED = """(canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const isRed = (at) => at % 4 == 0 && data[at] > 170 && data[at + 2] < 90 && data[at + 3] > 100;
    return [...data.keys()].filter(isRed).map((at) => at / 4 % canvas.width);
}"""


def test_one_bad_column_in_eight_shows_as_stripes_and_zooms_without_the_server(visit):
    page = visit(link("explore", sweep=f"{WIDE}; backend = fault_tile_seam", view="errors"))
    canvases = view(page, "errors").locator("canvas")
    main, tip = canvases.first, page.get_by_role("tooltip")
    columns = set(main.evaluate(RED))
    assert main.bounding_box()["width"] > 800
    assert sum(column - 1 not in columns for column in columns) == 700 // 8
    settled(page)
    page.context.set_offline(True)
    ring = re.search(r"The ring is on (output\[[\d, ]+\])", view(page, "errors").inner_text())[1]
    button(page, "Zoom to the worst element").click()
    expect(main).to_have_attribute("data-view", re.compile(r" 10 1\d$"))
    zoomed = main.get_attribute("data-view")
    expect(canvases.nth(2)).to_have_attribute("data-view", zoomed)
    top, left, rows, wide = map(int, zoomed.split())
    row, column = map(int, re.findall(r"\d+", ring)[2:])
    x, y = point_at(page, main, (row - top + 0.5) / rows, (column - left + 0.5) / wide)
    expect(tip).to_contain_text(
        re.compile(rf"^{re.escape(ring)}.*over budget.*reference.*result", re.S)
    )
    box = tip.bounding_box()
    assert min(abs(box["y"] + box["height"] - y), abs(box["y"] - y)) < 30
    page.mouse.down()
    page.mouse.move(x + (120 if left > 9 else -120), y, steps=4)
    page.mouse.up()
    expect(main).not_to_have_attribute("data-view", zoomed)
    panned = main.get_attribute("data-view")
    page.context.set_offline(False)
    pick(page, "measure", "absolute error")
    expect(view(page, "errors")).to_contain_text(re.compile(r"within budget: ≤ \S+e-0\d.* log"))
    expect(main).to_have_attribute("data-view", panned)
    button(page, "Show all").click()
    expect(main).to_have_attribute("data-view", "0 0 256 700")


def test_one_bad_element_in_a_wide_plane_stays_visible(visit):
    page = visit(link("explore", sweep=f"{WIDE}; backend = fault_one_term", view="errors"))
    assert 6 <= len(view(page, "errors").locator("canvas").first.evaluate(RED)) <= 40


def test_explain_is_a_picture_first(visit):
    page = visit(
        link(
            "explore", sweep="op=conv;size=(12,19);kernel=3;backend=fault_tile_seam", view="explain"
        )
    )
    explain = view(page, "explain")
    parts = [explain.locator(one).first for one in ("canvas", ".answer", "td.strong")]
    tops = [part.bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    expect(explain).to_contain_text("the region named below")


def test_the_page_explains_its_words(visit):
    page = visit(link("explore", view="errors", measure="ulps"))
    for word, meaning in {
        "✓ rounding": "within its budget",
        "of its budget": "largest error that rounding can explain",
        "error in ulps": "unit in the last place",
        "slice": "One plane of a result",
    }.items():
        page.locator("[class*=st-key-view-] [data-tip]", has_text=word).first.hover()
        expect(page.get_by_role("tooltip")).to_contain_text(meaning)
    page.get_by_text("What do these words mean?").click()
    expect(page.get_by_text("A further run on small integers")).to_be_visible()
    assert "http://" not in page.get_by_test_id("stMain").inner_text()


def test_a_large_planes_tiles_are_no_black_mesh(visit):
    page = visit(link("explore", sweep="op=conv;size=(224,224);kernel=3", view="tiles"))
    mean = (
        view(page, "tiles")
        .locator("canvas")
        .last.evaluate(
            """(canvas) => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.filter((_, at) => at % 4 == 1).reduce((a, b) => a + b) / (data.length / 4);
        }"""
        )
    )
    # The output's green is 158, and a mesh of ink brings the mean to about 110.
    assert mean > 135
    expect(view(page, "tiles").locator(".key")).not_to_contain_text(
        re.compile("padding|never read")
    )


def test_a_transparent_picture_is_uploaded_in_its_view(visit, tmp_path):
    image = Image.new("RGBA", (300, 200))
    image.paste((0, 0, 0, 255), (50, 50, 150, 150))
    image.save(tmp_path / "logo.png")
    page = visit(link("explore", view="picture"))
    upload(page, tmp_path / "logo.png")
    expect(view(page, "picture")).to_contain_text("input107×160")
    levels = (
        view(page, "picture")
        .locator("canvas")
        .first.evaluate(
            """(canvas) => {
                const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
                return [...new Set(data.filter((_, at) => at % 4 == 0))];
            }"""
        )
    )
    assert min(levels) < 30 and max(levels) > 200


def test_on_a_phone_the_case_is_whole_and_the_controls_cover_nothing(visit):
    page = visit(
        link("explore", view="errors"), viewport={"width": 390, "height": 780}, has_touch=True
    )
    settled(page)
    case = page.get_by_label("Case", exact=True)
    assert case.evaluate(
        "box => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight + 1"
    )
    main, pane = (
        page.locator(one).bounding_box() for one in ("[data-testid=stMain]", ".st-key-controls")
    )
    assert 400 < main["y"] + main["height"] <= pane["y"] + 1 and pane["height"] > 250
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
    enter(page, "size W", "20")
    expect(case).to_have_value(re.compile(r"\(11, 20\)"))
    settled(page)
    view(page, "errors").locator("canvas").first.tap()
    expect(page.get_by_role("tooltip")).to_contain_text("reference: ")
    page.get_by_text("Controls", exact=True).click()
    expect(page.get_by_label("size W")).to_be_hidden()
    assert page.get_by_test_id("stMain").bounding_box()["height"] > 700
