from pathlib import Path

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
