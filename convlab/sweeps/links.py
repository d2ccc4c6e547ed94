"""Reads and writes links, `BASE/PAGE?v=1&NAME=VALUE`. Only a long one is compressed."""

import base64
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import parse_qsl, quote, quote_plus

from convlab.text.errors import ConvlabError, shown

VERSION = "1"
DEFAULT_BASE = "http://localhost:8501"
LONGEST_READABLE = 2_000
LONGEST = 60_000
"""Web servers commonly refuse a request whose head is past 64 KiB."""
MOST_UNPACKED = 4_000_000
CUT_SHORT = "cut"
"""The parameter that marks what is left of a damaged link, so that it never passes for the whole."""


class TooLongError(ConvlabError):
    """The parameters do not fit in a link."""


class CutShortError(ConvlabError):
    def __init__(self, params: Mapping[str, str]) -> None:
        super().__init__("the link is damaged: its packed part (z=) is cut short")
        self.params = {**params, CUT_SHORT: "1"}
        """The parameters that could still be read, marked as incomplete."""


@dataclass(frozen=True)
class Link:
    page: str
    params: Mapping[str, str] = field(default_factory=dict)

    def query(self) -> str:
        encode = partial(quote_plus, safe="=(),;:/*[]")
        query = "&".join(f"{quote(name)}={encode(value)}" for name, value in self.params.items())
        if LONGEST_READABLE < len(query) < MOST_UNPACKED:
            query = "z=" + base64.urlsafe_b64encode(zlib.compress(query.encode(), 9)).decode()
            query = query.rstrip("=")
        if len(query) > LONGEST:
            raise TooLongError(
                f"the link would have {len(query):,} characters, and the limit is {LONGEST:,}: "
                "send a file instead"
            )
        # Chat programs take punctuation at the end of a link for part of the sentence.
        query = re.sub(r"[)\],;:.*_-]$", lambda last: f"%{ord(last[0]):02X}", query)
        return f"v={VERSION}&{query}".removesuffix("&")

    def relative(self) -> str:
        """Returns the link as it is written on another page of the app."""
        return f"{self.page}?{self.query()}"

    def url(self, base: str | None = None) -> str:
        base = (base or os.environ.get("CONVLAB_URL") or DEFAULT_BASE).rstrip("/")
        return f"{base if '://' in base else 'http://' + base}/{self.relative()}"


def is_link(text: str) -> bool:
    return re.match(r"\s*<?(https?://|[\w.:/\[\]-]*\?v=)", text, re.IGNORECASE) is not None


def split_link(url: str) -> tuple[str, str]:
    """Returns the page and the query of a link, whatever its base."""
    if len(url) > 3 * LONGEST:
        raise ConvlabError(f"a link is limited to {LONGEST:,} characters")
    # Mail programs break long lines; a link's own line ends are all escaped.
    path, _, query = re.sub(r"\s*\n\s*", "", url.strip().strip("<>")).partition("?")
    page = path.partition("://")[2].partition("/")[2] if "://" in path else path
    return page.rstrip("/").rpartition("/")[2], query.partition("#")[0]


def read_link(url: str) -> Link:
    page, query = split_link(url)
    return Link(page, read_params(_pairs(query)))


def read_params(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Returns a query's parameters, unpacked and without the version."""
    params = dict(pairs)
    version = params.pop("v", VERSION)
    if version != VERSION:
        raise ConvlabError(
            f"the link has version {shown(version)}, and this convlab reads version {VERSION}"
        )
    if (packed := params.pop("z", None)) is not None:
        params = dict(_pairs(_unpacked(packed))) | params
    if CUT_SHORT in params:
        raise CutShortError(params)
    return params


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True)


def _unpacked(packed: str) -> str:
    stream, whole = zlib.decompressobj(), packed[: len(packed) - (len(packed) % 4 == 1)]
    try:
        query = stream.decompress(base64.urlsafe_b64decode(whole + "=="), MOST_UNPACKED).decode()
    except (ValueError, zlib.error):
        raise ConvlabError("the link is damaged: its packed part (z=) cannot be read") from None
    if len(query) >= MOST_UNPACKED:
        raise ConvlabError(f"the link unpacks to more than {MOST_UNPACKED:,} bytes, the limit")
    if not stream.eof:
        raise CutShortError(dict(_pairs(query)))
    return query
