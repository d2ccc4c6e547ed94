import numpy as np
from actions import params, pick, view
from playwright.sync_api import expect
from test_audit_onnx import X, network

from benchmarks.browser import settled


def test_a_layer_is_chosen_and_linked_and_a_model_is_uploaded(visit, tmp_path):
    page = visit("network?v=1&model=overflow")
    settled(page)
    pick(page, "dtype", "float16")
    expect(view(page, "audit")).to_contain_text("conv2 (conv) is to blame")
    view(page, "audit").get_by_role("button", name="norm1").click()
    expect(view(page, "features")).to_contain_text("norm1 (batch_norm), 1×8×44×44")
    assert params(page)["layer"] == "norm1"
    (tmp_path / "net.onnx").write_bytes(network().SerializeToString())
    np.save(tmp_path / "x.npy", X)
    page.get_by_text("Your own ONNX model").click()
    for place, name in enumerate(("net.onnx", "x.npy")):
        page.locator("input[type=file]").nth(place).set_input_files(tmp_path / name)
        expect(page.get_by_text(f"Remove {name}")).to_be_visible()
    page.reload()
    expect(view(page, "audit")).to_contain_text("conv1_node")
    expect(view(page, "features")).to_contain_text("bits of headroom")
