"""The sweeps that ship with convlab: one `.sweep` file each, its first line a summary."""

import re
from functools import cache
from pathlib import Path

from convlab.problem.operator import OPERATORS


@cache
def presets() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("*.sweep"))
    texts = {file.stem: file.read_text(encoding="utf-8") for file in files}
    summary, _, body = texts["edge-cases"].partition("\n")
    for op in OPERATORS:
        own = [block for block in body.split("---\n") if re.search(rf"\b{op}\b", block)]
        blocks = "---\n".join(f"{block}where op == {op}\n" for block in own)
        if blocks:
            texts[f"edge-cases-{op.replace('_', '-')}"] = f"{summary}\n{blocks}"
    return dict(sorted(texts.items()))
