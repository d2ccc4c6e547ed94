from actions import enter, errors, link, params, pick, tab, view
from playwright.sync_api import expect

from benchmarks.browser import settled

BLOCK = """\
self.conv1 = nn.Conv2d(3, 64, 7, stride, 3)
self.pool = nn.MaxPool2d(3, 2, 1)
"""


def paste(page, text):
    settled(page)
    box = page.get_by_role("textbox", name="Paste PyTorch")
    box.fill(text)
    box.press("Control+Enter")
    return box


def test_pasted_source_is_completed_translated_and_kept(visit):
    page = visit("port")
    settled(page)
    pick(page, "Example", "ONNX")
    expect(view(page, "pitfalls")).to_contain_text("ConvTranspose")
    box = paste(page, BLOCK)
    expect(page.get_by_text("The source does not give stride")).to_be_visible()
    enter(page, "stride", "2")
    enter(page, "Input", "(None, 96, 96, 3)")
    expect(view(page, "layers")).to_contain_text("1×64×24×24")
    view(page, "layers").get_by_role("button", name="2").click()
    tab(page, "Pitfalls")
    expect(view(page, "pitfalls")).to_contain_text("takes 1×64×48×48 to 1×64×24×24")
    assert params(page)["number"] == "2"
    page.reload()
    expect(view(page, "pitfalls")).to_contain_text("MaxPooling2D")
    paste(page, "Conv2D(8, 3, stride=2)")
    expect(errors(page)).to_contain_text("Conv2D has no argument stride")
    expect(box).to_have_value("Conv2D(8, 3, stride=2)")
    page.go_back()
    expect(box).to_have_value(BLOCK)


def test_a_link_that_names_another_framework_keeps_its_layer(visit):
    page = visit(link("port", framework="onnx", layer="nn.MaxPool2d(2)"))
    expect(view(page, "pitfalls")).to_contain_text("PyTorch nn.MaxPool2d(2) takes")
