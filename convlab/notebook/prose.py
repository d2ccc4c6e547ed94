"""Renders Markdown with formulas as HTML that runs no script and fetches nothing."""

import re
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
    "mtable": {"displaystyle"},
    "mtd": {"columnalign"},
}
_ENVIRONMENTS = re.compile(r"(\\begin|\\end)\{(aligned|gathered|gather\*?)\}")


def _known_environment(found: re.Match[str]) -> str:
    """Renames an environment that the converter would set on one line."""
    return f"{found[1]}{{{'matrix' if found[2].startswith('gather') else 'align*'}}}"


def _formula(latex: str, options: dict[str, Any]) -> str:
    from latex2mathml.converter import convert

    try:
        return convert(
            _ENVIRONMENTS.sub(_known_environment, latex),
            display="block" if options["display_mode"] else "inline",
        )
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
def prose(text: str) -> Html:
    import nh3

    schemes = {"http", "https", "mailto"}
    clean = nh3.clean(_markdown().render(text), _TAGS, attributes=_ATTRIBUTES, url_schemes=schemes)
    return page(tag("div.text", Markup(clean)), script="formulas")
