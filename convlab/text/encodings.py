"""Finds the encoding of a text file."""

from convlab.text.errors import ConvlabError


def encoding_of(data: bytes, name: str) -> str:
    """Returns `utf_8`, `utf_16` or `cp1252`, and refuses a file that is not text."""
    from charset_normalizer import from_bytes

    # With a sample of one character, the first encoding that fits every byte wins. A longer sample
    # is scored as prose, which takes some tables in UTF-8 for Windows-1252.
    match = from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        preemptive_behaviour=False,
    ).best()
    start = str(match or "")[:1000]
    # Nearly any bytes are valid Windows-1252, but text has at most a stray zero.
    if match is None or start.count("\0") > len(start) // 100:
        raise ConvlabError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252. "
            "If it is text at all, save it as UTF-8"
        )
    return match.encoding
