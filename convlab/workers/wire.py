"""What a worker and its parent agree on: how an answer lies in the pipe, and how often a pulse comes."""

import pickle
from collections.abc import Iterator
from typing import Any

PULSE_SECONDS = 0.05
_HEAD = 8


def framed(kind: str, value: Any) -> bytes:
    """A length, then a pickle."""
    data = pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_HEAD) + data


def unframed(unread: bytearray) -> Iterator[tuple[str, Any]]:
    """Takes out each answer that is all there."""
    while len(unread) >= (end := _HEAD + int.from_bytes(unread[:_HEAD])):
        data = unread[_HEAD:end]
        del unread[:end]
        yield pickle.loads(data)
