import re

import pytest
from actions import button, combobox, errors, link, slide_to, tab
from actions import view as shown
from playwright.sync_api import expect

import convlab
from benchmarks.browser import settled
from convlab.notebook.cells import lessons, read_notebook
from convlab.sweeps.links import Link
from convlab.views.registry import views


@pytest.mark.parametrize("path", ["explore", "tiles", "winograd", "port"])
@pytest.mark.slow
def test_every_view_of_a_page_opens(path, visit):
    page = visit(path)
    default_title = page.get_by_role("radio", checked=True).first.inner_text()
    for view in views().values():
        if view.page == path and view.name not in ("verdict", "layers"):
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


def test_a_damaged_notebook_keeps_its_text(visit):
    page = visit(
        "notebook?" + Link("notebook", {"text": "%% convlab notebook 1\n%% veiw tiles"}).query()
    )
    expect(page.get_by_test_id("stAlert")).to_contain_text("a cell starts with")
    expect(page.get_by_label("The notebook's text")).to_have_value(re.compile("veiw"))


@pytest.mark.slow
def test_each_lesson_draws_its_cells_and_leads_to_the_next(visit):
    page = visit("notebook")
    for name, text in lessons().items():
        expect(page).to_have_url(re.compile(f"lesson={name}$"))
        cells = read_notebook(text)
        expect(page.get_by_role("heading", level=3)).to_have_text(
            [cell.title for cell in cells if cell.view]
        )
        settled(page)
        expect(page.locator("[class*=st-key-view-cell]:not([class*=notes])")).to_have_count(
            sum(bool(c.view) for c in cells)
        )
        expect(page.get_by_test_id("stAlert")).to_have_count(0)
        assert page.get_by_test_id("stMain").evaluate("main => main.scrollTop") == 0
        if name != list(lessons())[-1]:
            page.locator(".st-key-next a").click()


@pytest.mark.slow
def test_a_students_controls_and_place_outlast_a_reload_a_link_and_another_lesson(visit):
    page = visit(link("notebook", lesson="output-size"))
    slide_to(page, "width", 1)
    answer = page.get_by_text("The output's width is 3, then 4")
    expect(answer).to_be_hidden()
    page.get_by_text("Answer", exact=True).nth(1).click()
    expect(answer).to_be_visible()
    main = page.get_by_test_id("stMain")
    scrolled = main.evaluate("main => main.scrollTop")
    page.reload()
    expect(page.get_by_text("output 1×1×3×4")).to_be_visible()
    page.wait_for_function(
        "top => document.querySelector('[data-testid=stMain]').scrollTop == top", arg=scrolled
    )
    chooser = page.get_by_label("Notebook", exact=True)
    chooser.select_option(label="7. Winograd")
    expect(page.get_by_role("heading", name="7. Winograd")).to_be_visible()
    chooser.select_option(label="1. Output size and padding")
    expect(page.get_by_text("output 1×1×3×4")).to_be_visible()
    button(page, "Reset the controls").click()
    expect(page.get_by_text("output 1×1×3×3")).to_be_visible()
    assert scrolled > 300


def test_the_quiz_keeps_a_score(visit):
    page = visit(link("notebook", lesson="find-the-fault"))
    options, score = page.locator(".options button"), page.locator(".score")
    for puzzle, first_try in ((1, True), (2, False)):
        expect(page.get_by_text(f"Puzzle {puzzle} of 9")).to_be_visible()
        right = convlab.view("quiz", puzzle=puzzle).data["right"]
        expect(page.locator(".report")).to_be_hidden()
        if not first_try:
            options.nth(right - 1).click()
            expect(page.locator(".reply")).to_contain_text("No. That fault has another pattern")
        options.nth(right).click()
        expect(page.locator(".reply")).to_contain_text("You are right.")
        expect(score).to_contain_text(f"1 of {puzzle}")
        slide_to(page, "puzzle", 1)
    page.reload()
    expect(score).to_contain_text("1 of 2")


def test_present_fills_the_screen_and_follows_the_keys(visit):
    page = visit(link("notebook", lesson="output-size"), viewport={"width": 1280, "height": 720})
    button(page, "Present").click()
    counter = page.locator(".slides")
    expect(counter).to_contain_text("1 of 6")
    for key, slide in (("ArrowRight", 2), ("PageDown", 3), ("PageUp", 2)):
        page.keyboard.press(key)
        expect(counter).to_contain_text(f"{slide} of 6")
    settled(page, 600)
    picture = shown(page, "slide")
    box = picture.bounding_box()
    assert (
        picture.evaluate("root => root.currentCSSZoom") >= 1.5
        and 600 < box["y"] + box["height"] <= 720
    )
    expect(page.get_by_test_id("stHeader")).to_be_hidden()
    expect(page.get_by_role("button", name=re.compile("Copy link|Embed|File"))).to_have_count(0)
    output = picture.locator("canvas").last.bounding_box()
    page.mouse.move(output["x"] + output["width"] - 5, output["y"] + output["height"] - 5)
    expect(page.locator(".readout")).to_contain_text(
        f"= {convlab.view('walk', sweep='op=conv;size=(5,6);kernel=3;padding=1').data['output'][-1]:g}"
    )
    for _ in range(3):
        page.keyboard.press("PageDown")
    expect(counter).to_contain_text("5 of 6")
    page.keyboard.press("Escape")
    expect(button(page, "Present")).to_be_visible()


