import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from benchmarks.browser import settled
from convlab.sweeps.links import Link, read_link

GROUPS = {
    "Sweep": "Check",
    "Explore": "Check",
    "Diff": "Check",
    "Notebook": "Learn",
    "Tiles": "Learn",
}


def link(page, **params):
    return Link(page, params).relative()


def params(page):
    settled(page)
    return read_link(page.url).params


def enter(page, label, text):
    settled(page, 50)
    box = page.get_by_role("textbox", name=label, exact=True).or_(
        page.get_by_role("spinbutton", name=label, exact=True)
    )
    box.fill(text)
    box.press("Control+Enter" if label == "Sweep text" else "Enter")


def combobox(page, label):
    return page.get_by_role("combobox", name=re.compile(rf"(^|\. ){label}$"))


def options(page, label):
    box = combobox(page, label)
    box.scroll_into_view_if_needed()
    settled(page, 80)
    box.click()
    expect(page.get_by_role("option").first).to_be_visible()
    texts = page.get_by_role("option").all_inner_texts()
    page.keyboard.press("Escape")
    return texts


def pick(page, label, option):
    box = combobox(page, label)
    box.scroll_into_view_if_needed()
    settled(page, 80)
    box.click()
    box.fill(option)
    page.get_by_role("option", name=re.compile(f"^{re.escape(option)}(:.*)?$")).click()
    page.keyboard.press("Escape")


def tab(page, name):
    page.get_by_role("radio", name=name, exact=True).click()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def navigate(page, title):
    page.get_by_test_id("stTopNavSection").filter(has_text=GROUPS[title]).click()
    page.get_by_role("menuitem", name=title, exact=True).click()
    expect(page).to_have_url(re.compile(rf"/{title.lower()}\?v=1"))


def view(page, name):
    return page.locator(f".st-key-view-{name} .convlab")


def errors(page):
    return page.get_by_test_id("stAlertContentError")


def upload(page, path, place=0):
    settled(page)
    page.locator("input[type=file]").nth(place).set_input_files(path)


def finished(page, counts):
    expect(view(page, "counts")).to_contain_text(counts)
    expect(button(page, "Run again")).to_be_visible()
    settled(page)


def copied_link(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    settled(page)
    button(page, "Copy link").click()
    expect(button(page, "Copied")).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def second_tab(page):
    other = page.context.new_page()
    other.goto(page.url)
    return other


def path_of(page):
    return urlsplit(page.url).path


def point_at(page, canvas, down, across):
    """Moves the pointer to a share of a heatmap's cells, which lie right of and above its axes."""
    settled(page)
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    left = canvas.evaluate("canvas => +canvas.dataset.left")
    x, y = (
        box["x"] + left + across * (box["width"] - left - 2),
        box["y"] + 2 + down * (box["height"] - 34),
    )
    page.mouse.move(x, y, steps=2)
    return x, y


def slide_to(page, label, steps, place=0):
    """Moves a slider by some steps, one key at a time."""
    for _ in range(abs(steps)):
        settled(page, 100)
        page.get_by_role("slider", name=re.compile(rf"^{label}\b")).nth(place).press(
            "ArrowRight" if steps > 0 else "ArrowLeft"
        )
    settled(page, 400)
