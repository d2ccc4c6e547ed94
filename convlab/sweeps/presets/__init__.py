"""The sweeps that ship with convlab: one `.sweep` file each, its first line a summary."""

from functools import cache
from pathlib import Path


@cache
def presets() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("*.sweep"))
    return {file.stem: file.read_text(encoding="utf-8") for file in files}
