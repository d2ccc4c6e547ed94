"""Self-contained HTML: markup that escapes users' text, with a script and data where it moves."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

_WEB = Path(__file__).parent / "web"

VERDICT_COLOURS = {
    "exact": "#009e73",
    "rounding": "#0072b2",
    "imprecise": "#e69f00",
    "wrong": "#d55e00",
    "unsupported": "#8a8f98",
    "crashed": "#cc79a7",
}
"""From Okabe and Ito's palette, which stays distinct under colour blindness."""
VERDICT_MARKS = dict(zip(VERDICT_COLOURS, "=✓≈✕–!", strict=True))


class Markup(str):
    """Text that is HTML already."""


def joined(parts: Iterable[Any]) -> Markup:
    """Escapes whatever is not `Markup`. None is left out."""
    return Markup("".join([_escaped(part) for part in parts if part is not None]))


def _escaped(part: Any) -> str:
    if isinstance(part, Markup):
        return part
    return escape(str(part)) if isinstance(part, str | int | float) else joined(part)


def tag(name: str, *children: Any, **attributes: Any) -> Markup:
    """`name` may carry classes, as in "div.row.wide"."""
    name, *classes = name.split(".")
    pairs = {"class": " ".join(classes) or None} | attributes
    text = "".join(
        f' {key.replace("_", "-")}="{escape(f"{value:.5g}" if isinstance(value, float) else str(value))}"'
        for key, value in pairs.items()
        if value is not None
    )
    return Markup(f"<{name}{text}>{joined(children)}</{name}>")


def table(headings: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Markup:
    head = tag("tr", [tag("th", heading) for heading in headings])
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("div.scroll", tag("table", head, body))


def figures(pairs: Iterable[tuple[str, Any]]) -> Markup:
    """A row of captioned numbers."""
    return tag(
        "div.figures", [tag("div", tag("b", value), tag("small", name)) for name, value in pairs]
    )


def key(*entries: tuple[str, str]) -> Markup:
    """A legend, from (class, meaning) pairs."""
    return tag("div.key", [tag("span", tag(f"i.{kind}"), meaning) for kind, meaning in entries])


def snippet(title: str, text: str) -> Markup:
    """Code with a copy button, for a view whose script is `copy`."""
    box = tag(
        "textarea", text, readonly="", rows=min(text.strip().count("\n") + 2, 14), aria_label=title
    )
    return tag("div.snippet", tag("div.bar", tag("div.caption", title), tag("button", "Copy")), box)


def badge(verdict: str, count: int | None = None) -> Markup:
    text = f"{VERDICT_MARKS[verdict]} {'' if count is None else f'{count:,} '}{verdict}"
    return tag("span.badge", text, style=f"--colour:{VERDICT_COLOURS[verdict]}")


def packed(array: Any) -> str:
    """An array as float32, for `unpack` in the scripts."""
    import numpy as np

    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(array, "<f4").tobytes()).decode()


@cache
def styles() -> str:
    return (_WEB / "style.css").read_text(encoding="utf-8")


@cache
def scripts() -> str:
    """Every script, each of which adds its function to `scripts`."""
    files = sorted(_WEB.glob("*.js"), key=lambda file: (file.stem != "base", file.stem))
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def script_json(value: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, allow_nan=False).replace("<", "\\u003c")


@dataclass(frozen=True)
class Html:
    body: Markup
    script: str | None = None
    """The name of the function in `web` that brings the body to life."""
    data: Any = None

    def payload(self) -> dict[str, Any]:
        return {"body": str(self.body), "script": self.script, "data": self.data}

    def fragment(self) -> str:
        """For a page that holds `styles()` and `scripts()`."""
        call = (
            f"mount(document.currentScript.previousElementSibling, {script_json(self.payload())})"
        )
        return f'<div class="convlab"></div><script>{call}</script>'

    def document(self) -> str:
        head = f'<!doctype html><meta charset="utf-8"><style>{styles()}</style>'
        return f"{head}<script>{scripts()}</script><body>{self.fragment()}"

    def _repr_html_(self) -> str:
        """For Jupyter: a frame that grows to fit."""
        fit = (
            "const page = this.contentDocument.documentElement; "
            "new ResizeObserver(() => this.height = page.offsetHeight + 8).observe(page)"
        )
        style = "width:100%;border:0;background:white"
        return tag("iframe", srcdoc=self.document(), onload=fit, style=style, height=480)


def page(*children: Any, script: str | None = None, data: Any = None) -> Html:
    return Html(joined(children), script, data)
