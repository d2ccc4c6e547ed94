import subprocess
import sys
import sysconfig
from pathlib import Path

from playwright.sync_api import expect

from benchmarks.browser import served


def test_the_wheel_works_outside_the_checkout(tmp_path, visit):
    """It is installed into an empty environment that borrows this one's libraries."""
    root, python = Path(__file__).parents[2], tmp_path / "env" / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=root,
        check=True,
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install = ["-m", "pip", "--python", python, "install", "-q", "--no-deps", "--no-index"]
    subprocess.run([sys.executable, *install, *tmp_path.glob("*.whl")], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    command = [str(python.with_name("convlab"))]

    assert "47 rows" in subprocess.check_output(
        [*command, "run", "megengine-pooling"], cwd=tmp_path, text=True
    )
    assert (
        "gatherUsageStats = false" in (packages / "convlab/site/.streamlit/config.toml").read_text()
    )
    with served(command=command, cwd=tmp_path) as base:
        page = visit(f"{base}/explore?v=1&view=errors")
        expect(page.get_by_text("worst over all slices")).to_be_visible()
