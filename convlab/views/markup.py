"""Builds self-contained HTML, in which users' text is always escaped."""

import base64
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup as Markup
from markupsafe import escape

from convlab.sweeps.links import Link
from convlab.views.glossary import MEANINGS

_WEB = Path(__file__).parent / "web"

VERDICT_COLOURS = {
    "exact": "#009e73",
    "rounding": "#0072b2",
    "imprecise": "#e69f00",
    "wrong": "#d55e00",
    "unsupported": "#8a8f98",
    "crashed": "#cc79a7",
}
"""Okabe and Ito's colours, which stay distinct under colour blindness."""
VERDICT_MARKS = dict(zip(VERDICT_COLOURS, "=✓≈✕–!", strict=True))
TINTS = {
    **dict.fromkeys(("input", "x", "dx"), "input"),
    **dict.fromkeys(("weight", "bias", "scale", "dw", "db"), "weight"),
    **dict.fromkeys(("output", "dy", "residual"), "output"),
}
"""The colour of each tensor, which its gradient shares."""


def joined(parts: Iterable[Any]) -> Markup:
    """Concatenates nested parts. It skips None, and escapes whatever is not `Markup`."""
    return Markup(_escaped(parts))


def _escaped(part: Any) -> str:
    if isinstance(part, Markup):
        return part
    if isinstance(part, (str, int, float)):
        return escape(part)
    return "".join([_escaped(item) for item in part if item is not None])


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """Returns an element. `name` may carry classes, as in "div.row.wide"."""
    name, *classes = name.split(".")
    start = name
    for attribute, value in ({"class": " ".join(classes) or None} | attributes).items():
        if value is not None:
            text = f"{value:.5g}" if isinstance(value, float) else str(value)
            start += f' {attribute.replace("_", "-")}="{escape(text)}"'
    return Markup(f"<{start}>{_escaped(children)}</{name}>")


def table(headings: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Markup:
    head = tag("tr", [tag("th", heading) for heading in headings])
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("div.scroll", tag("table", head, body))


def figures(pairs: Iterable[tuple[str, Any]]) -> Markup:
    """Returns a row of captioned numbers."""
    items = [tag("div", tag("b", value), tag("small", name)) for name, value in pairs]
    return tag("div.figures", items)


def key(*entries: tuple[str, str]) -> Markup:
    """Returns a legend for (CSS class, meaning) pairs."""
    return tag("div.key", [tag("span", tag(f"i.{kind}"), meaning) for kind, meaning in entries])


def snippet(title: str, text: str) -> Markup:
    """Returns code with a copy button."""
    rows = min(text.strip().count("\n") + 2, 14)
    box = tag("textarea", text, readonly="", rows=rows, aria_label=title)
    return tag(
        "div.snippet",
        tag("div.bar", tag("div.caption", title), tag("button", "Copy", data_copy=text)),
        box,
    )


def canvas_panel(*caption: object) -> Markup:
    """Returns a captioned canvas for a view's script to draw on."""
    return tag("div", tag("div.caption", caption), tag("canvas"))


def term(word: str, text: str | None = None) -> Markup:
    """Returns a word of the glossary, which shows its meaning at the pointer."""
    return tag("span.term", text or word, data_tip=MEANINGS[word], tabindex=0)


def badge(verdict: str, count: int | None = None) -> Markup:
    text = f"{VERDICT_MARKS[verdict]} {'' if count is None else f'{count:,} '}{verdict}"
    style = f"--colour:{VERDICT_COLOURS[verdict]}"
    return tag("span.badge", text, style=style, data_tip=MEANINGS[verdict], tabindex=0)


def glossary() -> Markup:
    words = (badge(word) if word in VERDICT_MARKS else tag("b", word) for word in MEANINGS)
    entries = zip(words, MEANINGS.values(), strict=True)
    rows = [tag("tr", tag("td", word), tag("td", meaning)) for word, meaning in entries]
    return tag("details", tag("summary", "What do these words mean?"), tag("table.words", rows))


def case_href(text: str, view: str) -> str:
    return Link("explore", {"sweep": text, "view": view}).relative()


def case_link(text: str, view: str = "errors") -> Markup:
    """Returns a case's text as a link to Explore."""
    return tag("a", tag("code", text), href=case_href(text, view))


def array_bytes(array: np.ndarray) -> memoryview:
    """Returns an array as the scripts read it: little-endian float32, in C order."""
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, "<f4").reshape(-1).view(np.uint8).data


def inline(array: np.ndarray) -> dict[str, str]:
    return {"base64": base64.b64encode(array_bytes(array)).decode()}


@cache
def styles() -> str:
    return (_WEB / "style.css").read_text(encoding="utf-8")


@cache
def scripts() -> str:
    """Returns all the JavaScript, starting with base.js, which the other files use."""
    files = sorted(_WEB.glob("*.js"), key=lambda file: (file.stem != "base", file.stem))
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def offline_page(title: str, body: str, style: str = "", script: str = "") -> str:
    """Returns a whole HTML file for fragments of views, with some style and script of its own."""
    return (
        '<!doctype html><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"{tag('title', title)}<style>{styles()}{style}</style>"
        f"<script>{scripts()}{script}</script><body>{body}"
    )


def in_script(json_text: str) -> str:
    """Rewrites JSON so that it cannot end the script element around it."""
    return json_text.replace("<", "\\u003c")


@dataclass(frozen=True)
class Html:
    body: Markup
    script: str | None = None
    """The name of the function in `web` that makes the body interactive."""
    data: Any = None
    """JSON values, and arrays, which reach the script as Float32Array."""
    fills_screen: bool = False
    """Whether it is enlarged to fill the window, for a projector."""

    def to_json(self, encode: Callable[[np.ndarray], dict[str, str]] = inline) -> str:
        """Returns what `mount` takes. `encode` gives an array's `base64`, or the `url` to load it from."""
        view = vars(self) | {"body": str(self.body)}
        return json.dumps(view, allow_nan=False, default=encode)

    def fragment(self) -> str:
        """Returns HTML for a page that already has `styles()` and `scripts()`."""
        arguments = f"document.currentScript.previousElementSibling, {in_script(self.to_json())}"
        return f'<div class="convlab"></div><script>mount({arguments})</script>'

    def document(self) -> str:
        head = f'<!doctype html><meta charset="utf-8"><style>{styles()}</style>'
        return f"{head}<script>{scripts()}</script><body>{self.fragment()}"

    def _repr_html_(self) -> str:
        """Returns, for Jupyter, a frame that grows to fit."""
        fit = (
            "const page = this.contentDocument.documentElement; "
            "new ResizeObserver(() => this.height = page.offsetHeight + 8).observe(page)"
        )
        style = "width:100%;border:0;background:white"
        return str(tag("iframe", srcdoc=self.document(), onload=fit, style=style, height=480))


def page(*children: Any, script: str | None = None, data: Any = None) -> Html:
    return Html(joined(children), script, data)