def test_an_embedded_cell_has_its_title_and_controls(visit):
    page = visit(link("notebook", lesson="groups"))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    settled(page)
    button(page, "Embed").first.click()
    embedded = visit(page.evaluate("navigator.clipboard.readText()"))
    expect(embedded.get_by_role("heading", name="Groups")).to_be_visible()
    slide_to(embedded, "groups", 3)
    expect(embedded.get_by_text("8 groups, each")).to_be_visible()
    assert "embed=true" in embedded.url and embedded.get_by_role("slider").count() == 1
    expect(visit(link("view", text="# Just *text*")).get_by_role("heading")).to_have_text(
        "Just text"
    )


@pytest.mark.slow
def test_an_exported_lesson_works_offline(visit, tmp_path):
    for lesson in ("output-size", "find-the-fault"):
        page = visit(link("notebook", lesson=lesson))
        page.get_by_role("button", name="File").click()
        with page.expect_download(timeout=120_000) as download:
            button(page, "Export to HTML").click()
        download.value.save_as(tmp_path / f"{lesson}.html")
    offline = visit((tmp_path / "output-size.html").as_uri())
    expect(offline.get_by_role("heading", name="The formula, with numbers")).to_be_visible()
    expect(offline.get_by_text("Try:")).to_have_count(3)
    offline.get_by_label("width").fill("3")
    offline.get_by_label("padding").last.select_option(label="same")
    expect(
        offline.get_by_text("input 1×1×7×10 · kernel 3 · stride 2 · padding same")
    ).to_be_visible()
    expect(offline.get_by_text("output 1×1×4×5")).to_be_visible()
    expect(offline.locator(".js-plotly-plot .point")).to_have_count(22)
    offline = visit((tmp_path / "find-the-fault.html").as_uri())
    expect(offline.get_by_text("The smallest case")).to_be_visible()
    expect(offline.locator("a[href]")).to_have_count(0)
    offline.get_by_label("puzzle").fill("4")
    offline.locator(".options button").first.click()
    expect(offline.locator(".score")).to_contain_text("of 1")


def test_formulas_are_whole_aligned_and_bracketed(visit):
    text = (
        r"$$A^T$$"
        "\n\n"
        r"$$\begin{aligned} a &= b \\ cc &= d \end{aligned}$$"
        "\n\n"
        r"$$\begin{pmatrix} 1 \\ 2 \\ 3 \end{pmatrix}$$"
    )
    page = visit(link("view", text=text))
    settled(page)
    formulas = page.locator("math")
    assert (
        formulas.first.locator("mi").last.bounding_box()["y"]
        >= formulas.first.bounding_box()["y"] + 2
    )
    first, second = (sign.bounding_box() for sign in formulas.nth(1).locator("mo").all())
    assert abs(first["x"] - second["x"]) < 1 and second["y"] - first["y"] > 10
    heights = [
        formulas.last.locator(part).first.bounding_box()["height"] for part in ("mo", "mtable")
    ]
    assert heights[0] > 0.9 * heights[1] > 40


def test_the_tiles_page_keeps_its_layer_and_has_only_controls_that_matter(visit):
    page = visit(link("tiles", view="waves"))
    expect(page.get_by_text("full at batch 70, 141")).to_be_visible()
    expect(combobox(page, "direction")).to_be_in_viewport()
    expect(page.get_by_label(re.compile("^(backend|fill|seed|bias|activation)$"))).to_have_count(0)
    tab(page, "GEMM")
    expect(shown(page, "gemm")).to_contain_text(f"M = {128 * 14 * 14:,}")
    expect(shown(page, "gemm")).to_contain_text("196 tiles of 256×128")
    lines = (
        shown(page, "gemm")
        .locator("canvas")
        .nth(2)
        .evaluate(
            """(canvas) => {
            const { data } = canvas.getContext("2d").getImageData(8, 0, 1, canvas.height);
            return data.filter((alpha, at) => at % 4 == 3 && alpha > data[at - 4] + 10).length;
        }"""
        )
    )
    assert lines >= 14


def test_winograds_matrices_grow_with_the_room(visit):
    page = visit(link("winograd", m="2"))
    cell = page.locator("table.matrix td").first
    assert float(cell.evaluate("cell => getComputedStyle(cell).fontSize").removesuffix("px")) >= 24
    expect(errors(page)).to_have_count(0)
