"""Renders Markdown with formulas as HTML that runs no script and fetches nothing."""

from functools import cache, lru_cache
from typing import Any

from convlab.views.markup import Html, Markup, page, tag

_HTML = "p h1 h2 h3 h4 h5 h6 em strong s code pre blockquote hr br a ul ol li table thead tbody tr th td"
_MATHML = (
    "math mrow mi mn mo ms mtext mspace mfrac msqrt mroot mstyle mpadded "
    "msub msup msubsup munder mover munderover mtable mtr mtd"
)
_TAGS = {*_HTML.split(), *_MATHML.split()}
_ATTRIBUTES = {
    "a": {"href"},
    "ol": {"start"},
    "math": {"display"},
    "mi": {"mathvariant"},
    "mo": {"stretchy", "fence", "form"},
    "mspace": {"width"},
    "mfrac": {"linethickness"},
}


def _formula(latex: str, options: dict[str, Any]) -> str:
    from latex2mathml.converter import convert

    try:
        return convert(latex, display="block" if options["display_mode"] else "inline")
    except Exception:
        # The converter has an error type for each way in which a formula can be unfinished.
        return str(tag("code", latex))


@cache
def _markdown() -> Any:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin

    parser = MarkdownIt("js-default").disable("image")
    options = {"allow_labels": False, "allow_space": False, "double_inline": True}
    return parser.use(dollarmath_plugin, renderer=_formula, **options)


@lru_cache(maxsize=256)
def prose(text: str, large: bool = False) -> Html:
    import nh3

    schemes = {"http", "https", "mailto"}
    clean = nh3.clean(_markdown().render(text), _TAGS, attributes=_ATTRIBUTES, url_schemes=schemes)
    return page(tag("div.text.large" if large else "div.text", Markup(clean)))
