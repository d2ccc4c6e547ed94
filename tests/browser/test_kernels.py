from pathlib import Path

from actions import button, tab
from helpers import cli_here
from playwright.sync_api import expect

import convlab
from benchmarks.browser import served

KERNEL = f"{Path(__file__).parents[2] / 'examples' / 'torch_kernel.py'}:hasty_conv"


def test_a_link_loads_code_only_where_a_flag_gave_it(visit):
    query = convlab.link(
        "op = conv; w = range(9, 20); size = (6, w); kernel = 3", backend=KERNEL
    ).partition("?")[2]
    expect(visit(f"sweep?{query}").get_by_test_id("stAlert")).to_contain_text("names code")
    with served("--kernel", KERNEL) as base:
        page = visit(f"{base}/sweep?{query}&view=diagnosis")
        expect(
            page.get_by_text("last partial tile along the width, with tiles of 8").first
        ).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download it as a test").click()
        assert "def test_kernel" in download.value.path().read_text()


def test_the_kernel_page_gives_a_starter_and_a_report_opens_offline(visit, tmp_path, capsys):
    page = visit("kernel")
    tab(page, "C or C++")
    with page.expect_download() as download:
        button(page, "Download mine.c").click()
    (file := tmp_path / "mine.c").write_text(
        download.value.path().read_text().replace("w >= 0", "w > 0")
    )
    sweep = "op = conv; size = (5, 6); kernel = 3"
    assert (
        cli_here(
            capsys, "run", sweep, "--backend", f"{file}:conv", "--report", tmp_path / "r.html"
        )[0]
        == 1
    )
    report = visit((tmp_path / "r.html").as_uri())
    expect(report.get_by_text("left border").first).to_be_visible()
    expect(report.locator("canvas").first).to_be_visible()
