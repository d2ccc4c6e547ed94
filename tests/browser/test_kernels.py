from pathlib import Path

import numpy as np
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
            page.get_by_text("last partial tile along the width, with tiles of 8")
        ).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download it as a test").click()
        assert "def test_kernel" in download.value.path().read_text()


def test_own_tensors(visit, tmp_path):
    case = convlab.Case(op="avg_pool", size=(6, 6), kernel=2)
    x = np.random.default_rng(0).random(case.input_shape)
    out = convlab.expected(case, x=x)
    out[0, 0, 2, 3] += 1
    np.savez(tmp_path / "mine.npz", x=x, out=out)
    page = visit("explore?v=1&view=errors&sweep=op=avg_pool;size=(6,6);kernel=2")
    page.get_by_text("Your own tensors").click()
    page.locator("input[type=file]").set_input_files(tmp_path / "mine.npz")
    expect(page.get_by_text("cannot be linked")).to_be_visible()
    expect(page.get_by_text("output[0, 0, 2, 3] = ")).to_be_visible()
    expect(page.get_by_role("button", name="Copy link")).to_have_count(0)
